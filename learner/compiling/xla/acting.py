"""A policy's tape and a batch of JAX environments, as one program that takes many steps in a call."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from learner.compiling.decision import ENV_ACTION, RecordedDecision
from learner.compiling.xla.program import as_array, outputs_of
from replay_service.data.spec import Columns

# From the environments' state and their actions to their next state, and the step's results by name.
StepEnvs = Callable[[Any, Any], tuple[Any, dict[str, Any]]]


class ActingProgram:
    """It runs as the user's own JAX is set up, since the environment was written for that.

    So the policy's 64-bit numbers may be 32-bit here. The caller checks the results against the policy's own.

    Args:
        inputs: the columns of the observation that the policy reads.
        most_steps: in one call.
    """

    def __init__(
        self, decision: RecordedDecision, inputs: Sequence[str], step_envs: StepEnvs, most_steps: int
    ) -> None:
        self._decision = decision
        # torch's tensors stay the one copy of the weights.
        self._weights = {storage: as_array(values) for storage, values in decision.tape.state.items()}
        self._program = jax.jit(partial(_steps, decision, tuple(inputs), step_envs, most_steps))
        self._most_steps = most_steps

    def draw_noise(self, rng: Any, steps: int) -> list[np.ndarray]:
        """The policy's random numbers for so many steps, each [steps, ...]."""
        return [np.stack([draw(rng) for _ in range(steps)]) for draw in self._decision.noise.values()]

    def run(
        self,
        carry: Any,
        state: np.ndarray,
        noise: list[np.ndarray],
        is_random: np.ndarray,
        random_action: np.ndarray,
    ) -> tuple[Any, np.ndarray, Columns]:
        """Take a step for each row of `is_random` [steps, environments].

        Returns:
            The next `carry` and recurrent state; and, [steps, environments, ...], the environments' results
            with each decision's `action`, its notes and the `state` that it started from.
        """
        steps = len(is_random)
        given = jax.tree.map(self._filled_up, (noise, is_random, random_action))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Explicitly requested dtype")
            carry, after, results = self._program(steps, self._weights, carry, state, given)
        return carry, np.array(after), {name: np.asarray(values)[:steps] for name, values in results.items()}

    def _filled_up(self, values: np.ndarray) -> np.ndarray:
        if len(values) == self._most_steps:
            return values
        return np.concatenate(
            [values, np.zeros((self._most_steps - len(values), *values.shape[1:]), values.dtype)]
        )


def _steps(
    decision: RecordedDecision,
    inputs: Sequence[str],
    step_envs: StepEnvs,
    most_steps: int,
    steps: Any,
    weights: Mapping[int, Any],
    carry: Any,
    state: Any,
    given: Any,
) -> Any:
    def step(index: Any, carry: Any, state: Any) -> tuple[Any, Any, dict[str, Any]]:
        noise, is_random, random_action = jax.tree.map(lambda values: values[index], given)
        values = [*(carry.obs[name] for name in inputs), state, is_random, random_action, *noise]
        places = [*decision.tape.inputs, *decision.noise]
        decided = outputs_of(decision.tape, weights, dict(zip(places, values, strict=True)))
        carry, results = step_envs(carry, decided.pop(ENV_ACTION))
        is_over = results["terminated"] | results["truncated"]
        return carry, jnp.where(is_over[:, None], 0, decided["state"]), results | decided | {"state": state}

    def step_and_keep(index: Any, carried: Any) -> Any:
        carry, state, results = step(index, *carried[:2])
        kept = {
            name: lax.dynamic_update_index_in_dim(carried[2][name], results[name], index, 0)
            for name in results
        }
        return carry, state, kept

    step = jax.jit(step)  # It is traced only once then.
    shapes = jax.eval_shape(step, steps, carry, state)[2]
    blank = {name: jnp.zeros((most_steps, *like.shape), like.dtype) for name, like in shapes.items()}
    return lax.fori_loop(0 * steps, steps, step_and_keep, (carry, state, blank))
