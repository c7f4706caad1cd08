"""`eval.seed` and `eval.baselines`: everyone is judged on the same episodes."""

import numpy as np
import pytest

import apex
import toy_judging
from building import reports, summary

NEVER, ALWAYS, SUPERSTITIOUS = (f"toy_judging:{name}" for name in ("never", "always", "superstitious"))
WEATHER = {"env.id": "toy_judging:Weather", "eval.episodes": 6, "eval.seed": 0, "eval.every_steps": 60}


def test_baselines_meet_the_same_weather(train):
    """So they differ by exactly the 1 that action 1 earns at each of three steps."""
    result = train("", 60, WEATHER | {"eval.baselines": [NEVER, ALWAYS, "random"]})
    scores = result.baselines
    assert scores[ALWAYS] - scores[NEVER] == pytest.approx(3)
    assert scores[NEVER] < scores["random"] < scores[ALWAYS]
    assert summary(result.out)["baselines"] == scores


def test_every_evaluation_of_every_seed_plays_the_baselines_episodes(train):
    """The connector makes the agent play as `never` does."""
    settings = WEATHER | {"eval.baselines": [NEVER], "connectors": ["toy_judging:refuse"]}
    returns = set()
    for seed in 0, 1:
        result = train("", 900, settings | {"eval.every_steps": 300, "seed": seed, "actors.envs": 2 + seed})
        rows = [row for row in reports(result.out) if "eval_shared_return" in row]
        assert len({row["eval_env_steps"] for row in rows}) > 1
        returns |= {result.baselines[NEVER], *(row["eval_shared_return"] for row in rows)}
    assert len(returns) == 1


def test_another_eval_seed_gives_other_episodes_and_a_resume_scores_the_baselines_again(train):
    first = train("", 60, WEATHER | {"eval.baselines": [ALWAYS]})
    toy_judging.SEEN.clear()
    kept = apex.resume(first.out, {"stop.env_steps": 120}, local=True, quiet=True)
    assert kept.baselines == first.baselines
    assert len(toy_judging.SEEN) < 3 * WEATHER["eval.episodes"]  # It is only tried.
    other = apex.resume(first.out, {"stop.env_steps": 180, "eval.seed": 1}, local=True, quiet=True)
    assert other.baselines[ALWAYS] != first.baselines[ALWAYS]


def test_an_episode_does_not_depend_on_the_random_numbers_that_earlier_ones_drew(train):
    scores = train(
        "", 60, WEATHER | {"eval.baselines": [NEVER, ALWAYS], "eval.episodes": 40}, dawdles=True
    ).baselines
    assert scores[ALWAYS] - scores[NEVER] == pytest.approx(3)


def test_a_baseline_that_draws_global_random_numbers_meets_the_same_noise(train):
    scores = train("", 60, WEATHER | {"eval.baselines": [ALWAYS, SUPERSTITIOUS]}, noisy=True).baselines
    assert scores[ALWAYS] == scores[SUPERSTITIOUS]


def test_a_confirmation_plays_other_episodes_than_the_shared_ones(train):
    settings = {"eval.baselines": [NEVER], "connectors": ["toy_judging:refuse"], "stop.eval_return": 1}
    result = train("", 900, WEATHER | settings)
    last = reports(result.out)[-1]
    assert last["eval_shared_return"] == result.baselines[NEVER] != last["eval_return"]


def test_apex_eval_scores_a_baseline_on_the_agents_episodes(train):
    run = train("", 60, WEATHER | {"connectors": ["toy_judging:refuse"]}).out
    found = apex.evaluate(run, {"eval.baselines": [ALWAYS]}, episodes=8, seed=3)
    assert np.ptp(found["returns"]) > 0
    assert found["baselines"][ALWAYS] == pytest.approx(found["return_mean"] + 3)
