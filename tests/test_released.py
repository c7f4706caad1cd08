"""The two promises: programs written against a release keep working, and what they stored opens whole."""

import json
import runpy
import shutil
import sys

import numpy as np
import pytest

import apex
from apex.checkpoint.folder import Saved
from apex.config.layers import load_stored_config
from apex.metrics.plot import plot
from apex.status import status
from building import ROOT, reports, saved_arrays
from released import store

RELEASE = ROOT / "tests/released/0.1.0"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
SURFACE = json.loads((RELEASE / "surface.json").read_text())
EXAMPLES = sorted(path.stem for path in (RELEASE / "examples").glob("*.py"))


@pytest.fixture(autouse=True)
def released_examples(tmp_path, monkeypatch):
    """Today's examples have the same module names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(RELEASE / "examples")
    for name in EXAMPLES:
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield
    for name in EXAMPLES:
        sys.modules.pop(name, None)


@pytest.fixture(params=EXPECTED)
def run(request, tmp_path):
    return shutil.copytree(RELEASE / "stored" / request.param, tmp_path / request.param)


def replay_of(run):
    """Each column of the saved replay, over all its files."""
    saved, columns = Saved(run / "checkpoints/latest"), {}
    for entry in saved.manifest.training.replay or ():
        for name, values in saved.read(entry.file).items():
            columns.setdefault(name, []).append(values)
    return {name: np.concatenate(parts).astype(float) for name, parts in columns.items()}


def test_a_stored_agent_gives_the_same_actions(run):
    np.testing.assert_allclose(store.actions(run), EXPECTED[run.name]["actions"], atol=1e-5)


def test_a_stored_run_comes_back_whole(run):
    before = saved_arrays(run), saved_arrays(run, "learner")
    replay, report = replay_of(run), reports(run)[-1]
    result = apex.resume(run, local=True, quiet=True)  # Its stop is met, so it only loads and saves.
    assert (saved_arrays(run), saved_arrays(run, "learner")) == before
    assert (result.env_steps, result.updates) == (store.STEPS, report["updates"])
    assert result.eval_return == report["eval_best_return"]
    assert bool(replay) == (run.name != "ppo")
    for name, values in replay.items():
        np.testing.assert_allclose(replay_of(run)[name], values, rtol=1e-9, err_msg=name)


def test_a_stored_run_trains_on_and_is_shown(run):
    before = saved_arrays(run)
    result = apex.resume(run, {"stop.env_steps": store.STEPS + store.MORE_STEPS}, local=True, quiet=True)
    assert result.updates == EXPECTED[run.name]["updates_after_resume"]
    assert saved_arrays(run) != before
    assert "finished" in status(run)
    plot([run], run / "curves.png")


def test_a_stored_run_keeps_its_eager_updates_in_float32(run):
    apex.resume(run, local=True, quiet=True)
    learner = apex.load_config(run / "config.yaml").learner
    assert (learner.compile, learner.precision) == (False, "float32")
    assert (learner.pinned, learner.cuda_graph) == (False, False)


def test_a_stored_run_confirms_no_score_and_its_best_evaluation_repeats(run):
    assert load_stored_config(run / "config.yaml").eval.confirm is False
    assert apex.evaluate(run)["return_mean"] == pytest.approx(reports(run)[-1]["eval_best_return"], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_released_example_reaches_its_target(name):
    left = runpy.run_path(str(RELEASE / "examples" / f"{name}.py"), run_name="__main__")
    if name == "own_loop":
        assert left["final"].return_mean > 100
    elif name == "inference":
        assert left["total"] > 100
    else:
        assert left["result"].reason == "stop.eval_return"


def test_released_names_flags_presets_and_metrics_are_still_there():
    today = store.surface()
    for name, members in SURFACE["python"].items():
        for member, parameters in members.items():
            assert today["python"][name][member][: len(parameters)] == parameters, (name, member)
    for command, flags in SURFACE["commands"].items():
        assert set(flags) <= set(today["commands"][command]), command
    assert set(SURFACE["presets"]) <= set(today["presets"])
    assert set(SURFACE["metrics"]) <= set(today["metrics"])


@pytest.mark.parametrize("preset", SURFACE["presets"])
def test_a_released_config_keeps_every_value(preset):
    given = SURFACE["presets"][preset]
    found = json.loads(json.dumps(apex.load_config(None, given).to_dict()))
    for section, values in given.items():
        kept = {key: found[section][key] for key in values} if isinstance(values, dict) else found[section]
        assert kept == values, section
