"""Whether a solved agent stays solved through lost learners, and through signals and resumes. Linux only."""

import subprocess
import sys
from contextlib import suppress

import psutil

from apex.checkpoint.folder import Saved
from apex.folder.run_folder import read_summary
from ours.live_run import STOPPING_SECONDS, LiveRun, live_run
from ours.runs import curve

SOLVED = -200


def solved_pendulum(seed, kills=5, signals=20):
    with live_run("pendulum", {"seed": seed}) as run:
        run.wait_until(lambda report: report.get("eval_return", SOLVED) > SOLVED)
        solved_at = run.newest()["eval_env_steps"]
        for count in range(1, kills + 1):
            [learner] = run.processes("learner")
            learner.kill()
            run.wait_until(lambda report, count=count: report["restarts"] == count)
            _await_evaluation(run)
        killed_until = run.newest()["eval_env_steps"]
        whole_saves = _terminate_all(run)
        for _ in range(signals - 1):
            with subprocess.Popen([sys.executable, "-m", "apex", "resume", run.folder]) as process:
                resumed = LiveRun(process, run.folder)
                try:
                    _await_evaluation(resumed)
                finally:
                    whole_saves += _terminate_all(resumed)
        scores = [(steps, score) for steps, score in curve(run.folder) if steps > solved_at]
    return {
        "lowest return among the kills": min(score for steps, score in scores if steps <= killed_until),
        "lowest return among the resumes": min(score for steps, score in scores if steps > killed_until),
        "evaluations": len(scores),
        "whole saves": whole_saves,
    }


def _await_evaluation(run):
    """One of an agent that has been trained since now."""
    updates = run.newest()["updates"]
    run.wait_until(lambda report: report["eval_updates"] > updates)


def _terminate_all(run):
    """Send SIGTERM to every process. Return whether the last update and all shards' replay were saved."""
    for process in run.processes():
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    run.driver.wait(STOPPING_SECONDS)
    manifest = Saved(run.folder / "checkpoints" / "latest").manifest
    replay = manifest.training.replay
    has_replay = replay is not None and {chunk.shard for chunk in replay.chunks} == set(range(replay.shards))
    return has_replay and manifest.versions["default"] == read_summary(run.folder)["updates"]
