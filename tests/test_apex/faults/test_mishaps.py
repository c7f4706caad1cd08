"""What long jobs meet besides a dead process, in local mode: each must cost little, and be told truly."""

import itertools
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import Future

import pytest

import apex
from apex.checkpoint.folder import Draft, Saved
from apex.metrics.counters import Counters
from apex.outcome import Interrupted
from apex.reporting.screen import Screen
from apex.runtime.calls import Calls
from apex.runtime.inline import InlineCore, InlineRuntime
from apex_plumbing.links import Lost
from building import planned, reports, saved_arrays, summary
from learner.learner import Learner
from processes import APEX, eventually, started
from toys import Counting

SMALL = {"env.id": "toys:Counting", "algo.hidden": [8], "actors.envs": 4, "learner.batch_size": 32}
SMALL |= {"eval.episodes": 0, "stop.env_steps": 600, "learner.compile": False}
FLOWS = {
    "dqn": SMALL | {"replay.warmup": 64, "replay.samples_per_insert": 2, "learner.prefetch": 2},
    "ppo": SMALL | {"algo.name": "ppo", "algo.rollout": 8, "algo.epochs": 1},
}
HASTY = {"faults.deadline_seconds": 0.5}


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def train(run, settings=None, flow="dqn"):
    return apex.train(None, FLOWS[flow] | (settings or {}), out=run, local=True)


def latest(run):
    return Saved(run / "checkpoints" / "latest")


def fail_calls(monkeypatch, method, numbers, is_carried_out=False):
    """Make the calls of `method` that have these numbers fail with `Lost`."""
    call, count = InlineCore.call, itertools.count()

    def calling(core, name, *args):
        if name != method or next(count) not in numbers:
            return call(core, name, *args)
        if is_carried_out:
            call(core, name, *args)
        failed = Future()
        failed.set_exception(Lost("out of reach"))
        return failed

    monkeypatch.setattr(InlineCore, "call", calling)


def at_updates(monkeypatch, updates, action):
    trained, actions = Counters.trained, [action]

    def training(counters, progress):
        trained(counters, progress)
        if counters.updates >= updates and actions:
            actions.pop()()

    monkeypatch.setattr(Counters, "trained", training)


