"""Keeps what environments do to their process away from the run, and from each other."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, ClassVar

import numpy as np

from actors.env_calls import EnvCall, EnvCalls
from actors.envs.reading.goals import Goals
from actors.envs.reading.methods import NoSuchMethod
from actors.envs.stepping.own_globals import OwnGlobals, seed_globals
from actors.envs.stepping.stepper import Arrival, Stepper
from apex_plumbing.sections import ConfigError


class ContainedStepper:
    """Runs a stepper with globals of its own, which a seeded reset seeds.

    Args:
        builds: functions that each build the environments in one form, fastest first. If `call` names a
            method that the present form lacks, the next form takes its place.
        is_exclusive: the simulator allows only one instance in a process. So this stepper first closes
            any other exclusive one, which builds its own again at its next reset.
        runs_on: its environments go on in threads between calls, so the process keeps their globals.
    """

    _holder: ClassVar["ContainedStepper | None"] = None  # The exclusive stepper that is open.

    def __init__(
        self, builds: Sequence[Callable[[], Stepper]], seed: int, is_exclusive: bool, runs_on: bool
    ) -> None:
        self._builds = list(builds)
        self._globals = OwnGlobals(seed)
        self._is_exclusive = is_exclusive
        self._seeds = np.random.default_rng(seed)  # It seeds the instances that are built again.
        self._calls = EnvCalls()  # Those instances get these calls too.
        self._is_built = False
        self._open()
        self.is_closed = False
        self.count = self._stepper.count
        self.roster = self._stepper.roster
        self.metadata = self._stepper.metadata
        self.spaces = self._stepper.spaces
        self.matchmaker = self._stepper.matchmaker
        self._runs_on = runs_on
        if runs_on:
            self._globals.keep()

    @property
    def next_episode(self) -> int:
        return self._stepper.next_episode

    @next_episode.setter
    def next_episode(self, episode: int) -> None:
        self._stepper.next_episode = episode

    def in_use(self) -> AbstractContextManager[None]:
        return self._globals.in_use()

    def scannable(self) -> Any:
        return self._stepper.scannable()

    def reset(self, seed: int | None) -> Arrival:
        with self.in_use():
            if self.is_closed and seed is None:
                seed = int(self._seeds.integers(2**31))
            if not self._is_built:
                self._open()
            self.is_closed = False
            if seed is not None:
                seed_globals(seed)
            arrival = self._globals.run(self._stepper.reset, seed)
        if self._runs_on and self._globals.has_another_dtype:
            raise ConfigError(
                "actors.threads: the environment sets torch's default dtype, and cannot keep its own while "
                "the policy acts beside it. Give its tensors their dtype, or set actors.threads=1"
            )
        self.roster = self._stepper.roster
        return arrival

    def step(self, actions: Mapping[str, Any], max_steps: int | None = None) -> Arrival:
        return self._globals.run(self._stepper.step, actions, max_steps)

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        call = EnvCall(method, args, kwargs)
        if self._is_exclusive or len(self._builds) > 1:
            self._calls.add(call)
        try:
            if self._is_built:
                self._make(call)
        except NoSuchMethod as error:
            self._take_next_form(error)

    def goals(self) -> Goals:
        return self._stepper.goals()

    def render(self) -> Any:
        return self._globals.run(self._stepper.render)

    def close(self) -> None:
        if ContainedStepper._holder is self:
            ContainedStepper._holder = None
        self.is_closed = True
        if self._is_built:
            self._is_built = False
            self._globals.run(self._stepper.close)

    def _open(self) -> None:
        if self._is_exclusive and ContainedStepper._holder is not None:
            ContainedStepper._holder.close()
        next_episode = self.next_episode if hasattr(self, "_stepper") else 0
        self._stepper: Stepper = self._globals.run(self._builds[0])
        self.next_episode = next_episode
        self._is_built = True
        if self._is_exclusive:
            ContainedStepper._holder = self
        if calls := self._calls.since(0):
            # A method may rely on what a reset sets up, so reset before the calls are repeated.
            self._globals.run(self._stepper.reset, int(self._seeds.integers(2**31)))
        try:
            for call in calls:
                self._make(call)
        except NoSuchMethod as error:
            self._take_next_form(error)

    def _make(self, call: EnvCall) -> None:
        self._globals.run(partial(self._stepper.call, call.method, *call.args, **call.kwargs))

    def _take_next_form(self, error: NoSuchMethod) -> None:
        """Build the next form, and repeat all calls to it, including the one that has just failed."""
        if len(self._builds) == 1:
            raise error
        self.close()
        del self._builds[0]
        self._open()
