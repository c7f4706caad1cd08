"""On the defaults a run keeps what it has learnt and collected, its best agents, and the user's files."""

import errno
import os
import shutil
import signal
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import apex
from apex.checkpoint.folder import Draft, Saved
from apex.run import replay_saver
from building import reports, summary
from processes import APEX, eventually, hosts, started

QUICK = {"eval.episodes": 1, "replay.samples_per_insert": 4, "actors.envs": 4, "learner.batch_size": 32}
QUICK |= {"learner.prefetch": 2}  # Short calls, between which there can be evaluations.
OFTEN = QUICK | {"checkpoint.every_seconds": 1e-6}


def manifest(run, which="latest"):
    return Saved(run / "checkpoints" / which).manifest


def saved_steps(run, which="latest"):
    replay = manifest(run, which).training.replay
    return replay and sum(chunk.items for chunk in replay.chunks)


def copy_at(steps, run, copy):
    """A callback that copies the run as a SIGKILL would leave it, at the first evaluation from `steps` on."""

    def copy_once(live):
        if live.evaluation and live.report["env_steps"] >= steps and not copy.exists():
            shutil.copytree(run, copy)

    return {"callbacks": [copy_once]}


def test_a_resume_gets_replay_back_with_no_setting(train, capsys):
    first = train("Counting", 200, QUICK)
    apex.resume(first.out, {"stop.env_steps": 300}, local=True)
    assert f"{first.env_steps} of replay's {first.env_steps} steps" in capsys.readouterr().err
    assert reports(first.out)[-1]["replay_steps_stored"] == summary(first.out)["env_steps"]


@pytest.mark.parametrize(("share", "setting", "is_saved_on_the_way"), [
    (1e9, "auto", True), (-1, "auto", False), (-1, True, True),
])  # fmt: skip
def test_replay_is_saved_on_the_way_if_time_allows_and_always_at_the_end(
    train, tmp_path, monkeypatch, share, setting, is_saved_on_the_way
):
    monkeypatch.setattr(replay_saver, "_TIME_SHARE", share)
    watching = copy_at(200, tmp_path / "run0", tmp_path / "killed") | {"eval.every_steps": 100}
    result = train(
        "Counting", 300, OFTEN | watching | {"checkpoint.replay": setting, "metrics.every_seconds": 1e-6}
    )
    assert bool(saved_steps(tmp_path / "killed")) == is_saved_on_the_way
    assert saved_steps(result.out) == result.env_steps


def test_saving_replay_takes_no_more_than_its_share_of_the_time(monkeypatch):
    now = 0.0
    monkeypatch.setattr(replay_saver.clock, "now", lambda: now)
    budget, spent, saves = replay_saver.TimeBudget(), 0, 0
    for _ in range(100):
        now += 60
        if budget.allows(400_000_000):
            now, spent, saves = now + 5, spent + 5, saves + 1
            budget.spend(5, 400_000_000)
    assert saves > 10
    assert spent < 0.02 * now


