"""Value-based runs explore widely until an episode has paid something. Seeded, in local mode."""

import shutil

import numpy as np
import pytest

import apex
from actors.worker import Worker
from building import ROOT, reports
from toys import Counting

ONE_ENVIRONMENT = {"algo.name": "dqn", "actors.envs": 1, "eval.episodes": 0, "replay.samples_per_insert": 1}
SEARCHING, USUAL = 0.9, 0.4


class PaidOnce(Counting):
    """Only one episode of each instance has a reward."""

    def __init__(self, paid_episode=None, reward=1.0):
        super().__init__()
        self.paid_episode, self.reward = paid_episode, reward

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.reward * (self.episode == self.paid_episode and self.t == 1), *rest


@pytest.fixture
def top_rates(monkeypatch):
    """The highest chance of a random action, each time that it changes."""
    rates, collect = [], Worker.collect

    def spy(worker, request, weights):
        if request.steps and [np.max(request.epsilons)] != rates[-1:]:
            rates.append(np.max(request.epsilons))
        return collect(worker, request, weights)

    monkeypatch.setattr(Worker, "collect", spy)
    return rates


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "reward"), [("dqn", 1.0), ("dqn", -1e-6), ("r2d2", 1.0)])
def test_the_search_ends_for_good_with_the_first_reward(train, top_rates, algo, reward):
    settings = ONE_ENVIRONMENT | {"env.id": PaidOnce, "algo.name": algo}
    result = train("", 3000, settings, paid_episode=300, reward=reward)
    assert top_rates == [USUAL, SEARCHING, USUAL]
    assert reports(result.out)[-1]["episodes_rewarded"] == 1

    apex.resume(result.out, {"stop.env_steps": 4000}, local=True, quiet=True)
    assert top_rates == [USUAL, SEARCHING, USUAL]


def test_a_resumed_run_goes_on_searching(train, top_rates):
    result = train("", 500, ONE_ENVIRONMENT | {"env.id": PaidOnce})
    top_rates.clear()
    apex.resume(result.out, {"stop.env_steps": 1000}, local=True, quiet=True)
    assert top_rates == [SEARCHING]


@pytest.mark.parametrize(("given", "expected"), [
    ({"algo.search_epsilon": None}, [USUAL]),
    ({"algo.epsilon": 0.1}, [0.1]),
    ({"algo.epsilon": 0.1, "algo.search_epsilon": 0.7}, [0.1, 0.7]),
])  # fmt: skip
def test_the_users_rates_hold(train, top_rates, given, expected):
    train("", 500, ONE_ENVIRONMENT | {"env.id": PaidOnce} | given)
    assert top_rates == expected


def test_a_subclass_keeps_its_own_rate(train, top_rates):
    class Careful(apex.DQN):
        class Settings(apex.DQN.Settings):
            epsilon: float = 0.05

    train("", 500, ONE_ENVIRONMENT | {"env.id": PaidOnce, "algo.name": Careful})
    assert top_rates == [0.05]


@pytest.mark.parametrize("algo", ["dqn", "r2d2"])
def test_a_warm_start_does_not_search(train, top_rates, algo):
    settings = ONE_ENVIRONMENT | {"env.id": PaidOnce, "algo.name": algo}
    earlier = train("", 200, settings)
    top_rates.clear()
    train("", 500, settings | {"init.run": str(earlier.out)})
    assert top_rates == [USUAL]


def test_a_run_of_the_first_release_never_searches(tmp_path, top_rates):
    """It has no count of rewarded episodes."""
    run = shutil.copytree(ROOT / "tests/released/0.1.0/stored/dqn", tmp_path / "run")
    steps = reports(run)[-1]["env_steps"]
    apex.resume(run, {"stop.env_steps": steps + 200}, local=True, quiet=True)
    assert top_rates == [USUAL]
