"""A compiled update stays true after its first check, whatever changes around it."""

import gc
import os
import sys
from dataclasses import replace
from types import ModuleType

import numpy as np
import pytest
import torch
from torch import nn

from apex_plumbing.sections import ConfigError
from learner.algorithms.dqn import DQN
from learner.compiling import check, rule, updater
from learner.compiling.outside_values import OutsideWatch, users_calls
from learner.compiling.tracer import rehearse
from learner.optimizer import Adam
from small_learners import learner_of, weights_after

BONUS = 0.0
CALLS = 0
KNOBS = {"bonus": 0.0, "steps": 0}
LEVELS = np.zeros(2)
OFFSET = torch.zeros(())
config = ModuleType("config")
config.bonus = 0.0
THIS = sys.modules[__name__]


class Slotted:
    __slots__ = ("bonus",)

    def __init__(self):
        self.bonus = 0.0


class Shaper:
    bonus = 0.0

    def __init__(self):
        self.slotted = Slotted()

    def from_slot(self):
        return self.slotted.bonus

    def from_class(self):
        return self.bonus


def closure():
    bonus = 0.0

    def change(patch):
        nonlocal bonus
        bonus = 5.0

    return lambda: bonus, change


SHAPER = Shaper()


@pytest.mark.parametrize(("name", "read", "change"), [
    ("BONUS", lambda: BONUS, lambda patch: patch.setattr(THIS, "BONUS", 5.0)),
    ("OFFSET", lambda: OFFSET, lambda patch: patch.setattr(THIS, "OFFSET", torch.ones(()))),
    ("KNOBS", lambda: KNOBS["bonus"], lambda patch: patch.setitem(KNOBS, "bonus", 5.0)),
    ("LEVELS", lambda: LEVELS[1], lambda patch: LEVELS.__iadd__(1)),
    ("config", lambda: config.bonus, lambda patch: patch.setattr(config, "bonus", 5.0)),
    ("slotted", SHAPER.from_slot, lambda patch: patch.setattr(SHAPER.slotted, "bonus", 5.0)),
    ("bonus", SHAPER.from_class, lambda patch: patch.setattr(Shaper, "bonus", 5.0)),
    ("bonus", *closure()),
])  # fmt: skip
def test_a_change_in_what_a_users_code_reads_is_noticed_by_name(monkeypatch, name, read, change):
    gc.freeze()  # As the command and Ray's hosts do. It hides a function from a search of the heap.
    try:
        with users_calls() as calls:
            read()
        watch = OutsideWatch(calls)
    finally:
        gc.unfreeze()
    assert watch.changed() is None
    change(monkeypatch)
    assert watch.changed() == name


def with_bonus(read):
    class Shaped(DQN):
        def update(self, batch):
            return super().update(replace(batch, reward=batch.reward + read()))

    return Shaped


class ScaledByAGlobal(nn.Module):
    def __init__(self, shapes):
        super().__init__()

    def forward(self, inputs):
        return inputs["obs"] * (1 + BONUS)


class ChangesAGlobalWithinABlock(with_bonus(lambda: BONUS)):
    def after_update(self):
        global BONUS
        super().after_update()
        BONUS = 5.0 * (self.updates == 14)


@pytest.mark.parametrize(("algorithm", "algo"), [
    (with_bonus(lambda: BONUS), {}),
    (DQN, {"encoder": ScaledByAGlobal}),
    (ChangesAGlobalWithinABlock, {}),
])  # fmt: skip
def test_the_very_next_update_has_a_globals_new_value(monkeypatch, algorithm, algo):
    def run(compile):
        monkeypatch.setattr(THIS, "BONUS", 0.0)
        learner = learner_of(algorithm, monkeypatch, compile, algo)
        assert weights_after(learner, 12)[0].compiled == bool(compile)
        monkeypatch.setattr(THIS, "BONUS", 0.0 if algorithm is ChangesAGlobalWithinABlock else 5.0)
        return weights_after(learner, 8)

    (execution, found), (_, expected) = run("auto"), run(False)
    (line,) = execution.fallbacks
    assert not execution.compiled and "it reads `BONUS`" in line
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-5, err_msg=name)


def test_harmless_changes_cost_a_few_recordings_and_a_harmful_one_ends_a_run_that_must_compile(monkeypatch):
    learner, recorded = learner_of(with_bonus(lambda: KNOBS["bonus"]), monkeypatch, compile=True), []
    weights_after(learner, 8)
    monkeypatch.setattr(updater, "rehearse", lambda *args: recorded.append(1) or rehearse(*args))
    for steps in range(1, 16):
        monkeypatch.setitem(KNOBS, "steps", steps)
        assert weights_after(learner, 1)[0].compiled
    assert len(recorded) == 10
    monkeypatch.setitem(KNOBS, "bonus", 5.0)
    with pytest.raises(ConfigError, match=r"learner.compile=true.*it reads `KNOBS`"):
        weights_after(learner, 1)