@pytest.mark.parametrize("how", ["seen beforehand", "in mid-write"])
def test_replay_that_does_not_fit_costs_neither_the_run_nor_the_replay_saved_before(
    train, monkeypatch, capsys, how
):
    first = train("Counting", 200, QUICK)
    put = Draft.put

    def filling(draft, name, content):
        if name.startswith("replay"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        put(draft, name, content)

    if how == "in mid-write":
        monkeypatch.setattr(Draft, "put", filling)
    else:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    second = apex.resume(first.out, {"stop.env_steps": 400}, local=True)
    assert capsys.readouterr().err.count("replay does not fit on the disk") == 1
    assert (manifest(first.out).env_steps, saved_steps(first.out)) == (second.env_steps, first.env_steps)
    Saved(first.out / "checkpoints/latest").check()


@pytest.mark.parametrize("change", [{"algo.n_step": 1}, {"env.kwargs.length": 3}])
def test_replay_that_a_resume_cannot_use_is_kept_aside_and_not_trained_on(train, capsys, change):
    first = train("Counting", 200, QUICK)
    second = apex.resume(first.out, change | {"stop.env_steps": 300}, local=True)
    assert "with its replay, is kept in" in capsys.readouterr().err
    assert saved_steps(first.out) == second.env_steps - first.env_steps
    assert saved_steps(first.out, "latest-1") == first.env_steps
    Saved(first.out / "checkpoints/latest-1").check()


def test_a_best_agent_of_other_terms_is_kept_aside_where_eval_opens_it(train, capsys):
    first = train("Counting", 100, QUICK, length=9)
    for number, steps in enumerate([2, 3], 1):
        apex.resume(first.out, {"eval.max_steps": steps}, local=True)
        assert f"best agent is kept in {first.out}/checkpoints/best-{number}" in capsys.readouterr().err
    scores = [apex.evaluate(first.out / "checkpoints" / name) for name in ("best-1", "best-2", "best")]
    assert [score["return_mean"] for score in scores] == [45, 3, 6]


def test_after_a_kill_the_latest_agent_is_no_older_than_the_best(train, tmp_path):
    killed = tmp_path / "killed"
    train("Counting", 400, QUICK | copy_at(200, tmp_path / "run0", killed) | {"eval.every_steps": 100})
    assert manifest(killed).updates >= manifest(killed, "best").updates > 0
    for which in "latest", "best":
        saved = Saved(killed / "checkpoints" / which)
        saved.check()
        [adam_steps] = [array for key, array in saved.read("learner").items() if key.endswith("step")]
        assert adam_steps == saved.manifest.versions["default"] == saved.manifest.updates


def test_a_best_score_does_not_stop_a_latest_agent_that_is_behind_it(train):
    """A killed run of format 1 can be like this."""
    behind, ahead = train("Counting", 100, QUICK).out, train("Counting", 400, QUICK).out
    shutil.rmtree(behind / "checkpoints/best")
    shutil.copytree(ahead / "checkpoints/best", behind / "checkpoints/best")
    goal = {"stop.eval_return": 10, "eval.every_steps": 300, "stop.env_steps": 1000}
    assert apex.resume(behind, goal, local=True).env_steps >= 300


def test_a_users_files_among_the_checkpoints_stay(train):
    run = train("Counting", 100, QUICK).out
    data = next(run.glob("checkpoints/latest/data-*"))
    own = [
        data / "notes.txt",
        *(run / "checkpoints" / name / "agent.safetensors" for name in ("latest/data-old", "mine/data-0")),
    ]
    for path in own:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    apex.resume(run, {"stop.env_steps": 200}, local=True)
    assert [path.read_text() for path in own] == ["mine"] * 3
    assert list(data.iterdir()) == own[:1]


def count_evaluations(run):
    if run.evaluation:
        run.state["levels"] = [*run.state.get("levels", []), np.int64(len(run.state.get("levels", [])))]
    run.state["steps"] = run.report["env_steps"]


def test_a_callbacks_state_goes_on_after_a_resume(train, capsys):
    first = train("Counting", 300, QUICK | {"callbacks": [count_evaluations], "eval.every_steps": 100})
    evaluations = len({line["eval_updates"] for line in reports(first.out) if "eval_updates" in line})
    seen = []
    apex.resume(first.out, local=True, callbacks=[lambda run: seen.append(dict(run.state))])
    assert seen[0] == {"levels": list(range(evaluations)), "steps": first.env_steps}
    assert evaluations > 1
    assert "; run.state\n" in capsys.readouterr().err


@pytest.mark.parametrize(("value", "message"), [
    (object(), "it holds a object"), ({1: 2}, "some keys are not"), ("x" * 2**20, "over the limit"),
], ids=["object", "key", "size"])  # fmt: skip
def test_a_state_that_could_not_come_back_fails_the_run_and_the_last_good_one_is_saved(
    train, tmp_path, value, message
):
    def spoil(run):
        run.state["spoilt" if run.state else "level"] = value if run.state else 6

    with pytest.raises(apex.RunError, match=f"after the callback spoil, run.state .*{message}"):
        train("Counting", 400, QUICK | {"callbacks": [spoil], "metrics.every_seconds": 1e-6})
    assert manifest(tmp_path / "run0").training.callbacks.state == '{"level": 6}'


KILLED = """
import os, signal, apex

def kill(run):
    if run.evaluation and run.evaluation["return_mean"] >= 100:
        os.kill(os.getpid(), signal.SIGKILL)

apex.train("cartpole", {"stop.eval_return": 100}, out="run", local=True, callbacks=[kill])
"""


@pytest.mark.slow
def test_a_run_that_is_killed_as_it_meets_its_stop_resumes_with_the_agent_that_met_it(tmp_path):
    with started([sys.executable, "-c", KILLED], tmp_path) as script:
        assert script.wait(200) == -signal.SIGKILL
    result = apex.resume(tmp_path / "run", local=True, callbacks=[])
    assert result.reason == "stop.eval_return"
    assert apex.evaluate(tmp_path / "run", which="latest")["return_mean"] > 50


@pytest.mark.slow
def test_a_solved_agent_stays_solved_when_its_learner_is_killed_on_ray(tmp_path):
    run = tmp_path / "run"

    def scores():
        lines = (run / "metrics.jsonl").exists() and reports(run)
        return {line["eval_updates"]: line["eval_return"] for line in lines or () if "eval_return" in line}

    words = [
        "pendulum",
        "algo.hidden=[32,32]",
        "stop.eval_return=null",
        "stop.env_steps=1e6",
        "eval.every_steps=1000",
    ]
    with started([APEX, "train", *words, "--out", "run"], tmp_path) as driver:
        eventually(lambda: len(scores()) > 1 and min(list(scores().values())[-2:]) > -250, 300)
        solved = len(scores())
        (learner,) = hosts(driver, "learner")
        learner.kill()
        eventually(lambda: reports(run)[-1]["restarts"] and len(scores()) > solved + 3, 200)
        driver.send_signal(signal.SIGINT)
        driver.wait(100)
    assert min(list(scores().values())[solved:]) > -400


@pytest.mark.parametrize("change", [{"eval.episodes": 1}, {"eval.confirm": False}])
def test_a_score_that_is_measured_another_way_does_not_replace_the_best(train, change):
    first = train("Counting", 100, QUICK | {"env.id": "toy_faults:Lucky", "eval.episodes": 20})
    apex.resume(first.out, change, local=True)
    assert manifest(first.out, "best-1").eval_return == first.eval_return
