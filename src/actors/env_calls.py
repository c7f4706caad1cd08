"""The calls that callbacks have made of every environment. They are kept, to be repeated to new ones."""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any, NamedTuple

MOST_CALLS = 1000  # Of one method. Its older calls are forgotten.


class EnvCall(NamedTuple):
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class EnvCalls:
    """`count` is the number of calls ever made."""

    def __init__(self, earlier: Iterable[EnvCall] = ()) -> None:
        self.count = 0
        self._by_method: dict[str, deque[tuple[int, EnvCall]]] = defaultdict(lambda: deque(maxlen=MOST_CALLS))
        for call in earlier:
            self.add(call)

    def add(self, call: EnvCall) -> None:
        self._by_method[call.method].append((self.count, call))
        self.count += 1

    def forget(self, method: str) -> None:
        self._by_method.pop(method, None)

    def since(self, count: int) -> tuple[EnvCall, ...]:
        """All but the first `count`, in the order in which they were made."""
        if count == self.count:
            return ()
        numbered = {number: call for calls in self._by_method.values() for number, call in calls}
        return tuple(numbered[number] for number in sorted(numbered) if number >= count)


class EnvCallError(Exception):
    """Its arguments are the method and the cause. A new worker would fail alike, so it ends the run."""
