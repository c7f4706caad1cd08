"""Records one decision of a policy as a tape, so that a compiler can run it beside an environment."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from learner.compiling.tape import CannotCompile, Place, Tape, flattened
from learner.compiling.tracer import trace
from learner.policy import Policy
from replay_service.data.spec import Columns
from replay_service.data.window import NOTE

ENV_ACTION = "env_action"

NumpyDraw = Callable[[np.random.Generator], np.ndarray]


class RecordedDecision(NamedTuple):
    """An exploring decision.

    Attributes:
        tape: its inputs are the policy's; the state; whether each action is to be a random one; and those
            random actions. It gives `action`, `ENV_ACTION`, `state` and the notes.
        noise: the constants on the tape that hold random numbers, each with the call that draws them anew.
    """

    tape: Tape
    noise: dict[Place, NumpyDraw]


def record_decision(policy: Policy, inputs: Columns, state: np.ndarray) -> RecordedDecision:
    """Raises `CannotCompile` if repeating the tape would not repeat the decision."""
    rng = _NotingGenerator()

    def decide(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        *observed, before, is_random, random_action = tensors
        obs = policy.preprocess(dict(zip(inputs, observed, strict=True)))
        action, after, notes = policy.decide(obs, before, rng)  # type: ignore[arg-type]
        action = torch.where(is_random.view(-1, *[1] * (action.ndim - 1)), random_action, action)
        env_action = policy.decode(action).to(getattr(torch, policy.views.spec.action.dtype))
        decided = {"action": action, ENV_ACTION: env_action, "state": after}
        return decided | {NOTE + name: note for name, note in notes.items()}

    random = np.zeros(len(state), bool), policy.random_action(inputs, np.random.default_rng(0))
    with torch.no_grad():
        tape, _ = trace(decide, [torch.from_numpy(values) for values in (*inputs.values(), state, *random)])
    if tape.problem:
        raise CannotCompile(tape.problem)
    noise = {}
    for step, _ in flattened(tape.steps):
        is_drawn = step.stem == "constant" and rng.draws and step.args[0] == rng.draws[0][0].tolist()
        if is_drawn and (place := step.results[0]):
            noise[place] = rng.draws.pop(0)[1]
    if rng.draws:
        raise CannotCompile("it does more with its random numbers than make tensors of them")
    return RecordedDecision(tape, noise)


class _NotingGenerator:
    """Stands in for numpy's generator. `draws` has each result, and the call that gave it."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self.draws: list[tuple[np.ndarray, NumpyDraw]] = []

    def __getattr__(self, method: str) -> Any:
        return partial(self._draw, method)

    def _draw(self, method: str, *args: Any, **kwargs: Any) -> np.ndarray:
        draw = methodcaller(method, *args, **kwargs)
        self.draws.append((draw(self._rng), draw))
        return self.draws[-1][0]
