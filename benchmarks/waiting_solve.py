"""How soon is LunarLander solved behind a wait of 20 ms a step, with more and more environments?

    python benchmarks/waiting_solve.py [--report] [--share I N]

Keep the machine otherwise idle. Finished runs are kept in out/waiting-solve, so this can be stopped and
started again. The peers get 64 environments, and are stopped at a multiple of our time on the same seed.
"""

import json
import math
import os
from statistics import median

from matplotlib.figure import Figure

import study
from harness import HERE, OUT, side, train
from waiting import WAIT

TASK = {"wait": WAIT, "target": 200, "every": 5000, "episodes": 10}
COUNTS = (4, 16, 64)
SEEDS = range(3)
OURS = "apex-rl"
HALF_RATIO = "apex-rl at half the ratio"
RATIOS = {OURS: 32, HALF_RATIO: 16}
# Each peer's function, its algorithm, and how many times our seconds it gets.
PEERS = {"SB3 DQN": ("sb3", "dqn", 3.2), "SB3 PPO": ("sb3", "ppo", 3.2), "RLlib PPO": ("rllib", "ppo", 1.5)}


def path(name, envs, seed):
    return OUT / "waiting-solve" / f"{name.replace(' ', '-')}-{envs}-{seed}.json"


def solve(name, envs, seed):
    if name in PEERS:
        function, algorithm, multiple = PEERS[name]
        cut_off = multiple * json.loads(path(OURS, envs, seed).read_text())["seconds"]
        found = side("waiting_peers", function, algorithm, TASK, envs, seed, cut_off)
        return found | {"seconds": min(found["solved_at"], cut_off), "solved": found["solved_at"] < math.inf}
    words = [
        "env.id=LunarLander-v3",
        "env.wrappers=[waiting:Waiting]",
        "eval.env.wrappers=[]",
        "eval.threads=1",
    ]
    words += ["actors.count=1", f"actors.envs={envs}", f"actors.threads={envs}", f"seed={seed}"]
    words += [f"eval.every_steps={TASK['every']}", f"eval.episodes={TASK['episodes']}"]
    words += ["algo.lr=0.001", "algo.target_every=32", f"replay.samples_per_insert={RATIOS[name]}"]
    reports, _ = train(*words, f"stop.eval_return={TASK['target']}", "stop.env_steps=200000")
    solved = [report for report in reports if report.get("eval_return", -math.inf) >= TASK["target"]]
    last = solved[0] if solved else reports[-1]
    return {"seconds": last["time"], "solved": bool(solved), "steps": last["env_steps"]}


def report():
    print("| | Environments | Seconds, by seed | Steps by then |\n|---|---|---|---|")
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    others = [(name, COUNTS[-1]) for name in (HALF_RATIO, *PEERS)]
    for name, envs in [*((OURS, envs) for envs in COUNTS), *others]:
        files = [path(name, envs, seed) for seed in SEEDS]
        if not (runs := [json.loads(file.read_text()) for file in files if file.exists()]):
            continue
        seconds = ", ".join(f"{'' if run['solved'] else 'over '}{run['seconds']:.0f}" for run in runs)
        steps = ", ".join(f"{run['steps']:,.0f}" for run in runs)
        print(f"| {name} | {envs} | {seconds} | {steps} |")
        middle = median(run["seconds"] for run in runs)
        is_solved = median(run["seconds"] if run["solved"] else math.inf for run in runs) < math.inf
        colour = "lightgray" if name in PEERS else "tab:blue"
        bars = axes.barh(
            f"{name}, {envs} environments", middle, color=colour, hatch="" if is_solved else "//"
        )
        axes.bar_label(
            bars, [f"{middle:.0f} s" if is_solved else f"stopped unsolved at {middle:.0f} s"], padding=3
        )
    axes.invert_yaxis()
    axes.margins(x=0.2)
    axes.set(title="LunarLander, when each step waits 20 ms", xlabel="seconds to a return of 200 (median)")
    figure.savefig(OUT / "waiting.png", dpi=90)


if __name__ == "__main__":
    os.chdir(HERE)  # Where the runs find the wrapper.
    jobs = [(OURS, envs, seed) for envs in reversed(COUNTS) for seed in SEEDS]
    jobs += [(name, COUNTS[-1], seed) for seed in SEEDS for name in (HALF_RATIO, *PEERS)]
    study.main(__doc__, jobs, path, solve, report)
