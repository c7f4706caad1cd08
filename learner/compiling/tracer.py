"""Runs an update, and writes down what it does.

torch's own tracers start by importing its compiler, which alone takes longer than all of this.
"""

import weakref
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from learner.compiling import loops
from learner.compiling.rewrites import rewrite_of
from learner.compiling.tape import CannotCompile, Draw, ForEach, Place, Step, Tape, leaves, mapped
from learner.torch_private import (
    Operation,
    OperationMode,
    definition,
    distributions_validate,
    written_arguments,
)

Update = Callable[[Sequence[Tensor]], dict[str, Tensor]]

_READS = "it reads a tensor's value, as .item(), .tolist() or an `if` on a tensor does"
_MORE_VIEWS = (
    "_unsafe_view",
    "unsafe_split",
    "unsafe_split_with_sizes",
)  # torch does not mark these as views.
# Random operations that take nothing but a shape from their first tensor.
_BY_SHAPE = ("normal", "uniform", "bernoulli", "exponential", "random", "cauchy", "log_normal", "geometric")
# These arguments are not recorded, since the result's `Place` already shows their effect.
_SAID_BY_RESULT = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking")


def trace(update: Update, inputs: Sequence[Tensor]) -> tuple[Tape, dict[str, Tensor]]:
    """Make an update as usual. Return its tape, in whatever operations it ran, and its results."""
    return _Tracer(None, keeps_state=False).follow(update, inputs)


def rehearse(update: Update, inputs: Sequence[Tensor], known: Container[str] | None) -> Tape:
    """The tape of an update, which is then undone. Operations that are not `known` are broken down."""
    tracer = _Tracer(known, keeps_state=True)
    # torch cannot break down the gradient of its fused attention.
    attention = nullcontext() if known is None else sdpa_kernel(SDPBackend.MATH)
    try:
        with attention, torch.random.fork_rng(devices=[inputs[0].device] if inputs[0].is_cuda else []):
            tape, _ = tracer.follow(update, inputs)
    finally:
        tracer.undo()
    if tape.problem:
        raise CannotCompile(tape.problem)
    return tape


@contextmanager
def unvalidated_distributions() -> Iterator[None]:
    """torch.distributions checks its arguments by reading their values."""
    before = distributions_validate()
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        torch.distributions.Distribution.set_default_validate_args(before)


def short_name(operation: Operation) -> str:
    """`add.Tensor` for aten::add_.Tensor: whether it works in place shows in where its results go."""
    name, _, overload = operation.name().removeprefix("aten::").partition(".")
    return f"{name if name.endswith('__') else name.removesuffix('_')}.{overload}"


class _Reads(TorchFunctionMode):
    """Notices the ways to a tensor's values that pass through no operation."""

    def __init__(self, refuse: Callable[[str], None]) -> None:
        super().__init__()
        self._refuse = refuse

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.tolist, Tensor.numpy, Tensor.__array__):
            self._refuse(_READS)
        return func(*args, **(kwargs or {}))


