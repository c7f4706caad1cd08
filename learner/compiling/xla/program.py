"""A tape as one XLA program, which makes any run of a block's updates in one call."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array, lax
from torch import Tensor

from learner.compiling.rewrites import REQUIRE
from learner.compiling.tape import ForEach, Place, Step, Tape, leaves, mapped, written
from learner.compiling.xla import jax_private
from learner.compiling.xla.dtypes import dtype_of
from learner.compiling.xla.memory import Storages
from learner.compiling.xla.operations import function_of, name_of, promoted
from learner.compiling.xla.requirements import REQUIREMENTS

_COMPILING_SECONDS = 100.0
_OPTIONS: dict[str, Any] = {
    # YNNPACK has the faster products, but its reductions do not fuse, and take longer to compile.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    # algsimp uses the algebra of real numbers, which floats do not obey: it would turn `1 - x + 1e-8`
    # into `1 - x`, `x / 41` into `x * (1 / 41)` and `log(exp(x))` into `x`. Without it to tidy up,
    # reshape-mover leaves long chains of transposes.
    "xla_disable_hlo_passes": "algsimp,reshape-mover",
    # A user's XLA_FLAGS may turn these on, for an environment's sake.
    "xla_cpu_enable_fast_math": False,
    "xla_cpu_enable_fast_min_max": False,
}
# A storage beside the tape's. It holds the number of the first requirement that was broken, or else -1.
_BROKEN = -1

Errors = list[tuple[type[Exception], str]]  # What to raise for each requirement, by its number.


class XlaProgram:
    """torch's tensors stay the one copy of the state: a call reads them in place, and then writes them.

    XLA compiles on another thread, so updates can go on until the first call, which waits for it.
    Where torch would raise an error, so does the call, and it then leaves the state as it found it.
    """

    def __init__(self, tape: Tape, batches: int, threads: int) -> None:
        self._tape = tape
        self._device = jax_private.cpu(threads)
        changed = written(tape.steps)
        state = {storage: as_array(values) for storage, values in tape.state.items()}
        self._changing = {storage: values for storage, values in state.items() if storage in changed}
        self._fixed = {storage: values for storage, values in state.items() if storage not in changed}
        self._noise = [torch.zeros(batches, *draw.place.shape, dtype=draw.place.dtype) for draw in tape.draws]
        rows = [_zeros(batches, place) for place in (*tape.inputs, *(draw.place for draw in tape.draws))]
        self._errors: Errors = []
        with self._configured():
            updates = jax.jit(partial(_updates, tape, self._errors))
            lowered = updates.lower(0, 1, self._changing, self._fixed, rows)
        compiler = ThreadPoolExecutor(1)
        self._compiled = compiler.submit(self._compile, lowered)
        compiler.shutdown(wait=False)

    def run(self, block: Sequence[Tensor], start: int, stop: int) -> dict[str, Tensor]:
        compiled = self._compiled.result(_COMPILING_SECONDS)
        for index in range(start, stop):
            for draw, noise in zip(self._tape.draws, self._noise, strict=True):
                noise[index] = draw.again()
        rows = [as_array(values) for values in (*block, *self._noise)]
        with self._configured():
            changed, outputs = compiled(start, stop, self._changing, self._fixed, rows)
        if (broken := int(np.asarray(changed.pop(_BROKEN)))) >= 0:
            error, message = self._errors[broken]
            raise error(f"{message}. The update is compiled; learner.compile=false shows the line")
        results = {name: _as_tensor(np.array(outputs[name])[start:stop]) for name in self._tape.outputs}
        for storage, values in changed.items():
            np.copyto(self._changing[storage], values)
        return results

    def _compile(self, lowered: Any) -> Any:
        with self._configured():
            return lowered.compile(_OPTIONS)

    @contextmanager
    def _configured(self) -> Iterator[None]:
        """For this thread alone, whatever the user's own JAX is set to."""
        with (
            jax.default_device(self._device),
            jax.enable_x64(True),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            yield


def as_array(values: Tensor) -> np.ndarray:
    """The same memory."""
    if values.dtype is torch.bfloat16:
        return values.view(torch.int16).numpy().view(jnp.bfloat16)
    return values.numpy()


def _as_tensor(values: np.ndarray) -> Tensor:
    if values.dtype == jnp.bfloat16:
        return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(values)


def _zeros(count: int, place: Place) -> np.ndarray:
    return np.zeros((count, *place.shape), dtype_of(place.dtype))


def _updates(
    tape: Tape,
    errors: Errors,
    start: Array,
    stop: Array,
    changing: dict[int, Array],
    fixed: dict[int, Array],
    rows: list[Array],
) -> Any:
    """The state after updates `start` to `stop`, and each one's outputs, in its row."""
    row_places = [*tape.inputs, *(draw.place for draw in tape.draws)]

    def update(index: Array, carried: Any) -> Any:
        state, outputs = carried
        memory = Storages(state | fixed)
        for place, values in zip(row_places, rows, strict=True):
            memory.write(place, lax.dynamic_index_in_dim(values, index, allow_negative_indices=False))
        _play(tape.steps, memory, errors)
        outputs = {
            name: lax.dynamic_update_index_in_dim(
                outputs[name], memory.read(place), index, 0, allow_negative_indices=False
            )
            for name, place in tape.outputs.items()
        }
        return _as_before(memory, state), outputs

    blank = {
        name: jnp.zeros((len(rows[0]), *place.shape), dtype_of(place.dtype))
        for name, place in tape.outputs.items()
    }
    return lax.fori_loop(start, stop, update, (changing | {_BROKEN: jnp.int32(-1)}, blank))


def outputs_of(tape: Tape, state: Mapping[int, Array], given: Mapping[Place, Array]) -> dict[str, Array]:
    """Play a tape that changes no state. `given` has its inputs, and any constants to replace."""
    memory = Storages({**state, _BROKEN: jnp.int32(-1)})
    for place, values in given.items():
        memory.write(place, values)
    is_replaced = [
        isinstance(step, Step) and step.stem == "constant" and step.results[0] in given for step in tape.steps
    ]
    _play([step for step, skips in zip(tape.steps, is_replaced, strict=True) if not skips], memory, [])
    return {name: memory.read(place) for name, place in tape.outputs.items()}


def _play(steps: Sequence[Step | ForEach], memory: Storages, errors: Errors) -> None:
    for step in steps:
        if isinstance(step, ForEach):
            _loop(step, memory, errors)
            continue
        args, kwargs = mapped((step.args, step.kwargs), Place, cache(memory.read))
        args = promoted(step, args)
        name = name_of(step)
        for is_broken, error, message in REQUIREMENTS[name](*args, **kwargs) if name in REQUIREMENTS else ():
            is_first = is_broken.any() & (memory[_BROKEN] < 0)
            memory[_BROKEN] = jnp.where(is_first, len(errors), memory[_BROKEN])
            errors.append((error, message if name == REQUIRE else f"in {name}, {message}"))
        for place, values in zip(step.results, leaves(function_of(step)(*args, **kwargs)), strict=True):
            if place is not None and values is not None:
                memory.write(place, values)


def _loop(loop: ForEach, memory: Storages, errors: Errors) -> None:
    def turn(state: dict[int, Array], item: Array) -> tuple[dict[int, Array], list[Array]]:
        inner = Storages(memory | state)
        inner.write(loop.item, item)
        _play(loop.body, inner, errors)
        return _as_before(inner, state), [inner.read(place) for place in loop.results]

    state = {storage: memory[storage] for storage in written(loop.body) | {_BROKEN} if storage in memory}
    state, results = lax.scan(turn, state, memory.read(loop.items))
    memory.update(state)
    for place, values in zip(loop.stacked, results, strict=True):
        memory.write(place, values)


def _as_before(memory: Storages, state: dict[int, Array]) -> dict[int, Array]:
    """A loop's state must keep its shapes."""
    return {storage: memory[storage].reshape(values.shape) for storage, values in state.items()}
