"""Whatever an algorithm keeps in its attributes comes back, through a file that runs no code."""

import logging
import random
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import safetensors.numpy
import torch

from learner.algorithm import Algorithm
from learner.state import State


class Moments:
    def __init__(self, owner, rate):
        self.owner, self.rate, self.count = owner, rate, 0
        self.mean = np.zeros(2)
        self.network = torch.nn.Linear(1, 1)
        self.shared = owner.critic
        self.last = None


@dataclass(slots=True)
class Slotted:
    count: int = 0


class Pair(NamedTuple):
    left: int
    right: int


class Own(Algorithm):
    def __init__(self, rate=0.5):
        super().__init__(torch.nn.Linear(1, 1), None, torch.Generator())
        self.moments = None
        self.critic = torch.nn.Linear(1, 1)
        self.moments = Moments(self, rate)
        self.table = np.zeros(3, np.float32)
        self.view = self.table[1:]
        self.powers = rate ** np.arange(3)
        self.generators = [np.random.default_rng(0), np.random.RandomState(0), random.Random(0)]
        self.recent = deque(maxlen=3)
        self.steps = deque(maxlen=2)
        self.visits = Counter()
        self.by_name = defaultdict(list)
        self.options = {"rate": rate, "updates": 0, "bounds": [rate, 0.0]}
        self.seen = set()
        self.slotted, self.pair = Slotted(), Pair(0, 0)
        self.average = self.total = 0.0
        self.log = logging.getLogger(__name__)

    def learn(self):
        draws = [generator.random() for generator in self.generators]
        self.table += [*draws[:2], np.nan]
        self.recent.append(draws[2])
        self.steps.append((torch.tensor(draws), np.int8(len(self.recent))))
        self.visits[len(self.recent), "left"] += 1
        self.by_name["a/b.c"].append(np.array(draws))
        self.options["updates"] += 1
        self.options["bounds"][1] += draws[0]
        self.seen.add(draws[0])
        self.slotted.count += 1
        self.pair = Pair(self.pair.left + 1, 0)
        self.average = self.average + torch.tensor(draws[0])
        self.total += np.float32(draws[1])
        self.moments.count += 1
        self.moments.mean = self.moments.mean + draws[:2]
        self.moments.last = torch.tensor(draws)
        self.moments.network.weight.data += 1

    def shown(self):
        moments = self.moments
        values = vars(self) | {"seen": sorted(self.seen)}
        values["moments"] = moments.count, moments.mean, moments.last, moments.network.weight.tolist()
        return {name: repr(value) for name, value in values.items() if name not in ("rng", "generators")}


def saved_after(algorithm, state, updates):
    for _ in range(updates):
        algorithm.learn()
    return safetensors.numpy.load(safetensors.numpy.save(state.capture()))


def test_a_restored_algorithm_goes_on_exactly_as_the_saved_one_does():
    first, second, third = Own(), Own(), Own()
    states = [State(algorithm) for algorithm in (first, second, third)]
    states[1].restore(saved_after(first, states[0], 4))
    assert second.shown() == first.shown()
    states[2].restore(saved_after(second, states[1], 0))
    for algorithm in first, third:
        algorithm.learn()
    assert third.shown() == first.shown()
    assert np.shares_memory(third.view, third.table)


def test_values_that_never_changed_follow_the_settings_of_the_resumed_run():
    first, second = Own(0.5), Own(0.25)
    State(second).restore(saved_after(first, State(first), 2))
    assert second.options == {"rate": 0.25, "updates": 2, "bounds": [0.25, first.options["bounds"][1]]}
    assert (second.moments.rate, second.moments.count, second.powers[1]) == (0.25, 2, 0.25)


def test_a_checkpoint_that_holds_only_direct_parts_and_numbers_still_restores():
    algorithm = Own()
    older = {"critic/weight": np.full((1, 1), 7, "f4"), "critic/bias": np.ones(1, "f4"), "total": np.array(3)}
    state = State(algorithm)
    state.restore(older)
    assert (algorithm.critic.weight.item(), algorithm.total, state.has_late_parts) == (7, 3, False)


def test_an_object_that_only_an_update_makes_is_restored_once_it_is_there():
    first, second = Own(), Own()
    second.moments = None
    state = State(second)
    state.restore(saved_after(first, State(first), 2))
    assert state.has_late_parts
    assert "moments/python" in state.capture()
    second.moments = Moments(second, 0.5)
    state.restore_late_parts()
    assert (second.moments.count, second.moments.network.weight) == (2, first.moments.network.weight)


def test_objects_that_cannot_be_made_again_are_named():
    first = Own()
    state = State(first)
    first.recent.append(Pair(1, 2))
    with pytest.warns(UserWarning, match="`recent` held objects that its __init__ does not make"):
        State(Own()).restore(state.capture())


def test_a_long_history_is_one_array_and_what_never_changed_is_none():
    algorithm = Own()
    state = State(algorithm)
    before = set(state.capture())
    assert not any(key.endswith("python") or "shared" in key for key in before)
    algorithm.by_name["loss"] += [0.5] * 10_000
    assert set(state.capture()) - before == {"by_name/python"}
