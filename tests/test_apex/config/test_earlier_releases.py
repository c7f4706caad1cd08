"""Config files, sweeps and users' algorithms from before some keys were added or retired."""

import json
import shlex
import shutil
import warnings
from pathlib import Path

import pytest
from typer.testing import CliRunner

import apex
from apex.checkpoint.migration import migrate_settings
from apex.checkpoint.resumption import read_config
from apex.cli.main import app
from apex.config import yaml_text
from apex.config.sources import read_source
from apex.plots.groups import group_runs
from apex.sweeps import sweep as sweeps
from building import ROOT

RELEASES = ROOT / "tests/released"
MDQN = RELEASES / "0.2.0/stored/mdqn"


class Decaying(apex.DQN):
    @classmethod
    def defaults(cls, given):
        return {"algo.lr_schedule": "linear"}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored_run(name, settings, **summary):
    run = Path(name)
    run.mkdir()
    (run / "config.yaml").write_text(yaml_text.dump(settings))
    (run / "summary.json").write_text(json.dumps({"format": 1} | summary))
    return run


@pytest.mark.parametrize("run", [MDQN, RELEASES / "0.1.0/stored/dqn"], ids=["0.2.0", "0.1.0"])
def test_a_copy_of_a_stored_config_loads_with_one_warning_whose_advice_works(run):
    with warnings.catch_warnings(action="error"):
        config = apex.load_config(run / "config.yaml")
    with pytest.warns(UserWarning, match="mine.yaml has keys of an earlier release") as said:
        assert apex.load_config(shutil.copy(run / "config.yaml", "mine.yaml")) == config
    [warning] = said
    gone, *lines = str(warning.message).partition(": remove ")[2].split("; write ")
    mended = {key: value for key, value in read_source("mine.yaml").items() if key not in gone.split(", ")}
    for line in lines:
        mended |= yaml_text.parse(line, "the advice")
    Path("mine.yaml").write_text(yaml_text.dump(mended))
    with warnings.catch_warnings(action="error"):
        assert apex.load_config("mine.yaml") == config


def test_a_file_written_by_hand_gets_its_algorithms_rate_and_todays_defaults():
    Path("mine.yaml").write_text("env.id: CartPole-v1\nalgo: {lr_schedule: linear, scale_obs: no}")
    with pytest.warns(UserWarning, match=r"write algo.lr: \{0: 0.002, 100%: 0\}"):
        config = apex.load_config("mine.yaml")
    plain = {"env.id": "CartPole-v1", "algo.normalize_obs": "raw_images"}
    assert config == apex.load_config(None, plain)


def test_the_advice_on_a_constant_rate_names_the_default_one():
    with pytest.raises(apex.ConfigError, match=r"write algo.lr=0.002$"):
        apex.load_config(None, {"env.id": "CartPole-v1", "algo.lr_schedule": "constant"})


@pytest.mark.parametrize("release", ["0.1.0/stored/own-algorithm", "0.2.0/stored/hybrid"])
@pytest.mark.parametrize("keys", ["tau temperature initial_temperature", "double dueling epsilon_spread"])
def test_an_own_algorithm_with_some_keys_of_a_built_in_one_gets_none_of_the_others(release, keys):
    own = {"algo.name": "mine:Own"} | {f"algo.{key}": 1 for key in keys.split()}
    migrated = migrate_settings(read_source(RELEASES / release / "config.yaml") | own)
    assert not migrated.keys() & {"algo.scale_rewards", "algo.search_epsilon"}


def test_ppo_runs_of_the_last_release_and_of_today_are_compared_as_one():
    old = RELEASES / "0.2.0/stored/hybrid"
    config = apex.load_config(old / "config.yaml", {"seed": 99})
    assert config.algo.name == "ppo"
    new = stored_run("new", config.to_dict(), format=2)
    shutil.copytree(old, "old")
    assert [len(group.runs) for group in group_runs([Path("old"), new])] == [2]


@pytest.mark.parametrize(("device", "compiles"), [("cpu", "auto"), ("cuda", False)])
def test_a_run_without_cuda_graphs_compiles_as_it_did_on_its_device(device, compiles):
    settings = read_source(MDQN / "config.yaml") | {"learner.compile": "auto", "learner.cuda_graph": False}
    assert read_config(stored_run("run", settings, device=device), {}).learner.compile == compiles


def test_a_hook_that_returns_a_retired_key_stops_a_new_run_but_no_stored_one():
    name = {"algo.name": f"{__name__}:Decaying"}
    with pytest.raises(apex.ConfigError, match=r"^`defaults` of \S+Decaying returns algo.lr_schedule.*0.001"):
        apex.load_config(None, {"env.id": "CartPole-v1"} | name)
    run = stored_run("run", read_source(RELEASES / "0.1.0/stored/dqn/config.yaml") | name)
    assert read_config(run, {}).algo.lr.points == {0: 0.001, "100%": 0}


@pytest.mark.parametrize(("rest", "rates"), [
    ("--over seed=[0,1]", "algo.lr=0.001"),
    ("", "--over algo.lr=[0.001,0.0003]"),
])  # fmt: skip
def test_a_sweep_whose_rates_fell_says_what_to_write_to_go_on(rest, rates, monkeypatch):
    trained = []
    monkeypatch.setattr(sweeps, "_train_in_turn", lambda jobs, *_: trained.append({job.name for job in jobs}))

    def sweep(words):
        line = f"sweep CartPole-v1 replay.capacity=20000 {rest} {words} --local --out grid"
        return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)

    sweep(rates)
    record = json.loads(Path("grid/sweep.json").read_text())
    for name, settings in record["runs"].items():
        settings["algo.lr_schedule"] = "linear"  # As release 0.2.0 decided under MDQN.
        Path("grid", name).mkdir()
    Path("grid/sweep.json").write_text(json.dumps(record))
    advice = sweep(rates).stderr.partition("To go on with this one, write ")[2]
    assert "100%" in advice
    assert [sweep(advice).exit_code for _ in range(2)] == [0, 0]
    assert trained == [set(record["runs"])] * 3
