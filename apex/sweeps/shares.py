"""How many of a sweep's runs fit on a Ray at once, and what the process of each reserves."""

from collections.abc import Sequence
from dataclasses import dataclass

from apex.plan import machine
from apex.plan.machine import Capacity
from apex.sweeps.job import Job

MOST_AT_ONCE = 256
_SPARE_CPUS = 0.01  # Each process leaves this much unreserved, for other runs' shards and learners.


@dataclass(frozen=True)
class Share:
    """Runs of one kind, the `count` of processes that train them, and what each process reserves."""

    jobs: tuple[Job, ...]
    count: int
    cpus: float = 0.0
    gpus: int = 0
    memory: int = 0


def private_cpus(jobs: Sequence[Job]) -> int:
    """Return the CPUs that a private Ray should offer. A run may have more workers than there are cores."""
    busy = min(machine.cores(), sum(job.cpus for job in jobs))
    return max(busy, *(job.workers for job in jobs))


def shares(jobs: Sequence[Job], capacity: Capacity) -> list[Share]:
    """Group the runs by whether they need worker processes and a GPU. The groups are trained in turn."""
    kinds: dict[tuple[bool, bool], list[Job]] = {}
    for job in jobs:
        device = job.config.learner.device
        needs_gpu = device == "cuda" or (device == "auto" and any(capacity.gpus))
        kinds.setdefault((bool(job.workers), needs_gpu), []).append(job)
    return [
        (_over_nodes if has_workers else _in_one_process)(tuple(alike), int(needs_gpu), capacity)
        for (has_workers, needs_gpu), alike in kinds.items()
    ]


def _in_one_process(jobs: tuple[Job, ...], gpus: int, capacity: Capacity) -> Share:
    """Each process reserves enough for the largest run, or a whole node if no node offers that much."""
    nodes = [
        node
        for node in zip(capacity.cpus, capacity.gpus, capacity.memory, strict=True)
        if node[1 if gpus else 0]
    ]
    cpus: float = max(job.cpus for job in jobs)
    memory = max(job.memory for job in jobs)
    if nodes:
        most_cpus, _, most_memory = max(nodes, key=lambda node: (min(node[2], memory), node[0]))
        cpus = min(cpus, most_cpus)  # A node with a GPU may offer no CPU.
        memory = min(memory, most_memory)
    fitting = sum(_how_many_fit((cpus, gpus, memory), node) for node in nodes)
    count = MOST_AT_ONCE if capacity.autoscaled else max(fitting, 1)
    return Share(jobs, min(count, len(jobs), MOST_AT_ONCE), max(cpus - _SPARE_CPUS, 0), gpus, memory)


def _over_nodes(jobs: tuple[Job, ...], gpus: int, capacity: Capacity) -> Share:
    """The process is only the run's driver. Its workers and its learner reserve for themselves."""
    need = (max(job.cpus for job in jobs), gpus, max(job.memory for job in jobs))
    fitting = _how_many_fit(need, (sum(capacity.cpus), sum(capacity.gpus), sum(capacity.memory)))
    return Share(jobs, min(max(fitting, 1), len(jobs), MOST_AT_ONCE))


def _how_many_fit(needs: Sequence[float], offers: Sequence[float]) -> int:
    counts = [int(offer // need) for need, offer in zip(needs, offers, strict=True) if need]
    return min(counts, default=MOST_AT_ONCE)
