"""Calls to environments that run at the same time, for simulators that wait."""

import math
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from actors.envs.stepping.own_globals import with_this_threads_modes
from apex_plumbing import clock

_GATHERING_SECONDS = 0.001  # The wait for more results. A decision on even a few rows costs about as much.
_CLOSING_SECONDS = 1.0  # Well within the time that a process on Ray gets to close.


@dataclass(frozen=True)
class Threading:
    """How a stepper calls its environments.

    Attributes:
        count: the number of threads. With 1, no thread is started, and the caller makes each call itself.
        in_lockstep: each step waits for every environment, so results do not depend on timing.
        deadline: the seconds that a call may take, its wait for a free thread included.
    """

    count: int = 1
    in_lockstep: bool = True
    deadline: float = math.inf


class _Failure(NamedTuple):
    error: BaseException


class EnvThreads:
    """A pool of threads. Each environment has at most one call under way, which bounds the queues.

    The threads are daemons, and an executor's are not: a simulator that hangs would keep the process alive.
    """

    def __init__(self, settings: Threading) -> None:
        self._settings = settings
        self._threads: list[threading.Thread] = []
        self._calls = SimpleQueue[tuple[int, Callable[..., Any], tuple[Any, ...]] | None]()
        self._returns = SimpleQueue[tuple[int, Any]]()
        self._running: dict[int, float] = {}  # When each environment's call began, oldest first.
        self._results: dict[int, Any] = {}
        self._in_a_call: set[int] = set()
        self._is_closed = False

    def start(self, env: int, function: Callable[..., Any], *args: Any) -> None:
        """Call `function(env, *args)`."""
        if self._settings.count == 1:
            self._results[env] = function(env, *args)
            return
        self._running[env] = clock.awake()
        if len(self._threads) < min(len(self._running), self._settings.count):
            serve = with_this_threads_modes(self._serve)
            self._threads.append(threading.Thread(target=serve, name="apex-env", daemon=True))
            self._threads[-1].start()
        self._calls.put((env, function, args))

    def all_results(self) -> dict[int, Any]:
        """Wait for all calls, and return their results by environment, or raise the first one's error."""
        self.wait_for(list(self._running))
        return self._hand_over()

    def next_results(self) -> dict[int, Any]:
        """In lockstep, all results. Otherwise the results that are ready, of which there is at least one."""
        if self._settings.in_lockstep:
            return self.all_results()
        while self._running and not self._results:
            self._receive(clock.TICK)
        end = clock.now() + _GATHERING_SECONDS
        while self._running and self._receive(max(end - clock.now(), 0.0)):
            continue
        return self._hand_over()

    def wait_for(self, envs: Iterable[int]) -> None:
        """Wait until these environments are idle, so that the caller may use them. Their results are kept."""
        for env in envs:
            while env in self._running:
                self._receive(clock.TICK)

    def close(self, envs: int) -> list[int]:
        """Drop the calls that have not begun, and give the others a moment to end.

        Returns:
            The order in which to close that many environments. Those still in a call come last, since
            closing one may block. They are not left out: nothing else may end a simulator that hangs.
        """
        self._is_closed = True
        for _ in self._threads:
            self._calls.put(None)
        end = clock.now() + _CLOSING_SECONDS
        for thread in self._threads:
            thread.join(max(end - clock.now(), 0.0))
        return sorted(range(envs), key=lambda env: env in self._in_a_call)

    def _receive(self, seconds: float) -> bool:
        """Take the result of one call, if one comes within `seconds`."""
        with suppress(Empty):
            env, result = self._returns.get(timeout=seconds)
            self._results[env] = result
            del self._running[env]
            return True
        self._check_deadline()
        return False

    def _check_deadline(self) -> None:
        """Raise if the oldest call is overdue. While other environments go on, nothing else would notice."""
        env, since = next(iter(self._running.items()))
        if clock.awake() - since > self._settings.deadline:
            raise TimeoutError(
                f"environment {env} has not finished a step or a reset in {self._settings.deadline:.3g} s "
                "(faults.deadline_seconds)"
            )

    def _hand_over(self) -> dict[int, Any]:
        results = self._results
        self._results = {}
        if not self._threads:
            return results
        results = {env: results[env] for env in sorted(results)}
        for result in results.values():
            if isinstance(result, _Failure):
                raise result.error
        return results

    def _serve(self) -> None:
        while (call := self._calls.get()) and not self._is_closed:
            env, function, args = call
            self._in_a_call.add(env)
            try:
                result = function(env, *args)
            except BaseException as error:
                result = _Failure(error)
            self._in_a_call.remove(env)
            self._returns.put((env, result))
