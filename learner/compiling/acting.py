"""A worker's decisions, replayed from a tape in numpy.

On a few rows, a call of torch costs several times its arithmetic. A tape says where every value lies, so
its replay needs no modules, no views and no new arrays.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learner.compiling.numpy_operations import OPERATIONS, Call
from learner.compiling.tape import CannotCompile, Place, Step, mapped
from learner.compiling.tracer import trace
from learner.policy import Policy
from replay_service.data.spec import Columns

_CALLS_BEFORE = 500  # Of one size. Tracing costs about as much as fifty.
_ACTION = ""  # Among the notes.


class TracedPolicy:
    """Acts as its policy does. It is only ever faster, so what it cannot replay it leaves to torch."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._calls = Counter[int]()  # By the number of rows.
        self._replays: dict[int, _Replay] = {}
        self._may_replay = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._policy, name)

    def act(
        self, inputs: Columns, state: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray, Columns]:
        rows = len(state)
        if rng is not None and rows in self._replays:
            notes = self._replays[rows].run(inputs, rng)
            return notes.pop(_ACTION), state, notes
        if rng is not None and self._may_replay:
            self._calls[rows] += 1
            if self._calls[rows] == _CALLS_BEFORE:
                self._try_replay(inputs, state)
        return self._policy.act(inputs, state, rng)

    def _try_replay(self, inputs: Columns, state: np.ndarray) -> None:
        try:
            replay = _Replay(self._policy, inputs, state)
        except CannotCompile:
            self._may_replay = False
            return
        found = replay.run(inputs, np.random.default_rng(1))
        action, _, notes = self._policy.act(inputs, state, np.random.default_rng(1))
        expected = notes | {_ACTION: action}
        if all(np.allclose(found[name], expected[name], rtol=1e-3, atol=1e-4) for name in expected):
            self._replays[len(state)] = replay


def traced_policies(make: Callable[[], Mapping[str, Policy]]) -> dict[str, Any]:
    return {name: traced(policy) for name, policy in make().items()}


def traced(policy: Policy) -> Policy | TracedPolicy:
    """A user's code may do more than its tape shows, so it is left as it is."""
    is_ours = all(type(part).__module__.startswith(("learner.", "torch.nn.")) for part in policy.modules())
    is_ours &= policy.settings.encoder is None  # One of torch's modules may carry a user's hooks.
    return TracedPolicy(policy) if is_ours and not policy.state_size else policy


class _Replay:
    """It reads the policy's weights in place, so it follows them."""

    def __init__(self, policy: Policy, inputs: Columns, state: np.ndarray) -> None:
        draws = _NotedDraws()

        def decide(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
            obs = policy.preprocess(dict(zip(inputs, tensors, strict=True)))
            action, _, notes = policy.decide(obs, no_state, draws)  # type: ignore[arg-type]
            return notes | {_ACTION: action}

        no_state = torch.from_numpy(state)
        with torch.no_grad():
            tape, _ = trace(decide, [torch.from_numpy(values) for values in inputs.values()])
        if tape.problem or tape.draws:
            raise CannotCompile(tape.problem)
        self._storages = {number: values.numpy().reshape(-1) for number, values in tape.state.items()}
        self._inputs = dict(zip(inputs, map(self._array, tape.inputs), strict=True))
        self._outputs = {name: self._array(place) for name, place in tape.outputs.items()}
        self._noise: list[tuple[np.ndarray, Callable[[np.random.Generator], np.ndarray]]] = []
        self._calls: list[Call] = []
        for step in tape.steps:
            assert isinstance(step, Step)
            self._add(step, draws)
        if draws.made:
            raise CannotCompile("it does more with its random numbers than make tensors of them")

    def run(self, inputs: Columns, rng: np.random.Generator) -> Columns:
        for name, values in self._inputs.items():
            values[...] = inputs[name]
        for values, draw in self._noise:
            values[...] = draw(rng)
        with np.errstate(all="ignore"):  # torch overflows and divides by zero without a warning.
            for call in self._calls:
                call()
        return {name: values.copy() for name, values in self._outputs.items()}

    def _add(self, step: Step, draws: "_NotedDraws") -> None:
        stem = step.operation.partition(".")[0]
        args, kwargs = mapped((step.args, step.kwargs), Place, self._array)
        if stem == "constant" and draws.made and args[0] == draws.made[0][0].tolist():
            self._noise.append((self._array(step.results[0]), draws.made.pop(0)[1]))
        elif stem in OPERATIONS:
            try:
                self._calls += OPERATIONS[stem](self._array(step.results[0]), *args, **kwargs)
            except TypeError as error:
                raise CannotCompile(f"numpy has no {stem} with these arguments here") from error
        else:
            raise CannotCompile(f"numpy has no {stem} here")

    def _array(self, place: Place | None) -> np.ndarray:
        assert place is not None
        if place.dtype is torch.bfloat16:
            raise CannotCompile("numpy has no bfloat16")
        if place.storage not in self._storages:
            self._storages[place.storage] = torch.zeros(place.storage_size, dtype=place.dtype).numpy()
        storage = self._storages[place.storage]
        strides = [stride * storage.itemsize for stride in place.strides]
        return np.ndarray(place.shape, storage.dtype, storage, place.offset * storage.itemsize, strides)


class _NotedDraws:
    """Stands in for a generator. `made` has each draw, and the means to repeat it with another."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self.made: list[tuple[np.ndarray, Callable[[np.random.Generator], np.ndarray]]] = []

    def __getattr__(self, method: str) -> Any:
        return partial(self._draw, method)

    def _draw(self, method: str, *args: Any, **kwargs: Any) -> np.ndarray:
        draw = methodcaller(method, *args, **kwargs)
        self.made.append((draw(self._rng), draw))
        return self.made[-1][0]
