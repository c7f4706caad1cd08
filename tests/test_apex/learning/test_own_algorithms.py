"""What a user's algorithm may hold and return. Seeded, in local mode."""

import sys
import types

import pytest
import torch

import apex
from apex.checkpoint.folder import Saved
from building import reports
from learner.algorithms.dqn import DQN, DQNSettings
from replay_service.data.window import Window


@pytest.fixture
def named(monkeypatch):
    """Gives a class an import path."""

    def named(algorithm):
        monkeypatch.setitem(sys.modules, "mine", types.SimpleNamespace(Mine=algorithm))
        return {"algo.name": "mine:Mine", "eval.episodes": 1}

    return named


class CountingDQN(DQN):
    """Counts its updates in a tensor, and in a module, that both start as None."""

    def __init__(self, *args):
        super().__init__(*args)
        self.count = self.layer = None

    def update(self, batch):
        if self.count is None:
            self.count = torch.zeros(())
        if self.layer is None:
            self.layer = torch.nn.BatchNorm1d(1)
        self.count += 1
        self.layer(batch.reward[:, None])
        return super().update(batch)


def test_parts_that_start_as_none_are_restored(train, named):
    first = train("Bit", 200, named(CountingDQN))
    last = apex.resume(first.out, {"stop.env_steps": 400}, local=True, quiet=True)
    state = Saved(last.out / "checkpoints/latest").by_policy("learner")["default"]
    assert 0 < first.updates < last.updates == state["count/value"]
    # What was saved of a module replaces the work of the update that made it.
    assert state["layer/num_batches_tracked"] == last.updates - 1


class ClippedSettings(DQNSettings):
    def window(self):
        return Window(self.gamma, reward_clip=0.1)


class Plain(DQN):
    """With a window of its own, one of torch's optimisers, and metrics that are Python's numbers."""

    Settings = ClippedSettings
    capturable = False
    step_sizes = []

    def __init__(self, *args):
        super().__init__(*args)
        self.optimizer = torch.optim.AdamW(self.online.parameters(), self.settings.lr)

    def update(self, batch):
        loss = self.online(batch.obs).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.step_sizes.append(self.optimizer.param_groups[0]["lr"])
        return batch.weight, {"loss": loss.item(), "reward": batch.reward.max().item()}


def test_its_own_reward_clip_float_metrics_and_a_torch_optimiser_under_a_schedule_all_work(train, named):
    settings = named(Plain) | {"algo.lr": {0: 0.01, "100%": 0}, "metrics.every_seconds": 99}
    result = train("Steady", 1600, settings | {"learner.prefetch": 2}, truncates=True)
    assert reports(result.out)[-1]["learner_reward"] == pytest.approx(0.1)
    quarters = [Plain.step_sizes[len(Plain.step_sizes) * part // 4] for part in (1, 2, 3)]
    assert quarters == pytest.approx([0.0075, 0.005, 0.0025], abs=0.001)
    assert "capturable" in result.fallbacks[0]
