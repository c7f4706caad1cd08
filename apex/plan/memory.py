"""What a run will hold in memory, machine by machine, so that one that cannot fit is refused at once.

It counts every process, Ray's object store and replay. It cannot know what an environment itself holds.
"""

import itertools
import math
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from actors.evaluator import MOST_ENVS
from apex.config.schema import Config
from apex.flows.replay import ReplayFlow
from apex.plan import machine
from apex.plan.machine import Capacity
from apex_plumbing.sections import ConfigError

_USABLE = 0.9  # Ray kills at 95% of all memory in use, and the system needs some of that.

# What each process holds before it has any data, as measured on Linux.
_MIB = 2**20
_RAY = 220 * _MIB
_DRIVER = 300 * _MIB
_TORCH_PROCESS = 210 * _MIB
_SHARD = 110 * _MIB
_COMPILER = 400 * _MIB
_CUDA = 1000 * _MIB  # Not measured: the libraries that a GPU's process loads.

# How many times each kind of data is held at the worst moment.
_LOG_COPIES = 3  # As it was logged, joined, and sorted by lane.
_BLOCK_COPIES = 4  # Two blocks, each as it came and as it was shuffled.
_STACKED_COPIES = 2  # The block that is finished, and the next.
_STATE_COPIES = 5  # Weights, target, gradient and Adam's two moments; a checkpoint has nearly as much.

_BATCH_KEYS = "learner.batch_size, learner.prefetch or algo.hidden"
_REMEDIES = {
    "the driver": "algo.hidden",
    "workers": "actors.count or actors.envs",
    "the learner": f"{_BATCH_KEYS}, or set learner.compile=false",
    "shards": "replay.shards, learner.batch_size or learner.prefetch",
    "the evaluator": "algo.hidden",
    "the object store": _BATCH_KEYS,
    "data.path": "the number of episodes in data.path",
    "the queue": "learner.batch_size or algo.max_lag",
}


@dataclass(frozen=True)
class Data:
    """A run's data, in bytes.

    Attributes:
        step: a stored step, with its share of the seams and the tree.
        log: the rows that one worker holds before it sends them.
        acting: what a policy makes of one environment's observations.
        block: a block of batches, as it travels.
        stacked: the same once the learner has stacked its frames. Zero if it has none.
        computed: what the learner makes of a block: encoded inputs, and one batch's activations.
        weights: those of all policies.
        recorded: a dataset, as the shards hold it.
        reading: what the driver holds of a dataset while it reads one episode.
    """

    step: float
    log: int
    acting: int
    block: int
    stacked: int
    computed: int
    weights: int
    recorded: int
    reading: int


