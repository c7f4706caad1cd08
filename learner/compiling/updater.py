"""Makes an algorithm's updates: eagerly at first, and through a program once one has proved itself."""

from collections.abc import Callable, Generator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor
from torch.overrides import TorchFunctionMode

from apex_plumbing.sections import ConfigError
from learner.algorithm import Algorithm
from learner.compiling import check, precision
from learner.compiling.compilers import Compiler, Program
from learner.compiling.outside_values import OutsideWatch, users_calls
from learner.compiling.python_state import Watch, attributes_read, global_draws
from learner.compiling.tape import CannotCompile, Tape
from learner.compiling.tracer import Update, rehearse, trace
from learner.execution import RunBudget

Results = dict[str, Tensor]  # Each has a row for each update.

_TRIES = 3  # Rounding can tip an argmax or a clip on one batch, so only this many failed checks count.
_BFLOAT16_SLACK = 4.0
_LATER_SLACK = 4.0  # As errors and steps shrink with learning, rounding is a larger share of them.
_NOT_THE_SAME = "it does not run the same operations on the same tensors every time"


class _Job(NamedTuple):
    """One update that is to be made, on row `index` of `block`."""

    update: Update
    block: Sequence[Tensor]
    index: int  # type: ignore[assignment]

    @property
    def inputs(self) -> list[Tensor]:
        return [values[self.index] for values in self.block]


@dataclass
class _Compiled:
    """A program, with what it takes to tell whether it still matches the eager update.

    Attributes:
        until_check: the updates that it may make before it is checked again.
        failed_checks: how many checks in a row it has failed.
    """

    compiler: Compiler
    program: Program
    tape: Tape
    attributes: Watch
    outside: OutsideWatch
    until_check: int
    failed_checks: int = 0


