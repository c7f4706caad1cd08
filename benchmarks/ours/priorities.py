"""SAC under one of its priority modes, or with uniform replay."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean

import numpy as np

import apex
from apex.folder.report_file import history
from apex.folder.run_folder import ask_for_workers
from ours.runs import curve

METRICS = ["replay_effective_sample_share", "learner_sampled_entropy", "actors_entropy"]
FIRST_COUNTED = 1500  # Steps. An earlier evaluation is of an agent that has hardly trained.


def study(seed, mode, preset, settings, ratio, scaling=()):
    """`scaling` has pairs of steps and workers: after those steps, the run is scaled to those workers."""
    # LA3P's critics and actor each see two thirds of a batch. This gives them as much as the others.
    size = 1.5 if mode == "la3p" else 1
    settings |= {"seed": seed, "algo.name": "sac", "stop.eval_return": None, "metrics.every_seconds": 0.2}
    settings |= {"learner.batch_size": int(128 * size), "learner.prefetch": 16}
    settings |= {"replay.samples_per_insert": ratio * size}
    settings |= {"replay.prioritized": False} if mode == "uniform" else {"algo.priority": mode}
    if mode == "td":
        settings["replay.beta"] = 0.4  # As in the paper on prioritized replay.
    to_come = list(scaling)
    requests = []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as beside:

        def scale(run):
            if to_come and run.report["env_steps"] >= to_come[0][0]:
                # A request waits for the run's answer, and the run waits for its callbacks.
                requests.append(beside.submit(ask_for_workers, Path(folder), to_come.pop(0)[1]))

        apex.train(preset, settings, out=folder, local=True, quiet=True, callbacks=[scale] if scaling else [])
        for request in requests:
            request.result()
        reports = history(Path(folder), METRICS)
        steps, returns = zip(*curve(Path(folder)), strict=True)
    every = settings["eval.every_steps"]
    returns = np.interp(
        np.arange(max(every, FIRST_COUNTED), settings["stop.env_steps"] + 1, every), steps, returns
    )
    late = reports[len(reports) // 2 :]
    # Uniform replay has no importance weights, and so reports no share.
    means = {name: mean(report.get(name, 1) for report in late) for name in METRICS}
    return {"over training": returns.mean(), "at the end": returns[-1]} | means
