"""An environment that fails repeats its secret, and no error, summary or log does."""

import traceback

import pytest

import apex
from toy_secrets import KEYS

KEY = KEYS[0]
SMALL = {"algo.name": "dqn", "algo.hidden": [8], "actors.envs": 2, "actors.count": 1, "faults.restarts": 0}


def whole(error):
    return "".join(traceback.format_exception(error.value))


def test_the_causes_of_a_refusal_lack_the_secret():
    with pytest.raises(apex.ConfigError) as error:
        apex.load_config(None, {"env.id": "Pendulum-v1", "env.kwargs.api_key": KEY})
    assert "'api_key': '<secret>'" in whole(error)
    assert KEY not in whole(error)


@pytest.mark.parametrize("local", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_run_that_fails_leaves_the_secret_nowhere(tmp_path, capsys, local):
    settings = {"env.id": "toy_secrets:locked", "env.kwargs": {"api_key": KEY, "fails_at": 20}}
    with pytest.raises(apex.RunError, match="key=<secret> has expired") as error:
        apex.train(None, SMALL | settings, out=tmp_path, local=local)
    assert KEY not in whole(error) + capsys.readouterr().err
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []
    assert "key=<secret>" in (tmp_path / "summary.json").read_text()
    assert local or "asking with <secret>" in (tmp_path / "ray.log").read_text()
