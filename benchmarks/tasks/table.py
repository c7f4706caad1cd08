"""The suite's tasks, in two halves.

A task on which any default was ever tried or chosen belongs in the tuning half, and never moves back.
"""

from dataclasses import replace
from functools import wraps

from tasks import applied, operations
from tasks.planner import shortest_way
from tasks.task import HELD_OUT, TUNING, Task

OPTIMUM = "optimum"
SOLVED = "solved"  # The `reward_threshold` with which Gymnasium registers the task.
# RL Baselines3 Zoo's benchmark.md, whose landers are v2.
ZOO = "the Zoo's {}"
# Palenicek et al. (2025), at the same steps on the v4 tasks: results/ of github.com/danielpalenicek/xqc.
XQC = "XQC's paper"
# Young and Tian (2019), after 5,000,000 steps with all six actions.
MINATAR = "MinAtar's DQN"
# Hansen et al. (2024), with actions held for two frames: the mean of the three seeds at step 100,000 in
# results/sac of github.com/nicklashansen/tdmpc2.
SAC = "TD-MPC2's SAC"


def bsuite(experiment, steps, episodes, reference, scoring_kwargs=(), **settings):
    kwargs = {"experiment": experiment, **settings}
    return Task(
        "tasks.adapters:Bsuite", steps, episodes, reference, OPTIMUM, kwargs, (), dict(scoring_kwargs)
    )


def control(domain, task, repeat, steps, reference):
    kwargs = {"domain": domain, "task": task, "repeat": repeat}
    return Task("tasks.adapters:Control", steps, 20, reference, SAC, kwargs)


def minatar(game, reference):
    # On the defaults a step costs eight times what it does under the `minatar-mdqn` preset.
    return Task(f"MinAtar/{game}-v1", 100_000, 40, reference, MINATAR)


def minigrid(name, steps, episodes=100):
    env = f"minigrid:MiniGrid-{name}-v0"
    plan = wraps(shortest_way)(lambda env, obs: shortest_way(env))
    return Task(env, steps, episodes, plan, "shortest way", leave_out=("mission",))


def on_numbers(rule):
    return wraps(rule)(lambda env, obs: rule(obs.tolist()))


def problem(env, steps):
    rule, _ = operations.RULES[env]
    return Task(f"tasks.operations:{env.__name__}", steps, 200, on_numbers(rule), "rule")


def inventory(goods, without):
    rule = on_numbers(applied.base_stock)
    return Task("tasks.applied:Inventory", 200_000, 200, rule, OPTIMUM, {"goods": goods}, without=without)


def bins(**scoring):
    keys = {"env.picks": "bins", "env.max_entities": applied.BinPacking.MOST_BINS}
    task = Task("tasks.applied:BinPacking", 60_000, 1000, applied.best_fit, "best-fit")
    return replace(
        task, scoring_kwargs=scoring, keys=keys, without={"env.max_entities": keys["env.max_entities"]}
    )


def team(name, steps, reference, source, **more):
    keys = {"agents.cooperative": True}
    return Task(
        f"tasks.teams:{name}", steps, 500, reference, source, keys=keys, without={"algo.name": "ppo"}, **more
    )


def deep_sea(size, **more):
    """It gets 5,000 episodes, half of what bsuite allows. The cost of the way to the treasure is 0.01."""
    return replace(bsuite("deep_sea", 5000 * size, 1, 0.99, size=size, mapping_seed=42), is_long=True, **more)


def blind(name, kept, steps, reference):
    """A task without its velocities. The reference is a return with them, after a third of the steps."""
    return Task(
        "tasks.adapters:without_velocities",
        steps,
        20,
        reference,
        "with velocities",
        {"name": name, "kept": kept},
        **MEMORY,
    )


def take_umbrella_if_needed(env, obs):
    """The optimum. It is played, so that it meets the same noise in the rewards as the agent."""
    return int(obs[0])


NO_NOISE = {"noise_scale": 0}
MEMORY = {"keys": {"algo.lstm": 64}, "without": {}, "is_long": True}

