"""What runs learn, by steps and not by the clock. Only those on Ray need an idle machine."""

from harness import Row, main

GYMNASIUM = [
    *("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Pendulum-v1", "MountainCarContinuous-v0"),
    *("Blackjack-v1", "FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "Taxi-v4"),
    "LunarLander-v3",
]
MINATAR = ["Breakout", "Asterix", "Freeway", "Seaquest", "SpaceInvaders"]


def defaults():
    """The others are in suite.py, which trains in local mode."""
    lander = {"env.id": "LunarLander-v3", "stop.env_steps": 100_000, "eval.every_steps": 10_000}
    yield (
        "defaults/LunarLander-v3, Ray",
        Row("ours.runs:score", 10, settings=lander, episodes=200, local=False),
    )
    for env in GYMNASIUM:
        episodes = 5000 if "Blackjack" in env else 100
        yield f"gymnasium/{env}", Row("ours.runs:beside_random_play", 1, env=env, episodes=episodes)


def pixels():
    for game in MINATAR:
        settings = {"env.id": f"MinAtar/{game}-v1"}
        yield (
            f"pixels/{game}",
            Row("ours.runs:score", 1, preset="minatar-mdqn", settings=settings, episodes=100),
        )
    yield "pixels/Pong", Row("ours.runs:score", 1, preset="pong-small", episodes=30)


def games():
    yield "games/tictactoe", Row("ours.games:play", preset="tictactoe")
    yield "games/connect-four", Row("ours.games:play", 2, preset="connect-four")


def datasets():
    for name, has_data in ("with", True), ("without", False):
        yield f"demonstrations/{name}", Row("ours.datasets:demonstrations", has_data=has_data)
    for agent in "half-lander", "half-hopper":
        yield f"offline/{agent}", Row("ours.datasets:offline", agent=agent, settings={})
        yield (
            f"offline/{agent}, no imitation",
            Row("ours.datasets:offline", agent=agent, settings={"algo.imitation": 0}),
        )


def penalties():
    """The fixed penalties that the suite's tasks with `constraints` are compared with."""
    for task, prices in {"Heater": [0.1, 0.2, 0.4, 0.8, 1.6], "SpeedLimit": [0.5, 1.5, 4]}.items():
        for price in prices:
            row = Row("tasks.runs:with_a_fixed_penalty", 1, name=f"applied/{task}", price=price)
            yield f"penalties/{task}, {price}", row


def priorities():
    """The study of docs/sac.md."""
    mujoco = {"algo.hidden": [128, 128], "stop.env_steps": 100_000}
    mujoco |= {"eval.every_steps": 10_000, "eval.episodes": 4}
    pendulum = {"stop.env_steps": 7000, "eval.every_steps": 500, "eval.episodes": 16}
    on_mujoco = {"preset": None, "ratio": 32}
    on_pendulum = {"preset": "pendulum", "settings": pendulum, "ratio": 64}
    few = ["uniform", "td", "la3p"]
    every = [*few, "lap", "corrected"]
    tasks = {
        "Hopper": (few, on_mujoco | {"settings": mujoco | {"env.id": "Hopper-v5"}}),
        "HalfCheetah": (few, on_mujoco | {"settings": mujoco | {"env.id": "HalfCheetah-v5"}}),
        "Pendulum": (every, on_pendulum),
        "Pendulum, scaled": (every, on_pendulum | {"scaling": [(2000, 8), (4000, 2)]}),
    }
    for task, (modes, arguments) in tasks.items():
        for mode in modes:
            against = None if mode == "uniform" else f"sac/{task}, uniform"
            yield f"sac/{task}, {mode}", Row("ours.priorities:study", 5, against, mode=mode, **arguments)


if __name__ == "__main__":
    main(__doc__, dict([*defaults(), *pixels(), *games(), *datasets(), *penalties(), *priorities()]))
