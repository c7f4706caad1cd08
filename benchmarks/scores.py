"""What do the presets score on Ray, within their step budgets? Trains each, then tabulates and plots.

    python benchmarks/scores.py [--report] [--share I N]

Keep the machine otherwise idle. Finished runs are kept in out/scores, so this can be stopped and resumed.
"""

import json

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import apex
import study
from harness import OUT, side, train

# The preset and its overrides; the score to reach; and whether SB3 gets the same time after seed 0.
TASKS = {
    "acrobot": (["acrobot"], -76.6, True),
    "mountaincar": (["mountaincar"], -100.8, True),
    "pendulum": (["pendulum", "stop.eval_return=null"], -157, True),
    "minatar": (["minatar"], 10, False),
    "lunarlander-ppo": (["lunarlander-ppo"], 200, False),
    "simple-spread": (["simple-spread"], -20, False),
    "simple-spread, synchronized": (["simple-spread", "replay.sampling=synchronized"], -20, False),
}
SEEDS, EPISODES = range(3), 200
ONE_SEED = ("lunarlander-ppo", "simple-spread", "simple-spread, synchronized")


def path(seed, task):
    return OUT / "scores" / f"{task.replace(', ', '-')}-{seed}.json"


def run(seed, task):
    words, _, has_peer = TASKS[task]
    reports, seconds = train(*words, f"seed={seed}", episodes=EPISODES)
    curve = {report["eval_env_steps"]: report["eval_return"] for report in reports if "eval_return" in report}
    found = {"steps": list(curve), "returns": list(curve.values())}
    found |= {which: reports[-1][which] for which in ("best", "latest")}
    if has_peer and not seed:
        config = apex.load_config(words[0])
        peer = side(
            "sb3", "steps_within", config.algo.name, config.env.id, config.stop.env_steps, seed, seconds
        )
        found |= {"seconds": seconds, "peer": peer["steps"] / config.stop.env_steps}
    return found


def report():
    print("| Preset | Steps | Last agent | Best agent | Aim | Seconds | SB3's steps by then |")
    print("|---" * 7 + "|")
    figure = Figure(figsize=(14, 6.5), layout="constrained")
    for place, (task, (_, aim, _)) in enumerate(TASKS.items(), 1):
        runs = [json.loads(path(seed, task).read_text()) for seed in SEEDS if path(seed, task).exists()]
        if not runs:
            continue
        last, best, seconds, peer = (
            ", ".join(format(run[name], form) for run in runs if name in run)
            for name, form in (("latest", ".1f"), ("best", ".1f"), ("seconds", ".0f"), ("peer", ".0%"))
        )
        print(f"| `{task}` | {runs[0]['steps'][-1]:,} | {last} | {best} | {aim} | {seconds} | {peer} |")
        axes = figure.add_subplot(2, 4, place)
        for seed, figures in enumerate(runs):
            axes.plot(figures["steps"], figures["returns"], label=f"seed {seed}")
        axes.axhline(aim, color="grey", linestyle="--", label="aim")
        axes.set(title=task, xlabel="environment steps", ylabel="greedy return")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    study.save(figure, "scores")


if __name__ == "__main__":
    jobs = [(seed, task) for seed in SEEDS for task in TASKS if not (seed and task in ONE_SEED)]
    study.main(__doc__, jobs, path, run, report)
