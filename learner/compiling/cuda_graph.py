"""An update as one CUDA graph, which spares the host a launch for each operation."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from learner.compiling.capturable import refuse_uncapturable
from learner.compiling.tape import Tape
from learner.compiling.tracer import Update, unvalidated_distributions
from learner.torch_private import abandon_graph_pool, foreach_copy


def capture(
    work: Callable[[], list[Tensor]], generators: Sequence[torch.Generator]
) -> tuple[Callable[[], None], list[Tensor]]:
    """Record what `work` does without doing it. Return what repeats that, and where its results land."""
    pool = torch.cuda.graph_pool_handle()
    try:
        return _record(work, generators, pool)
    except Exception:
        # Older versions of torch leave a failed capture half open. The allocator would never again free a
        # block that another stream has used, and the generators would refuse to draw until a capture ends.
        abandon_graph_pool(pool)
        _record(lambda: [torch.zeros((), device="cuda")], generators, None)
        raise


def _record(
    work: Callable[[], list[Tensor]], generators: Sequence[torch.Generator], pool: Any
) -> tuple[Callable[[], None], list[Tensor]]:
    graph = torch.cuda.CUDAGraph()
    for generator in generators:
        graph.register_generator_state(generator)
    # A failed capture would otherwise leave its own stream current.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph, pool):
        results = work()
    return graph.replay, results


class GraphProgram:
    def __init__(self, tape: Tape, update: Update, inputs: Sequence[Tensor]) -> None:
        refuse_uncapturable(tape)
        self._names = list(tape.outputs)
        self._inputs = [values.clone() for values in inputs]
        generators = list({id(generator): generator for generator in tape.generators}.values())
        with unvalidated_distributions():
            self._replay, self._outputs = capture(lambda: list(update(self._inputs).values()), generators)

    def run(self, block: Sequence[Tensor], start: int, stop: int) -> dict[str, Tensor]:
        stacked = [output.new_empty((stop - start, *output.shape)) for output in self._outputs]
        for index in range(start, stop):
            foreach_copy(self._inputs, [values[index] for values in block])
            self._replay()
            if stacked:
                foreach_copy([values[index - start] for values in stacked], self._outputs)
        return dict(zip(self._names, stacked, strict=True))
