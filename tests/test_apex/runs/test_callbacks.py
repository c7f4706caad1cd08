import importlib
import json
import sys
import time

import numpy as np
import pytest

import apex
from actors.env_calls import MOST_CALLS, EnvCall, EnvCalls
from apex.cli.main import app
from building import reports, saved_arrays, summary

LEVELS = {
    "env.id": "toy_hooks:Levels",
    "algo.hidden": [8],
    "replay.warmup": 64,
    "actors.envs": 4,
    "replay.samples_per_insert": 4,
    "learner.prefetch": 2,
    "eval.every_steps": 400,
    "eval.episodes": 2,
    "metrics.info": ["level"],
    "stop.env_steps": 1600,
}


def train(out, *callbacks, local=True, **more):
    return apex.train(None, LEVELS | more, out=out, callbacks=callbacks, local=local, quiet=True)


def at_first_evaluation(action):
    seen = []

    def callback(run):
        if run.evaluation and not seen:
            seen.append(run.report)
            action(run)

    return callback


def test_a_callback_gets_every_report_and_each_evaluation_once_with_its_own_report(tmp_path):
    seen = []
    train(tmp_path, lambda run: seen.append((run.report, run.evaluation)), **{"env.kwargs.level": 2})
    assert [json.loads(json.dumps(report)) for report, _ in seen] == reports(tmp_path)
    evaluated = [(report, evaluation) for report, evaluation in seen if evaluation]
    assert [report["eval_env_steps"] // 400 for report, _ in evaluated][:4] == [1, 2, 3, 4]
    assert evaluated[-1][1] == apex.evaluate(tmp_path, which="latest")
    assert evaluated[0][1]["return_mean"] == 2
    assert evaluated[0][1]["info"] == {"level": 2, "is_success": 0}


def test_a_stop_finishes_with_its_reason_an_evaluation_and_a_checkpoint(tmp_path):
    result = train(tmp_path, at_first_evaluation(lambda run: run.stop("good enough")))
    assert (result.status, summary(tmp_path)["reason"]) == ("finished", "good enough")
    assert 400 <= result.env_steps < 1200
    assert apex.resume(tmp_path, {"callbacks": []}, local=True, quiet=True).env_steps == 1600


def test_a_callback_named_in_the_config_comes_back_with_a_resume(tmp_path):
    settings = LEVELS | {"callbacks": ["toy_hooks:stop_at_once"]}
    assert apex.train(None, settings, out=tmp_path, local=True, quiet=True).reason == "by import path"
    assert apex.resume(tmp_path, local=True, quiet=True).reason == "by import path"


def test_the_agent_is_a_copy_of_the_newest_weights(tmp_path):
    agents = []
    train(tmp_path, lambda run: agents.append(run.agent()))
    first, last = (agent.policy.weights(0).arrays for agent in (agents[0], agents[-1]))
    saved = apex.load_agent(tmp_path, "latest").policy.weights(0).arrays
    assert all(np.array_equal(last[name], saved[name]) for name in saved)
    assert not all(np.array_equal(first[name], saved[name]) for name in saved)


@pytest.mark.parametrize("local", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_calls_reach_every_training_environment_once_through_a_restart_and_a_resume(tmp_path, local):
    def climb(run):
        run.call_envs("set_level", np.int64(1))
        run.call_envs("add", amount=1)
        run.call_envs("add", amount=1)

    out = tmp_path / "run"
    more = {
        "env.kwargs.crash": tmp_path / "crashed",
        "actors.count": 2,
        "stop.env_steps": 1600 if local else 6000,
    }
    train(out, at_first_evaluation(climb), local=local, **more)
    last = reports(out)[-1]
    assert last["restarts"] >= 1
    assert (last["episode_info_level"], last["eval_info_level"]) == (3, 0)
    apex.resume(out, {"callbacks": [], "stop.env_steps": last["env_steps"] + 400}, local=True, quiet=True)
    assert reports(out)[-1]["episode_info_level"] == 3


def test_a_resume_names_the_calls_that_could_not_be_stored(tmp_path, capsys):
    train(tmp_path, at_first_evaluation(lambda run: run.call_envs("add", amount=np.ones(2))))
    assert reports(tmp_path)[-1]["episode_info_level"] == 2
    with pytest.raises(apex.ConfigError, match=r"callbacks was a Python object \(callback\).*given again"):
        apex.resume(tmp_path, local=True)
    apex.resume(tmp_path, {"stop.env_steps": 2000}, callbacks=[lambda run: None], local=True)
    assert "not restored: calls of 'add'" in capsys.readouterr().err


@pytest.mark.parametrize(("call", "cause"), [(("set_lvl", 1), "set_lvl"), (("add", 1), "TypeError")])
def test_a_call_that_fails_ends_the_run_at_once_and_a_resume_repeats_only_the_others(tmp_path, call, cause):
    with pytest.raises(apex.RunError, match=f"(?s)call_envs.* failed.*{cause}"):
        train(tmp_path, lambda run: (run.call_envs("set_level", 2), run.call_envs(*call)))
    assert reports(tmp_path)[-1]["restarts"] == 0
    apex.resume(tmp_path, callbacks=[], local=True, quiet=True)
    assert reports(tmp_path)[-1]["episode_info_level"] == 2


def test_only_the_latest_calls_of_each_method_are_kept():
    calls = EnvCalls([EnvCall("rare", (), {})])
    for number in range(MOST_CALLS + 5):
        calls.add(EnvCall("often", (number,), {}))
    assert [call.args for call in calls.since(0)[:2]] == [(), (5,)]
    assert [call.args for call in calls.since(calls.count - 1)] == [(MOST_CALLS + 4,)]


@pytest.mark.parametrize(
    ("action", "cause"),
    [(lambda run: 1 / 0, "ZeroDivisionError"), (lambda run: time.sleep(60), "no answer in 1 s")],
)
def test_a_callback_that_raises_or_hangs_fails_the_run_saved_with_its_own_traceback(tmp_path, action, cause):
    with pytest.raises(apex.RunError, match=f"(?s)callback callback failed.*test_callbacks.py.*{cause}"):
        train(
            tmp_path,
            at_first_evaluation(action),
            **({"faults.deadline_seconds": 0.1} if " " in cause else {}),
        )
    manifest = json.loads((tmp_path / "checkpoints/latest/manifest.json").read_text())
    assert summary(tmp_path)["status"] == "failed"
    assert manifest["env_steps"] == summary(tmp_path)["env_steps"] >= 400


@pytest.mark.parametrize("callback", [lambda: None, "toy_hooks:nothing", 3])
def test_what_cannot_be_called_with_the_run_is_refused_before_the_start(tmp_path, callback):
    with pytest.raises(apex.ConfigError, match="callbacks"):
        train(tmp_path / "run", callback)
    assert not (tmp_path / "run").exists()


def test_a_callback_that_acts_on_evaluations_keeps_a_run_repeatable_whatever_the_clock(tmp_path):
    def climb(run):
        if run.evaluation:
            run.call_envs("add", amount=1)

    for name, seconds in ("rare", 100), ("often", 1e-6):
        train(tmp_path / name, climb, **{"metrics.every_seconds": seconds})
    assert saved_arrays(tmp_path / "rare") == saved_arrays(tmp_path / "often")


def test_the_runs_of_a_sweep_do_not_share_a_callbacks_variables(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "toy_hooks", importlib.import_module("toy_hooks"))
    words = [f"{key}={value}" for key, value in LEVELS.items()] + ["callbacks=[toy_hooks:stop_unless_new]"]
    app(["sweep", *words, "--over", "seed=[0,1]", "--local", "--out", str(tmp_path)], standalone_mode=False)
    assert summary(tmp_path / "seed=1")["status"] == "finished"
