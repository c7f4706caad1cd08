"""Decides the learner's `auto` sizes: its threads, its calls and its blocks."""

import math
from collections.abc import Mapping, Sequence

from apex.config.schema import Config
from apex.plan import machine
from apex.plan.machine import Capacity
from learner.execution import RunBudget
from learner.policy import Policy
from replay_service.data.layout import Layout
from replay_service.data.roster import Roster

_BLOCK_BYTES = 8 * 2**20  # Above this, copying a block outweighs the call that brings it.
# Still, a block holds a few batches if they fit in this, or a GPU would wait for a fetch at each update.
_FEW_BATCHES = 4
_LARGEST_BLOCK_BYTES = 128 * 2**20
_MOST_THREADS = 8
_BLOCK_STEPS = 4096  # Transitions trained per call, enough to hide a Ray call behind small updates.
# The policy's parameters times steps, from which more of torch's threads pay. Below it they gain little, and
# when another program takes a core they wait for each other so long that updates get 30 times slower.
_HEAVY_UPDATE = 1e8


def batch_bytes(config: Config, tables: Sequence[Mapping[str, Layout]]) -> int:
    """The observations in one update's batches, as the learner holds them, with their frames stacked."""
    layouts = [layout for table in tables for layout in table.values()]
    row = sum(layout.slots * values.nbytes for layout in layouts for values in layout.views.blank(1).values())
    window = config.algo.window()
    return config.learner.batch_size * (window.burn_in + window.steps + 1) * row


def sample_bytes(config: Config, tables: Sequence[Mapping[str, Layout]]) -> int:
    """The same as they travel, at most: each frame once, and none the smaller for being compressed."""
    window = config.algo.window()
    rows = window.burn_in + window.steps + 1
    saved = 0
    for layout in (layout for table in tables for layout in table.values()):
        for name, leaf in layout.framed.items():
            depth = layout.views.stacked.get(name, 1)
            frames = min(window.burn_in + window.ahead + depth, rows * depth)
            saved += layout.slots * (rows * depth - frames) * leaf.nbytes
    return batch_bytes(config, tables) - config.learner.batch_size * saved


def call_updates(config: Config, tables: Sequence[Mapping[str, Layout]]) -> int:
    """Updates in a call of the learner, after which it publishes its weights."""
    if config.learner.prefetch != "auto":
        return config.learner.prefetch
    # A step of a sequence is cheaper than a transition. At a low ratio a long call would span so
    # many collected steps that the ratio would hold only on average, unless the run is a large one.
    span = max(256, config.replay.warmup // 10) * (config.replay.samples_per_insert or math.inf)
    steps = min(_BLOCK_STEPS * config.algo.window().steps ** 0.5, span)
    return max(1, int(min(steps / _batch_steps(config), 64)))


def block_batches(config: Config, tables: Sequence[Mapping[str, Layout]]) -> int:
    """Batches fetched in one call of the shards."""
    if not config.flow.keeps_steps:
        return 1
    if config.learner.prefetch != "auto":
        return config.learner.prefetch
    size = batch_bytes(config, tables)
    fitting = max(_BLOCK_BYTES // size, min(_FEW_BATCHES, _LARGEST_BLOCK_BYTES // size), 1)
    return min(call_updates(config, tables), fitting)


def threads(
    config: Config, policies: Mapping[str, Policy], workers: int, local: bool, cluster: Capacity | None
) -> int:
    if config.learner.threads != "auto":
        return config.learner.threads
    parameters = max(sum(part.numel() for part in policy.parameters()) for policy in policies.values())
    all_cores = sum(map(int, cluster.cpus)) if cluster else machine.cores()
    node_cores = int(min(filter(None, cluster.cpus), default=1)) if cluster else all_cores
    # Under a ratio, workers spend most of their time waiting for a learner this slow.
    busy = 0 if local else workers // 2 if config.flow.is_paced else workers
    learners = 1 if local else config.learner.count
    on_a_node = math.ceil(learners / (sum(map(bool, cluster.cpus)) or 1)) if cluster else learners
    free = max(min((all_cores - busy) // learners, node_cores // on_a_node, _MOST_THREADS), 1)
    return free if parameters * _batch_steps(config) / learners >= _HEAVY_UPDATE else 1


def budget(config: Config, roster: Roster) -> RunBudget:
    agents = 1 if roster.turn_based else max(roster.acting_at_once.values())
    steps = (config.stop.env_steps or math.inf) * agents
    return RunBudget(
        updates=min(config.flow.steps_trained(steps) / _batch_steps(config), config.stop.updates or math.inf),
        env_steps=config.budget or math.inf,
        seconds=config.stop.seconds or math.inf,
        may_stop_early=config.stop.eval_return is not None or config.stop.eval_metric is not None,
        cores=min(machine.cores(), _MOST_THREADS),
    )


def _batch_steps(config: Config) -> int:
    return config.learner.batch_size * config.algo.window().steps
