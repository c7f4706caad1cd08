"""An algorithm's update as one CUDA graph, which spares the host a launch for each operation."""

import warnings
from collections.abc import Callable
from dataclasses import fields

import torch
from torch import Tensor

from learner.algorithm import Algorithm
from learner.batch import Batch, mapped

Outcome = tuple[Tensor | None, dict[str, Tensor]]
# Records what a function does without doing it. Returns what repeats that, and where its results land.
Record = Callable[[Callable[[], Outcome], torch.Generator], tuple[Callable[[], None], Outcome]]

_WARM_UP = 3  # Eager updates, in which libraries choose their kernels and take their workspaces.


def record_on_cuda(work: Callable[[], Outcome], rng: torch.Generator) -> tuple[Callable[[], None], Outcome]:
    graph = torch.cuda.CUDAGraph()
    graph.register_generator_state(rng)
    # A failed capture would otherwise leave its own stream current.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
        outcome = work()
    return graph.replay, outcome


class GraphedUpdate:
    """A batch of another shape, or with a `joint`, is updated eagerly; so are all, if capture fails."""

    def __init__(self, algorithm: Algorithm, record: Record = record_on_cuda) -> None:
        self._algorithm, self._record, self._eager = algorithm, record, 0
        self._inputs: list[Tensor] = []
        self._graph: tuple[Callable[[], None], Outcome] | None = None

    def __call__(self, batch: Batch) -> Outcome:
        if self._eager == _WARM_UP and not self._inputs and batch.joint is None:
            self._capture(batch)
        given = _tensors(batch)
        fits = batch.joint is None and [one.shape for one in given] == [one.shape for one in self._inputs]
        if self._graph is None or not fits:
            self._eager += 1
            return self._algorithm.update(batch)
        replay, (priorities, metrics) = self._graph
        torch._foreach_copy_(self._inputs, given)
        replay()
        values = torch.stack([one.detach().float() for one in metrics.values()]).unbind() if metrics else ()
        return None if priorities is None else priorities.clone(), dict(zip(metrics, values, strict=True))

    def _capture(self, batch: Batch) -> None:
        fixed = mapped(batch, torch.clone)
        self._inputs = _tensors(fixed)
        try:
            self._graph = self._record(lambda: self._algorithm.update(fixed), self._algorithm.rng)
        except RuntimeError as error:
            warnings.warn(f"learner.cuda_graph: the update stays eager, since {error}", stacklevel=2)


def _tensors(batch: Batch) -> list[Tensor]:
    values = [getattr(batch, field.name) for field in fields(batch)]
    values += [one for value in values if isinstance(value, dict) for one in value.values()]
    return [value for value in values if isinstance(value, Tensor)]
