"""The seconds from the start of a process until its task is solved. Keep the machine otherwise idle.

A side that was stopped before it solved its task has the seconds `inf`.
"""

import apex
from harness import Row, main, result

MODES = {"Ray": False, "local": True}


def presets():
    for preset in "cartpole", "pendulum":
        config = apex.load_config(preset)
        task = {"target": config.stop.eval_return, "every": config.eval.every_steps, "cut_off": 30}
        task |= {"algorithm": config.algo.name, "episodes": config.eval.episodes}
        for mode, local in MODES.items():
            yield f"{preset}/{mode}", Row("ours.runs:solve", 5, preset=preset, local=local)
        yield f"{preset}/0.2.0, Ray", Row("ours.runs:solve", 5, f"{preset}/Ray", preset=preset, released=True)
        for peer, library in ("SB3", "stable_baselines3"), ("SBX", "sbx"):
            yield f"{preset}/{peer}", Row("peers.sb3:solve", 5, library=library, **task)


def defaults(table, env, target, cut_off, peers):
    """`peers` has the seeds of each of SBX's algorithms. One that is far from the target gets one."""
    task = {"env": env, "target": target, "every": 10_000, "episodes": 10, "cut_off": cut_off}
    settings = {"env.id": env, "eval.every_steps": task["every"], "eval.episodes": task["episodes"]}
    settings |= {"stop.eval_return": target, "stop.env_steps": 200_000}
    for mode, local in MODES.items():
        yield f"{table}/{mode}", Row("ours.runs:solve", settings=settings, local=local)
    for algorithm, seeds in peers.items():
        yield f"{table}/SBX {algorithm}", Row("peers.sbx_race:solve", seeds, algorithm=algorithm, **task)


def on_gymnax(env, target, every, cut_off, peers):
    """`peers` has the seeds of each of rejax's algorithms. On either side, a clearly slower way gets one."""
    table = f"gymnax-{env.partition('-')[0].lower()}"
    task = {"env": env, "target": target, "every": every, "episodes": 16, "cut_off": cut_off}
    settings = {"env.id": f"gymnax/{env}", "eval.every_steps": every, "eval.episodes": task["episodes"]}
    settings |= {"eval.confirm": False, "stop.eval_return": target, "stop.seconds": cut_off}
    ppo = {"algo.name": "ppo", "actors.envs": 64, "stop.env_steps": 10**7}
    yield f"{table}/PPO, local", Row("ours.runs:solve", 5, settings=settings | ppo, local=True)
    if "MinAtar" in env:  # rejax's networks take the picture as a flat vector.
        flat = {"env.wrappers": ["gymnax.wrappers:FlattenObservationWrapper"]}
        yield f"{table}/PPO, flat", Row("ours.runs:solve", 5, settings=settings | ppo | flat, local=True)
    yield f"{table}/PPO, Ray", Row("ours.runs:solve", 1, settings=settings | ppo)
    yield f"{table}/MDQN, local", Row("ours.runs:solve", 1, settings=settings, local=True)
    for algorithm, seeds in peers.items():
        yield f"{table}/rejax {algorithm}", Row("peers.rejax:solve", seeds, algorithm=algorithm, **task)


def on_envpool():
    """PPO takes its steps far faster than XQC, so it takes more of them between evaluations."""
    settings = {"eval.every_steps": 5000, "eval.episodes": 4, "stop.eval_return": 6000, "stop.seconds": 300}
    pool = settings | {"env.id": "envpool/HalfCheetah-v5"}
    ppo = {"algo.name": "ppo", "actors.envs": 256, "eval.every_steps": 100_000, "stop.env_steps": 5_000_000}
    released = settings | {"env.id": "HalfCheetah-v5"}
    yield "halfcheetah/0.2.0", Row("ours.runs:solve", 5, settings=released, released=True)
    yield "halfcheetah/EnvPool, PPO", Row("ours.runs:solve", 5, "halfcheetah/0.2.0", settings=pool | ppo)
    yield "halfcheetah/EnvPool", Row("ours.runs:solve", 1, "halfcheetah/0.2.0", settings=pool)


def goals(preset, mode):
    """SB3 gets twice our seconds on its seed, and the run without hindsight gets our steps."""
    ours = f"goals/{preset}, {mode}"
    settings = {"eval.confirm": False}  # Both sides play each evaluation once.

    def without_hindsight(seed):
        return settings | {"replay.hindsight": 0, "stop.env_steps": result(ours, seed)["steps"]}

    def config(seed):
        return apex.load_config(preset).to_dict()

    def cut_off(seed):
        return min(2 * result(ours, seed)["seconds"], 600)

    yield ours, Row("ours.runs:solve", preset=preset, settings=settings, local=MODES[mode])
    yield (
        f"{ours}, no hindsight",
        Row("ours.runs:solve", preset=preset, settings=without_hindsight, local=True),
    )
    yield f"{ours}, SB3", Row("peers.sb3_goals:solve", 1, config=config, cut_off=cut_off)


def behind_a_wait():
    """The peers get 64 environments, and a multiple of our seconds on the same seed."""
    task = {"wait": 0.02, "target": 200, "every": 5000, "episodes": 10}
    settings = {"env.id": "LunarLander-v3", "env.wrappers": ["ours.environments:Waiting"], "actors.count": 1}
    settings |= {"eval.env.wrappers": [], "eval.threads": 1}
    settings |= {"algo.lr": {0: 0.001, "100%": 0}, "algo.target_every": 32}
    settings |= {"eval.every_steps": task["every"], "eval.episodes": task["episodes"]}
    settings |= {"stop.eval_return": task["target"], "stop.env_steps": 200_000}
    for envs in 4, 16, 64:
        sizes = {"actors.envs": envs, "actors.threads": envs}
        yield f"waiting/{envs} environments", Row("ours.runs:solve", settings=settings | sizes)

    def peer(function, multiple, **arguments):
        def cut_off(seed):
            return multiple * result("waiting/64 environments", seed)["seconds"]

        return Row(f"peers.waiting:{function}", task=task, envs=64, cut_off=cut_off, **arguments)

    yield "waiting/SB3 DQN", peer("sb3", 3.2, algorithm="dqn")
    yield "waiting/SB3 PPO", peer("sb3", 3.2, algorithm="ppo")
    yield "waiting/RLlib PPO", peer("rllib", 1.5)


if __name__ == "__main__":
    rows = [
        *presets(),
        *defaults("lander", "LunarLander-v3", 200, 150, {"DQN": 3, "PPO": 1}),
        *defaults("hopper", "Hopper-v5", 2500, 360, {"PPO": 1, "SAC": 1, "TQC": 1, "CrossQ": 1}),
        *on_gymnax("CartPole-v1", 475, 5000, 30, {"PPO": 5, "PQN": 5, "DQN": 1}),
        *on_gymnax("Acrobot-v1", -100, 5000, 30, {"PPO": 5, "PQN": 5, "DQN": 5}),
        *on_gymnax("Breakout-MinAtar", 8, 20_000, 120, {"PPO": 1, "PQN": 5}),
        *on_envpool(),
        *goals("bitflip", "Ray"),
        *goals("bitflip", "local"),
        *goals("pointmaze", "Ray"),
        *behind_a_wait(),
    ]
    main(__doc__, dict(rows))
