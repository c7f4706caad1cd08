"""Reads the episodes of Minari's usual format, several times as fast as Minari does.

With short episodes, nearly all of Minari's time goes into h5py's objects for groups and arrays, and into
`infos`. This opens each array by its full name, and reads only what a run uses.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium import spaces
from minari.dataset.minari_storage import is_image_space

from actors.envs.reading.masks import MASK

_PLAIN = ("rewards", "terminations", "truncations")


def can_read(storage: Any) -> bool:
    """Other formats, and pictures that are stored as JPEG, are left to Minari."""
    has_pictures = _has_pictures(storage.observation_space) or _has_pictures(storage.action_space)
    return storage.FORMAT == "hdf5" and not (storage.jpeg_encoding and has_pictures)


def get_episodes(storage: Any, numbers: range, with_masks: bool) -> Iterator[dict[str, Any]]:
    """As the storage's own method of this name, but with no text, and no other `infos` than action masks."""
    with h5py.File(Path(storage.data_path, "main_data.hdf5"), "r") as file:
        for number in numbers:
            group = f"episode_{number}"
            episode: dict[str, Any] = {name: _array(file, f"{group}/{name}") for name in _PLAIN}
            episode["observations"] = _nested(file, f"{group}/observations", storage.observation_space)
            episode["actions"] = _nested(file, f"{group}/actions", storage.action_space)
            masks = f"{group}/infos/{MASK}"
            episode["infos"] = {MASK: _array(file, masks)} if with_masks and masks in file else {}
            yield episode


def _nested(file: Any, name: str, space: spaces.Space[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nested(file, f"{name}/{key}", part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(file, f"{name}/_index_{place}", part) for place, part in enumerate(space))
    return None if isinstance(space, spaces.Text) else _array(file, name)


def _array(file: Any, name: str) -> np.ndarray:
    try:
        stored = h5py.h5d.open(file.id, name.encode())
    except KeyError:
        raise ValueError(f"{name} is missing") from None
    values = np.empty(stored.shape, stored.dtype)
    stored.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values


def _has_pictures(space: spaces.Space[Any]) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(_has_pictures, space.values() if isinstance(space, spaces.Dict) else space))
    return is_image_space(space)
