"""What is learnt from pixels on a CPU? Five MinAtar games and Pong, one seed each, in local mode.

    python benchmarks/pixels.py [--report] [--share I N]

Runs are kept in out/pixels, and one that was stopped is resumed. The presets were tuned on seeds from 100.
"""

import json

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import apex
import study
from harness import OUT

# Each game's preset and aim.
GAMES = {
    "ALE/Pong-v5": ("pong-small", 18),
    "MinAtar/Breakout-v1": ("minatar-mdqn", 30),
    "MinAtar/Asterix-v1": ("minatar-mdqn", 17),
    "MinAtar/Freeway-v1": ("minatar-mdqn", 50),
    "MinAtar/Seaquest-v1": ("minatar-mdqn", 20),
    "MinAtar/SpaceInvaders-v1": ("minatar-mdqn", 60),
}
EPISODES = {"pong-small": 30, "minatar-mdqn": 100}


def name(env):
    return env.partition("/")[2].partition("-")[0]


def path(env):
    return OUT / "pixels" / f"{name(env)}.json"


def train(env):
    preset, _ = GAMES[env]
    run = path(env).with_suffix("")
    if run.exists():
        result = apex.resume(run, local=True, quiet=True)
    else:
        result = apex.train(preset, {"env.id": env, "seed": 0}, out=run, local=True, quiet=True)
    last = apex.evaluate(run, which="latest", episodes=EPISODES[preset], seed=10**6)
    return study.outcome(run, []) | {"last": last["return_mean"], "env_steps": result.env_steps}


def report():
    print("| Game | Steps | Minutes | Last agent | Aim |\n|---|---|---|---|---|")
    figure = Figure(figsize=(12, 6), layout="constrained")
    for place, env in enumerate(filter(lambda env: path(env).exists(), GAMES), 1):
        run = json.loads(path(env).read_text())
        _, aim = GAMES[env]
        print(
            f"| {name(env)} | {run['env_steps']:,} | {run['seconds'] / 60:.0f} | {run['last']:.1f} | {aim} |"
        )
        axes = figure.add_subplot(2, 3, place, title=name(env), xlabel="steps", ylabel="greedy return")
        axes.plot(run["steps"], run["returns"])
        axes.axhline(aim, color="gray", linestyle=":")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.savefig(OUT / "pixels.png", dpi=90)


if __name__ == "__main__":
    study.main(__doc__, [(env,) for env in GAMES], path, train, report)
