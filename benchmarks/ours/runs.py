"""Whole runs, started as a user starts them."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import mean

import gymnasium as gym

import apex
import release
from apex.folder.report_file import history
from harness import HERE

NEW_EPISODES = 10**6  # A seed that no evaluation of a run has.
XQC_STEPS = 60_000  # Of the default 200,000, since XQC's steps take far longer than MDQN's.


def command(verb, preset, settings):
    words = [f"{key}={json.dumps(value)}" for key, value in settings.items()]
    return [sys.executable, "-m", "apex", verb, *filter(None, [preset]), *words]


@contextmanager
def trained(preset, settings, local, released=False):
    """Run `apex train` to its end, and give its folder. With `released`, it is the last release's."""
    env = os.environ | {"PYTHONPATH": str(release.checkout())} if released else None
    with tempfile.TemporaryDirectory() as run:
        words = [*command("train", preset, settings), "--out", run, *["--local"] * local]
        subprocess.run(words, check=True, env=env, cwd=HERE)
        yield Path(run)


def curve(run):
    """Each evaluation's steps and return."""
    reports = history(run, ["eval_env_steps", "eval_return"])
    return list(
        {row["eval_env_steps"]: row["eval_return"] for row in reports if "eval_return" in row}.items()
    )


def solve(seed, preset=None, settings=(), local=False, released=False):
    """The seconds from the start of `apex train` to the first evaluation that meets its stop."""
    settings = dict(settings, seed=seed)
    config = apex.load_config(preset, settings)
    key, target = "eval_return", config.stop.eval_return
    if target is None:
        key, target = f"eval_info_{config.eval.metric}", config.stop.eval_metric
    launched = time.time()
    with trained(preset, settings, local, released) as run:
        evaluated = [report for report in history(run, ["time", "eval_env_steps", key]) if key in report]
    last = next((report for report in evaluated if report[key] >= target), evaluated[-1])
    return {
        "seconds": last["time"] - launched if last[key] >= target else math.inf,
        "stopped at": evaluated[-1]["time"] - launched,
        "steps": int(last["eval_env_steps"]),
        "best": max(report[key] for report in evaluated),
    }


def rate(seed, settings, counter, seconds, preset=None, after=7, local=False):
    """How fast a counter grows, from `after` seconds on. By then the learner has compiled."""
    stop = {"stop.env_steps": 10**9, "stop.eval_return": None, "stop.seconds": after + seconds}
    with trained(preset, settings | stop | {"eval.episodes": 0, "seed": seed}, local) as run:
        reports = history(run, [counter])
    first, *_, last = (report for report in reports if after <= report["train_seconds"] < after + seconds)
    return {
        f"{counter}/s": (last[counter] - first[counter]) / (last["train_seconds"] - first["train_seconds"])
    }


def score(seed, episodes, preset=None, settings=(), local=True):
    """The last agent's mean return on new episodes."""
    with trained(preset, dict(settings, seed=seed), local) as run:
        reports = history(run, ["actors_policy_lag"])
        return {
            "return": apex.evaluate(run, which="latest", episodes=episodes, seed=NEW_EPISODES)["return_mean"],
            "steps": reports[-1]["env_steps"],
            "minutes": reports[-1]["train_seconds"] / 60,
            "policy lag": mean(row.get("actors_policy_lag", 0) for row in reports[len(reports) // 2 :]),
            "curve": curve(run),
        }


def beside_random_play(seed, env, episodes, steps=None):
    """The returns of random play, and of the best and the last agent of a run on the defaults."""
    settings = {"env.id": env, "seed": seed}
    if steps or apex.load_config(None, settings).algo.name == "xqc":
        settings["stop.env_steps"] = steps or XQC_STEPS
    with trained(None, settings, local=True) as run:
        agents = {"random": None} | {which: apex.load_agent(run, which) for which in ("best", "latest")}
    found = {}
    for name, agent in agents.items():
        collector = apex.Collector(gym.make_vec(env, 20, "sync"), agent)
        collector.reset(seed=NEW_EPISODES)
        found[name] = collector.collect(n_episode=episodes, max_steps=2000).return_mean
    return found
