"""A runtime whose network, clock and deaths are drawn from a seed.

The cores are the product's own, as in local mode. Each has a thread, so that it can wait in the middle of
a call, but only one thread ever runs, and the seed decides which.
"""

import heapq
import itertools
import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass

from apex.runtime.inline import InlineCore, InlineRuntime
from apex_plumbing.links import Lost

_LONGEST = 3600.0  # Virtual seconds. No run here has deadlines that add up to so many.
_MOST_EVENTS = 200_000


class Hung(BaseException):
    """The run neither made progress nor ended."""


class _Ended(BaseException):
    """Unwinds the thread of a core that has been killed."""


class Baton:
    """A thread that runs only while it holds this."""

    def __init__(self, name):
        self.name = name
        self.is_ended = False
        self._lock = threading.Lock()
        self._lock.acquire()

    def give(self):
        self._lock.release()

    def wait(self):
        self._lock.acquire()
        if self.is_ended:
            raise _Ended


class World:
    """Virtual time. Events happen in the driver's thread, while it waits."""

    def __init__(self):
        self.time = 0.0
        self.paused = 0.0  # The seconds by which every event so far has been put off.
        self.driver = self.running = Baton("driver")
        self.stopped_until = 0.0  # For the driver alone.
        self._events = []
        self._order = itertools.count()
        self._waiting = {}  # By baton, the event that it waits for, and until when.
        self._turns = 0

    def now(self):
        return self.time

    def after(self, seconds, action):
        heapq.heappush(self._events, (self.time + seconds, next(self._order), action))

    def stop_everything(self, seconds):
        self.time += seconds
        self.paused += seconds
        self._events = [(moment + seconds, *rest) for moment, *rest in self._events]

    def wait(self, event, seconds):
        if self.running is not self.driver:
            baton = self.running
            self._waiting[baton] = event, self.time + seconds
            self.driver.give()
            baton.wait()
            return
        end = self.time + seconds
        while not (event.is_set() or self.time >= end) or self.time < self.stopped_until:
            self._advance(max(end, self.stopped_until))

    def switch_to(self, baton):
        self._waiting.pop(baton, None)
        self.running = baton
        baton.give()
        self.driver.wait()
        self.running = self.driver

    def _advance(self, end):
        self._turns += 1
        if self.time > _LONGEST or self._turns > _MOST_EVENTS:
            raise Hung(f"still running after {self.time:.0f} s and {self._turns} events")
        for baton, (event, until) in self._waiting.items():
            if event.is_set() or until <= self.time:
                self.switch_to(baton)
                return
        if self._events and self._events[0][0] <= self.time:
            heapq.heappop(self._events)[2]()
        else:
            moments = [until for _, until in self._waiting.values()] + [e[0] for e in self._events[:1]]
            self.time = min([end, *moments])


@dataclass(frozen=True)
class Fate:
    """What happens to one call. Times are in seconds.

    Attributes:
        kind: `works`; `refused` (`Lost`, and not carried out); `cut` (`Lost`, but carried out); `dropped`
            (it never arrives); `unanswered` (carried out, and no reply); `fatal` (its process dies first);
            or `last` (it dies between the work and the reply).
    """

    kind: str = "works"
    there: float = 0.001
    back: float = 0.001


class Kept:
    """A value that stays where it was made."""

    value = None


class SimulatedCore:
    """Calls of one caller arrive in order, as on Ray. Those of different callers in any."""

    def __init__(self, runtime, role, index):
        self.role = role
        self.index = index
        self.inline = InlineCore()
        self.is_dead = False
        self.is_silent = False
        self._runtime = runtime
        self._world = runtime.world
        self._inbox = deque()
        self._open = []
        self._last_arrival = {}  # By caller.
        self._baton = Baton(role)
        self._thread = None
        self._is_working = False

    def placed(self):
        return self._send("placed", self.inline.placed)

    def build(self, make):
        return self._send("build", lambda: self.inline.build(make))

    def call(self, method, *args):
        def work():
            given = [argument.value if isinstance(argument, Kept) else argument for argument in args]
            return self.inline.call(method, *given)

        return self._send(method, work)

    def call_and_keep(self, method, *args):
        kept = Kept()

        def work():
            reply, kept.value = self.inline.call_and_keep(method, *args)
            return reply

        return self._send(method, work), kept

    def kill(self):
        if self.is_dead:
            return
        self.is_dead = True
        for future in self._open:
            self._answer(future, Lost("its process died"), 0.01)
        if self._thread is not None:
            self._baton.is_ended = True
            self._world.after(0, self.unwind)

    def unwind(self):
        if self._thread is not None:
            self._world.switch_to(self._baton)
            self._thread.join()
            self._thread = None

    def _send(self, method, work):
        world, future = self._world, Future()
        caller = world.running
        fate = self._runtime.fate(caller.name, self, method)
        if self.is_dead or fate.kind in ("refused", "cut"):
            self._answer(future, Lost("its process died, or is out of reach"), fate.back)
        self._open = [*(earlier for earlier in self._open if not earlier.done()), future]
        if fate.kind not in ("refused", "dropped"):
            arrival = max(world.time + fate.there, self._last_arrival.get(caller, 0) + world.paused + 1e-6)
            self._last_arrival[caller] = arrival - world.paused
            world.after(arrival - world.time, lambda: self._arrive(work, future, fate))
        return future

    def _arrive(self, work, future, fate):
        if fate.kind == "fatal":
            self.kill()
        if self.is_dead or self.is_silent:
            return
        if self.role in ("shard", "evaluator"):  # They never wait.
            self._carry_out(work, future, fate)
            return
        self._inbox.append((work, future, fate))
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, daemon=True)
            self._thread.start()
        if not self._is_working:
            self._world.switch_to(self._baton)

    def _serve(self):
        try:
            while True:
                self._baton.wait()
                self._is_working = True
                while self._inbox and not self.is_dead:
                    self._carry_out(*self._inbox.popleft())
                self._is_working = False
                self._world.driver.give()
        except _Ended:
            self._world.driver.give()

    def _carry_out(self, work, future, fate):
        done = work()
        if fate.kind == "last":
            self.kill()
        elif fate.kind == "works" and not (self.is_dead or self.is_silent):
            self._answer(future, done.exception() or done, fate.back)

    def _answer(self, future, outcome, seconds):
        def answer():
            if future.done():
                return
            if isinstance(outcome, BaseException):
                future.set_exception(outcome)
            else:
                future.set_result(outcome.result())

        self._world.after(seconds, answer)


class SimulatedRuntime(InlineRuntime):
    """`fate(caller, core, method)` decides what happens to each call."""

    def __init__(self, deadlines, world, fate):
        super().__init__(deadlines)
        self.world = world
        self.fate = fate
        self.cores = []

    def spawn(self, role, index):
        self.cores.append(SimulatedCore(self, role, index))
        return self.cores[-1]

    def end(self, core, gently):
        core.kill()

    def fetch(self, kept):
        return super().fetch(kept.value)

    def close(self):
        for core in self.cores:
            core.kill()
            core.unwind()