HALVES = {
    TUNING: {
        "classic/CartPole": Task("CartPole-v1", 50_000, 40, 500, OPTIMUM),
        "classic/Acrobot": Task("Acrobot-v1", 100_000, 100, -69.1, ZOO.format("QR-DQN")),
        "classic/MountainCar": Task("MountainCar-v0", 120_000, 100, -100.8, ZOO.format("DQN")),
        "classic/MountainCarContinuous": Task(
            "MountainCarContinuous-v0", 50_000, 20, 94.7, ZOO.format("SAC")
        ),
        "classic/Pendulum": Task("Pendulum-v1", 20_000, 200, -157, ZOO.format("SAC")),
        "classic/Taxi": Task("Taxi-v4", 200_000, 200, 8, SOLVED),
        "classic/FrozenLake": Task("FrozenLake-v1", 50_000, 1000, 0.7, SOLVED),
        "box2d/LunarLander": Task("LunarLander-v3", 100_000, 100, 242, ZOO.format("PPO")),
        "box2d/LunarLanderContinuous": Task("LunarLanderContinuous-v3", 60_000, 60, 260, ZOO.format("SAC")),
        "box2d/BipedalWalker": Task("BipedalWalker-v3", 60_000, 20, 300, SOLVED),
        "mujoco/Hopper": Task("Hopper-v5", 100_000, 20, 2828, XQC),
        "mujoco/HalfCheetah": Task("HalfCheetah-v5", 100_000, 20, 8597, XQC),
        "mujoco/Walker2d": Task("Walker2d-v5", 100_000, 20, 3612, XQC),
        "mujoco/Ant": Task("Ant-v5", 100_000, 20, 3018, XQC),
        "dm_control/finger-spin": control("finger", "spin", repeat=2, steps=50_000, reference=762),
        "minatar/Asterix": minatar("Asterix", 17),
        "minatar/Breakout": minatar("Breakout", 10),
        "minatar/Freeway": minatar("Freeway", 50),
        "minatar/Seaquest": minatar("Seaquest", 20),
        "minatar/SpaceInvaders": minatar("SpaceInvaders", 45),
        "minigrid/Empty-5x5": minigrid("Empty-5x5", 20_000),
        "minigrid/DoorKey-6x6": minigrid("DoorKey-6x6", 100_000, episodes=40),
        "bsuite/umbrella": bsuite(
            "umbrella_length", 100_000, 1000, take_umbrella_if_needed, chain_length=20, n_distractor=20
        ),
        "operations/Warehouse": problem(operations.Warehouse, 60_000),
        "operations/CallCentre": problem(operations.CallCentre, 60_000),
        "operations/Battery": problem(operations.Battery, 30_000),
        "operations/Pump": problem(operations.Pump, 60_000),
        "applied/Inventory-4": inventory(4, without={"algo.by_part": False}),
        "applied/Inventory-16": inventory(16, without=None),
        "applied/BinPacking": bins(),
        "applied/BinPacking-24": bins(least=24, most=24),
        "applied/Crane": Task(
            "tasks.applied:Crane",
            30_000,
            500,
            applied.damped_pull,
            "rule",
            keys={"env.privileged": ["hidden"]},
            without={"env.leave_out": ["hidden"]},
        ),
        "applied/Heater": Task(
            "tasks.applied:Heater",
            60_000,
            500,
            on_numbers(applied.thermostat),
            "rule",
            keys={"constraints": {"discomfort": applied.Heater.LIMIT}},
        ),
        "applied/SpeedLimit": Task(
            "tasks.applied:SpeedLimit",
            100_000,
            40,
            1000 * applied.SpeedLimit.SPEED,
            "its speed limit",
            keys={"constraints": {"offences": applied.SpeedLimit.LIMIT}},
            is_long=True,
        ),
        "exploration/DeepSea-20": deep_sea(20),
        "exploration/DeepSea-30": deep_sea(30, keys={"algo.exploration": "deep"}),
        "exploration/DoorKey-8x8": replace(minigrid("DoorKey-8x8", 200_000, episodes=40), is_long=True),
        "exploration/KeyCorridor": Task(
            "minigrid:MiniGrid-KeyCorridorS3R2-v0",
            1_000_000,
            40,
            0.9,
            "nearly the most",
            {},
            ("mission",),
            **MEMORY,
        ),
        # An action is held for four frames, so these are 300,000 frames.
        "exploration/sparse-swingup": replace(
            control("cartpole", "swingup_sparse", repeat=4, steps=75_000, reference=830),
            source="the dense task's",
            is_long=True,
        ),
        "memory/RepeatPrevious": Task(
            "popgym:popgym-RepeatPreviousEasy-v0", 100_000, 100, 1, OPTIMUM, **MEMORY
        ),
        "memory/length-20": replace(bsuite("memory_len", 30_000, 500, 1, memory_length=20), **MEMORY),
        "memory/Pendulum": blind("Pendulum-v1", 2, 60_000, -157),
        "memory/HalfCheetah": blind("HalfCheetah-v5", 8, 300_000, 7146),
        "teams/SpeakerListener": team("speaker_and_listener", 400_000, -8, "a listener that understands"),
        "teams/Foraging": team(
            "Foraging", 2_000_000, 1, OPTIMUM, kwargs={"name": "Foraging-8x8-2p-2f-coop-v3"}, is_long=True
        ),
    },
    HELD_OUT: {
        # The noise and the bonus's delay are the middle ones of bsuite's five; the scale is its smallest.
        "bsuite/bandit-noise": bsuite(
            "bandit_noise", 10_000, 1000, 1, NO_NOISE, noise_scale=1, mapping_seed=0
        ),
        "bsuite/catch-noise": bsuite("catch_noise", 50_000, 500, 1, NO_NOISE, noise_scale=1),
        "bsuite/cartpole-scale": bsuite("cartpole_scale", 50_000, 20, 1.001, reward_scale=0.001),
        "bsuite/discounting": bsuite("discounting_chain", 50_000, 200, 1.1, mapping_seed=2),
        "mujoco/InvertedDoublePendulum": Task("InvertedDoublePendulum-v5", 30_000, 20, 9100, SOLVED),
        "mujoco/Reacher": Task("Reacher-v5", 30_000, 100, -3.75, SOLVED),
        "dm_control/cartpole-swingup": control("cartpole", "swingup", repeat=4, steps=25_000, reference=835),
        "dm_control/ball_in_cup-catch": control(
            "ball_in_cup", "catch", repeat=4, steps=25_000, reference=958
        ),
        "minigrid/LavaGapS5": minigrid("LavaGapS5", 40_000),
        "minigrid/Dynamic-Obstacles-5x5": minigrid("Dynamic-Obstacles-5x5", 30_000),
        "operations/Bakery": problem(operations.Bakery, 25_000),
        "operations/Servers": problem(operations.Servers, 60_000),
        "operations/Reservoir": problem(operations.Reservoir, 30_000),
        "operations/WindFarm": problem(operations.WindFarm, 60_000),
    },
}
TASKS = {name: task for tasks in HALVES.values() for name, task in tasks.items()}
