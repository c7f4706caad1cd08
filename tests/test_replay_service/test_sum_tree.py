import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_service.storage.sum_tree import SumTree


@given(st.lists(st.integers(0, 9), min_size=1, max_size=600).filter(any))
def test_a_point_falls_on_the_leaf_that_a_cumulative_sum_names(masses):
    tree = SumTree(len(masses))
    tree.set(np.arange(len(masses)), np.array(masses, float))
    points = np.arange(0.25, sum(masses), 0.5)
    assert tree.total == sum(masses)
    assert (
        tree.find(points / tree.total, 0)[0] == np.searchsorted(np.cumsum(masses), points, side="right")
    ).all()


@pytest.mark.parametrize("slots", [1, 3, 5, 8, 9, 64, 500])
def test_a_draw_at_or_past_the_total_finds_the_last_leaf_with_mass(slots):
    tree, filled = SumTree(slots), (slots + 1) // 2
    tree.set(np.arange(filled), np.full(filled, 0.1))
    assert tree.find(np.array([1, 1.001]), 0)[0].tolist() == [filled - 1] * 2


def test_the_root_stays_the_sum_of_the_leaves_when_huge_and_tiny_masses_mix():
    tree, rng = SumTree(500), np.random.default_rng(0)
    for _ in range(2000):
        tree.set(rng.integers(500, size=8), rng.choice([1e-6, 1e6], 8))
    tree.set(np.arange(500), np.full(500, 1e-6))
    assert tree.total == pytest.approx(500e-6, rel=1e-12)


def test_of_a_repeated_slot_the_last_mass_counts():
    tree = SumTree(40)
    tree.set(np.array([7, 30, 7, 7]), np.array([1.0, 2.0, 3.0, 4.0]))
    assert tree.total == 6


def test_a_draw_at_zero_skips_empty_leaves_and_keys_go_round():
    tree = SumTree(100)
    tree.set(np.array([399, 420]), np.array([3.0, 1.0]))
    keys, masses = tree.find(np.array([0, 0.5]), 350)
    assert (keys.tolist(), masses.tolist()) == ([420, 399], [1, 3])
