"""How soon do the defaults solve LunarLander and Hopper, and how soon do SBX's algorithms?

    python benchmarks/race.py [--report] [--share I N]

Keep the machine otherwise idle. Finished runs are kept in out/race, so this can be stopped and started again.
"""

import json
import math
from statistics import median

import study
from harness import OUT, side, train

EPISODES = 10
OURS = {"Ray": [], "local": ["--local"]}
# Most of SBX's algorithms are far from the target at the cut-off, and get one seed.
TASKS = {
    "LunarLander-v3": {"target": 200, "every": 10_000, "cut_off": 150, "seeds": {"DQN": 3, "PPO": 1}},
    "Hopper-v5": {
        "target": 2500,
        "every": 10_000,
        "cut_off": 360,
        "seeds": {"PPO": 1, "SAC": 1, "TQC": 1, "CrossQ": 1},
    },
}


def seeds_by_side(env):
    return dict.fromkeys(OURS, 3) | TASKS[env]["seeds"]


def path(env, name, seed):
    return OUT / "race" / f"{env}-{name}-{seed}.json"


def solve(env, name, seed):
    """`solved_at` is in seconds from the start of the process, and infinite if it did not solve the task."""
    task = TASKS[env]
    target = task["target"]
    if name not in OURS:
        return side("sbx_race", "solve", env, name, seed, target, task["every"], EPISODES, task["cut_off"])
    words = [
        f"env.id={env}",
        f"seed={seed}",
        f"eval.every_steps={task['every']}",
        f"eval.episodes={EPISODES}",
    ]
    words += [f"stop.eval_return={target}", "stop.env_steps=200000"]
    reports, _ = train(*words, *OURS[name])
    evaluated = [report for report in reports if "eval_return" in report]
    solved = [report for report in evaluated if report["eval_return"] >= target]
    return {
        "solved_at": solved[0]["time"] if solved else math.inf,
        "best": max(report["eval_return"] for report in evaluated),
        "steps": (solved[0] if solved else evaluated[-1])["eval_env_steps"],
    }


def report():
    print("| Task | Side | Seconds, by seed | Median | Steps by then | Best return |\n" + "|---" * 6 + "|")
    for env in TASKS:
        for name, seeds in seeds_by_side(env).items():
            paths = [path(env, name, seed) for seed in range(seeds)]
            runs = [json.loads(file.read_text()) for file in paths if file.exists()]
            if not runs:
                continue
            seconds, steps, best = (
                ", ".join(f"{run[key]:,.0f}" for run in runs) for key in ("solved_at", "steps", "best")
            )
            middle = median(run["solved_at"] for run in runs)
            print(f"| {env} | {name} | {seconds} | {middle:.0f} | {steps} | {best} |")


if __name__ == "__main__":
    jobs = [(env, name, seed) for env in TASKS for name, n in seeds_by_side(env).items() for seed in range(n)]
    study.main(__doc__, sorted(jobs, key=lambda job: job[-1]), path, solve, report)