class _Tracer(OperationMode):
    def __init__(self, known: Container[str] | None, keeps_state: bool) -> None:
        super().__init__()
        self._known = known
        self._keeps_state = keeps_state
        self._tape = Tape()
        self._numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._dtypes: list[torch.dtype] = []  # By storage.
        self._state_before: dict[int, Tensor] = {}
        self._generators_before: list[tuple[torch.Generator, Tensor]] = []
        self._rewriting: list[Operation] = []
        self._is_paused = False

    def follow(self, update: Update, inputs: Sequence[Tensor]) -> tuple[Tape, dict[str, Tensor]]:
        inputs = [values.clone() for values in inputs]  # Each in a storage of its own.
        self._tape.inputs = [self._place(values, is_new=True) for values in inputs]
        token = loops.RUNNER.set(self._loop)
        try:
            with unvalidated_distributions(), _Reads(self._refuse), self:
                results = update(inputs)
        finally:
            loops.RUNNER.reset(token)
        self._tape.outputs = {name: self._place(values) for name, values in results.items()}
        return self._tape, results

    def undo(self) -> None:
        with torch.inference_mode():
            for storage, values in self._state_before.items():
                self._tape.state[storage].copy_(values)
        for generator, state in reversed(self._generators_before):
            generator.set_state(state)

    def run(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = short_name(operation)
        stem = name.partition(".")[0]
        if self._is_paused or operation.namespace == "profiler":
            return operation(*args, **kwargs)
        is_known = self._known is not None and (name in self._known or stem in self._known)
        if not is_known and (function := definition(operation)):
            with self:
                return function(*args, **kwargs)
        if stem in ("lift_fresh", "lift_fresh_copy"):
            return self._constant(operation(*args, **kwargs))
        if operation.is_view or torch.Tag.inplace_view in operation.tags or stem in _MORE_VIEWS:
            return operation(*args, **kwargs)
        if torch.Tag.data_dependent_output in operation.tags:
            self._refuse(_READS)
        elif _shape_depends_on_values(operation, stem, args):
            self._refuse(f"the shape that {stem} gives depends on a tensor's values")
        elif _is_draw(operation, stem, args, kwargs):
            return self._draw(operation, args, kwargs)
        elif self._known is not None and not is_known:
            return self._rewritten(operation, args, kwargs)
        return self._record(operation, name, args, kwargs)

    def _refuse(self, problem: str) -> None:
        self._tape.problem = self._tape.problem or problem

    def _record(self, operation: Operation, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        changed = written_arguments(operation, args, kwargs)
        given = {key: value for key, value in kwargs.items() if key not in (*_SAID_BY_RESULT, *changed)}
        placed_args, placed_kwargs = mapped((args, given), Tensor, self._place)
        self._note_generator(kwargs)
        result = operation(*args, **kwargs)
        results = leaves(list(changed.values()) if changed else result)
        places = (self._place(part, is_new=True) if torch.is_tensor(part) else None for part in results)
        self._tape.steps.append(Step(name, placed_args, placed_kwargs, tuple(places)))
        return result

    def _rewritten(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function = None if operation in self._rewriting else rewrite_of(operation)
        result = NotImplemented
        if function:
            self._rewriting.append(operation)
            with self:
                result = function(*args, **kwargs)
            self._rewriting.pop()
        if result is NotImplemented:
            raise CannotCompile(f"the compiler lacks torch's operation {[*self._rewriting, operation][0]}")
        return result

    def _constant(self, values: Tensor) -> Tensor:
        """A tensor from Python's or numpy's numbers. A large one is likely fixed, and is read in place."""
        is_small = values.numel() <= 10_000
        place = self._place(values, is_new=is_small)
        self._tape.constants.add(place.storage)
        if is_small:
            problem = self._tape.problem
            self._tape.steps.append(Step("constant.", (values.tolist(),), {}, (place,)))
            self._tape.problem = problem  # The `tolist` above was the tracer's own read.
        return values

    def _draw(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
        shaped_args = mapped(args, Tensor, self._place)
        self._note_generator(kwargs)

        def again() -> Tensor:
            return operation(*mapped(shaped_args, Place, _blank), **kwargs)

        result = operation(*args, **kwargs)
        drawn = self._place(result.new_empty(result.shape), is_new=True)
        options = {name: value for name, value in kwargs.items() if name != "generator"}
        self._tape.draws.append(Draw(drawn, again, (operation.name(), shaped_args, options)))
        self._tape.steps.append(Step("clone.", (drawn,), {}, (self._place(result, is_new=True),)))
        return result

    def _note_generator(self, kwargs: dict[str, Any]) -> None:
        if (generator := kwargs.get("generator")) is not None:
            self._tape.generators.append(generator)
            self._generators_before.append((generator, generator.get_state()))

    def _loop(self, body: loops.Body, items: Tensor) -> tuple[Tensor, ...]:
        """Run every iteration, and record only the first. If it draws random numbers, record each one."""
        tape = self._tape
        draws = len(self._tape.draws)
        outer = tape.steps
        tape.steps = []
        with self._paused():
            item = items[0].clone()
            item_place = self._place(item, is_new=True)
        iterations = [body(item)]
        first = tape.steps
        tape.steps = outer
        if len(tape.draws) > draws:
            with self._paused():
                outer += [Step("clone.", (self._place(items[0]),), {}, (item_place,)), *first]
            iterations += [body(row) for row in items[1:]]
            return tuple(torch.stack(values) for values in zip(*iterations, strict=True))
        with self._paused():
            iterations += [body(row) for row in items[1:]]
            stacked = tuple(torch.stack(values) for values in zip(*iterations, strict=True))
            places = tuple(self._place(values, is_new=True) for values in stacked)
            results = tuple(map(self._place, iterations[0]))
            outer.append(ForEach(self._place(items), item_place, first, results, places))
        return stacked

    @contextmanager
    def _paused(self) -> Iterator[None]:
        token = loops.RUNNER.set(loops.run_plainly)
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False
            loops.RUNNER.reset(token)

    def _place(self, tensor: Tensor, is_new: bool = False) -> Place:
        """A storage that is first met as an argument was there before the update, and so is state."""
        if tensor.layout is not torch.strided or type(tensor) not in (Tensor, torch.nn.Parameter):
            self._refuse("it uses a sparse tensor, or a subclass of Tensor")
            return Place(0, 0, tensor.dtype, (0,), (1,), 0)
        storage = tensor.untyped_storage()
        size = storage.nbytes() // tensor.element_size()
        if storage not in self._numbers:
            self._numbers[storage] = len(self._dtypes)
            self._dtypes.append(tensor.dtype)
            self._tape.devices.append(tensor.device)
            if not is_new and size:
                self._add_state(self._numbers[storage], tensor, size)
        number = self._numbers[storage]
        if tensor.dtype != self._dtypes[number]:
            self._refuse("it views a tensor as another dtype")
        return Place(
            number, size, tensor.dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
        )

    def _add_state(self, number: int, tensor: Tensor, size: int) -> None:
        shape = [
            length for _, length in sorted(zip(tensor.stride(), tensor.shape, strict=True), reverse=True)
        ]
        with torch.inference_mode(False):
            whole: Any = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
            whole.set_(tensor.untyped_storage(), 0, shape if tensor.numel() == size else [size])
        self._tape.state[number] = whole
        self._tape.addresses.append(whole.data_ptr())
        if self._keeps_state:
            self._state_before[number] = whole.clone()


def _blank(place: Place) -> Tensor:
    return torch.empty_strided(place.shape, place.strides, dtype=place.dtype)


def _is_draw(operation: Operation, stem: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether it gives random numbers that depend on no tensor's values."""
    if torch.Tag.nondeterministic_seeded not in operation.tags:
        return False
    tensors = sum(map(torch.is_tensor, leaves([args, list(kwargs.values())])))
    fills = stem in _BY_SHAPE and bool(written_arguments(operation, args, kwargs))
    return tensors == int(fills or stem.endswith("_like"))


def _shape_depends_on_values(operation: Operation, stem: str, args: tuple[Any, ...]) -> bool:
    if stem == "index":  # Whole numbers as indices give a fixed shape, and masks do not.
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return torch.Tag.dynamic_output_shape in operation.tags
