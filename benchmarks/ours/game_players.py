"""Opponents that search. Each picks at random among its best moves."""

import random
from functools import cache

import numpy as np

LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))


def perfect_tictactoe(observation):
    own, other = (
        frozenset(np.flatnonzero(observation["observation"][..., plane]).tolist()) for plane in (0, 1)
    )
    legal = np.flatnonzero(observation["action_mask"]).tolist()
    assert set(legal) == set(range(9)) - own - other  # Squares are numbered as actions are.
    return _any_best({move: -_value(other, own | {move}) for move in legal})


def two_moves_deep(observation):
    """In connect four: it wins if it can, and otherwise leaves no win in one move if it can help it."""
    board = observation["observation"][..., 0] - observation["observation"][..., 1]
    values = {}
    for column in _free(board):
        after, has_won = _dropped(board, column, 1)
        values[column] = 1 if has_won else -any(_dropped(after, reply, -1)[1] for reply in _free(after))
    return _any_best(values)


def _any_best(values):
    return random.choice([move for move, value in values.items() if value == max(values.values())])


@cache
def _value(mover, other):
    if any(other >= set(line) for line in LINES):
        return -1
    return max((-_value(other, mover | {move}) for move in set(range(9)) - mover - other), default=0)


def _free(board):
    return np.flatnonzero(board[0] == 0).tolist()


def _dropped(board, column, piece):
    """The board after that move, and whether it makes four in a row."""
    row = np.flatnonzero(board[:, column] == 0)[-1]
    board = board.copy()
    board[row, column] = piece
    lines = (
        board[row],
        board[:, column],
        board.diagonal(column - row),
        board[::-1].diagonal(column + row - 5),
    )
    return board, any(bytes([1] * 4) in (line == piece).tobytes() for line in lines)
