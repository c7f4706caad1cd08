"""Names the runs of a benchmark, makes each in a fresh process, keeps its figures, and prints tables.

A script is a dict of rows, by names such as "worker/Pong", which it gives to `main`. The part before the
slash is the row's table. A run is one seed of a row. Its figures are kept under out/, and a run that has
them is not made again: delete its file to repeat it.
"""

import argparse
import importlib
import itertools
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import mean, median, stdev

import psutil

HERE = Path(__file__).absolute().parent
OUT = HERE / "out"
DEADLINE = 3 * 3600  # Seconds, for one run.


class Row:
    """One thing to measure.

    Args:
        function: as "module:name". It takes `seed` and the `arguments`, and returns a dict of figures. The
            modules of `peers` run in an environment of their own.
        seeds: how many, from 0.
        against: the name of a row that the table compares this one with.
        arguments: plain values, or functions of the seed where they depend on an earlier run.
    """

    def __init__(self, function, seeds=3, against=None, **arguments):
        self.function = function
        self.seeds = range(seeds)
        self.against = against
        self.arguments = arguments


def results(name):
    """The figures of a row's finished runs, by seed."""
    return {int(path.stem): json.loads(path.read_text()) for path in sorted(_folder(name).glob("*.json"))}


def result(name, seed):
    """The figures of a run that another depends on."""
    if seed not in (finished := results(name)):
        raise SystemExit(f"seed {seed} of {name} must be run first")
    return finished[seed]


def measure(name, seed, function, arguments, limit=lambda processes, seconds: None):
    """Make one run of the row `name` in a fresh process, and keep its figures."""
    _measure(function, arguments | {"seed": seed}, _folder(name) / f"{seed}.json", limit)


def age():
    """The seconds since this process started."""
    return time.time() - psutil.Process().create_time()


def main(description, rows, jobs=1, limit=lambda processes, seconds: None):
    """`limit` gets a run's processes and its age, and ends the run by saying what it has too much of."""
    options = _options(description, rows, jobs)
    chosen = {
        name: row
        for name, row in rows.items()
        if not options.names or {name, name.partition("/")[0]} & set(options.names)
    }
    # Runs with other arguments are kept apart, so that they never pass for the real ones.
    suffix = "".join(f" {key}={value}" for key, value in options.changes.items())

    def run(seed, name):
        if seed not in results(name + suffix):
            print(f"{name}, seed {seed}", file=sys.stderr, flush=True)
            row = rows[name]
            given = row.arguments | options.changes
            arguments = {key: value(seed) if callable(value) else value for key, value in given.items()}
            measure(name + suffix, seed, row.function, arguments, limit)

    # The rows take turns, so that a machine whose speed drifts favours none of them.
    runs = sorted(
        ((seed, name) for name, row in chosen.items() for seed in row.seeds), key=lambda run: run[0]
    )
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda each: run(*each), [] if options.report else runs))
    for table, names in itertools.groupby(chosen, lambda name: name.partition("/")[0]):
        print(f"\n| {table} | Figure | By seed | Median | Mean ± standard error | Against |\n{'|---' * 6}|")
        for name in names:
            _print_row(name, rows[name].against, suffix)


def _options(description, rows, jobs):
    tables = dict.fromkeys(name.partition("/")[0] for name in rows)
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"TABLE or TABLE/ROW; by default all: {', '.join(tables)}")
    parser.add_argument("--report", action="store_true", help="only print what has finished")
    parser.add_argument("--jobs", type=int, default=jobs, help="runs at once, which slow each other")
    parser.add_argument(
        "--set", action="append", default=[], metavar="ARGUMENT=JSON", help="for a trial, such as seconds=2"
    )
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - {*tables, *rows}:
        parser.error(f"nothing is called {unknown.pop()}; the rows are {', '.join(rows)}")
    try:
        options.changes = {
            key: json.loads(text) for key, text in (word.split("=", 1) for word in options.set)
        }
    except ValueError:
        parser.error("--set takes ARGUMENT=JSON, such as seconds=2")
    return options


def _folder(name):
    return OUT / re.sub(r"[^\w/.=-]+", "_", name)


def _measure(function, arguments, path, limit):
    python = _peers_python() if function.startswith("peers.") else sys.executable
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    # The processes that a run starts must find the environments in `ours` too.
    search = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    command = [python, HERE / "harness.py", function, json.dumps(arguments), partial]
    began = time.monotonic()
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command, stdout=log, stderr=log, env=os.environ | {"PYTHONPATH": search})
        while process.poll() is None:
            processes = [process, *process.children(recursive=True)]
            seconds = time.monotonic() - began
            if excess := f"{seconds:,.0f} seconds" if seconds > DEADLINE else limit(processes, seconds):
                for each in processes:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
                raise SystemExit(f"{function} was ended, since it took {excess}")
            time.sleep(0.2)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{function} failed:\n{log.read()[-5000:]}")
    partial.replace(path)


def _peers_python():
    folder = HERE / ".peers"
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        venv.create(folder, with_pip=True)
        install = [python, "-m", "pip", "install", "-q", "-r", HERE / "peers" / "requirements.txt"]
        subprocess.run(install, check=True, timeout=DEADLINE)
        ready.touch()
    return python


def _numbers(name):
    """By figure and seed. Curves are kept for pictures.py, and left out here."""
    found = {}
    for seed, figures in results(name).items():
        for figure, value in figures.items():
            if isinstance(value, int | float):
                found.setdefault(figure, {})[seed] = value
    return found


def _print_row(name, against, suffix):
    theirs = _numbers(against + suffix) if against else {}
    for figure, by_seed in _numbers(name + suffix).items():
        values = list(by_seed.values())
        cells = [name.partition("/")[2], figure, ", ".join(map(_shown, values)), _shown(median(values))]
        cells += [_mean_and_error(values), _compared(by_seed, theirs.get(figure, {}), against)]
        print(f"| {' | '.join(cells)} |")


def _compared(ours, theirs, against):
    """The ratio of the medians, and the difference seed by seed."""
    if not (seeds := ours.keys() & theirs.keys()):
        return ""
    ratio = median(ours.values()) / (median(theirs.values()) or math.nan)
    difference = _mean_and_error([ours[seed] - theirs[seed] for seed in seeds])
    return f"{ratio:.3g} times {against.partition('/')[2]}; {difference} more"


def _mean_and_error(values):
    if len(values) < 2 or not all(map(math.isfinite, values)):
        return _shown(sum(values) / len(values))
    return f"{_shown(mean(values))} ± {_shown(stdev(values) / len(values) ** 0.5)}"


def _shown(number):
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


if __name__ == "__main__":  # This is the fresh process of one run.
    _, function, arguments, path = sys.argv
    module, _, name = function.partition(":")
    figures = getattr(importlib.import_module(module), name)(**json.loads(arguments))
    Path(path).write_text(json.dumps(figures, default=float))