@pytest.mark.parametrize("is_carried_out", [False, True])
@pytest.mark.parametrize("method", ["add", "sample", "stats"])
@pytest.mark.parametrize("flow", FLOWS)
def test_one_lost_call_to_a_living_shard_costs_no_process_and_no_uncounted_step(
    run, monkeypatch, flow, method, is_carried_out
):
    fail_calls(monkeypatch, method, [0 if method == "stats" else 5], is_carried_out)
    result = train(run, flow=flow)
    last = reports(run)[-1]
    assert (last["restarts"], last["replay_steps_added"]) == (0, result.env_steps)
    if flow == "dqn":
        assert (last["replay_steps_lost"], result.updates) == (0, 2 * (result.env_steps - 64) // 32)
    else:  # A queue's reply is the only copy of its steps.
        assert last["replay_steps_lost"] <= (96 if (method, is_carried_out) == ("sample", True) else 0)
        assert 0 <= result.env_steps - last["learner_steps_trained"] - last["replay_steps_lost"] < 32


@pytest.mark.parametrize(("method", "said"), [
    ("add", "worker 0 waits for shard 0 to take its steps"),
    ("sample", "the learner waits for a batch from the shards"),
])  # fmt: skip
@pytest.mark.parametrize("flow", FLOWS)
def test_a_link_that_stays_down_fails_the_run_with_who_waits_for_what(run, monkeypatch, flow, method, said):
    fail_calls(monkeypatch, method, range(5, 10**9))
    with pytest.raises(apex.RunError, match=rf"no progress in 1 s \(faults.deadline_seconds\): {said}"):
        train(run, HASTY | {"stop.env_steps": 10**6}, flow)
    assert latest(run).manifest.env_steps == summary(run)["env_steps"] > 0


@pytest.mark.parametrize("max_lag", [0, 1])
def test_ppo_drops_no_steps_once_its_link_is_back(run, monkeypatch, max_lag):
    monkeypatch.setattr("apex.run.polls.Polls.ask", lambda _: None)  # So the shard's count is out of date.
    fail_calls(monkeypatch, "sample", range(5, 11))
    train(run, {"algo.max_lag": max_lag, "stop.env_steps": 1280}, "ppo")
    assert reports(run)[-1]["learner_steps_trained"] == 1280


def test_ppo_trains_on_last_steps_that_a_shard_took_and_never_acknowledged(run, monkeypatch):
    fail_calls(monkeypatch, "add", range(1, 10**9), is_carried_out=True)
    train(run, {"faults.deadline_seconds": 1, "stop.env_steps": 64}, "ppo")
    last = reports(run)[-1]
    assert (last["learner_steps_trained"], last["replay_steps_lost"]) == (64, 0)


def test_stop_seconds_ends_a_run_whose_learner_has_no_room(run, monkeypatch, capsys):
    spawn = InlineRuntime.spawn

    def with_no_room(*args):
        core = spawn(*args)
        core.placed = Future
        return core

    def lose_the_learner():
        monkeypatch.setattr(InlineRuntime, "spawn", with_no_room)
        fail_calls(monkeypatch, "train", [0])

    at_updates(monkeypatch, 1, lose_the_learner)
    result = train(run, {"stop.seconds": 2, "stop.env_steps": None, "faults.deadline_seconds": 2})
    assert (result.reason, latest(run).manifest.updates) == ("stop.seconds", result.updates)
    assert latest(run).manifest.versions["default"] > 0
    assert "the last updates are left out" in capsys.readouterr().err


def test_a_run_that_lost_many_steps_says_so_at_its_end(run, monkeypatch, capsys):
    monkeypatch.setattr("apex.run.loop._POLL_SECONDS", 0)
    at_updates(monkeypatch, 10, lambda: fail_calls(monkeypatch, "stats", [0, 1]))
    result = train(run)
    last = reports(run)[-1]
    assert last["replay_steps_stored"] + last["replay_steps_lost"] == result.env_steps
    assert f"\n{last['replay_steps_lost']} of {result.env_steps} steps (" in capsys.readouterr().err


def test_sigterm_while_the_learner_is_replaced_saves_its_whole_last_snapshot(run, monkeypatch, capsys):
    snapshots, training_state, spawn = [], Learner.training_state, InlineRuntime.spawn

    def taking(learner):
        snapshots.append(training_state(learner))
        return snapshots[-1]

    def spawning(*args):
        signal.raise_signal(signal.SIGTERM)
        core = spawn(*args)
        core.placed = Future
        return core

    def lose_the_learner():
        monkeypatch.setattr(InlineRuntime, "spawn", spawning)
        fail_calls(monkeypatch, "train", [0])

    monkeypatch.setattr(Learner, "training_state", taking)
    at_updates(monkeypatch, 10, lose_the_learner)
    with pytest.raises(Interrupted):
        train(run)
    result, said = summary(run), capsys.readouterr().err
    weights, state = snapshots[-1]["default"]
    for name, arrays in ("agent", weights.arrays), ("learner", state):
        assert saved_arrays(run, name) == {f"0/{key}": array.tobytes() for key, array in arrays.items()}
    assert 0 < weights.version < result["updates"]
    assert f"the learner gave no answer, so this checkpoint has its state of update {weights.version}" in said
    assert said.endswith(f"saved in {run}\n")
    monkeypatch.undo()
    apex.resume(run, local=True)
    assert (
        f"resumed at {result['env_steps']} steps and {result['updates']} updates" in capsys.readouterr().err
    )


def test_an_error_in_the_learner_costs_neither_its_last_snapshot_nor_replay(run, monkeypatch, capsys):
    at_updates(monkeypatch, 10, lambda: monkeypatch.setattr(Learner, "train", lambda *_: 1 / 0))
    with pytest.raises(apex.RunError, match="ZeroDivisionError"):
        train(run)
    manifest = latest(run).manifest
    assert manifest.versions["default"] > 0
    assert sum(chunk.items for chunk in manifest.training.replay.chunks) > 64
    assert "saved in" in capsys.readouterr().err


def test_a_run_that_diverged_saves_its_replay_with_the_state_of_its_last_checkpoint(run, monkeypatch, capsys):
    def diverging(*_):
        raise FloatingPointError

    at_updates(monkeypatch, 10, lambda: monkeypatch.setattr(Learner, "train", diverging))
    with pytest.raises(apex.RunError, match="FloatingPointError"):
        train(run)
    manifest = latest(run).manifest
    assert manifest.versions == {"default": 0}
    assert sum(chunk.items for chunk in manifest.training.replay.chunks) > 64
    assert "has diverged, so this checkpoint has its state of update 0" in capsys.readouterr().err


def test_after_a_signal_replay_is_saved_without_waiting_for_a_silent_learner(run, monkeypatch):
    call, commit, replays = InlineCore.call, Draft.commit, []

    def silence_and_signal():
        monkeypatch.setattr(
            InlineCore,
            "call",
            lambda core, *args: Future() if args[0] == "training_state" else call(core, *args),
        )
        signal.raise_signal(signal.SIGTERM)

    def committing(draft, manifest):
        commit(draft, manifest)
        replays.append(manifest.training.replay is not None)

    monkeypatch.setattr("apex.run.loop._ANSWER_SECONDS", 0.01)
    monkeypatch.setattr(Draft, "commit", committing)
    at_updates(monkeypatch, 10, silence_and_signal)
    with pytest.raises(Interrupted):
        train(run, HASTY)
    # At the start; from the driver's snapshot; with replay; and once the learner is given up.
    assert replays == [False, False, True, True]


def test_what_a_killed_save_left_is_removed_before_the_next_one_needs_the_room(run, monkeypatch):
    train(run, {"eval.episodes": 1})
    for saved in run.glob("checkpoints/*/data-*"):
        shutil.copytree(saved, saved.with_name("data-7"))
    put, counts = Draft.put, []

    def putting(*args):
        counts.append(len(list(run.glob("checkpoints/*/data-*"))))
        put(*args)

    monkeypatch.setattr(Draft, "put", putting)
    apex.resume(run, {"stop.env_steps": 700, "eval.episodes": 0}, local=True)
    assert set(counts) == {3}  # The best, the latest, and the one being written.


def test_a_best_score_whose_agent_is_missing_does_not_count(run, capsys):
    first = train(run, {"eval.episodes": 1})
    shutil.rmtree(next(run.glob("checkpoints/best/data-*")))
    with pytest.raises(apex.ConfigError, match=r"agent.safetensors is missing; `--which latest` takes"):
        apex.load_agent(run)
    assert apex.resume(run, {"eval.episodes": 0}, local=True).eval_return is None
    assert re.search("best score .* is missing, so the next evaluated agent", capsys.readouterr().err)
    assert apex.resume(run, {"eval.episodes": 1}, local=True).eval_return == first.eval_return
    assert apex.load_agent(run).act([0, 0, 0]) in (0, 1)


def test_a_missing_config_is_written_again_from_the_checkpoint(run):
    train(run)
    before = (run / "config.yaml").read_text()
    (run / "config.yaml").unlink()
    with pytest.warns(UserWarning, match="config.yaml is missing or empty, so it is written again"):
        assert apex.resume(run, local=True).status == "finished"
    assert (run / "config.yaml").read_text() == before


def test_environments_that_are_slow_to_build_only_all_together_are_no_hang(run):
    slow = {"env.id": "toy_faults:SlowToBuild", "env.kwargs.seconds": 0.15, "actors.envs": 16}
    result = train(run, slow | {"faults": {"deadline_seconds": 0.3, "restarts": 0}, "stop.env_steps": 160})
    assert result.status == "finished"
    deadlines = planned(FLOWS["dqn"] | slow | {"faults.deadline_seconds": 0.3, "eval.episodes": 20}).deadlines
    assert deadlines.build("evaluator") > 16 * 0.15 > deadlines.build("learner")


def test_a_learner_that_may_compile_has_time_to_and_so_has_its_replacement(run, monkeypatch):
    learn, watch = Learner.train, Calls.watch
    learners, allowed = set(), {}

    def learning(learner, *args):
        learners.add(learner)
        progress, weights = learn(learner, *args)
        progress.may_compile = len(learners) > 1
        return progress, weights

    def watching(calls, member, future, then, seconds=None, **options):
        if getattr(then, "__qualname__", "").startswith("Training._send"):
            allowed.setdefault(member, []).append(seconds)
        watch(calls, member, future, then, seconds, **options)

    monkeypatch.setattr(Learner, "train", learning)
    monkeypatch.setattr(Calls, "watch", watching)
    at_updates(monkeypatch, 10, lambda: fail_calls(monkeypatch, "train", [0]))
    train(run, {"faults.deadline_seconds": 4})
    plain, compiling = allowed.values()
    assert (plain[-1], set(compiling[1:])) == (4, {120})


def test_a_reader_that_has_stopped_reading_blocks_nothing():
    reading, writing = os.pipe()
    with open(reading, "rb") as reader, open(writing, "w") as stream:
        screen = Screen(stream)
        writer = threading.Thread(target=lambda: [screen.write("x" * 999 + "\n") for _ in range(3000)])
        writer.start()
        writer.join(60)
        assert not writer.is_alive()
        assert 0 < len(reader.read1(3_000_000)) < 3_000_000


def command(settings):
    words = [f"{key}={value}".replace("None", "null") for key, value in (FLOWS["dqn"] | settings).items()]
    return [APEX, "train", *words, "--local", "--out", "run"]


@pytest.mark.slow
def test_a_run_finishes_after_the_reader_of_its_output_has_gone(run, tmp_path):
    line = subprocess.list2cmdline(command({"stop.env_steps": None, "stop.seconds": 2}))
    script = f"set -f -o pipefail; {line} 2>&1 | head -n 1"
    with started(["bash", "-c", script], tmp_path, stdout=subprocess.DEVNULL) as job:
        assert job.wait(200) == 0
    assert (summary(run)["status"], latest(run).manifest.env_steps) == ("finished", summary(run)["env_steps"])


@pytest.mark.slow
def test_a_local_run_that_is_stopped_within_a_step_replaces_nothing(run, tmp_path):
    stopping = {"env.id": "toy_faults:Signalling", "env.kwargs.name": "SIGSTOP", "env.kwargs.at": 500}
    with started(command(stopping | {"actors.envs": 1, "faults.deadline_seconds": 1}), tmp_path) as job:
        eventually(lambda: os.waitid(os.P_PID, job.pid, os.WSTOPPED | os.WNOHANG))
        time.sleep(3)
        job.send_signal(signal.SIGCONT)
        assert job.wait(100) == 0
    assert reports(run)[-1]["restarts"] == 0


class Endless(Counting):
    """Its evaluation takes hours. `signals` are sent to this process, from its twentieth step of one."""

    def __init__(self, is_evaluating=False, signals=()):
        super().__init__(10**9 if is_evaluating else 5)
        self.signals = signals

    def step(self, action):
        if self.length > 5:
            time.sleep(0.002)
            for number in self.signals if self.t == 20 else ():
                os.kill(os.getpid(), number)
        return super().step(action)


ENDLESS = {
    "env.id": Endless,
    "eval.env.kwargs.is_evaluating": True,
    "eval.episodes": 1,
    "eval.max_steps": 10**9,
}


@pytest.mark.parametrize("every_steps", [200, None])
def test_an_evaluation_that_never_ends_does_not_keep_a_run_from_its_stop(run, capsys, every_steps):
    settings = {"stop.env_steps": None, "stop.seconds": 0.2, "eval.every_steps": every_steps}
    result = train(run, ENDLESS | settings | {"faults.deadline_seconds": 0.2})
    assert (result.reason, result.eval_return) == ("stop.seconds", None)
    assert latest(run).manifest.env_steps == result.env_steps > 0
    assert "the last weights have no score" in capsys.readouterr().err


def test_two_signals_at_once_in_a_long_evaluation_still_save(run):
    with pytest.raises(Interrupted):
        train(run, ENDLESS | HASTY | {"eval.env.kwargs.signals": [15, 1]})
    assert latest(run).manifest.env_steps == 600


class AlwaysBreaks(Counting):
    def step(self, action):
        if self.t == 2:
            raise RuntimeError("it broke")
        return super().step(action)


def test_replacements_that_only_fail_are_no_progress_whatever_the_budget(run):
    with pytest.raises(apex.RunError, match=r"no progress in 0.4 s .*worker 0 has failed \d+ times in a row"):
        train(run, {"env.id": AlwaysBreaks, "faults.restarts": 10**9, "faults.deadline_seconds": 0.2})


def test_a_link_that_stays_down_is_named_once_while_the_run_goes_on(run, monkeypatch, capsys):
    call, shards = InlineCore.call, []

    def calling(core, name, *args):
        if name == "sample" and core not in shards:
            shards.append(core)
        if name == "sample" and shards.index(core) == 1:
            (failed := Future()).set_exception(Lost("out of reach"))
            return failed
        return call(core, name, *args)

    monkeypatch.setattr(InlineCore, "call", calling)
    settings = {"replay.shards": 2, "stop.env_steps": None, "stop.seconds": 2, "faults.deadline_seconds": 0.3}
    assert train(run, settings).updates > 0
    assert capsys.readouterr().err.count("the learner cannot reach shard 1") == 1


def test_a_disk_with_no_room_for_any_new_file_still_gets_the_summary_and_the_closing_line(run, capsys):
    def fill_the_disk(live):
        if live.report["env_steps"] >= 200:
            for folder in run, run / "checkpoints" / "latest":
                for name in ".summary.json.partial", ".metrics.prom.partial", ".manifest.json.partial":
                    (folder / name).mkdir(exist_ok=True)

    with pytest.raises(apex.RunError):
        train(run, {"callbacks": [fill_the_disk], "metrics.every_seconds": 1e-6})
    assert summary(run)["status"] == "failed"
    assert "a resume goes on from 0 steps" in capsys.readouterr().err
