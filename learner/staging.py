"""From a block of arrays to batches on the learner's device."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learner.batch import Batch, Features, Joint, mapped
from learner.devices.transfer import Transfer
from learner.feeds.block import Block
from learner.policy import Policy
from learner.sharing.split import ALONE, Split
from replay_service.data import codec
from replay_service.data.costs import COST
from replay_service.data.frames import inputs_of
from replay_service.data.spec import group
from replay_service.data.window import NEXT, NOTE, NOW

_TENSORS = ("action", "reward", "discount", "n_step", "weight", "present", "state", "continues", "recorded")
# A block with at most this many floats of input is encoded at once. In a larger one, each batch is encoded
# just before its update, so that it is still in the cache.
_ENCODED_AT_ONCE = 2**18


def slot_weights(block: Block, policy: str) -> np.ndarray:
    """[batches, items * slots]: each item's importance weight, and zero in an empty slot."""
    n_step = block.columns[policy]["n_step"]
    filled = n_step.reshape(*n_step.shape[:2], -1)[..., 0] > 0
    return block.weight.repeat(filled.shape[1] // block.weight.shape[1], axis=1) * filled


class Staged:
    """A block on the device. It moves there in its stored dtypes, and is stacked and encoded there.

    Args:
        team: becomes `Joint.team`.

    Attributes:
        weights: by policy, its `slot_weights`.
    """

    def __init__(
        self,
        block: Block,
        policies: Mapping[str, Policy],
        transfer: Transfer,
        synchronized: bool,
        team: Mapping[str, Any] = {},
    ) -> None:
        self.block = block
        self.weights = {name: slot_weights(block, name) for name in block.columns}
        self._policies = policies
        self._transfer = transfer
        self._synchronized = synchronized
        self._team = team
        self._moved = {name: self._move(name) for name in block.columns}
        self._columns = self._moved
        self._is_encoded = False

    def observe_inputs(self) -> None:
        """Fold the observations into the statistics that normalise."""
        for name, columns in self._moved.items():
            policy = self._policies[name]
            weight = _row_weights(columns)
            policy.preprocess.observe(_flat_inputs(policy, columns, NOW, weight.ndim), weight.flatten())

    def rewards(self, policy: str) -> tuple[Tensor, Tensor, Tensor]:
        """A policy's rewards, the steps that each spans, and their weights."""
        columns = self._moved[policy]
        return columns["reward"], columns["n_step"], columns["weight"]

    def costs(self, policy: str, keys: Sequence[str]) -> list[Tensor]:
        """Each is summed as the rewards are."""
        return [self._moved[policy][COST + key] for key in keys]

    def replace_rewards(self, policy: str, reward: Tensor) -> None:
        """`reward` accounts for the costs, so they leave the block."""
        kept = {name: values for name, values in self._moved[policy].items() if not name.startswith(COST)}
        self._moved[policy] = kept | {"reward": reward}

    def encode_if_small(self) -> None:
        floats = sum(
            _row_weights(columns).numel() * math.prod(shape)
            for name, columns in self._moved.items()
            for shape in self._policies[name].preprocess.critic_shapes.values()
        )
        if floats <= _ENCODED_AT_ONCE:
            self._columns = {name: self._encoded(name, columns) for name, columns in self._moved.items()}
            self._is_encoded = True

    def tensors(self) -> list[Tensor]:
        """All tensors of the block. Each has a row for each update."""
        return [values for columns in self._columns.values() for values in columns.values()]

    def has_gaps(self, policy: str) -> bool:
        """Whether a slot is empty because an agent did not act at a drawn step. Batches then vary in size."""
        return self._synchronized and not self.weights[policy].all()

    def batch(
        self, policy: str, row: Sequence[Tensor], filled: np.ndarray | None = None, split: Split = ALONE
    ) -> Batch:
        """This learner's share of a policy's batch, from one row of `tensors`.

        Under synchronized sampling it holds only the `filled` slots, so that an algorithm needs no mask.
        A `filled` of None means all slots. The batch's `joint` holds every slot, empty or not.
        """
        given = iter(row if self._synchronized else map(split.own, row))
        batches = {
            name: self._as_batch(name, {column: next(given) for column in columns})
            for name, columns in self._columns.items()
        }
        own = batches[policy]
        if not self._synchronized:
            return own
        items = self.block.weight.shape[1]
        everyone = {
            name: mapped(batch, lambda values: values.unflatten(0, (items, -1)))
            for name, batch in batches.items()
        }
        slots = len(own.weight) // items
        if filled is None:
            places = split.own(torch.arange(len(own.weight), device=own.weight.device))
            own = replace(mapped(own, split.own), parts=tuple(part // split.shares for part in own.parts))
        else:
            places = self._transfer.to_device(np.flatnonzero(filled))
            parts = tuple(int(part.sum()) for part in np.split(filled, np.cumsum(own.parts)[:-1]))
            own = replace(mapped(own, lambda values: values[places]), parts=parts)
        return replace(own, joint=Joint(everyone, policy, places // slots, places % slots, self._team))

    def _move(self, policy: str) -> Features:
        columns = self.block.columns[policy] | {"weight": self.weights[policy]}
        inputs = [prefix + name for prefix in (NOW, NEXT) for name in self._policies[policy].views.inputs]
        others = [name for name in columns if name.startswith((NOW + NOTE, COST))]
        others += ["step"] * ("present" in columns)
        wanted = [name for name in (*_TENSORS, *inputs, *others) if name in columns]
        moved = {name: self._transfer.to_device(columns[name]) for name in wanted}
        for name in self.block.frames.get(policy, {}):
            frames = self._move_frames(policy, name)
            for column in inputs_of(name, moved):
                moved[column] = _stacked(frames, moved[column])
        return moved

    def _move_frames(self, policy: str, name: str) -> Tensor:
        frames = self.block.frames[policy][name]
        if codec.is_compressed(frames):
            leaf = self._policies[policy].views.inputs[name]
            pixels = self._transfer.allocate((len(frames), *leaf.shape), leaf.dtype)
            frames = codec.decompress(frames, leaf, out=pixels)
        return self._transfer.to_device(frames)

    def _encoded(self, policy: str, columns: Features) -> Features:
        shape = columns.get("present", columns["weight"]).shape
        encoded = dict(columns)
        for prefix in NOW, NEXT:
            if rows := _flat_inputs(self._policies[policy], columns, prefix, len(shape)):
                found = self._policies[policy].preprocess(rows)
                encoded |= {prefix + name: values.unflatten(0, shape) for name, values in found.items()}
        return encoded

    def _as_batch(self, policy: str, columns: Features) -> Batch:
        if not self._is_encoded:
            columns = self._encoded(policy, columns)
        inputs = self._policies[policy].views.inputs
        return Batch(
            obs={name: columns[NOW + name] for name in inputs},
            next_obs={name: columns[NEXT + name] for name in inputs if NEXT + name in columns},
            prioritized=self.block.prioritized,
            notes=group(columns, NOW + NOTE),
            joint=None,
            step=columns.get("step"),
            parts=tuple(part * len(columns["weight"]) // sum(self.block.parts) for part in self.block.parts),
            **{name: columns[name] for name in _TENSORS if name in columns},
        )


def _stacked(frames: Tensor, numbers: Tensor) -> Tensor:
    """`frames[numbers]`. numpy asks for huge pages and torch does not, so on a CPU numpy is the faster."""
    if frames.is_cpu:
        return torch.from_numpy(frames.numpy().take(numbers.numpy(), axis=0))
    return frames.index_select(0, numbers.flatten()).unflatten(0, numbers.shape)


def _row_weights(columns: Features) -> Tensor:
    """Each observation's weight in the statistics that normalise. Padding has weight zero."""
    return columns["weight"][..., None] * columns["present"] if "present" in columns else columns["weight"]


def _flat_inputs(policy: Policy, columns: Features, prefix: str, axes: int) -> Features:
    """The inputs under `prefix`, with their first `axes` as one."""
    names = [name for name in policy.views.inputs if prefix + name in columns]
    return {name: columns[prefix + name].flatten(0, axes - 1) for name in names}
