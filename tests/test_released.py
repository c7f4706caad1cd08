"""The two promises: programs written against a release keep working, and what they stored opens whole."""

import json
import runpy
import shutil
import sys

import numpy as np
import pytest

import apex
from apex.checkpoint.folder import Saved
from apex.checkpoint.migration import migrate_settings
from apex.checkpoint.resumption import stored_config
from apex.config.sources import read_source
from apex.plots.plot import plot
from apex.reporting.records import Records
from apex.status import status
from building import ROOT, reports, saved_arrays, summary
from released import store

RELEASES = ROOT / "tests/released"
EXPECTED = {
    f"{path.parent.name}/{name}": expected
    for path in sorted(RELEASES.glob("*/expected.json"))
    for name, expected in json.loads(path.read_text()).items()
}
FIRST_RUNS = [name for name in EXPECTED if name.startswith("0.1.0/")]
EXAMPLES = ["central_critic", "inference", "own_algorithm", "own_environment", "own_loop", "own_view"]


@pytest.fixture
def use_release(tmp_path, monkeypatch):
    """Offer a release's examples and datasets. Today's examples have the same module names."""
    monkeypatch.chdir(tmp_path)

    def use_release(version):
        monkeypatch.syspath_prepend(RELEASES / version / "examples")
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(RELEASES / version / "datasets"))
        return RELEASES / version

    for name in EXAMPLES:
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield use_release
    for name in EXAMPLES:
        sys.modules.pop(name, None)


@pytest.fixture(params=EXPECTED)
def name(request):
    return request.param


@pytest.fixture
def run(name, use_release, tmp_path):
    version, _, folder = name.partition("/")
    return shutil.copytree(use_release(version) / "stored" / folder, tmp_path / folder)


def replay_of(run):
    """Each column of the saved replay, over all its files."""
    saved, columns = Saved(run / "checkpoints/latest"), {}
    replay = saved.manifest.training.replay
    for entry in replay.chunks if replay else ():
        for name, values in saved.read(entry.file).items():
            columns.setdefault(name, []).append(values)
    return {name: np.concatenate(parts).astype(float) for name, parts in columns.items()}


def with_newer_buffers(agent, run):
    """Format 1 has no level of rewards, no tail for readings, and under PPO no unit."""
    now = saved_arrays(run)
    return {key: now[key] for key in now if "reward_scale." in key or key.endswith(".longest_tail")} | agent


def test_a_stored_agent_gives_the_same_actions(name, run):
    np.testing.assert_allclose(np.ravel(store.actions(run)), np.ravel(EXPECTED[name]["actions"]), atol=1e-5)


def test_a_stored_run_comes_back_whole(run):
    before = saved_arrays(run), saved_arrays(run, "learner")
    replay, report = replay_of(run), reports(run)[-1]
    result = apex.resume(run, local=True, quiet=True)  # Its stop is met, so it only loads and saves.
    assert (saved_arrays(run), saved_arrays(run, "learner")) == (
        with_newer_buffers(before[0], run),
        before[1],
    )
    assert (result.env_steps, result.updates) == (store.STEPS, report["updates"])
    assert result.eval_return == report["eval_best_return"]
    assert bool(replay) == (run.name not in ("ppo", "hybrid", "multi-discrete"))
    for name, values in replay.items():
        np.testing.assert_allclose(replay_of(run)[name], values, rtol=1e-9, err_msg=name)


@pytest.mark.slow
def test_a_stored_run_trains_on_and_is_shown(name, run):
    before = saved_arrays(run)
    result = apex.resume(run, {"stop.env_steps": store.STEPS + store.MORE_STEPS}, local=True, quiet=True)
    assert result.updates == EXPECTED[name]["updates_after_resume"]
    assert saved_arrays(run) != before
    assert "finished" in status(run)
    plot([run], run / "curves.png")


@pytest.mark.parametrize("name", FIRST_RUNS)
def test_a_run_of_the_first_release_keeps_its_eager_updates_in_float32(run):
    apex.resume(run, local=True, quiet=True)
    learner = apex.load_config(run / "config.yaml").learner
    assert (learner.compile, learner.precision) == (False, "float32")
    assert learner.pinned is False


def test_a_resume_writes_format_2_with_the_settings_that_the_old_files_meant(run):
    before = apex.load_config(run / "config.yaml")
    apex.resume(run, local=True, quiet=True)
    assert summary(run)["format"] == 2
    assert apex.load_config(run / "config.yaml") == before
    written = read_source(run / "config.yaml")
    assert stored_config(migrate_settings(written)) == before  # A kill may leave the old summary beside it.


@pytest.mark.parametrize("name", ["0.1.0/dqn", "0.2.0/xqc"])
@pytest.mark.parametrize("killed_in", ["summarize", "report"])
def test_a_first_resume_that_is_killed_between_two_files_leaves_a_run_that_opens(run, killed_in, monkeypatch):
    class Killed(BaseException):
        pass

    def kill(*args, **kwargs):
        raise Killed

    config, arrays = apex.load_config(run / "config.yaml"), saved_arrays(run)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Records, killed_in, kill)
        apex.resume(run, local=True, quiet=True)
    assert summary(run)["format"] == {"summarize": 1, "report": 2}[killed_in]
    assert apex.load_config(run / "config.yaml") == config
    apex.resume(run, local=True, quiet=True)
    assert saved_arrays(run) == with_newer_buffers(arrays, run)


@pytest.mark.parametrize("name", FIRST_RUNS)
def test_all_steps_of_the_first_release_count_as_live_ones(run):
    series = Saved(run / "checkpoints/latest").manifest.training.counters.series
    added, live = (
        {(key.policy, key.shard): count for key, count in series if key.name == name}
        for name in ("replay_steps_added_total", "replay_live_steps_added_total")
    )
    assert live == added != {}


def test_a_stored_runs_best_evaluation_repeats(name, run):
    assert apex.load_config(run / "config.yaml").eval.confirm is (name not in FIRST_RUNS)
    assert apex.evaluate(run)["return_mean"] == pytest.approx(reports(run)[-1]["eval_best_return"], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_of_the_last_release_reaches_its_target(name, use_release):
    left = runpy.run_path(str(use_release("0.2.0") / "examples" / f"{name}.py"), run_name="__main__")
    if name == "own_loop":
        assert left["final"].return_mean > 100
    elif name == "inference":
        assert left["total"] > 100
    else:
        assert left["result"].reason == "stop.eval_return"
