"""A run's folder: its name, its lock, and the history that it shows."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from matplotlib.axes import Axes
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

import apex
from apex.folder import report_file, run_folder, run_lock
from apex.folder.report_file import ReportFile, history, newest_report
from apex.folder.run_folder import claimed, folder_for
from apex.plots.plot import plot
from apex.reporting.tensorboard import TensorBoard
from apex.status import status
from building import reports, scrape
from processes import free_port

DAY = 86_400


def test_runs_that_start_in_one_second_each_have_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run_folder.time, "strftime", lambda _: "NOW")
    together = threading.Barrier(3, timeout=30)

    def start(_):
        with folder_for(None, "own:ALE/Pong-v5") as folder:
            together.wait()  # None has written anything yet.
            with claimed(folder, new=True):
                return folder

    with ThreadPoolExecutor(3) as pool:
        names = sorted(map(str, pool.map(start, range(3))))
    assert names == [f"runs/ALE-Pong-v5-NOW{end}" for end in ("", "-2", "-3")]
    assert all(Path(name).is_dir() for name in names)


def test_a_default_folder_that_cannot_be_made_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").touch()
    with pytest.raises(apex.ConfigError, match="cannot make the run folder runs/CartPole"):
        apex.train("cartpole", local=True)


DRIVER = """
import ctypes, os, pathlib, sys, time
from apex.reporting.prometheus import Exporter
from apex.folder.run_folder import claimed

fork = os.fork if sys.argv[2] == "python" else ctypes.PyDLL(None).fork
with claimed(pathlib.Path(sys.argv[1]), new=True), Exporter("127.0.0.1", int(sys.argv[3])):
    if not fork():
        print("forked", flush=True)
    time.sleep(100)
