import numpy as np
import pytest

from building import chunk, layout
from replay_service.data.window import Window


def read(window, rewards, end="terminated", views=None):
    how = layout(window, views)
    made = chunk(how, rewards, end, first=10)
    return how.read(*made.pieces["default"])


@pytest.mark.parametrize(
    ("end", "discounts"),
    [
        ("terminated", [0.125, 0, 0, 0]),
        ("truncated", [0.125, 0.125, 0.25, 0.5]),
        (None, [0.125, 0.125, 0.25, 0.5]),
    ],
)
def test_three_step_returns_stop_at_the_end_and_only_termination_stops_the_bootstrap(end, discounts):
    batch = read(Window(0.5, 3), [1, 2, 4, 8], end)
    assert batch["reward"].tolist() == [1 + 1 + 1, 2 + 2 + 2, 4 + 4, 8]
    assert batch["discount"].tolist() == discounts
    assert batch["n_step"].tolist() == [3, 3, 2, 1]
    assert batch["now:obs"].ravel().tolist() == [10, 11, 12, 13]
    assert batch["next:obs"].ravel().tolist() == [13, 14, 14, 14]
    assert batch["truncated"].tolist() == [False] + [end == "truncated"] * 3


def test_views_are_zero_padded_at_the_start_and_oldest_first():
    batch = read(Window(0.5), [1, 2, 4], views={"frames": 2, "last_rewards": 3, "last_actions": 2})
    assert batch["now:obs"][..., 0].tolist() == [[0, 10], [10, 11], [11, 12]]
    assert batch["next:last_rewards"].tolist() == [[0, 0, 1], [0, 1, 2], [1, 2, 4]]
    # The actions were 0, 1, 0. They count from 1, so that 0 is padding.
    assert batch["next:last_actions"].tolist() == [[0, 1], [1, 2], [2, 1]]


def test_sequences_mask_the_rows_before_the_start_and_after_the_end():
    batch = read(Window(0.5, 2, length=3, burn_in=2, stride=3), [1, 2, 4, 8])
    assert batch["now:obs"][..., 0].tolist() == [[0, 0, 10, 11, 12, 13, 14], [11, 12, 13, 14, 0, 0, 0]]
    assert (batch["present"] == (batch["now:obs"][..., 0] > 0)).all()
    assert batch["n_step"].tolist() == [[2, 2, 2], [1, 0, 0]]
    assert batch["reward"].tolist() == [[2, 4, 8], [8, 0, 0]]
    assert np.array_equal(batch["discount"][0], [0.25, 0.25, 0])
