"""Cuts copies of an episode into pieces, and gives each piece the goal that its last step achieved."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from actors.recording.row_buffer import CONTEXT
from replay_service.data.origin import Origin
from replay_service.data.spec import Columns, select

INFO = "info"  # A column of objects: the `info` that came with each row.

# A function from rows and their infos to the reward and the termination of arriving at each row.
Outcomes = Callable[[Columns, list[object]], tuple[np.ndarray, np.ndarray]]


class Pieces(NamedTuple):
    """Each piece runs from a `first` row to a `last` one, both included."""

    first: np.ndarray
    last: np.ndarray


def future_pieces(start: int, steps: int, copies: int, rng: np.random.Generator) -> Pieces:
    """Cut `copies` copies of the `steps` steps from row `start` on.

    A piece ends after a step with a chance of one in the steps that are left, itself included. So the end
    of a step's piece is equally likely to be any later row, which is the paper's `future` strategy.
    """
    ends = rng.random((copies, steps)) * np.arange(steps, 0, -1) < 1
    last = np.nonzero(ends)[1] + 1
    return Pieces(start + np.roll(last, 1) % steps, start + last)


def relabelled(
    rows: Columns, pieces: Pieces, behind: int, goal_columns: Mapping[str, str], outcomes: Outcomes
) -> Columns:
    """The rows of all pieces, end to end, for a recorder. Each piece gets a `lane` of its own.

    Args:
        rows: consecutive rows of a live episode, with their `INFO`.
        behind: the rows before a step that its views read. A piece brings them along, as `CONTEXT`.
        goal_columns: maps each column of the desired goal to the same column of the achieved one.
    """
    begin = np.maximum(pieces.first - behind, 0)
    lengths = pieces.last + 1 - begin
    piece = np.repeat(np.arange(len(lengths)), lengths)
    at = np.arange(len(piece)) + (begin + lengths - np.cumsum(lengths))[piece]
    last = pieces.last[piece]

    new = select(rows, at)
    for desired, achieved in goal_columns.items():
        new[desired] = rows[achieved][last].astype(rows[desired].dtype)
    infos = new.pop(INFO)
    stepped = new["step"] > 0  # No reward comes with an episode's first row.
    goals = {name: new[name][stepped] for pair in goal_columns.items() for name in pair}
    reward, terminated = outcomes(goals, infos[stepped].tolist())
    new["reward"][stepped] = reward
    # A step that really terminated still does: under the goal that it reached, it is a success or a crash.
    new["terminated"][stepped] |= terminated
    new["truncated"] = (at == last) & ~new["terminated"]
    new["lane"] = piece.astype(np.int32)
    new["counted_as"][:] = Origin.RELABELLED
    new[CONTEXT] = at < pieces.first[piece]
    return new


def count_steps(rows: Columns) -> int:
    """The steps in `relabelled` rows. No step starts from an ending row, even in the middle of a piece."""
    return int(np.count_nonzero(~(rows[CONTEXT] | rows["terminated"] | rows["truncated"])))