"""


@contextmanager
def speaking(script, *words):
    """A process that has printed its first line. It is ended with its children."""
    command = [sys.executable, "-c", script, *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("fork", ["python", "native"])
def test_the_lock_ends_with_the_driver_though_a_forked_child_lives_on(tmp_path, fork):
    with speaking(DRIVER, tmp_path, fork, port := free_port()) as driver:
        assert run_lock.is_live(tmp_path)
        with pytest.raises(apex.ConfigError, match="another process is writing"), ExitStack() as closing:
            closing.enter_context(claimed(tmp_path, new=False))
        driver.kill()
        driver.wait(30)
        os.killpg(driver.pid, 0)  # The child is still there.
        assert not run_lock.is_live(tmp_path)
        with claimed(tmp_path, new=False):
            if fork == "python":
                socket.create_server(("127.0.0.1", port)).close()


def test_a_run_is_live_within_its_own_process_and_looking_or_copying_does_not_unlock_it(tmp_path):
    def is_live_from_outside():
        script = "import sys, pathlib, apex.folder.run_lock as lock; sys.exit(lock.is_live(pathlib.Path()))"
        return subprocess.run([sys.executable, "-c", script], cwd=run, timeout=60).returncode == 1

    with claimed(run := tmp_path / "run", new=True):
        assert run_lock.is_live(run)
        with pytest.raises(apex.ConfigError, match="another process is writing"), ExitStack() as closing:
            closing.enter_context(claimed(run, new=False))
        assert is_live_from_outside()
        copy = shutil.copytree(run, tmp_path / "copy")
        run_lock.renew()
        assert (is_live_from_outside(), run_lock.is_live(copy)) == (True, False)
    assert (is_live_from_outside(), run_lock.is_live(run)) == (False, False)


def test_plots_and_tensorboard_show_only_the_history_that_survived(train, tmp_path, monkeypatch):
    often = {"metrics.every_seconds": 1e-6, "eval.every_steps": 100, "eval.episodes": 1, "actors.envs": 4}
    run = train("Counting", 200, often | {"learner.prefetch": 2, "replay.samples_per_insert": 4}).out
    early = shutil.copytree(run / "checkpoints", tmp_path / "early")
    kept = reports(run)
    apex.resume(run, {"stop.env_steps": 800}, local=True, quiet=True)
    shutil.rmtree(run / "checkpoints")  # As if it had been killed before it saved again.
    early.rename(run / "checkpoints")
    undone = len(reports(run))
    apex.resume(run, {"stop.env_steps": 500}, local=True, quiet=True)
    final = reports(run)[-1]["env_steps"]
    assert max(report["env_steps"] for report in reports(run)) >= 800 > final

    survivors = history(run, ["time"])
    times = [report["time"] for report in survivors]
    assert times[: len(kept)] == [report["time"] for report in kept]
    assert times[-len(reports(run)[undone:]) :] == [report["time"] for report in reports(run)[undone:]]

    curves, draw = [], Axes.plot
    monkeypatch.setattr(Axes, "plot", lambda axes, x, *y, **how: (curves.append(x), draw(axes, x, *y, **how)))
    plot([run], tmp_path / "curves.png")
    board = str(run / "tensorboard")
    for events in (
        event_accumulator.EventAccumulator(board).Reload().Scalars("env/steps"),
        (shown := plugin_event_accumulator.EventAccumulator(board).Reload()).Tensors("env/steps"),
        shown.Tensors("eval/return"),
    ):
        curves.append([event.step for event in events])
    assert len(curves) == 7
    for curve in curves:
        assert (len(curve) > 2, curve == sorted(curve), curve[-1] <= final) == (True, True, True)


@pytest.mark.parametrize("figures", [60, 900], ids=["one agent", "64 agents"])
@pytest.mark.slow
def test_a_day_of_reports_takes_tens_of_megabytes_and_has_every_evaluation(tmp_path, monkeypatch, figures):
    """At a tenth of the scale: a report every 10 s, an evaluation every 100, and a tenth of the bytes."""
    for name in "_TIMED_BYTES", "_EVALUATION_BYTES":
        monkeypatch.setattr(report_file, name, getattr(report_file, name) // 10)
    monkeypatch.setattr(
        report_file, "publish", lambda *_: None
    )  # Thousands of renames, which change no size.
    details = {f"replay_steps_added/policy/{index}": 123456 for index in range(figures)}
    with TensorBoard(tmp_path / "tensorboard", 0) as board:
        file = ReportFile(tmp_path, 0, board.write)
        for age in range(0, DAY + 1, 10):
            clocks = {"time": time.time(), "train_seconds": age, "env_steps": age}
            file.add(clocks | {"eval_env_steps": age // 100, "eval_return": 1.0} | details)
        file.catch_up()
        file.close()
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 7e6
    lines = reports(tmp_path)
    assert {line["eval_env_steps"] for line in lines} == set(range(DAY // 100 + 1))
    whole = [line["train_seconds"] for line in lines if len(line) > figures]
    assert whole[:5] == [0, 10, 20, 30, 40]
    assert whole[-1] == DAY
    assert max(later - earlier for earlier, later in itertools.pairwise(whole)) < DAY / 5


def test_status_and_prometheus_stay_fresh_while_the_file_skips_reports(train, monkeypatch):
    for name in "_TIMED_BYTES", "_EVALUATION_BYTES":
        monkeypatch.setattr(report_file, name, 1)
    seen, add = [], ReportFile.add

    def watch(file, report):
        run = file._run
        if seen:
            assert scrape(run)["apex_env_steps_total",] == seen[-1]["env_steps"]
        add(file, report)
        seen.append(report)
        assert newest_report(run) == json.loads(json.dumps(report))
        assert f"steps         {report['env_steps']:,.0f}\n" in status(run)

    monkeypatch.setattr(ReportFile, "add", watch)
    often = {"metrics.every_seconds": 1e-6, "eval.every_steps": 200, "eval.episodes": 1, "actors.envs": 4}
    run = train("Counting", 600, often | {"learner.prefetch": 1, "replay.samples_per_insert": 4}).out
    lines = reports(run)
    assert len(lines) < len(seen) / 2
    assert {line.get("eval_env_steps") for line in lines} == {report.get("eval_env_steps") for report in seen}
    assert lines[-1] == json.loads(json.dumps(seen[-1]))
    assert not (run / "report.json").exists()


def test_counts_are_still_integers_after_a_resume(train):
    run = train("Counting", 200).out
    before = reports(run)[-1]
    apex.resume(run, {"stop.env_steps": 400}, local=True, quiet=True)
    after = reports(run)[-1]
    counts = [key for key, value in before.items() if type(value) is int and "seconds" not in key]
    assert {"env_steps", "updates", "episodes", "replay_steps_added", "eval_env_steps"} <= set(counts)
    assert [key for key in counts if type(after[key]) is not int] == []
