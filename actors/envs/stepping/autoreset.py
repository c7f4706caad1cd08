"""When a vector environment starts its next episode: as it declares, or as random play shows."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gymnasium.vector import AutoresetMode, VectorEnv

from apex_plumbing.sections import ConfigError

ROUNDS = 10  # A clue must hold in every round, so chance gives a false one about once in a million times.
MOST_STEPS = 50_000  # In one round.
MOST_SECONDS = 20.0


class Seen(NamedTuple):
    """What a reset or a step gave for the first environment of a vector.

    Attributes:
        paid: the reward was not zero.
        replaced: `info` holds the episode's last observation, which differs from `observation`.
    """

    observation: bytes
    paid: bool = False
    ended: bool = False
    replaced: bool = False


class _Round(NamedTuple):
    """Two episodes in a row. `lengths` counts the calls of `step` until each of their ends."""

    start: Seen
    first_step: Seen
    end: Seen
    after_end: Seen
    lengths: tuple[int, int]


def declared_mode(envs: VectorEnv[Any, Any, Any]) -> AutoresetMode | None:
    # Before Gymnasium 1.3 instances share their metadata, so an attribute is the better source.
    mode = getattr(envs.unwrapped, "autoreset_mode", envs.metadata.get("autoreset_mode"))
    return None if mode is None else AutoresetMode(mode)


def observed_mode(play: Callable[[], Iterator[Seen]], name: str) -> AutoresetMode:
    """Raise `ConfigError` unless random play leaves no doubt: a wrong guess would shift every episode.

    Args:
        play: resets the environment and steps it for ever, and yields what each call gave.
    """
    deadline = time.monotonic() + MOST_SECONDS
    rounds = []
    for _ in range(ROUNDS):
        seen = list[Seen]()
        ends = list[int]()
        for step in play():
            if step.replaced:
                return AutoresetMode.SAME_STEP
            if step.ended:
                ends.append(len(seen))
            seen.append(step)
            if len(ends) == 2:
                break
            if len(seen) > MOST_STEPS or time.monotonic() > deadline:
                raise _refusal(name, "its episodes take too long to find that out")
        first, second = ends
        rounds.append(_Round(seen[0], seen[1], seen[first], seen[first + 1], (first, second - first)))
    modes = set(_clues(rounds))
    if len(modes) != 1:
        raise _refusal(name, "random play does not show it")
    return modes.pop()


def _clues(rounds: list[_Round]) -> Iterator[AutoresetMode]:
    """Yield each mode that the rounds point to.

    Under NEXT_STEP, a reset takes a call of its own, which gives no reward and a first observation.
    """
    length = rounds[0].lengths[0]
    lengths = {played.lengths for played in rounds}
    if lengths == {(length, length)}:
        yield AutoresetMode.SAME_STEP
    if lengths == {(length, length + 1)}:
        yield AutoresetMode.NEXT_STEP

    starts = {played.start.observation for played in rounds}
    at_ends = {played.end.observation for played in rounds}
    after_ends = {played.after_end.observation for played in rounds}
    if len(starts) == 1 and at_ends == starts and after_ends.isdisjoint(starts):
        yield AutoresetMode.SAME_STEP
    if len(starts) == 1 and after_ends == starts and at_ends.isdisjoint(starts):
        yield AutoresetMode.NEXT_STEP

    is_idle_after_ends = not any(played.after_end.paid or played.after_end.ended for played in rounds)
    if is_idle_after_ends and all(played.first_step.paid for played in rounds):
        yield AutoresetMode.NEXT_STEP


def _refusal(name: str, cause: str) -> ConfigError:
    return ConfigError(
        f"env.id: the vector environment {name} does not declare when it resets, and {cause}. "
        'Set its metadata["autoreset_mode"] to gymnasium.vector.AutoresetMode.SAME_STEP if the step that '
        "ends an episode returns the next one's first observation, or to NEXT_STEP if the step after it does"
    )
