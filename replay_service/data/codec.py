"""Compresses a column of images without loss, each image by itself, so that any one can be read alone.

A compressed column is an array [N] of `bytes` objects. So it is indexed, cut and joined as any other is.
"""

import lz4.block
import numpy as np

from replay_service.data.leaf import Leaf

# What holding one image costs beside its bytes: Python's header, and on average the allocator's.
_HEADER_BYTES = 48


def is_compressed(column: np.ndarray) -> bool:
    return column.dtype == object


def compress(images: np.ndarray) -> np.ndarray:
    return np.fromiter(map(lz4.block.compress, np.ascontiguousarray(images)), object, len(images))


def decompress(column: np.ndarray, leaf: Leaf, out: np.ndarray | None = None) -> np.ndarray:
    """The images, [N, *leaf.shape]. They are written into `out`, if that is given."""
    if out is None:
        out = np.empty((len(column), *leaf.shape), leaf.dtype)
    target = out.reshape(-1).view(np.uint8).data
    size = leaf.nbytes
    for start, image in zip(range(0, len(target), size), column.tolist(), strict=True):
        target[start : start + size] = lz4.block.decompress(image)
    return out


def held_bytes(column: np.ndarray) -> int:
    """The memory that a compressed column's images take."""
    return sum(map(len, column.tolist())) + _HEADER_BYTES * len(column)


def most_bytes(leaf: Leaf) -> int:
    """The memory that one compressed image takes at worst. Noise grows a little."""
    return leaf.nbytes + leaf.nbytes // 255 + 20 + _HEADER_BYTES


def to_arrays(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A compressed column as a file can hold it: all its bytes in a row, and each image's count of them."""
    return np.frombuffer(b"".join(column), np.uint8), np.fromiter(map(len, column), np.int64, len(column))


def from_arrays(content: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Undo `to_arrays`."""
    images = (content[end - size : end].tobytes() for size, end in zip(sizes, np.cumsum(sizes), strict=True))
    return np.fromiter(images, object, len(sizes))