def test_an_update_that_counts_in_a_global_stays_eager(monkeypatch):
    def late_bonus():
        global CALLS
        CALLS += 1
        return float(CALLS > 10**6)

    execution, _ = weights_after(learner_of(with_bonus(late_bonus), monkeypatch))
    assert not execution.compiled and "it changes `CALLS`" in execution.fallbacks[0]


class KeepsItsOutput(ScaledByAGlobal):
    def forward(self, inputs):
        self.last = super().forward(inputs)
        return self.last


def test_an_encoder_that_keeps_a_tensor_which_no_later_update_reads_is_compiled(monkeypatch):
    execution, _ = weights_after(learner_of(DQN, monkeypatch, algo={"encoder": KeepsItsOutput}))
    assert (execution.compiled, execution.fallbacks) == (True, ())


def checked_every(updates, algorithm, monkeypatch):
    monkeypatch.setattr(rule, "updates_between_checks", lambda cost: updates)
    learner = learner_of(algorithm, monkeypatch)
    assert weights_after(learner, 8)[0].compiled
    return learner


def test_the_periodic_check_finds_a_value_that_is_not_watched(monkeypatch):
    learner = checked_every(5, with_bonus(lambda: float(os.environ.get("TEST_BONUS", "0"))), monkeypatch)
    monkeypatch.setenv("TEST_BONUS", "5")
    execution, _ = weights_after(learner, 6)
    assert not execution.compiled and "same operations" in execution.fallbacks[0]


def test_the_periodic_check_finds_maths_that_goes_wrong_only_on_later_values(monkeypatch):
    from learner.compiling.xla.operations import OPERATIONS

    monkeypatch.setitem(OPERATIONS, "sinh", lambda x: x)  # It is right only near zero.
    offset = torch.zeros(())
    learner = checked_every(5, with_bonus(offset.sinh), monkeypatch)
    assert weights_after(learner, 6)[0].compiled
    offset.fill_(3)
    execution, _ = weights_after(learner, 8)
    assert not execution.compiled and "gave another" in execution.fallbacks[0]


class Noisy(DQN):
    def update(self, batch):
        noise = torch.randn(8, generator=self.rng) + torch.rand(8)
        return super().update(replace(batch, reward=batch.reward + noise))


def test_checking_again_changes_no_bit_of_what_is_learnt(monkeypatch):
    (execution, found), (_, expected) = (
        weights_after(checked_every(updates, Noisy, monkeypatch)) for updates in (3, 10**9)
    )
    assert (execution.compiled, execution.fallbacks) == (True, ())
    np.testing.assert_equal(found, expected)


def test_a_larger_update_is_checked_after_fewer_updates():
    small = rule.Cost(steps=80, operations=80, products=1e7, convolutions=0, largest_product=2e6)
    large = small._replace(products=1e9)
    assert 200 < rule.updates_between_checks(large) < rule.updates_between_checks(small) < 10_000


@pytest.mark.parametrize("slack", [1, 16])
@pytest.mark.parametrize("count", [torch.tensor(3.0), torch.tensor(500_000.0), torch.tensor(10**9)])
def test_a_counter_that_stands_still_beside_many_weights_is_caught(count, slack):
    weights = torch.ones(20_000)

    def update(step):
        weights.mul_(0.9)
        count.add_(step)
        return {}

    tape = rehearse(lambda inputs: update(1), [torch.ones(1)], None)
    assert check.difference(tape, lambda: update(0), lambda: update(1), slack) == "learnt state"
    assert check.difference(tape, lambda: update(1), lambda: update(1), slack) is None


class HoldsRounding(DQN):
    """A bias in front of a batch norm has no true gradient, and Adam makes full steps of what it gets."""

    def __init__(self, *args):
        super().__init__(*args)
        self.layers = nn.Sequential(nn.Linear(17, 64), nn.BatchNorm1d(64))
        self.second = Adam(self.layers.parameters(), 1e-2)
        self.residue = torch.zeros(())

    def update(self, batch):
        self.second.minimize((self.layers(batch.obs["obs"]) - batch.reward[:, None]).square().sum())
        self.residue.copy_((batch.reward - batch.reward.mean()).mean())
        return super().update(batch)


def test_state_that_holds_only_rounding_is_no_reason_to_refuse(monkeypatch):
    execution, _ = weights_after(checked_every(2, HoldsRounding, monkeypatch))
    assert (execution.compiled, execution.fallbacks) == (True, ())
