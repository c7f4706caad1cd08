"""Draws the manual's pictures of benchmarks into out/, from the runs that have finished."""

import math
from statistics import median

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import scores
import solving
from harness import OUT, results


def finished(rows, table):
    runs = {name.partition("/")[2]: results(name) for name, _ in rows if name.startswith(f"{table}/")}
    return {name: list(by_seed.values()) for name, by_seed in runs.items() if by_seed}


def curves(tasks):
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    for place, (task, runs) in enumerate(tasks.items(), 1):
        axes = figure.add_subplot(2, math.ceil(len(tasks) / 2), place)
        axes.set(title=task, xlabel="steps", ylabel="greedy return")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for run in runs:
            axes.plot(*zip(*run["curve"], strict=True))
    return figure


def bars(sides):
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    for side, runs in sides.items():
        is_solved = median(run["seconds"] for run in runs) < math.inf
        seconds = median(min(run["seconds"], run["stopped at"]) for run in runs)
        bar = axes.barh(side, seconds, color="tab:blue" if is_solved else "lightgray")
        axes.bar_label(bar, [f"{'' if is_solved else 'stopped unsolved at '}{seconds:.0f} s"], padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.2)
    axes.set(title="LunarLander, when each step waits 20 ms", xlabel="seconds to a return of 200 (median)")
    return figure


if __name__ == "__main__":
    for file, draw, runs in [
        ("pixels.png", curves, finished(scores.pixels(), "pixels")),
        ("waiting.png", bars, finished(solving.behind_a_wait(), "waiting")),
    ]:
        if runs:
            draw(runs).savefig(OUT / file, dpi=90)
        print(OUT / file if runs else f"no run of {file} has finished")
