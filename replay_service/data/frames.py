"""Lets a sample carry each frame once, however many of its stacks show that frame.

In place of its pixels, such an input holds the numbers of its frames. `frames[numbers]` is the input.
"""

from collections.abc import Mapping

import numpy as np

from replay_service.data import codec
from replay_service.data.leaf import Leaf
from replay_service.data.spec import Columns, take
from replay_service.data.window import NEXT, NOW


def distinct_frames(column: np.ndarray, leaf: Leaf, row_numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The frames in some rows of a column, each once and as it is stored; and each row's number among them.

    Args:
        row_numbers: of any shape. Rows count from 1. Zero is padding, which gets a blank frame.
    """
    distinct, numbers = np.unique(np.append(0, row_numbers), return_inverse=True)
    frames = take(column, distinct - 1)
    blank = np.zeros((1, *leaf.shape), leaf.dtype)
    frames[:1] = codec.compress(blank) if codec.is_compressed(column) else blank
    return frames, numbers[1:].reshape(row_numbers.shape).astype(np.int32)


def stack(frames: np.ndarray, leaf: Leaf, numbers: np.ndarray) -> np.ndarray:
    """The pixels of the frames with these numbers, [*numbers.shape, *leaf.shape]."""
    pixels = codec.decompress(frames, leaf) if codec.is_compressed(frames) else frames
    return pixels.take(numbers, axis=0)


def inputs_of(name: str, batch: Mapping[str, object]) -> list[str]:
    """The columns of a batch that hold the numbers of the frames of the image `name`."""
    return [prefix + name for prefix in (NOW, NEXT) if prefix + name in batch]


def stacked(batch: Columns, frames: Columns) -> Columns:
    """A batch with pixels in place of the numbers of its `frames`, which are not compressed."""
    return batch | {
        column: frames[name].take(batch[column], axis=0)
        for name in frames
        for column in inputs_of(name, batch)
    }
