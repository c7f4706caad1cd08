"""From a block of arrays to batches on the learner's device."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from learner.batch import Batch, Features, Joint, mapped
from learner.block import Block
from learner.policy import Policy
from learner.transfer import Transfer
from replay_service.spec import Columns, group
from replay_service.window import NEXT, NOTE, NOW

_TENSORS = ("action", "reward", "discount", "n_step", "weight", "present", "state", "continues")


def slot_weights(block: Block, policy: str) -> np.ndarray:
    """[batches, items * slots]: each item's importance weight, and zero in an empty slot."""
    n_step = block.columns[policy]["n_step"]
    filled = n_step.reshape(*n_step.shape[:2], -1)[..., 0] > 0
    return block.weight.repeat(filled.shape[1] // block.weight.shape[1], axis=1) * filled


def to_batches(
    block: Block, policies: Mapping[str, Policy], transfer: Transfer, synchronized: bool
) -> list[dict[str, Batch]]:
    """For each update, the batch of every policy that has a step in it."""
    weights = {name: slot_weights(block, name) for name in block.columns}
    staged = {
        name: _staged(columns | {"weight": weights[name]}, block.prioritized, policies[name], transfer)
        for name, columns in block.columns.items()
    }
    updates = [dict(zip(staged, batches, strict=True)) for batches in zip(*staged.values(), strict=True)]
    if synchronized:
        for index, batches in enumerate(updates):
            filled = {name: weight[index] > 0 for name, weight in weights.items()}
            updates[index] = _without_empty_slots(batches, filled, block.weight.shape[1], transfer)
    return updates


def _staged(columns: Columns, prioritized: bool, policy: Policy, transfer: Transfer) -> list[Batch]:
    """Move columns to the device in their stored dtypes, and encode their inputs there, all at once."""
    moved = transfer.to_device
    tensors = {name: moved(columns[name]) for name in _TENSORS if name in columns}
    weight = tensors["weight"]  # Of each row in the normaliser's statistics; padding has none.
    if "present" in tensors:
        weight = weight[..., None] * tensors["present"]

    def unbound(stacked: Features) -> list[Features]:
        parts = {name: values.unbind() for name, values in stacked.items()}
        return [{name: part[index] for name, part in parts.items()} for index in range(len(weight))]

    def encoded(prefix: str) -> list[Features]:
        stored = {name: columns[prefix + name] for name in policy.views.inputs if prefix + name in columns}
        rows = {name: moved(values).flatten(0, weight.ndim - 1) for name, values in stored.items()}
        if prefix == NOW:
            policy.preprocess.observe(rows, weight.flatten())
        rows = rows and policy.preprocess(rows)
        return unbound({name: values.unflatten(0, weight.shape) for name, values in rows.items()})

    noted = {name: moved(values) for name, values in group(columns, NOW + NOTE).items()}
    parts = zip(encoded(NOW), encoded(NEXT), unbound(noted), unbound(tensors), strict=True)
    return [
        Batch(obs, next_obs, prioritized=prioritized, notes=notes, joint=None, **rest)
        for obs, next_obs, notes, rest in parts
    ]


def _without_empty_slots(
    batches: dict[str, Batch], filled: Mapping[str, np.ndarray], items: int, transfer: Transfer
) -> dict[str, Batch]:
    """An algorithm then needs no mask. The slots as they were are in each batch's `joint`."""
    everyone = {
        name: mapped(batch, lambda one: one.unflatten(0, (items, -1))) for name, batch in batches.items()
    }
    found = {}
    for name, batch in batches.items():
        if filled[name].any():
            rows, slots = (
                transfer.to_device(np.flatnonzero(filled[name])),
                len(filled[name]) // items,
            )
            own = batch if filled[name].all() else mapped(batch, lambda one, rows=rows: one[rows])
            found[name] = replace(own, joint=Joint(everyone, name, rows // slots, rows % slots))
    return found
