"""The way in which a problem is described does not change what is learnt. Seeded, in local mode."""

import numpy as np
import pytest

import apex
from toy_datasets import played_at_random
from toy_untidy import Echo, Lottery

# Every fault at once. Each of them alone brings learning down to chance unless it is dealt with.
UNTIDY = {
    "scale": 1e-10,
    "shift": 1e-8,
    "wild_readings": 0.002,
    "unit": 1e-9,
    "level": 1e-7,
    "wild_reward": -1e-3,
}
SMALL = {"algo.hidden": [32, 32], "learner.batch_size": 64}
ALGORITHMS = {
    "mdqn": SMALL | {"stop.env_steps": 3000, "replay.samples_per_insert": 16},
    "ppo": {"stop.env_steps": 16_000},
    "dqn": SMALL | {"stop.env_steps": 4000, "learner.compile": True},
    "r2d2": {"stop.env_steps": 8000, "algo.length": 4, "algo.n_step": 1, "algo.gamma": 0.9},
    "xqc": {"stop.env_steps": 3500, "algo.gamma": 0.9},
    "sac": SMALL | {"stop.env_steps": 2500, "algo.gamma": 0.9},
}
QUICK = ("mdqn", "ppo")


def trained(out, settings):
    return apex.train(None, {"eval.episodes": 0} | settings, out=out, local=True, quiet=True)


def score(run, **description):
    agent, env, scores = apex.load_agent(run), Echo(**description | {"wild_reward": None}), []
    for seed in range(30):
        obs, over = env.reset(seed=seed)[0], False
        agent.reset()
        while not over:
            obs, _, over, _, info = env.step(agent.act(obs))
        scores.append(info["score"])
    return np.mean(scores)


@pytest.mark.parametrize(
    "algo", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in ALGORITHMS]
)
def test_an_untidy_echo_is_learnt_and_the_capped_reward_is_reported(tmp_path, monkeypatch, algo):
    monkeypatch.setattr(Echo, "steps_of_all", 0)
    description = UNTIDY | {"continuous": algo in ("xqc", "sac")}
    settings = {"env.id": Echo, "env.kwargs": description, "algo.name": algo} | ALGORITHMS[algo]
    result = trained(tmp_path, settings)
    assert score(tmp_path, **description) > 0.7
    assert [finding["kind"] for finding in result.findings] == ["wild_rewards"]


@pytest.mark.slow
def test_a_warm_start_in_other_units_knows_the_task_at_once(tmp_path):
    settings = {"env.id": Echo, "algo.name": "mdqn"} | ALGORITHMS["mdqn"]
    trained(tmp_path / "large", settings | {"env.kwargs.scale": 1000, "env.kwargs.shift": 3000})
    trained(tmp_path / "small", settings | {"init.run": tmp_path / "large", "stop.env_steps": 1050})
    assert score(tmp_path / "small") > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("prioritized", [True, False])
@pytest.mark.parametrize(("sure", "prize", "gambles"), [(1, 100, 1), (-1, -100, 0)])
def test_the_higher_mean_wins_though_it_lies_in_a_rare_outcome(tmp_path, prioritized, sure, prize, gambles):
    lottery = {"env.id": Lottery, "env.kwargs": {"sure": sure, "prize": prize, "chance": 0.03}}
    settings = {"replay.prioritized": prioritized, "stop.env_steps": 20_000, "replay.samples_per_insert": 4}
    trained(tmp_path, lottery | settings | {"algo.hidden": [16]})
    assert apex.load_agent(tmp_path).act(np.zeros(1, np.float32)) == gambles


@pytest.mark.slow
def test_offline_the_mean_action_of_random_play_is_not_copied(tmp_path):
    dataset = played_at_random(tmp_path / "data", Echo(continuous=True), episodes=200)
    settings = {"data.path": dataset, "actors.count": 0, "stop.updates": 800, "algo.hidden": [64, 64]}
    trained(tmp_path / "run", settings | {"learner.compile": True})
    assert score(tmp_path / "run", continuous=True) > 0.8
