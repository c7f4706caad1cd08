"""Values from `info` in a run, and evaluation in another environment."""

import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import apex
from apex.cli.main import app
from apex.outcome import Score
from building import reports, scrape
from toy_hooks import Levels

LEVELS = {
    "env.id": "toy_hooks:Levels",
    "env.kwargs": {"level": 2, "pay": 10},
    "algo.hidden": [8],
    "replay.warmup": 64,
    "actors.envs": 4,
    "eval.every_steps": 200,
    "eval.episodes": 2,
    "stop.env_steps": 600,
}


def train(out, settings):
    return apex.train(None, LEVELS | settings, out=out, local=True)


def best(run):
    return json.loads((run / "checkpoints/best/manifest.json").read_text())


def test_info_and_a_held_out_environment_reach_every_report(tmp_path, capsys):
    result = train(tmp_path, {"metrics.info": ["level"], "eval": {"env": {"kwargs": {"level": 5}}}})
    expected = {"episode_info_level": 2, "eval_info_level": 5}
    expected |= {"episode_info_is_success": 0, "eval_info_is_success": 1}
    assert (result.eval_return, reports(tmp_path)[-1]["episode_return"]) == (50, 20)
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for name, value in expected.items():
        assert reports(tmp_path)[-1][name] == scrape(tmp_path)[f"apex_{name}",] == value
        assert board.Scalars(name.replace("_", "/", 1))[-1].value == value

    assert apex.evaluate(tmp_path)["return_mean"] == 50
    assert apex.evaluate(tmp_path, {"eval.env.kwargs": None})["return_mean"] == 20
    capsys.readouterr()
    app(["eval", str(tmp_path), "eval.env.kwargs.pay=1", "--episodes", "3", "--json"], standalone_mode=False)
    printed = json.loads(capsys.readouterr().out)
    assert printed == apex.evaluate(tmp_path, {"eval.env.kwargs.pay": 1}, episodes=3)
    assert (printed["returns"], printed["info"]) == ([5, 5, 5], {"level": 5, "is_success": 1})
    for overrides, problem in (
        ({"eval.env.kwargs.size": 2}, r"obs is box float32 of shape \(2,\), and in training .* \(1,\)"),
        ({"algo.lr": 1}, "algo.lr has no effect on an evaluation"),
        ({"eval.env.kwarg.size": 2}, "unknown key eval.env.kwarg.size"),
        ({"eval.episodes": 0}, "at least one"),
        ({"env.kwargs.level": 9}, "change eval.env instead"),
    ):
        with pytest.raises(apex.ConfigError, match=problem):
            apex.evaluate(tmp_path, overrides)


def test_a_key_that_is_missing_or_no_number_is_said_once(tmp_path, capsys):
    train(tmp_path, {"metrics.info": ["lvl", "name"], "eval.metric": "cost"})
    said = capsys.readouterr().err
    assert [said.count(key) for key in ("'lvl'", "'name'", "'cost'")] == [1, 1, 1]
    assert "info['name'] was 'easy', which is no number" in said


@pytest.mark.parametrize(
    ("score", "wins"),
    [
        (Score(0, 0.6), True),
        (Score(9, 0.4), False),
        (Score(6, 0.5), True),
        (Score(4, 0.5), False),
        (Score(9), False),
    ],
)
def test_the_metric_picks_the_best_and_the_return_breaks_ties(score, wins):
    assert Score.is_as_good_as(score, Score(5, 0.5)) == wins


def test_the_best_metric_outlasts_a_resume_unless_the_terms_change(tmp_path):
    train(tmp_path, {"eval.metric": "level"})
    assert (best(tmp_path)["eval_metric"], reports(tmp_path)[-1]["eval_best_metric"]) == (2, 2)
    later = {"stop.env_steps": 1000, "stop.eval_metric": 2}
    assert apex.resume(tmp_path, later, local=True).env_steps == 600
    assert apex.resume(tmp_path, later | {"eval.env.kwargs.level": 1}, local=True).env_steps == 1000
    assert best(tmp_path)["eval_metric"] == 1


def test_a_stop_on_the_metric_comes_with_the_first_evaluation_that_reaches_it(tmp_path):
    result = train(tmp_path, {"eval.metric": "level", "stop.eval_metric": 2, "stop.env_steps": 5000})
    assert (result.reason, result.env_steps < 1000) == ("stop.eval_metric", True)


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"stop.eval_metric": 1}, "stop.eval_metric has no effect with eval.metric="),
        ({"eval.episodes": 0, "eval.env.kwargs.level": 1}, "eval.env.kwargs has no effect"),
        ({"eval.episodes": 0, "eval.confirm": False}, "eval.confirm has no effect with eval.episodes=0"),
        ({"eval.env.id": "CartPole-v1", "env.kwargs": {}}, "eval.env, .*in CartPole-v1, obs is"),
        ({"eval.env.kwargs.lvl": 1}, "eval.env, .*lvl"),
        ({"eval.env": "Levels"}, "eval.env is a section"),
        ({"metrics.info": ["a/b", "a_b"]}, "both be reported as a_b"),
    ],
)
def test_what_cannot_work_is_refused_before_the_start(tmp_path, settings, problem):
    given = {key: value for key, value in LEVELS.items() if key != "eval.every_steps"} | settings
    with pytest.raises(apex.ConfigError, match=problem):
        apex.train(None, given, out=tmp_path / "run", local=True)
    assert not (tmp_path / "run").exists()


def test_nested_arguments_are_merged_at_every_depth():
    settings = {"env.id": "toy_hooks:Levels", "algo.name": "dqn", "eval.env.kwargs.road.lanes": 5}
    config = apex.load_config(None, settings | {"env.kwargs.road": {"lanes": 3, "length": 40}})
    assert config.eval.env.laid_over(config.env).kwargs == {"road": {"lanes": 5, "length": 40}}


def test_a_success_that_only_some_episodes_report_is_said_once(tmp_path, capsys):
    class Sometimes(Levels):
        def step(self, action):
            *rest, info = super().step(action)
            return *rest, info if self.np_random.random() < 0.5 else {}

    train(tmp_path, {"env.id": Sometimes, "eval.episodes": 10})
    assert capsys.readouterr().err.count("ended without 'is_success'") == 1
