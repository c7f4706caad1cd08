"""The calls that callbacks have made of every environment. They are kept, to be repeated to new ones."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

MOST_CALLS = 1000  # Of one method. Beyond that, an old call is forgotten for each new one.


class EnvCall(NamedTuple):
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def subject(self) -> str | None:
        """The first argument, if it is a name, as in `set_wrapper_attr("gravity", 5)`."""
        first = next(iter((*self.args, *self.kwargs.values())), None)
        return first if isinstance(first, str) else None


class EnvCalls:
    """The calls so far, in order. `count` includes those that have been forgotten."""

    def __init__(self, earlier: Iterable[EnvCall] = ()) -> None:
        self.count = 0
        self._by_method: dict[str, list[tuple[int, EnvCall]]] = defaultdict(list)
        for call in earlier:
            self.add(call)

    def add(self, call: EnvCall) -> None:
        calls = self._by_method[call.method]
        calls.append((self.count, call))
        self.count += 1
        if len(calls) > MOST_CALLS:  # The only call about a subject stays, since no later one replaces it.
            counts = Counter(kept.subject for _, kept in calls)
            del calls[next((place for place, (_, kept) in enumerate(calls) if counts[kept.subject] > 1), 0)]

    def forget(self, method: str) -> None:
        self._by_method.pop(method, None)

    def since(self, count: int) -> tuple[EnvCall, ...]:
        """All but the first `count`, in the order in which they were made."""
        if count == self.count:
            return ()
        numbered = {number: call for calls in self._by_method.values() for number, call in calls}
        return tuple(numbered[number] for number in sorted(numbered) if number >= count)


class EnvCallError(Exception):
    """A call raised an error. The arguments are the method's name and the cause.

    A new worker would fail in the same way, so this error ends the run.
    """
