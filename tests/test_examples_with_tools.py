"""The examples that join a run to Optuna, Ray Tune and MLflow. Each tool stays on this machine."""

import json
import runpy
import sys

import pytest

import apex
from building import ROOT, reports, summary
from processes import started

pytestmark = pytest.mark.slow

ON_A_PRIVATE_RAY = """
import json, pathlib, runpy, sys
from apex.runtime.private_ray import private_ray

with private_ray(1, pathlib.Path("ray.log")):  # One trial at a time, so the weak one comes second.
    left = runpy.run_path(sys.argv[1], run_name="__main__")
trials = {trial.config["algo.lr"]: [trial.metrics["steps"], trial.error] for trial in left["results"]}
pathlib.Path("trials.json").write_text(json.dumps([left["best"].config, trials], default=repr))
"""


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    return lambda name: runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_optuna_prunes_a_trial_and_its_run_ends_early(example):
    study = example("search_optuna.py")["study"]
    pruned = [summary(trial.user_attrs["run"]) for trial in study.trials if trial.state.name == "PRUNED"]
    assert {(run["status"], run["reason"]) for run in pruned} == {("finished", "pruned")}
    assert min(run["env_steps"] for run in pruned) < 8000
    assert study.best_value == reports(study.best_trial.user_attrs["run"])[-1]["eval_return"]


def test_ray_tune_finds_the_rate_that_learns_and_stops_the_other(tmp_path):
    command = [sys.executable, "-c", ON_A_PRIVATE_RAY, ROOT / "examples" / "search_ray_tune.py"]
    with started(command, tmp_path) as process:
        assert process.wait(280) == 0, next(tmp_path.glob("*.err")).read_text()
    best, trials = json.loads((tmp_path / "trials.json").read_text())
    assert (best, trials["0.002"]) == ({"algo.lr": 0.002}, [8000, None])
    assert (4000 <= trials["1e-06"][0] < 8000, trials["1e-06"][1]) == (True, None)


def test_mlflow_gets_the_settings_the_curves_and_an_agent_that_loads(example):
    left = example("track_mlflow.py")
    client = left["mlflow"].MlflowClient()
    tracked = left["tracked"].info.run_id
    lines = reports(left["result"].out)
    scores = {line["eval_env_steps"]: line["eval_return"] for line in lines if "eval_return" in line}
    assert {point.step: point.value for point in client.get_metric_history(tracked, "eval_return")} == scores
    assert client.get_run(tracked).data.params["algo.lr"] == "0.002"
    assert client.get_run(tracked).data.metrics["learner_loss"] > 0
    assert apex.load_agent(client.download_artifacts(tracked, "agent")).act([0.0] * 4) in (0, 1)
