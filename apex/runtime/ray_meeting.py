"""Where several learners find each other: the key-value store of Ray's head.

torch's own store would open one more port, with no token, and look up the name of whoever connects.
"""

import time
import uuid
from datetime import timedelta

from torch.distributed import Store  # type: ignore[attr-defined]

from apex.runtime import ray_internals
from learner.sharing.group import TIMEOUT

_LOOK_SECONDS = 0.02


class RayMeetingPlace:
    """Each group of learners gets new keys, so it never finds the addresses of the group that it replaces."""

    def __init__(self) -> None:
        self._name = f"apex-rl/learners/{uuid.uuid4().hex}/"
        self._store: _Store | None = None

    def own_address(self) -> str:
        import ray

        return str(ray.util.get_node_ip_address())  # type: ignore[no-untyped-call]

    def store(self) -> Store:
        self._store = _Store(self._name)
        return self._store

    def leave(self) -> None:
        if self._store:
            self._store.delete_own_keys()


class _Store(Store):
    """Implements only the methods that gloo and NCCL call."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        self._own_keys: list[str] = []

    def set(self, key: str, value: str | bytes) -> None:
        self._own_keys.append(key)
        ray_internals.put_key(self._name + key, value)

    def get(self, key: str) -> bytes:
        self.wait([key])
        return ray_internals.read_key(self._name + key) or b""

    def check(self, keys: list[str]) -> bool:
        return all(ray_internals.read_key(self._name + key) is not None for key in keys)

    def wait(self, keys: list[str], timeout: timedelta = TIMEOUT) -> None:
        end = time.monotonic() + timeout.total_seconds()
        while not self.check(keys):
            if time.monotonic() > end:
                raise RuntimeError("not all learners came")
            time.sleep(_LOOK_SECONDS)

    def clone(self) -> Store:
        return self

    def delete_own_keys(self) -> None:
        for key in self._own_keys:
            ray_internals.delete_key(self._name + key)
