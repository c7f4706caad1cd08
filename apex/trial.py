"""Builds one environment in this process, so that what is wrong is named before any other starts."""

import os
import sys
import time
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from typing import NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from actors.agent import ActingPolicy, Agent
from actors.envs.making.diagnosis import in_words
from actors.envs.making.factory import EnvFactory
from actors.envs.making.registry import extra_for
from actors.envs.stepping.stepper import Stepper
from actors.evaluator import GREEDY
from actors.function_policy import FunctionPolicy
from actors.rollout import Rollout
from apex.alarm import alarm
from apex.outcome import RunError
from apex_plumbing.packages import FOLDER, PACKAGES
from apex_plumbing.process_lock import process_lock
from apex_plumbing.sections import ConfigError
from replay_service.data.roster import Roster
from replay_service.data.spec import ACTION_MASK

SLOW = 5.0  # Deadlines that a start, an evaluation or the learner's first update may take.

# What a wrong argument, a missing package or a broken interface raises. Anything else is a fault.
_MISUSE = (TypeError, ValueError, LookupError, AttributeError, AssertionError, ImportError, gym.error.Error)


class Pace(NamedTuple):
    """The seconds that one environment took, in the check at the start.

    `wait` is the part of its step in which it used no CPU.
    """

    build: float = 0.0
    reset: float = 0.0
    step: float = 0.0
    wait: float = 0.0


class Faults(Protocol):
    """What the trial reads of the `faults` section."""

    @property
    def deadline_seconds(self) -> float: ...

    @property
    def restarts(self) -> int: ...


class Trial(NamedTuple):
    stepper: Stepper
    pace: Pace


@contextmanager
def trial(
    envs: EnvFactory, roster: Roster | Mapping[str, str], faults: Faults, *, twice: bool = True
) -> Iterator[Trial]:
    """Yield a stepper for one use. With `twice`, then call `try_a_second`."""
    with blaming(envs, faults), built(envs, roster, faults) as started:
        with alarm(SLOW * faults.deadline_seconds):
            yield started
        if twice:
            try_a_second(envs, started.stepper.roster, faults)


@contextmanager
def built(envs: EnvFactory, roster: Roster | Mapping[str, str], faults: Faults) -> Iterator[Trial]:
    """Yield a stepper that has been reset. Faults on the way there have a worker's budget of restarts."""
    with process_lock():
        started = _started(envs, roster, faults)
        try:
            yield started
        finally:
            _close(started.stepper, faults)


@contextmanager
def blaming(envs: EnvFactory, faults: Faults) -> Iterator[None]:
    """Turn what the environment raises into an error that names it, and the likely cause."""
    try:
        yield
    except ConfigError:
        raise
    except _MISUSE as error:
        with alarm(faults.deadline_seconds):
            problem = envs.diagnose()
        cause = f"{in_words(error)}{_place(error)}"
        problem = problem or f"failed on its first step or before: {cause}"
        raise ConfigError(f"env.id: {envs.id} {problem}{extra_for(error)}") from error
    except (Exception, SystemExit) as error:
        cause = "".join(traceback.format_exception(error)).strip()
        raise RunError(f"{envs.id} failed on its first step or before:\n{cause}") from error


def try_a_step(stepper: Stepper, policies: Mapping[str, ActingPolicy]) -> Pace:
    """Take one step as a worker would, through the views and the connectors. Other agents act at random."""
    others = {name: FunctionPolicy(None, spec) for name, spec in stepper.roster.specs.items()}
    rollout = Rollout(stepper, {**others, **policies})
    rollout.reset(0)
    start = time.monotonic()
    cpu_before = time.process_time()
    rollout.steps(1, dict.fromkeys(others, (True, 1.0)) | dict.fromkeys(policies, GREEDY))
    seconds = time.monotonic() - start
    return Pace(step=seconds, wait=seconds - (time.process_time() - cpu_before))


def try_masks(policies: Mapping[str, ActingPolicy]) -> None:
    """Leave each policy one legal action, so that one which ignores masks is warned of in the driver."""
    for policy in policies.values():
        spec = policy.views.spec
        if spec.guards_mask and ACTION_MASK in spec.leaves and spec.action.kind == "discrete":
            rows = {name: policy.views.zeros(2, name, 1)[:, 0] for name in (*spec.leaves, "reward")}
            ends = np.cumsum(spec.factors)
            rows[ACTION_MASK][0, ends - spec.factors] = 1  # Only the first action; and only the last.
            rows[ACTION_MASK][1, ends - 1] = 1
            Agent(policy).decide(rows, *GREEDY)


def try_a_second(envs: EnvFactory, roster: Roster, faults: Faults) -> None:
    """While one instance is open, find out whether a process can hold another, and tell `envs`."""
    if envs.one_per_process:
        return
    try:
        _close(_reset(envs, roster, faults).stepper, faults)
    except (Exception, SystemExit) as error:
        envs.one_per_process = True
        warnings.warn(
            f"a second instance of {envs.id} failed ({in_words(error):.300}), "
            "so each process holds one at a time",
            stacklevel=2,
        )


def _place(error: Exception) -> str:
    """The last line that ran outside installed packages and our own, which is where a user can mend it."""
    installed = (*(f"{FOLDER / package}{os.sep}" for package in PACKAGES), sys.prefix, sys.base_prefix, "<")
    own = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(installed)
    ]
    return "".join(f" ({frame.filename}, line {frame.lineno})" for frame in own[-1:])


def _started(envs: EnvFactory, roster: Roster | Mapping[str, str], faults: Faults) -> Trial:
    end = time.monotonic() + 2 * SLOW * faults.deadline_seconds
    for _ in takewhile(lambda _: time.monotonic() < end, range(faults.restarts)):
        try:
            return _reset(envs, roster, faults)
        except _MISUSE:
            raise
        except (Exception, SystemExit) as error:
            warnings.warn(f"{envs.id} failed, and is being built again: {in_words(error):.300}", stacklevel=2)
    return _reset(envs, roster, faults)


def _reset(envs: EnvFactory, roster: Roster | Mapping[str, str], faults: Faults) -> Trial:
    start = time.monotonic()
    with alarm(SLOW * faults.deadline_seconds):
        stepper = envs.stepper(1, roster)
    with ExitStack() as closing:
        closing.callback(_close, stepper, faults)
        built = time.monotonic()
        with alarm(faults.deadline_seconds):
            stepper.reset(0)
        closing.pop_all()
    return Trial(stepper, Pace(build=built - start, reset=time.monotonic() - built))


def _close(stepper: Stepper, faults: Faults) -> None:
    with suppress(Exception), alarm(faults.deadline_seconds):  # A broken environment may fail to close too.
        stepper.close()
