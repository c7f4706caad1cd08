"""Reads windows out of rows. Shards, `ReplayBuffer` and first priorities all use this one gather."""

from collections.abc import Callable, Collection, Mapping
from functools import partial

import numpy as np

from replay_service.data import codec
from replay_service.data.costs import COST
from replay_service.data.frames import distinct_frames, stack
from replay_service.data.leaf import Leaf
from replay_service.data.n_step import n_step_returns
from replay_service.data.spec import Columns, take
from replay_service.data.views import View
from replay_service.data.window import NEXT, NOTE, NOW, Window

_PER_STEP = ("action", "env", "episode", "step", "tick", "lane", "agent", "version", "counted_as")


def gather(
    window: Window,
    views: Mapping[str, View],
    rows: Mapping[str, np.ndarray],
    anchors: Columns,
    images: Mapping[str, Leaf],
    numbered: Collection[str] = (),
) -> Columns:
    """The windows of B anchors. What lies outside an episode is zero, or masked.

    Args:
        rows: columns, read as rings.
        anchors: as in a `Piece`. An anchor may lie up to one lap past the rings' end.
        images: the columns that may be compressed.
        numbered: inputs that get the numbers of their rows, counted from 1, in place of those rows' values.

    Returns:
        For transitions, [B, ...]: the inputs at the anchor (`now:`) and where its return
        bootstraps (`next:`); no row between them is copied. For sequences, the inputs (`now:`) of
        all burn_in + length + n_step rows, which `present` masks, and the rest as [B, length, ...].
    """
    anchor = anchors["anchor"]
    after = anchors["after"]
    gamma = float(window.gamma)
    clip = float(window.reward_clip or np.inf)
    spans = (rows["terminated"], anchor, after, window.steps, window.n_step, gamma)
    start, end, terminated, steps, reward, discount = n_step_returns(rows["reward"], *spans, clip)
    batch = {name: take(rows[name], start) for name in _PER_STEP}
    batch.update(
        reward=reward,
        discount=discount,
        n_step=steps,
        terminated=terminated,
        truncated=rows["truncated"][end],
    )
    for name in rows:
        if name.startswith(COST):
            *_, batch[name], _ = n_step_returns(rows[name], *spans, np.inf)
    notes = [name for name in rows if name.startswith(NOTE)]
    values_of = partial(_past, rows, images)
    numbers_of = partial(_row_numbers, rows)
    readers = {name: numbers_of if name in numbered else values_of for name in views}
    inputs = partial(_inputs, views, readers, rows, notes)
    if window.length is None:
        batch |= inputs(start, batch["step"], NOW)
        batch |= inputs(end, batch["step"] + steps, NEXT)
    else:
        batch = _by_anchor(batch, window.length)
        offset = np.arange(-window.burn_in, window.ahead + 1)
        step = batch["step"][:, :1]
        inside = np.clip(offset, -step, after[:, None])
        at = (anchor[:, None] + inside) % len(rows["step"])
        sequence = _by_anchor(inputs(at.ravel(), (step + inside).ravel(), NOW), len(offset))
        for values in sequence.values():
            values[inside != offset] = 0
        batch |= sequence | {"present": inside == offset}
    if "state" in anchors:
        batch["state"] = anchors["state"]
    return batch


def _inputs(
    views: Mapping[str, View],
    readers: Mapping[str, Callable[..., np.ndarray]],
    rows: Mapping[str, np.ndarray],
    notes: list[str],
    at: np.ndarray,
    step: np.ndarray,
    prefix: str,
) -> Columns:
    found = {prefix + name: view(partial(readers[name], at, step), step) for name, view in views.items()}
    for name in notes:
        found[prefix + name] = take(rows[name], at)
    return found


def _past(
    rows: Mapping[str, np.ndarray],
    images: Mapping[str, Leaf],
    at: np.ndarray,
    step: np.ndarray,
    name: str,
    depth: int,
) -> np.ndarray:
    if name in images and codec.is_compressed(rows[name]):  # A user's view needs the pixels here.
        frames, numbers = distinct_frames(rows[name], images[name], _row_numbers(rows, at, step, name, depth))
        return stack(frames, images[name], numbers)
    newest = int(name == "action")  # A view of actions ends one row earlier, before the action to choose.
    if depth + newest == 1:
        return take(rows[name], at[:, None])
    back = np.arange(depth - 1 + newest, newest - 1, -1)
    values = take(rows[name], (at[:, None] - back) % len(rows[name]))
    values[back > step[:, None]] = 0
    return values


def _row_numbers(
    rows: Mapping[str, np.ndarray], at: np.ndarray, step: np.ndarray, name: str, depth: int
) -> np.ndarray:
    """[N, depth]: where an observation's past lies, counted from 1. Zero is before the episode's start."""
    back = np.arange(depth - 1, -1, -1)
    return np.where(back > step[:, None], 0, (at[:, None] - back) % len(rows[name]) + 1)


def _by_anchor(columns: Columns, rows: int) -> Columns:
    return {
        name: values.reshape(len(values) // rows, rows, *values.shape[1:]) for name, values in columns.items()
    }
