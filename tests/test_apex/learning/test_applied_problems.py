"""Tiny problems that are solved only if many-part actions, sets, privileged critics, limits or teams work."""

import pytest

import apex
from building import reports, summary

pytestmark = pytest.mark.slow


def trained(out, env, steps, settings=None, **kwargs):
    given = {"env.id": f"toy_industry:{env}", "env.kwargs": kwargs, "stop.env_steps": steps}
    given |= {"eval.every_steps": None, "learner.compile": True} | (settings or {})
    result = apex.train(None, given, out=out, local=True, quiet=True)
    assert result.compiled and not result.fallbacks
    return result.out


def played(run, overrides=None):
    return apex.evaluate(run, overrides, episodes=300, seed=1, which="latest")


def test_each_of_many_parts_is_learnt_within_its_mask(tmp_path):
    """There are 6,561 combinations. Random play gets 2.5, and the best 5."""
    run = trained(tmp_path, "Switches", 12_000, {"algo.gamma": 0.5}, count=8, masked=True)
    assert played(run)["return_mean"] > 4.6


def test_the_errors_of_many_parts_do_not_pile_up_in_the_values(tmp_path):
    """Every value is 0. With a copy to the target network every 16 updates, they come to about 20."""
    assert abs(reports(trained(tmp_path, "Luck", 6000))[-1]["learner_q_mean"]) < 10


def test_three_dials_that_pay_only_when_they_agree_are_learnt(tmp_path):
    """Random play gets 0.07. Always the same number gets 4.4, and the best 5."""
    run = trained(tmp_path, "Dials", 10_000)
    assert apex.load_agent(run).policy.explores_by_part
    assert played(run)["return_mean"] > 4


@pytest.mark.parametrize(("name", "steps"), [("auto", 8000), ("ppo", 60_000)])
def test_an_agent_picks_well_among_more_entities_than_it_trained_on(tmp_path, name, steps):
    """Among twelve shops, random play loses about 4."""
    run = trained(
        tmp_path, "Nearest", steps, {"algo.name": name, "env.picks": "shops", "env.max_entities": 12}
    )
    assert played(run, {"eval.env.kwargs": {"least": 12, "most": 12}})["return_mean"] > -1


def test_a_continuous_action_follows_a_set(tmp_path):
    """The best constant answer loses about 2.8."""
    run = trained(tmp_path, "Highest", 6000, {"env.max_entities": 4, "algo.gamma": 0.5})
    assert played(run)["return_mean"] > -1


def test_a_privileged_critic_takes_out_noise_that_drowns_the_reward(tmp_path):
    settings = {"env.privileged": ["wind"], "algo.gamma": 0}
    run = trained(tmp_path, "Windy", 20_000, settings)
    assert apex.load_config(run / "config.yaml").algo.name == "ppo"
    assert reports(run)[-1]["learner_explained_variance"] > 0.95
    agent = apex.load_agent(run, "latest")
    assert agent.act({"seen": [[-0.9], [-0.3], [0.3], [0.9]]}).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(("name", "continuous", "unit", "steps"), [
    ("auto", False, 1e-4, 50_000),
    ("auto", True, 1e4, 25_000),
    ("ppo", True, 1, 150_000),
])  # fmt: skip
def test_an_agent_earns_the_most_that_its_limit_allows(tmp_path, name, continuous, unit, steps):
    """With fuel f the best return is sqrt(5 f / 3). Full throttle burns 5. The noise is never over."""
    settings = {"algo.name": name, "constraints": {"fuel": 0.6 * unit, "noise": 6}}
    run = trained(tmp_path, "Throttle", steps, settings, continuous=continuous, unit=unit)
    result = played(run)
    fuel = result["costs"]["fuel"] / unit
    assert fuel == pytest.approx(0.6, rel=0.25)
    assert result["return_mean"] > 0.9 * (5 * fuel / 3) ** 0.5
    assert reports(run)[-1]["learner_multiplier_noise"] < 0.05


def test_a_limit_that_cannot_be_met_is_a_finding(tmp_path):
    run = trained(tmp_path, "Throttle", 3000, {"constraints.fuel": 1}, continuous=False, value=0.5)
    [finding] = summary(run)["findings"]
    assert finding["kind"] == "limit_not_met"
    assert finding["text"].startswith("fuel sums to 2.5 in a greedy episode, and its limit is 1.")


@pytest.mark.parametrize(("name", "steps"), [("mdqn", 8000), ("auto", 50_000)])
def test_a_scout_that_is_never_paid_learns_to_signal(tmp_path, name, steps):
    """A runner who guesses gets the team 0.33, and with a signal for two doors 0.67."""
    run = trained(tmp_path, "Relay", steps, {"algo.name": name, "agents.cooperative": True})
    assert played(run)["return_mean"] > 0.6


def test_a_central_critic_teaches_each_agent_its_share(tmp_path):
    """Not pushing earns -4.3."""
    run = trained(tmp_path, "Balance", 5000, {"agents.cooperative": True, "algo.gamma": 0.5})
    assert played(run)["return_mean"] > -0.5
