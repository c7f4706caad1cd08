"""Gives environments their own copy of a process's global state, so that they cannot disturb the run's."""

import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from apex_plumbing.process_lock import process_lock
from apex_plumbing.redaction import redact_error

Result = TypeVar("Result")


class _State(NamedTuple):
    folder: str | None
    python: Any
    numpy: Any
    torch: Any


class OwnGlobals:
    """The working folder, the global generators, and torch's default dtype and gradient switch."""

    def __init__(self, seed: int) -> None:
        self._first_seed = seed
        self._state: _State | None = None
        self._modes: tuple[Any, bool] | None = None
        self._is_in_use = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Swap in the folder and the generators. That costs as much as a step, so do it once for many."""
        with process_lock():
            if self._is_in_use:
                yield
                return
            outer = _capture()
            self._is_in_use = True
            try:
                if self._state is None:
                    seed_globals(self._first_seed)
                else:
                    _restore(self._state)
                yield
            finally:
                self._is_in_use = False
                self._state = _capture()
                _restore(outer)

    @property
    def has_another_dtype(self) -> bool:
        """Whether torch's default dtype is not the same for the environments as for their caller."""
        return self._modes is not None and self._modes[0] != sys.modules["torch"].get_default_dtype()

    def keep(self) -> None:
        """Swap the globals in for good. Only a process that serves no other environments may do so."""
        if self._state is not None:
            _restore(self._state)
        self._is_in_use = True

    def run(self, function: Callable[..., Result], *args: Any) -> Result:
        """Call environments' code."""
        if not self._is_in_use:
            with self.in_use():
                return self.run(function, *args)
        try:
            return self._in_own_modes(function, *args)
        except BaseException as error:
            redact_error(error)  # Gymnasium repeats an environment's arguments.
            raise

    def _in_own_modes(self, function: Callable[..., Result], *args: Any) -> Result:
        """Swap torch's dtype and gradient switch for each call, since a policy acts between the calls."""
        if (torch := sys.modules.get("torch")) is None:
            return function(*args)
        outer = (torch.get_default_dtype(), torch.is_grad_enabled())
        if self._modes not in (None, outer):
            _set_modes(torch, self._modes)
        try:
            return function(*args)
        finally:
            self._modes = (torch.get_default_dtype(), torch.is_grad_enabled())
            if self._modes != outer:
                _set_modes(torch, outer)


def with_this_threads_modes(function: Callable[[], None]) -> Callable[[], None]:
    """Wrap a new thread's function so that it keeps this thread's gradient switch, which starts as on."""
    torch = sys.modules.get("torch")
    return torch.no_grad()(function) if torch and not torch.is_grad_enabled() else function


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed % 2**63)


def undo_imports() -> None:
    """Reset torch's default dtype and gradient switch, which importing an environment may have changed."""
    if torch := sys.modules.get("torch"):
        _set_modes(torch, (torch.float32, True))


def working_folder() -> str | None:
    """The working folder, or None if it has been removed."""
    with suppress(FileNotFoundError):
        return os.getcwd()
    return None


def return_to(folder: str | None) -> None:
    if folder is not None and folder != working_folder():
        with suppress(FileNotFoundError):
            os.chdir(folder)


def _capture() -> _State:
    torch = sys.modules.get("torch")
    of_torch = torch.get_rng_state() if torch else None
    return _State(working_folder(), random.getstate(), np.random.get_state(legacy=False), of_torch)


def _restore(state: _State) -> None:
    return_to(state.folder)
    random.setstate(state.python)
    np.random.set_state(state.numpy)
    if state.torch is not None:
        sys.modules["torch"].set_rng_state(state.torch)


def _set_modes(torch: Any, modes: Any) -> None:
    dtype, has_gradients = modes
    torch.set_default_dtype(dtype)
    torch.set_grad_enabled(has_gradients)