class Updater:
    """Which updates run which way depends on their count alone, so a seeded run repeats.

    Args:
        compiler: None stays eager.
        required: an update that cannot be compiled is an error, and not a fallback.
        products: `learner.precision`.

    Attributes:
        budget: what is left of the run.
        fallbacks: a line for each thing that could not be done as asked.
    """

    def __init__(
        self, algorithm: Algorithm, compiler: Compiler | None, required: bool, products: str
    ) -> None:
        self._algorithm = algorithm
        self._required = required
        self._products = products
        self._bfloat16 = precision.Bfloat16Products() if products == "bfloat16" else None
        self._compiled: _Compiled | None = None
        self._stages: Generator[Results, _Job, None] | None = None
        self.budget = RunBudget()
        self.fallbacks: list[str] = []
        if compiler:
            self._stages = self._earn_trust(compiler)
            next(self._stages)

    @property
    def is_compiled(self) -> bool:
        return self._compiled is not None

    @property
    def may_compile(self) -> bool:
        return self._stages is not None and self._compiled is None

    @property
    def precision(self) -> str:
        return "bfloat16" if self._bfloat16 else "float32"

    def run(self, update: Update, block: Sequence[Tensor], start: int, stop: int) -> list[Results]:
        """Update on rows `start` to `stop`, each followed by `after_update`."""
        results: list[Results] = []
        while start < stop:
            job = _Job(update, block, start)
            if self._compiled:
                try:
                    self._keep_trust(self._compiled, job)
                except CannotCompile as error:
                    self.give_up(str(error))
            if self._compiled:
                rows = range(start, min(stop, start + self._compiled.until_check))
                start = self._run_compiled(self._compiled, block, rows, results)
                continue
            found = self._stages.send(job) if self._stages else self._eager(job)
            self._algorithm.after_update()
            results.append({name: values[None] for name, values in found.items()})
            start += 1
        return results

    def run_eagerly(self, update: Update, inputs: Sequence[Tensor]) -> Results:
        """One update on a batch of a shape that no program expects."""
        found = self._in_precision(update)(inputs)
        self._algorithm.after_update()
        return {name: values[None] for name, values in found.items()}

    def give_up(self, cause: str) -> None:
        if self._required:
            raise ConfigError(f"learner.compile=true, but the update cannot be compiled, since {cause}")
        self.fallbacks.append(f"updates run eagerly, since {cause}")
        self._compiled = self._stages = None
        if self._products == "auto":
            self._bfloat16 = None

    def _earn_trust(self, compiler: Compiler) -> Generator[Results, _Job, None]:
        """Trace, compile and check. `run` sends this each job meanwhile, and it yields the eager results."""
        job = yield {}
        job = yield self._eager(job)  # The first may set things up, such as an optimiser's state.
        tape, results = self._observe(job)
        timing = compiler.timing(tape, self.budget)
        if timing is None:
            self._stages = None
        elif tape.problem:
            self.give_up(tape.problem)
        job = yield results
        assert timing is not None
        for _ in range(timing.before):
            job = yield self._eager(job)
        # On-policy, the learner must find the very probabilities that the workers acted with.
        if self._products == "auto" and not self._algorithm.settings.on_policy():
            self._bfloat16 = precision.Bfloat16Products() if compiler.gains_from_bfloat16(tape) else None
        try:
            with attributes_read(self._algorithm) as names:
                tape = self._rehearse(compiler, job)
            watch = Watch(self._algorithm, names, set(tape.addresses))
            program = _attempt(lambda: compiler.program(tape, self._in_precision(job.update), job.block))
            for _ in range(1 + timing.during):
                job = yield self._eager(job)
                if name := watch.changed():
                    raise CannotCompile(_reads_changing(name))
            outside = self._watch_outside(compiler, tape, job)
            for _ in range(_TRIES):
                difference = self._difference(program, tape, job)
                results = self._eager(job)
                if difference is None:
                    interval = compiler.updates_between_checks(tape)
                    self._compiled = _Compiled(compiler, program, tape, watch, outside, interval)
                job = yield results
            raise CannotCompile(_gave_another(difference))
        except CannotCompile as error:
            self.give_up(str(error))
        yield self._eager(job)

    def _observe(self, job: _Job) -> tuple[Tape, Results]:
        watch = Watch(self._algorithm, vars(self._algorithm))
        draws = global_draws()
        tape, results = trace(self._in_precision(job.update), job.inputs)
        if global_draws() != draws:
            tape.problem = tape.problem or "it draws from `random` or `np.random`: use torch's random numbers"
        if name := watch.changed():
            tape.problem = tape.problem or _changes(name)
        return tape, results

    def _rehearse(self, compiler: Compiler, job: _Job) -> Tape:
        tape: Tape = _attempt(
            lambda: rehearse(self._in_precision(job.update), job.inputs, compiler.operations())
        )
        return tape

    def _watch_outside(self, compiler: Compiler, tape: Tape, job: _Job) -> OutsideWatch:
        """Check that the update still matches `tape`, and changes no global or closure's number."""
        with users_calls() as calls:
            self._rehearse(compiler, job)
        outside: OutsideWatch = _attempt(lambda: OutsideWatch(calls))
        is_same = self._rehearse(compiler, job) == tape
        if name := outside.changed_number():
            raise CannotCompile(_changes(name))
        if not is_same:
            raise CannotCompile(_NOT_THE_SAME)
        return outside

    def _keep_trust(self, compiled: _Compiled, job: _Job) -> None:
        """Raise if the program no longer matches the update. The check is undone, so it changes nothing."""
        if name := compiled.attributes.changed():
            raise CannotCompile(_reads_changing(name))
        name = compiled.outside.changed()
        if not name and compiled.until_check:
            return
        if self._rehearse(compiled.compiler, job) != compiled.tape:
            raise CannotCompile(_reads_changing(name) if name else _NOT_THE_SAME)
        compiled.outside.accept_changes()
        if compiled.until_check:
            return
        difference = self._difference(compiled.program, compiled.tape, job, _LATER_SLACK)
        compiled.failed_checks = compiled.failed_checks + 1 if difference else 0
        if compiled.failed_checks == _TRIES:
            raise CannotCompile(_gave_another(difference))
        compiled.until_check = 1 if difference else compiled.compiler.updates_between_checks(compiled.tape)

    def _difference(self, program: Program, tape: Tape, job: _Job, slack: float = 1.0) -> str | None:
        def compiled() -> Results:
            stacked = _attempt(lambda: program.run(job.block, job.index, job.index + 1))
            return {name: values[0] for name, values in stacked.items()}

        slack *= _BFLOAT16_SLACK if self._bfloat16 else 1.0
        return check.difference(tape, compiled, lambda: self._eager(job), slack)

    def _eager(self, job: _Job) -> Results:
        results = self._in_precision(job.update)(job.inputs)
        if self._bfloat16 and not self._bfloat16.was_used:
            self._bfloat16 = None
            if self._products == "bfloat16":
                self.fallbacks.append(f"learner.precision has no effect: no product has {precision.LARGE}")
        return results

    def _in_precision(self, update: Update) -> Update:
        def run(inputs: Sequence[Tensor]) -> Results:
            with self._bfloat16 or nullcontext():
                return update(inputs)

        return run

    def _run_compiled(
        self, compiled: _Compiled, block: Sequence[Tensor], rows: range, results: list[Results]
    ) -> int:
        """Add to `results`, and return the first row that is left.

        `after_update` is called ahead of the updates, so that many of them can run in one call. As soon as
        it touches a tensor, the updates up to that point are made first.
        """
        made = owed = rows.start
        watch = compiled.attributes
        is_users = not self._algorithm.after_update.__module__.startswith("learner.")

        def catch_up() -> None:
            nonlocal made
            if made < owed:
                results.append(compiled.program.run(block, made, owed))
                made = owed

        with _BeforeEachOperation(catch_up):
            for _ in rows:
                owed += 1
                self._algorithm.after_update()
                if watch.was_assigned() or (
                    is_users and (watch.changed_value() or compiled.outside.changed())
                ):
                    break
        catch_up()
        compiled.until_check -= made - rows.start
        return made


class _BeforeEachOperation(TorchFunctionMode):
    def __init__(self, first: Callable[[], None]) -> None:
        super().__init__()
        self._first = first

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._first()
        return func(*args, **(kwargs or {}))


def _attempt(work: Callable[[], Any]) -> Any:
    """Turn any error of a compiler into `CannotCompile`, so that the run can go on eagerly."""
    try:
        return work()
    except CannotCompile:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        raise CannotCompile(f"compiling failed with {type(error).__name__}: {first_line:.300}") from error


def _reads_changing(name: str) -> str:
    return f"it reads `{name}`, which holds a Python value that changes: keep that in a tensor"


def _changes(name: str) -> str:
    return f"it changes `{name}`, and not in place: use after_update, or copy_"


def _gave_another(result: str | None) -> str:
    return f"the compiled update gave another {result} than the eager one"
