"""`apex resume`, and the checkpoints that it reads."""

import errno
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import apex
from actors.worker import CollectRequest
from apex.checkpoint.folder import Draft, Saved
from apex.folder.run_folder import claimed
from apex.outcome import Interrupted
from apex.status import status
from building import cores, planned, reports, saved_arrays, scrape, summary
from learner.learner import Learner
from processes import APEX, started
from replay_service.storage.shard import Shard

QUICK = {"eval.episodes": 1, "replay.samples_per_insert": 4, "actors.envs": 4, "learner.batch_size": 32}
WITH_REPLAY = QUICK | {"checkpoint.replay": True, "replay.capacity": 3000}
NO_REPLAY = {"checkpoint.replay": False}
SIGNALLING = WITH_REPLAY | {"env.id": "toy_faults:Signalling"}
ALGORITHMS = {
    "dqn": ("Zoo", {}, QUICK | {"algo.target_every": 5}),
    "mdqn": ("Zoo", {}, QUICK | {"algo.target_every": 5}),
    "sac": ("Zoo", {"continuous": True}, QUICK | {"algo.priority": "la3p"}),
    "xqc": ("Zoo", {"continuous": True}, QUICK | {"replay.prioritized": True}),
    "r2d2": ("Zoo", {}, QUICK | {"algo.lstm": 8, "algo.target_every": 5, "learner.batch_size": 8}),
    "ppo": ("Zoo", {"continuous": True}, {"eval.episodes": 1, "algo.epochs": 2}),
}


def resume(run, settings=None):
    return apex.resume(run, settings, local=True)


def latest(run):
    return Saved(run / "checkpoints" / "latest")


