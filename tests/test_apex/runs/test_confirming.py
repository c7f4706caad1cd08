"""A score that would count for being high is played again, and only the second result counts."""

import json

import pytest

import apex
from apex.checkpoint.folder import Saved
from apex.cli.main import app
from apex.outcome import Interrupted
from apex_plumbing.seeds import derive_seed
from building import reports, summary

LUCKY = {
    "env.id": "toy_hooks:Lucky",
    "algo.name": "dqn",
    "algo.hidden": [8],
    "replay.warmup": 32,
    "replay.prioritized": False,
    "replay.samples_per_insert": 4,
    "learner.batch_size": 16,
    "learner.prefetch": 1,
    "actors.envs": 4,
    "metrics.info": ["seed", "play"],
    "eval.every_steps": 100,
    "eval.episodes": 1,
    "stop.env_steps": 350,  # Four evaluations, with the last.
}


def train(out, scores, settings=None):
    given = LUCKY | {"eval.env.kwargs.scores": scores} | (settings or {})
    return apex.train(None, given, out=out, local=True, quiet=True)


def evaluations(run):
    """The return of each reported evaluation, by the number of its play."""
    return {line["eval_info_play"]: line["eval_return"] for line in reports(run) if "eval_return" in line}


def seed_of(run, play):
    return next(line["eval_info_seed"] for line in reports(run) if line.get("eval_info_play") == play)


def repeated_seed(run, which):
    return apex.evaluate(run, which=which)["info"]["seed"]


def test_a_lucky_score_does_not_become_the_best(tmp_path):
    result = train(tmp_path, [5, 9, 3, 4, 2])
    assert evaluations(tmp_path) == {1: 5, 3: 3, 4: 4, 5: 2}
    assert result.eval_return == 5
    assert repeated_seed(tmp_path, "best") == seed_of(tmp_path, 1)
    assert repeated_seed(tmp_path, "latest") == seed_of(tmp_path, 5)


@pytest.mark.parametrize(
    "stop",
    [{"stop.eval_return": 8}, {"eval.metric": "score", "stop.eval_metric": 8}],
    ids=["return", "metric"],
)
def test_only_a_confirmed_score_stops_the_run(tmp_path, stop):
    result = train(tmp_path, [9, 1, 9, 2, 9, 8], stop)
    assert evaluations(tmp_path) == {2: 1, 4: 2, 6: 8}
    assert result.reason in stop
    assert result.eval_return == 8


def test_apex_eval_repeats_the_second_play_of_the_best_and_of_the_last_agent(tmp_path, capsys):
    result = train(tmp_path, [5, 9, 7, 1, 8, 6])
    assert evaluations(tmp_path) == {1: 5, 3: 7, 4: 1, 6: 6}
    assert result.eval_return == 7
    app(["eval", str(tmp_path), "--json"], standalone_mode=False)
    assert json.loads(capsys.readouterr().out)["info"]["seed"] == seed_of(tmp_path, 3)
    assert repeated_seed(tmp_path, "latest") == seed_of(tmp_path, 6)

    apex.resume(tmp_path, local=True, quiet=True)  # Its stop is met, so it only loads and saves.
    assert repeated_seed(tmp_path, "latest") == seed_of(tmp_path, 6)

    more = apex.resume(tmp_path, {"stop.env_steps": 450, "eval.episodes": 0}, local=True, quiet=True)
    assert more.updates > result.updates
    assert Saved(tmp_path / "checkpoints/latest").manifest.eval_seed is None


def test_without_confirming_the_first_play_counts_on_the_seed_that_old_checkpoints_imply(tmp_path):
    result = train(tmp_path, [5, 6, 9, 1], {"eval.confirm": False, "stop.eval_return": 8})
    assert evaluations(tmp_path) == {1: 5, 2: 6, 3: 9}
    assert (result.reason, result.eval_return) == ("stop.eval_return", 9)

    path = tmp_path / "checkpoints/best/manifest.json"
    manifest = json.loads(path.read_text())
    assert manifest.pop("eval_seed") == derive_seed(manifest["seed"], "eval", manifest["updates"])
    del manifest["eval"]["confirm"]
    path.write_text(json.dumps(manifest))
    assert repeated_seed(tmp_path, "best") == seed_of(tmp_path, 3)


def test_a_run_that_had_no_evaluations_does_not_pass_for_an_old_one(tmp_path):
    settings = {"env.id": "toys:Bit", "eval.episodes": 0, "stop.env_steps": 16}
    apex.train(None, settings, out=tmp_path, local=True, quiet=True)
    apex.resume(tmp_path, {"eval.episodes": 1, "stop.env_steps": 32}, local=True, quiet=True)
    assert apex.load_config(tmp_path / "config.yaml").eval.confirm


def test_a_score_does_not_count_if_the_evaluator_is_lost_in_its_second_play(tmp_path):
    with pytest.raises(apex.RunError, match="the simulator broke"):
        train(tmp_path, [9, "crash"], {"stop.eval_return": 8, "faults.restarts": 1})
    assert evaluations(tmp_path) == {}
    assert not (tmp_path / "checkpoints/best").exists()


def test_a_signal_saves_without_waiting_for_a_second_play(tmp_path):
    with pytest.raises(Interrupted):
        train(tmp_path, [5, "signal", 9])
    assert evaluations(tmp_path) == {1: 5}
    assert Saved(tmp_path / "checkpoints/best").manifest.eval_return == 5
    assert Saved(tmp_path / "checkpoints/latest").manifest.env_steps == summary(tmp_path)["env_steps"] >= 200
