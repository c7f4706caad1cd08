"""The suite that decides the defaults: many cheap tasks, scored from random play (0) to a reference (1).

    pip install -c constraints.txt -e '.[test]' -r benchmarks/tasks/requirements.txt

    suite.py --tune --label base operations Hopper
    suite.py --tune --label n2 operations Hopper algo.n_step=2 --sides ours base
    suite.py --sides ours release sb3

Tune on the tuning half. Run the held-out half only to report, and change no default for its misses.
A run is kept under the fingerprints of its code, overrides and task, and is not made again.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from ruamel.yaml import YAML, YAMLError

from harness import OUT, measure, results
from tasks import report
from tasks.sides import OURS, side_called
from tasks.table import HALVES, TASKS
from tasks.task import HELD_OUT, TUNING

FIRST_TUNING_SEED = 100
DECIDED_BY_THE_SUITE = ("seed", "stop", "env")


def options_of(words):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("words", nargs="*", help="halves, families or tasks, by default all; and overrides, as KEY=VALUE")
    add("--tune", action="store_true", help="only the tuning half, on seeds of its own; allows overrides")
    add("--long", action="store_true", help="the tier of long tasks, in place of the cheap ones")
    add("--seeds", type=int, nargs="+", help=f"by default 0 1 2; with --tune, {FIRST_TUNING_SEED} and up")
    add(
        "--sides",
        nargs="+",
        default=[OURS],
        help="ours; release; sb3, which gets only the first seed; an earlier label; or a checkout, as\n"
        "[NAME=]PATH. `without` is ours without a task's own keys. The first is compared with the others",
    )
    add("--label", help="names our code as it is now, with the overrides, for later use in --sides")
    add("--jobs", type=int, default=1, choices=[1, 2], help="runs at once")
    add("--report", action="store_true", help="train nothing, and print what has finished")
    add("--steps", type=int, help="for a trial, in place of each task's own")
    add("--episodes", type=int, help="likewise")
    options = parser.parse_intermixed_args(words)
    options.changes = {key: value for key in ("steps", "episodes") if (value := getattr(options, key))}
    try:
        options.halves = _halves([word for word in options.words if "=" not in word], options)
        options.seeds = _seeds(options)
        options.sides = _sides([word for word in options.words if "=" in word], options)
    except (ValueError, YAMLError) as error:
        parser.error(str(error))
    return options


def _halves(names, options):
    """The chosen tasks, by half. A half narrows the other names."""
    halves = [half for half in HALVES if half in names] or ([TUNING] if options.tune else list(HALVES))
    if options.tune and HELD_OUT in halves:
        raise ValueError(f"the {HELD_OUT} half is not for tuning")
    offered = {name for half in halves for name in HALVES[half] if TASKS[name].is_long == options.long}
    chosen = set()
    for word in set(names) - HALVES.keys():
        if not (meant := {name for name in offered if word in (name, *name.split("/"))}):
            raise ValueError(f"{word} is none of the tasks on offer: {', '.join(sorted(offered))}")
        chosen |= meant
    if not (chosen := chosen or offered):
        raise ValueError("that tier has no such task")
    return {half: found for half in halves if (found := [name for name in HALVES[half] if name in chosen])}


def _seeds(options):
    seeds = list(dict.fromkeys(options.seeds or ([FIRST_TUNING_SEED] if options.tune else [0, 1, 2])))
    if any(seed < 0 or (seed >= FIRST_TUNING_SEED) != options.tune for seed in seeds):
        raise ValueError(f"seeds from {FIRST_TUNING_SEED} are for --tune, and those from 0 for reports")
    return seeds


def _sides(assignments, options):
    overrides = {key: YAML(typ="safe").load(text) for key, text in (w.split("=", 1) for w in assignments)}
    if taken := [key for key in overrides if key.partition(".")[0] in DECIDED_BY_THE_SUITE]:
        raise ValueError(f"{taken[0]} is the suite's to set")
    if (overrides or options.label) and OURS not in options.sides:
        raise ValueError(f"overrides and --label are for the side {OURS}, which --sides leaves out")
    refusal = f"overrides need --tune, which leaves out the {HELD_OUT} half"
    if overrides and not options.tune:  # Before a label is stored.
        raise ValueError(refusal)
    sides = [side_called(word, overrides, options.label) for word in options.sides]
    if any(side.overrides for side in sides) and not options.tune:
        raise ValueError(refusal)
    if len({side.name for side in sides}) < len(sides):
        raise ValueError("two sides have the same name")
    return sides


class Entry:
    """One task's runs and results."""

    def __init__(self, name, options):
        self.name, self.task = name, replace(TASKS[name], **options.changes)
        self._fingerprint = self.task.fingerprint()
        self._arguments = {"name": name, "changes": options.changes, "fingerprint": self._fingerprint}
        self._baselines = f"suite/baselines/{name}/{self.task.baselines_fingerprint()}"
        # SB3 takes several times as long as we do.
        sides = [side for side in options.sides if side.plays(self.task)]
        self._seeds = [(side, options.seeds[: 1 if side.is_sb3 else None]) for side in sides]

    def runs(self):
        """Each run's row, seed, function and arguments. The baselines come first."""
        yield self._baselines, 0, "tasks.runs:random_play_and_rule", self._arguments
        for side, seeds in self._seeds:
            function, arguments = side.call()
            for seed in seeds:
                yield self._row(side), seed, function, self._arguments | arguments

    def line(self):
        if not (baselines := results(self._baselines).get(0)):
            return None
        runs = {}
        for side, seeds in self._seeds:
            finished = results(self._row(side))
            if found := [finished[seed] for seed in seeds if seed in finished]:
                runs[side.name] = found
        reference = baselines.get("rule", self.task.reference)
        return report.Line(self.name, self.task, baselines["random"], reference, runs)

    def _row(self, side):
        return f"suite/runs/{side.key}/{self.name}/{self._fingerprint}"


def make(row, seed, function, arguments):
    """Make a run unless it has finished. One that fails is said, and does not stop the others."""
    if seed in results(row):
        return True
    print(f"{row}, seed {seed}", file=sys.stderr, flush=True)
    try:
        measure(row, seed, function, arguments)
    except SystemExit as failure:
        print(f"{row}, seed {seed}: {failure}", file=sys.stderr, flush=True)
        return False
    return True


def main():
    options = options_of(sys.argv[1:])
    entries = {half: [Entry(name, options) for name in names] for half, names in options.halves.items()}
    # Sides with the same code share their runs. One seed of everything comes before the next.
    runs = {run[:2]: run for half in entries.values() for entry in half for run in entry.runs()}
    due = [] if options.report else sorted(runs.values(), key=lambda run: run[1])
    with ThreadPoolExecutor(options.jobs) as pool:
        failures = list(pool.map(lambda run: make(*run), due)).count(False)

    lines = {half: [line for entry in each if (line := entry.line())] for half, each in entries.items()}
    if lines := {half: each for half, each in lines.items() if each}:
        names = [side.name for side in options.sides]
        print(report.table(lines, names), report.summary(lines, names), sep="\n\n", end="\n\n")
        report.picture(lines, names).savefig(OUT / "suite.png", dpi=90)
        print(f"The picture is {OUT / 'suite.png'}.")
    for side in options.sides:
        print(f"{side.name}: code {side.code}", *(f"{key}={value}" for key, value in side.overrides.items()))
    if missing := sum(seed not in results(row) for row, seed in runs):
        print(f"{missing} of {len(runs)} runs and baselines are missing, and left out of these figures.")
    if failures:
        raise SystemExit(f"{failures} runs failed")


if __name__ == "__main__":
    main()