def files(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def items(run):
    """The saved replay's priorities, by episode and step; None for each if it has none."""
    saved, found = latest(run), {}
    for entry in saved.manifest.training.replay.chunks:
        arrays = saved.read(entry.file)
        at = arrays["0/anchors/anchor"]
        keys = zip(arrays["0/rows/episode"][at].tolist(), arrays["0/rows/step"][at].tolist(), strict=True)
        found |= zip(keys, arrays.get("items/priorities", [None] * len(at)), strict=True)
    return found


def as_bytes(learner):
    weights, state = learner.training_state()["default"]
    return {name: array.tobytes() for name, array in (weights.arrays | state).items()}


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_one_fixed_update_is_the_same_before_and_after_a_reload(train, monkeypatch, algo):
    learners, unpatched = [], Learner.training_state
    monkeypatch.setattr(Learner, "training_state", lambda self: learners.append(self) or unpatched(self))
    toy, kwargs, settings = ALGORITHMS[algo]
    run = train(toy, 400, {"algo.name": algo, "algo.normalize_obs": True} | settings, **kwargs).out
    original = learners[-1]
    resume(run, {"seed": 1})  # Nothing is then equal by being initialised alike.
    reloaded = learners[-1]
    assert reloaded is not original

    plan, batches = planned({}, run / "config.yaml"), []
    _, worker, third = cores(plan)
    worker.collect(CollectRequest(64, np.ones(4), flush=True), third.train(0, 0)[1])
    third.trainers["default"].algorithm.update = lambda batch: batches.append(batch) or (batch.weight, {})
    third.train(1, 0)

    def updated(learner):
        algorithm, priorities = learner.trainers["default"].algorithm, []
        for _ in range(6):  # Past a target's copy.
            priorities.append(algorithm.update(batches[0])[0])
            algorithm.after_update()
        return as_bytes(learner), [part if part is None else part.tolist() for part in priorities]

    before, after = as_bytes(original), updated(original)
    assert updated(reloaded) == after
    assert after[0] != before
    assert reloaded.trainers["default"].version == summary(run)["updates"] > 0


def test_counters_and_the_schedule_go_on_and_the_run_says_what_came_back(train, capsys):
    first = train("Counting", 400, QUICK | {"algo.lr": {0: 0.01, "100%": 0}} | NO_REPLAY)
    before, earlier = scrape(first.out), reports(first.out)
    second = resume(first.out, {"stop.env_steps": 800, "metrics.every_seconds": 1e-3})
    said, later = capsys.readouterr().err, reports(first.out)[len(earlier) :]

    assert f"resumed at {first.env_steps} steps and {first.updates} updates\n" in said
    assert re.search(r"\nrestored: weights, normalisers, counters and schedules; .*target.*", said)
    assert "\nnot restored: replay (checkpoint.replay was off); unfinished episodes" in said
    assert second.env_steps == pytest.approx(800, abs=4)
    assert second.updates == pytest.approx(2 * first.updates, abs=2)  # It warms up again, and owes nothing.
    assert (second.seconds > first.seconds, second.train_seconds > first.train_seconds) == (True, True)
    after = scrape(first.out)
    assert [key for key in before if key[0].endswith("_total") and after[key] < before[key]] == []
    assert reports(first.out)[: len(earlier)] == earlier
    rates = [report["learner_lr"] for report in later if "learner_lr" in report]
    assert (rates[0], rates[-1]) == pytest.approx((0.005, 0), abs=0.001)
    last = later[-1]
    assert last["replay_steps_stored"] == second.env_steps - first.env_steps
    assert (last["replay_steps_added"], last["replay_steps_evicted"]) == (second.env_steps, first.env_steps)


def test_a_resume_whose_stop_is_met_restores_everything_and_rewrites_the_reports(train):
    first = train("Bit", 300, WITH_REPLAY)
    run = first.out
    before = saved_arrays(run), saved_arrays(run, "learner"), pytest.approx(items(run))
    (run / "metrics.prom").unlink()
    second = resume(run)
    assert (saved_arrays(run), saved_arrays(run, "learner"), items(run)) == before
    for name in "status", "reason", "env_steps", "updates", "eval_return":
        assert getattr(second, name) == getattr(first, name)
    assert scrape(run)["apex_replay_steps_stored", "default", "0"] == first.env_steps


@pytest.mark.parametrize(("algo", "before", "after"), [("dqn", 2, 3), ("dqn", 3, 1), ("r2d2", 1, 2)])
def test_replay_comes_back_with_its_priorities_into_other_shards_and_workers(
    train, capsys, algo, before, after
):
    settings = {"algo.name": algo, "replay.shards": before, "views.last_rewards": 2}
    first = train("Zoo", 600, WITH_REPLAY | ALGORITHMS[algo][2] | settings)
    run, saved = first.out, items(first.out)
    assert len(set(saved.values())) > len(saved) / 2 > 20

    resume(run, {"replay.shards": after, "actors.count": 2})
    steps = first.env_steps
    assert f"{steps} of replay's {steps} steps, with their priorities\n" in capsys.readouterr().err
    assert items(run) == pytest.approx(saved)
    held = [scrape(run)["apex_replay_steps_stored", "default", str(shard)] for shard in range(after)]
    assert held == pytest.approx([steps / after] * after, rel=0.25)

    second, last = resume(run, {"stop.env_steps": 900}), reports(run)[-1]
    assert last["replay_steps_stored"] == last["replay_steps_added"] == second.env_steps
    assert last["learner_samples_per_insert"] == pytest.approx(4, rel=0.05)  # With no second warm-up.
    assert last["learner_steps_due"] == second.env_steps - 64
    assert items(run).keys() > saved.keys()
    assert (last["actors_alive"], last["replay_steps_evicted"]) == (2, 0)


def test_a_smaller_replay_keeps_the_newest_steps(train, capsys):
    run = train("Counting", 400, WITH_REPLAY | {"actors.envs": 1}).out
    saved = items(run)
    resume(run, {"replay.capacity": 100})
    assert "100 of replay's 400 steps" in capsys.readouterr().err
    assert list(items(run)) == list(saved)[-100:]
    assert [reports(run)[-1][f"replay_steps_{name}"] for name in ("added", "evicted")] == [400, 300]


@pytest.mark.parametrize("prioritized", [True, False])
def test_replay_comes_back_when_prioritization_is_switched(train, capsys, prioritized):
    first = train("Counting", 200, WITH_REPLAY | {"replay.prioritized": not prioritized})
    second = resume(first.out, {"replay.prioritized": prioritized, "stop.env_steps": 300})
    assert f"of replay's {first.env_steps} steps\n" in capsys.readouterr().err
    assert [p is not None for p in items(first.out).values()] == [prioritized] * second.env_steps


def test_saving_replay_holds_no_second_copy_of_it(train, monkeypatch):
    """From the first part of replay that leaves the shard, to the checkpoint's commit."""
    commit, export, peaks = Draft.commit, Shard.export, []

    def exporting(*args):
        if not tracemalloc.is_tracing():
            tracemalloc.start()
        return export(*args)

    def committing(*args):
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        commit(*args)

    monkeypatch.setattr(Shard, "export", exporting)
    monkeypatch.setattr(Draft, "commit", committing)
    monkeypatch.setattr(
        "apex.checkpoint.replay_transfer.MESSAGE_BYTES", 2**20
    )  # So that a small replay is many messages.
    settings = {"replay.capacity": 8000, "replay.samples_per_insert": 0.01, "actors.envs": 16}
    run = train("Counting", 8000, WITH_REPLAY | settings | {"env.id": "toy_faults:Wide"}).out
    stored = reports(run)[-1]["replay_bytes"]
    assert stored > 30e6
    assert 0 < peaks[-1] < stored / 4


@pytest.mark.parametrize(("settings", "message"), [
    ({"algo.hidden": [8]}, "algo.hidden cannot change"),
    ({"algo.name": "r2d2"}, "algo.name cannot change"),
    ({"views.last_rewards": 2}, "views cannot change"),
    ({"env.id": "toys:Bit"}, "spaces of toys:Bit are not those that the run learnt"),
    ({"algo.n_step": 1}, "Add checkpoint.replay=false to drop it"),
])  # fmt: skip
def test_a_change_that_the_checkpoint_cannot_take_is_refused_and_writes_nothing(train, settings, message):
    run = train("Counting", 100, WITH_REPLAY).out
    before = files(run)
    with pytest.raises(apex.ConfigError, match=message):
        resume(run, settings)
    assert files(run) == before


def test_rates_may_change_and_replay_of_another_window_may_be_dropped(train, capsys):
    first = train("Counting", 100, WITH_REPLAY)
    before = saved_arrays(first.out)
    changes = {"algo.n_step": 1, "checkpoint.replay": False, "algo.lr": 1e-30, "stop.env_steps": 300}
    assert resume(first.out, changes).updates > first.updates
    assert "not restored: replay (checkpoint.replay is off)" in capsys.readouterr().err
    assert apex.load_config(first.out / "config.yaml").algo.lr == 1e-30
    after = saved_arrays(first.out)
    weights = [name for name in before if name.endswith("linears.0.weight")]
    assert weights
    assert [after[name] for name in weights] == [before[name] for name in weights]


def rewritten(change):
    def rewrite(folder):
        manifest = json.loads((folder / "manifest.json").read_text())
        (folder / "manifest.json").write_text(json.dumps(change(manifest)))

    return rewrite


def flip_a_bit(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


@pytest.mark.parametrize(("damage", "message"), [
    (lambda folder: flip_a_bit(next(folder.glob("*/learner.*"))), "damaged: learner.safetensors is not as"),
    (lambda folder: os.truncate(next(folder.glob("*/replay-0.*")), 99), "damaged: replay-0.safetensors"),
    (lambda folder: next(folder.glob("*/agent.*")).unlink(), "is damaged"),
    (lambda folder: (folder / "manifest.json").write_text("{"), "is damaged"),
    (rewritten(lambda manifest: manifest | {"training": None}), "holds the agent alone"),
    (rewritten(lambda manifest: manifest | {"versions": {}}), "not those of its policies"),
    (rewritten(lambda manifest: {"format": 3}), "has format 3, newer than the 2"),
    (lambda folder: (folder / "../../summary.json").write_text('{"format": 3}'), "has format 3, newer"),
])  # fmt: skip
def test_a_damaged_or_newer_checkpoint_is_named_and_left_as_it_is(train, damage, message):
    run = train("Counting", 100, WITH_REPLAY).out
    damage(run / "checkpoints" / "latest")
    before = files(run)
    with pytest.raises(apex.ConfigError, match=message):
        resume(run)
    assert files(run) == before


@pytest.mark.parametrize(
    "name", ["summary.json", "checkpoints/best/manifest.json", "checkpoints/*/*/replay-0.*"]
)
def test_a_file_that_a_loss_of_power_emptied_does_not_cost_the_weights(train, name):
    first = train("Counting", 100, WITH_REPLAY)
    os.truncate(next(first.out.glob(name)), 0)
    second = resume(first.out, {"stop.env_steps": 300, "checkpoint.replay": "replay" not in name})
    assert second.updates > first.updates
    assert apex.load_agent(first.out).act(np.zeros(3)) in (0, 1)


def test_a_best_score_from_another_environment_does_not_count(train, capsys):
    first = train("Counting", 100, QUICK, length=9)
    second = resume(first.out, {"env.kwargs.length": 2, "stop.env_steps": 200})
    assert "the best score (it was for another env" in capsys.readouterr().err
    assert (first.eval_return, second.eval_return) == (45, 3)
    assert Saved(first.out / "checkpoints/best").manifest.eval_return == 3


def test_a_checkpoint_written_on_a_gpu_resumes_without_one_and_acts_the_same(train):
    """Only the generator's state and the config tell on which device a checkpoint was written."""
    run = train("Counting", 200, QUICK | NO_REPLAY | {"algo.normalize_obs": True}).out
    saved, observations = latest(run), np.random.default_rng(0).normal(3, 20, (50, 3))
    actions = list(map(apex.load_agent(run, "latest").act, observations))
    agent, state = saved.read("agent"), saved.read("learner")
    state["0/rng/cuda"] = state.pop("0/rng/cpu")[:16]
    with Draft(saved.folder) as draft:
        for name, arrays in ("agent", agent), ("learner", state):
            draft.write(name, {"0": {key.removeprefix("0/"): array for key, array in arrays.items()}})
        draft.commit(saved.manifest)
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("device: auto", "device: cuda"))
    assert apex.load_config(config).learner.device == "cuda"

    before = resume(run, {"learner.device": "cpu"})
    assert list(map(apex.load_agent(run, "latest").act, observations)) == actions
    assert set(actions) == {0, 1}
    assert resume(run, {"stop.env_steps": 400}).updates > before.updates


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_checkpoints_first(train, tmp_path, name):
    with pytest.raises(Interrupted) as stop:
        train("Counting", 2000, SIGNALLING | {"actors.envs": 1}, name=name, at=400)
    run = tmp_path / "run0"
    result, manifest = summary(run), latest(run).manifest
    assert (stop.value.signal, result["status"], result["reason"]) == (
        getattr(signal, name),
        "interrupted",
        name,
    )
    assert (manifest.env_steps, manifest.updates) == (result["env_steps"], result["updates"])
    assert 0 < manifest.updates < 100
    assert re.search(rf"status +interrupted \({name}\)", status(run))
    assert resume(run, {"env.kwargs.at": 0, "stop.env_steps": 1200}).updates > manifest.updates


def test_a_second_signal_does_not_wait_for_a_checkpoint(train, tmp_path):
    with pytest.raises(Interrupted):
        train("Counting", 2000, SIGNALLING | {"actors.envs": 2}, name="SIGINT", at=800)
    result = summary(tmp_path / "run0")
    assert result["status"] == "interrupted"
    assert latest(tmp_path / "run0").manifest.env_steps == 0 < result["env_steps"]


# After config.yaml, the agent's and the learner's files, their folder and the manifest wait for the disk.
# The save that a new best agent causes has no file of replay, and the last one has.
@pytest.mark.parametrize(("episodes", "writes"), [(1, 4), (0, 5)], ids=["best", "latest"])
def test_a_disk_that_fills_at_any_point_leaves_the_previous_checkpoint(train, monkeypatch, episodes, writes):
    first = train("Counting", 100, WITH_REPLAY)
    whole, fsync, left = files(first.out / "checkpoints"), os.fsync, 0

    def filling(handle):
        nonlocal left
        if (left := left - 1) < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(handle)

    monkeypatch.setattr(os, "fsync", filling)
    for room in range(1, writes + 1):
        left = room
        with pytest.raises(apex.RunError, match=r"cannot write a checkpoint.*No space left"):
            resume(first.out, {"stop.env_steps": 150, "eval.episodes": episodes})
        assert summary(first.out)["status"] == "failed"
        assert files(first.out / "checkpoints").items() >= whole.items()
        assert room == writes or files(first.out / "checkpoints") == whole
    left = 100
    assert resume(first.out).env_steps >= 150
    assert len(list(first.out.glob("checkpoints/*/data-*"))) == 2


KILLED_IN_MID_WRITE = """
import os, signal, apex
from pathlib import Path

replace = Path.replace

def replacing(partial, path):
    if path.name == "replay-0.safetensors":
        os.truncate(partial, 100)
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(partial, path)

Path.replace = replacing
apex.resume("run0", {"stop.env_steps": 300, "eval.episodes": 0}, local=True)
"""


@pytest.mark.slow
def test_a_sigkill_in_mid_write_leaves_the_previous_checkpoint_and_no_stale_lock(train, tmp_path):
    first = train("Counting", 100, WITH_REPLAY)
    run, whole = first.out, files(first.out / "checkpoints/latest")
    with started([sys.executable, "-c", KILLED_IN_MID_WRITE], tmp_path) as script:
        assert script.wait(200) == -signal.SIGKILL
    assert files(run / "checkpoints/latest").items() > whole.items()
    assert re.search(r"status +killed .*apex resume", status(run))
    with (run / "metrics.jsonl").open("a") as lines:
        lines.write('{"time": 17')

    second = resume(run)
    assert reports(run)[-1]["replay_steps_stored"] == second.env_steps >= 300
    assert len(list(run.glob("checkpoints/latest/data-*"))) == 1
    assert re.search(r"status +finished \(stop.env_steps\)", status(run))


def test_two_processes_cannot_write_one_run(train):
    run = train("Counting", 100, QUICK).out
    before = files(run)
    with claimed(run, new=False):
        assert re.search(r"status +running\n", status(run))
        for second in (lambda: resume(run), lambda: apex.train("cartpole", out=run, local=True)):
            with pytest.raises(apex.ConfigError, match="another process is writing"):
                second()
    assert files(run) == before


def command(words, cwd, wrapper=()):
    with started(line := [*wrapper, APEX, *words], cwd) as process:
        return process.wait(280), (cwd / f"{os.path.basename(line[0])}.err").read_text()


@pytest.mark.slow
def test_a_run_goes_from_local_mode_to_ray_and_back_with_its_priorities(train, tmp_path):
    first = train("Zoo", 600, WITH_REPLAY | {"replay.shards": 2})
    run, saved = first.out, items(first.out)
    # Too few samples for an update, so the priorities must stay as they are.
    words = ["replay.shards=3", "actors.count=2", "stop.env_steps=700", "replay.samples_per_insert=0.01"]
    code, said = command(["resume", run, *words], tmp_path)
    assert (code, "on Ray" in said, "with their priorities" in said) == (0, True, True), said
    on_ray = items(run)
    assert {key: on_ray[key] for key in saved} == pytest.approx(saved)
    assert (len(on_ray), summary(run)["updates"]) == (summary(run)["env_steps"], first.updates)

    resume(run, {"replay.shards": 1})
    assert items(run) == pytest.approx(on_ray)
    assert resume(run, {"stop.env_steps": 900, "replay.samples_per_insert": 4}).updates > first.updates


@pytest.mark.slow
def test_a_disk_that_is_really_full_fails_the_run_and_leaves_it_resumable(train, tmp_path):
    isolated = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], timeout=30).returncode:
        pytest.skip("mount namespaces are not allowed here")
    first = train("Counting", 100, WITH_REPLAY | {"env.id": "toy_faults:Wide"})
    script = "mkdir disk && mount -t tmpfs -o size=4m small disk && cp -r run0 disk/run"
    script += ' && { "$@"; code=$?; cp -r disk/run after; exit $code; }'
    words = ["resume", "disk/run", "stop.env_steps=2000", "--local"]
    code, said = command(words, tmp_path, [*isolated, "sh", "-c", script, "sh"])
    assert (code, "Traceback" in said) == (1, False), said
    assert re.search(r"error: cannot write a checkpoint, and the previous one stays.*No space left", said)
    after = tmp_path / "after"
    latest(after).check()
    assert items(after) == items(first.out)  # The new replay does not fit, but all else does.
    saved = latest(after).manifest
    assert (saved.env_steps, saved.updates) == (2000, summary(after)["updates"])
    assert resume(after, {"stop.env_steps": 2200}).updates > saved.updates
