"""Each kind of finding, on evidence that is made by hand: when it holds, and when it just does not."""

from functools import cache

import numpy as np
import pytest

from apex.metrics.diagnoses import KINDS
from apex.metrics.evidence import Evidence
from apex.metrics.saved_findings import Returns
from building import planned

XQC = {"env.id": "Pendulum-v1"}
REPORT = {"env_steps": 100_000, "updates": 2000, "episodes": 400, "episodes_rewarded": 400}


def around(mean, count=40):
    """Returns whose deviation is about 1."""
    return [mean - 1.0, mean + 1.0] * (count // 2)


LEARNT = {"first": around(0), "later": around(10), "later_count": 40, "extremes": (-1, 11)}
NOT_LEARNT = LEARNT | {"later": around(0)}
UNPAID = {"first": [0] * 40, "later": [0] * 40, "later_count": 40, "extremes": (0, 0)}


@cache
def plan_of(settings):
    return planned({"env.id": "CartPole-v1", "stop.env_steps": 100_000} | dict(settings))


def found(returns=LEARNT, report=None, settings=None, reports=3, can_wait=True):
    """The texts of the findings, by kind. The largest reward is 1, and the horizon 100 steps."""
    plan = plan_of(tuple((settings or {}).items()))
    latest = [REPORT | (report or {})] * reports
    run = Evidence(plan.config, plan.roster, latest, Returns(**returns), 1.0, can_wait)
    return {kind: text for kind, diagnose in KINDS.items() if (text := diagnose(run))}


def test_a_run_that_learns_has_no_finding():
    assert found() == {}


@pytest.mark.parametrize(("settings", "advice"), [
    ({}, "Set algo.exploration=deep"),
    (XQC | {"algo.exploration": "deep"}, "Raise algo.noise_steps"),
    ({"algo.name": "dqn"}, "Lower algo.epsilon_spread"),
    ({"algo.name": "ppo"}, "Raise algo.entropy_weight"),
])  # fmt: skip
def test_no_reward_names_a_key_that_the_algorithm_has(settings, advice):
    [(kind, text)] = found(UNPAID, settings=settings).items()
    assert kind == "no_reward"
    assert text.startswith("all 400 training episodes have returned 0,")
    assert advice in text


def test_a_fixed_cost_until_the_time_limit_is_no_reward():
    returns = {"first": [-200] * 40, "later": [-200] * 40, "later_count": 40, "extremes": (-200, -200)}
    assert list(found(returns)) == ["no_reward"]


def test_a_trained_agent_with_one_return_may_be_perfect():
    assert found({"later": [500] * 40, "later_count": 40, "extremes": (500, 500)}) == {}


@pytest.mark.parametrize("returns", [UNPAID, NOT_LEARNT])
def test_returns_are_judged_from_half_of_the_steps_or_at_the_end(returns):
    assert not found(returns, {"env_steps": 49_999})
    assert found(returns, {"env_steps": 50_000})
    assert found(returns, {"env_steps": 100}, can_wait=False)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(("gain", "is_learning"), [(-5, False), (0.26, False), (0.28, True)])
def test_two_standard_errors_above_random_play_are_learning_in_any_unit(unit, gain, is_learning):
    """With 40 episodes of each, and a deviation of 0.6, two standard errors are 0.268."""
    random = np.linspace(-1, 1, 40)
    returns = {"first": random, "later": random + gain, "extremes": np.array([-6, 2])}
    returns = {name: (unit * values).tolist() for name, values in returns.items()}
    assert list(found(returns | {"later_count": 160})) == ([] if is_learning else ["no_better_than_random"])


def test_no_better_than_random_gives_both_scores():
    text = found(NOT_LEARNT | {"random": around(0.5), "later_count": 160})["no_better_than_random"]
    assert text.startswith(
        "at update 2,000, training episodes return 0 ± 0.16, where random play returns 0.5"
    )
    assert text.endswith("raise algo.gamma")


def test_a_late_reward_for_many_parts_calls_for_a_faster_target():
    texts = found(NOT_LEARNT, settings={"env.id": "toy_industry:Dials"})
    assert texts["no_better_than_random"].endswith("lower algo.target_every")


def test_a_good_evaluation_clears_poor_training_episodes():
    assert found(NOT_LEARNT | {"evaluations": [around(10)]}) == {}


def test_a_limit_may_cost_any_return():
    assert found(NOT_LEARNT, settings={"env.id": "toy_industry:Throttle", "constraints.fuel": 1}) == {}


@pytest.mark.parametrize(("means", "can_wait", "kinds"), [
    ([4, 4, 4], True, ["collapsed"]),
    ([6, 6, 6], True, []),
    ([10, 4, 4], True, []),
    ([10, 10, 4], False, ["collapsed"]),
])  # fmt: skip
def test_a_collapse_is_a_lasting_fall_by_over_half_of_the_rise(means, can_wait, kinds):
    texts = found(
        LEARNT | {"top_evaluation": around(10), "evaluations": list(map(around, means))}, can_wait=can_wait
    )
    assert list(texts) == kinds
    assert all(
        text.startswith("the return rose from 0 to 10 ± 0.16, and fell to 4") for text in texts.values()
    )


def test_a_policy_without_entropy_has_collapsed_only_if_it_plays_badly():
    ppo, report = {"algo.name": "ppo"}, {"learner_entropy": 0.01}
    [(kind, text)] = found(NOT_LEARNT, report, ppo).items()
    assert (kind, "Raise algo.entropy_weight" in text) == ("collapsed", True)
    assert found(LEARNT, report, ppo) == {}


@pytest.mark.parametrize("name", ["learner_q_mean", "learner_value_mean", "learner_q_mean/runner"])
def test_values_diverge_beyond_five_times_what_the_rewards_allow(name):
    assert found(report={name: 499}) == {}
    assert found(report={name: -501}, reports=2) == {}
    text = found(report={name: -501})["values_diverge"]
    assert text.startswith("the mean value is -501, though rewards of up to 1 allow at most 100 in size.")
    assert "Raise algo.target_every" in text


def test_the_entropy_bonus_counts_towards_what_values_may_be():
    report = {"learner_q_mean": 900, "learner_temperature": 0.5, "learner_entropy": -2}
    assert found(report=report, settings=XQC) == {}
    assert "Lower algo.tau" in found(report=report | {"learner_q_mean": 1001}, settings=XQC)["values_diverge"]


def test_values_leave_the_bins_above_a_tenth():
    assert found(report={"learner_share_outside_bins": 0.09}, settings=XQC) == {}
    texts = found(report={"learner_share_outside_bins": 0.11}, settings=XQC)
    assert texts["values_outside_bins"].startswith("11% of the critics' targets")
