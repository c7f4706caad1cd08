"""The built-in algorithms, changed through the methods that the manual names."""

import sys
import types

import pytest
import torch

import apex
from building import reports

AIM = {"env.id": "toys:Aim", "env.kwargs": {"low": [-1], "high": [1], "goal": [0]}}
UNIFORM = {"replay.prioritized": False, "learner.batch_size": 12, "replay.samples_per_insert": 4}
SEQUENCES = {"algo.lstm": 4, "algo.length": 2, "algo.burn_in": 0}
ON_POLICY = {"replay.warmup": 0, "learner.batch_size": 32, "actors.envs": 4, "algo.rollout": 4}


class Level(apex.DQN):
    class Settings(apex.DQN.Settings):
        level: float = 1.0

    def td_target(self, batch):
        return torch.full_like(batch.reward, self.settings.level)

    def loss(self, batch, q, target):
        return 0 * q + 2 * target


class LevelR2D2(apex.R2D2):
    def loss(self, batch, q, target):
        return 0 * super().loss(batch, q, target) + 3


class LevelSAC(apex.SAC):
    def critic_loss(self, batch, q, target):
        return 0 * super().critic_loss(batch, q, target) + 3

    def actor_loss(self, batch, action, log_density, temperature):
        return 0 * (action - batch.action).sum(dim=1) + 5


class LevelPPO(apex.PPO):
    def actor_loss(self, ratio, advantage, bound):
        return 0 * ratio + 3

    def critic_loss(self, value, target):
        return 0 * value + 4


class Averaged(apex.DQN):
    def loss(self, batch, q, target):
        return (q - target).square().mean()


@pytest.fixture
def trained(train, monkeypatch):
    def trained(algorithm, settings):
        monkeypatch.setitem(sys.modules, "mine", types.SimpleNamespace(Mine=algorithm))
        return train("Bit", 256, {"algo.name": "mine:Mine", "eval.episodes": 1} | settings)

    return trained


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("algorithm", "settings", "expected"), [
    (Level, UNIFORM | {"algo.level": 3.5}, {"loss": 7}),
    (LevelR2D2, UNIFORM | SEQUENCES, {"loss": 3}),
    (LevelSAC, UNIFORM | AIM | {"replay.prioritized": True}, {"loss": 2 * 3, "actor_loss": 5}),
    (LevelPPO, ON_POLICY | {"algo.entropy_weight": 0}, {"loss": 3 + 0.5 * 4}),
])  # fmt: skip
def test_an_overridden_loss_is_the_one_that_trains(trained, algorithm, settings, expected, compiled):
    result = trained(algorithm, settings | {"learner.compile": compiled})
    assert {name: reports(result.out)[-1][f"learner_{name}"] for name in expected} == pytest.approx(expected)
    assert result.compiled == compiled


def test_a_loss_that_is_already_a_mean_is_refused_since_it_would_escape_the_weights(trained):
    with pytest.raises(
        apex.RunError, match=r"`loss` should return a value for each sample, in shape \(128,\)"
    ):
        trained(Averaged, {})
