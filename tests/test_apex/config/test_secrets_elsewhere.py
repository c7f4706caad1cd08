"""Secrets that no key names, and variables that are no secret."""

import pytest

import apex
from actors.env_calls import EnvCall
from apex.checkpoint.callback_state import saved_calls
from apex.checkpoint.folder import Saved
from toys import Counting

QUICK = {"eval.episodes": 1, "replay.samples_per_insert": 4, "actors.envs": 4, "learner.batch_size": 32}
URL = "postgres://reader:hunter2222@db/prices"


def connected(url, headers):
    assert (url, headers) == (URL, [["Authorization", "Bearer abcd1234"]])
    return Counting()


def of_length(length):
    return Counting(int(length))


def test_a_password_in_a_url_and_a_bearer_token_are_passed_on_and_never_stored(train):
    given = {"url": URL, "headers": [["Authorization", "Bearer abcd1234"]]}
    run = train("Counting", 100, QUICK | {"env.id": connected}, **given).out
    stored = b"".join(path.read_bytes() for path in run.rglob("*") if path.is_file())
    assert (b"hunter2222" in stored, b"abcd1234" in stored) == (False, False)
    assert b"postgres://reader:<secret>@db/prices" in stored
    with pytest.raises(apex.ConfigError, match=r"env.kwargs.url lacks a secret"):
        apex.evaluate(run)
    assert apex.evaluate(run, {"env.kwargs": given})["return_mean"] == 15


def test_a_call_of_the_environments_is_not_stored_with_a_secret_that_is_known_or_named():
    apex.load_config(None, {"env.id": "toys:Counting", "algo.name": "dqn", "env.kwargs.truncates": URL})
    calls = [("log_in", "hunter2222"), ("set_wrapper_attr", "api_key", "other"), ("set_wrapper_attr", "g", 5)]
    saved = saved_calls(EnvCall(method, tuple(args), {}) for method, *args in calls)
    assert [call.arguments for call in saved] == [None, None, '[["g", 5], {}]']


def test_a_call_of_a_method_that_names_a_secret_is_stored_only_without_arguments():
    saved = saved_calls([EnvCall("set_api_key", ("abc",), {}), EnvCall("refresh_token", (), {})])
    assert [call.arguments for call in saved] == [None, "[[], {}]"]


def test_a_variable_with_another_value_is_another_environment(train, monkeypatch):
    monkeypatch.setenv("LENGTH", "2")
    run = train("Counting", 100, QUICK | {"env.id": of_length}, length="${env:LENGTH}").out
    apex.resume(run, local=True)
    assert not list(run.glob("checkpoints/*-1"))
    monkeypatch.setenv("LENGTH", "9")
    assert apex.resume(run, local=True).eval_return == 45
    assert Saved(run / "checkpoints/best-1").manifest.eval_return == 3
    assert Saved(run / "checkpoints/latest-1").manifest.training.replay.chunks
