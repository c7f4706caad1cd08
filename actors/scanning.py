"""Has one compiled program act and step JAX environments, many steps at a time. See docs/batched.md."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from actors.envs.stepping.stepper import Arrival
from actors.worker_agent import WorkerAgent
from replay_service.data.spec import ACTION_MASK, Columns, select
from replay_service.data.window import NOTE

if TYPE_CHECKING:  # It imports JAX.
    from actors.envs.stepping.jax_stepper import JaxStepper

_MOST_STEPS = 32  # Of each environment, in one call.
_MOST_BYTES = 32 * 2**20  # Of their observations.
_CHECKED_STEPS = 2  # Over more, a chaotic environment would make much of a rounding.
_TOLERANCE = 1e-3
_LEAST_AGREEMENT = 0.9  # Rounding can tip a choice between two actions of nearly one value.


class Program(Protocol):
    """`learner.compiling.xla.acting.ActingProgram` describes it."""

    def draw_noise(self, rng: Any, steps: int) -> list[np.ndarray]: ...

    def run(
        self,
        carry: Any,
        state: np.ndarray,
        noise: list[np.ndarray],
        is_random: np.ndarray,
        random_action: np.ndarray,
    ) -> tuple[Any, np.ndarray, Columns]: ...


# From a policy, a batch of its inputs and state, the environments' step, and the most steps in a call.
CompileActing = Callable[[Any, Columns, np.ndarray, Any, int], Program]


class Scanned(NamedTuple):
    """Some steps of all the environments.

    Attributes:
        rows: all that came before the last step's, in the order of time, with their actions.
        ended: the episodes that ended among those rows.
        arrival: what the last step brought.
    """

    rows: Columns
    ended: Columns
    arrival: Arrival


class Scanner:
    """The program is made at the first use, and is trusted once it has matched the step-by-step form.

    Attributes:
        notices: why steps are taken one at a time, if they are.
    """

    def __init__(self, stepper: "JaxStepper", compile_acting: CompileActing) -> None:
        self._stepper = stepper
        self._compile_acting = compile_acting
        self._program: Program | None = None
        self._has_given_up = False
        self.most_steps = _MOST_STEPS
        self.notices: tuple[str, ...] = ()

    def is_ready(self, agent: WorkerAgent, acting: Columns) -> bool:
        if self._has_given_up:
            return False
        if agent.explores_deeply:
            self.notices = ("the environment runs step by step while deep exploration is on",)
            return False
        if self._program is None:
            try:
                cause = _what_cannot_be_compiled(agent) or self._compile(agent, acting)
            except Exception as error:  # A user's policy may do anything that the compiler lacks.
                first_line = str(error).strip().partition("\n")[0]
                cause = f"compiling failed with {type(error).__name__}: {first_line:.300}"
            if cause:
                self._has_given_up = True
                self.notices = (f"the environment runs step by step, since {cause}",)
        return not self._has_given_up

    def scan(
        self, agent: WorkerAgent, acting: Columns, epsilons: np.ndarray, steps: int, version: int
    ) -> Scanned:
        """Act on `acting`, and go on for so many `steps` in all."""
        assert self._program is not None
        stepper = self._stepper
        count = stepper.count
        noise = self._program.draw_noise(agent.noise(acting), steps)
        carry, state, results = self._program.run(
            stepper.carry, agent.state_before(acting), noise, *agent.random_actions(steps, epsilons)
        )
        agent.go_on_from(state)
        later, final, ended = stepper.take(carry, results)
        earlier = (steps - 1) * count
        rows = {name: np.concatenate([acting[name], values[:earlier]]) for name, values in later.items()}
        decided = [
            "action",
            *(name for name in results if name.startswith(NOTE)),
            *["state"] * bool(state.size),
        ]
        rows |= {name: results[name].reshape(steps * count, *results[name].shape[2:]) for name in decided}
        rows["action"] = rows["action"].astype(agent.spec.policy_action.dtype)
        rows["version"] = np.full(steps * count, version, np.int32)

        end_steps = np.nonzero(results["terminated"] | results["truncated"])[0]
        is_last = end_steps == steps - 1
        # A final row goes before the rows that the same step brought to act on.
        places = (end_steps[~is_last] + 1) * count
        rows = _with_rows_inserted(rows, select(final, ~is_last), places)
        arrival = stepper.arrival(
            select(later, slice(earlier, None)), select(final, is_last), select(ended, is_last)
        )
        return Scanned(rows, select(ended, ~is_last), arrival)

    def _compile(self, agent: WorkerAgent, acting: Columns) -> str | None:
        """Say what differs, if the program does."""
        inputs = {name: acting[name].copy() for name in agent.spec.observed}
        state = agent.state_before(acting)
        step_bytes = 2 * sum(values.nbytes for values in inputs.values())
        self.most_steps = int(np.clip(_MOST_BYTES // step_bytes, _CHECKED_STEPS, _MOST_STEPS))
        batch = self._stepper.batch
        self._program = program = self._compile_acting(
            agent.policy, inputs, state, batch.step, self.most_steps
        )
        carry = self._stepper.carry
        noise = program.draw_noise(np.random.default_rng(0), _CHECKED_STEPS)
        never, blank = (
            np.zeros_like(each) for each in agent.random_actions(_CHECKED_STEPS, np.zeros(len(state)))
        )
        _, _, results = program.run(carry, state, noise, never, blank)
        for step in range(_CHECKED_STEPS):
            found = select(results, step)
            inputs = {name: np.array(carry.obs[name], inputs[name].dtype) for name in inputs}
            draws: Any = _GivenDraws([each[step] for each in noise])
            action, _, notes = agent.policy.act(inputs, found["state"].copy(), draws)
            taken = agent.policy.to_env(found["action"].astype(action.dtype))
            carry, stepped = batch.step_seldom(carry, taken)
            expected = stepped | {"action": action} | {NOTE + name: values for name, values in notes.items()}
            for name, values in expected.items():
                is_close = np.isclose(found[name], values, _TOLERANCE, _TOLERANCE, equal_nan=True)
                if is_close.reshape(len(state), -1).all(axis=1).mean() < _LEAST_AGREEMENT:
                    return f"the compiled steps gave another {name} than the single ones"
        return None


def _what_cannot_be_compiled(agent: WorkerAgent) -> str | None:
    spec = agent.spec
    needs = {
        f"the views {', '.join(spec.views)}": spec.views,
        "connectors": spec.connectors,
        "constraints": spec.costs,
        "an action mask": ACTION_MASK in spec.leaves,
        "an action of several parts": spec.action_parts or agent.policy.explores_by_part,
    }
    return next(
        (f"the compiled steps cannot have {name}" for name, is_needed in needs.items() if is_needed), None
    )


def _with_rows_inserted(rows: Columns, more: Columns, places: np.ndarray) -> Columns:
    """A column that `more` lacks gets zeros."""
    count = len(rows["step"])
    is_new = np.zeros(count + len(places), bool)
    is_new[new := places + np.arange(len(places))] = True
    sources = np.cumsum(~is_new) - 1
    joined = {name: values.take(sources, axis=0) for name, values in rows.items()}
    for name, values in joined.items():
        values[new] = more.get(name, 0)
    return joined


class _GivenDraws:
    """Stands in for a generator, and answers each call with the next of some arrays."""

    def __init__(self, draws: list[np.ndarray]) -> None:
        self._draws = iter(draws)

    def __getattr__(self, method: str) -> Callable[..., np.ndarray]:
        return lambda *args, **kwargs: next(self._draws)