class Memory:
    """Places a run's processes as the runtime will, and adds up each machine's."""

    def __init__(self, config: Config, data: Data, local: bool, cluster: Capacity | None) -> None:
        self._config = config
        self._data = data
        self._local = local
        self._cluster = cluster
        self._process = 0 if local else _TORCH_PROCESS
        # An autoscaler adds nodes for CPUs and GPUs, never for memory, so only those that are here count.
        # While there is none with a CPU, the first is taken to be like this machine.
        nodes = list(zip(cluster.cpus, cluster.gpus, cluster.memory, strict=True)) if cluster else []
        if not any(cpus for cpus, _, _ in nodes):
            has_gpu = cluster is None and torch.cuda.is_available()
            nodes.insert(0, (1, has_gpu, machine.memory()))
        self._memory = [memory for _, _, memory in nodes]
        self._cpus = {place: max(int(cpus), 1) for place, (cpus, _, _) in enumerate(nodes) if cpus}
        gpus = [place for place, (_, count, _) in enumerate(nodes) for _ in range(math.ceil(count))]
        self._has_gpu = bool(gpus) and config.learner.device != "cpu"
        places = itertools.cycle(gpus if self._has_gpu else self._cpus)
        self._learners = Counter(itertools.islice(places, 1 if local else config.learner.count))

    def auto_capacity(self, workers: int, shards: int) -> int:
        """The steps that a quarter of the shards' machines holds, or fewer if no more fit."""
        memory = [self._memory[place] for place in self._shards_by_node(shards)]
        quarter = int(min(memory) * len(memory) / 4 / self._data.step)
        return min(quarter, self.most_steps(workers, shards))

    def most_steps(self, workers: int, shards: int) -> int:
        """The largest capacity that fits."""
        rooms = [
            self._room(place, workers, shards, 0) * shards / count
            for place, count in self._shards_by_node(shards).items()
        ]
        return max(int(min(rooms) / self._data.step), 0)

    def most_workers(self, shards: int, capacity: int) -> int:
        """On a private Ray."""
        room = self._room(0, 0, shards, capacity)
        return max(int(room // (room - self._room(0, 1, shards, capacity))), 0)

    def total(self, workers: int, shards: int, capacity: int) -> int:
        """Bytes, over all machines."""
        places = range(len(self._memory))
        return int(sum(self._parts(place, workers, shards, capacity).total() for place in places))

    def check(self, workers: int, shards: int, capacity: int) -> None:
        """Refuse a run that does not fit, and name what to lower."""
        for place, memory in enumerate(self._memory):
            if self._room(place, workers, shards, capacity) >= 0:
                continue
            parts = self._parts(place, workers, shards, capacity)
            listed = ", ".join(f"{name} {_shown(size)}" for name, size in parts.most_common() if size)
            where = "a node" if self._cluster else "this machine"
            has = f"{_USABLE:.0%} of the {_shown(memory)} of {where}"
            if (fits := self.most_steps(workers, shards)) and parts[ReplayFlow.store]:
                raise ConfigError(
                    f"{self._capacity_key(capacity)} needs {capacity * self._data.step:,.0f} bytes and the "
                    f"run {_shown(parts.total())} ({listed}), which is over {has}; {fits} steps would fit"
                )
            largest = next(name for name, _ in parts.most_common() if name in _REMEDIES)
            who = "data.path is too large: with it, the run" if largest == "data.path" else "the run"
            raise ConfigError(
                f"{who} needs {_shown(parts.total())} ({listed}), which is over {has}; "
                f"lower {_REMEDIES[largest]}; or give it more memory"
            )

    def _capacity_key(self, capacity: int) -> str:
        return f"replay.{'warmup' if self._config.replay.capacity == 'auto' else 'capacity'}={capacity}"

    def _room(self, place: int, workers: int, shards: int, capacity: int) -> float:
        return _USABLE * self._memory[place] - self._parts(place, workers, shards, capacity).total()

    def _shards_by_node(self, shards: int) -> Counter[int]:
        places = list(self._cpus)
        return Counter(places[shard % len(places)] for shard in range(shards))

    def _workers_on(self, place: int, workers: int) -> int:
        """Spread evenly. On a cluster, each has a CPU, and the rest wait for other nodes."""
        if self._cluster is None:
            return workers
        share = -(-workers // len(self._cpus))
        fair = -(-workers * self._cpus.get(place, 0) // sum(self._cpus.values()))
        return min(max(share, fair), self._cpus.get(place, 0))

    def _parts(self, place: int, workers: int, shards: int, capacity: int) -> Counter[str]:
        data = self._data
        own_workers = self._workers_on(place, workers)
        own_shards = self._shards_by_node(shards)[place]
        is_first = place == next(iter(self._cpus))
        has_learner = place in self._learners

        parts = Counter[str]()
        parts["workers"] = own_workers * (self._actor(self._config.actors.envs) + _LOG_COPIES * data.log)
        stored = int(capacity * data.step * own_shards / shards)
        parts[self._config.flow.store] = stored
        parts["data.path"] = data.recorded * own_shards // shards + data.reading * is_first
        if is_first:
            parts["the driver"] = _DRIVER + _STATE_COPIES * data.weights
            parts["the evaluator"] = self._actor(min(self._config.eval.episodes, MOST_ENVS))
        if has_learner:
            parts["the learner"] = self._learners[place] * (self._process + self._learning())
        if not self._local:
            parts["Ray"] = _RAY
            parts["shards"] = own_shards * (_SHARD + data.block // shards)
            travelling = 2 * data.block + _STATE_COPIES * data.weights if has_learner else data.weights
            chunks = own_workers + min(own_shards, workers - own_workers)  # A worker sends one at a time.
            parts["the object store"] = travelling + chunks * data.log
        return parts

    def _actor(self, envs: int) -> int:
        return self._process + 2 * self._data.weights + envs * self._data.acting if envs else 0

    def _learning(self) -> int:
        data = self._data
        held = _BLOCK_COPIES * data.block + _STATE_COPIES * data.weights
        if self._has_gpu:
            return held + _CUDA
        stacked = _STACKED_COPIES * data.stacked
        return held + stacked + data.computed + _COMPILER * (self._config.learner.compile is not False)


@contextmanager
def networks_that_fit() -> Iterator[None]:
    """Refuse networks that are too large as their layers are made, and before they are filled."""
    memory = machine.memory()
    thread = threading.get_ident()
    total = 0

    def count(module: torch.nn.Module, name: str, parameter: torch.nn.Parameter | None) -> None:
        nonlocal total
        if parameter is None or torch.nn.parameter.is_lazy(parameter) or threading.get_ident() != thread:
            return
        total += parameter.nbytes
        if (needed := 2 * _STATE_COPIES * total) > _USABLE * memory:  # The learner's, and a checkpoint.
            raise ConfigError(
                f"algo.hidden: the networks need {_shown(needed)} or more to be trained and saved, and this "
                f"machine has {_shown(memory)}; make the layers, the LSTM or the encoder smaller"
            )

    with torch.nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def _shown(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / _MIB:.0f} MiB"
