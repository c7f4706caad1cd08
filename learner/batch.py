"""What an algorithm trains on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from torch import Tensor

Features = dict[str, Tensor]


@dataclass(frozen=True, slots=True)
class Batch:
    """B samples on the learner's device. For sequences, [B] below is [B, length].

    Attributes:
        obs: the network's inputs by name, encoded as floats. For sequences, [B, rows, ...]:
            the burn-in, the trained steps, and the lookahead.
        next_obs: the inputs where `reward` bootstraps. Empty for sequences.
        action: [B] indices, or [B, size] in [-1, 1].
        reward: [B], the discounted sum of `n_step` rewards. Under `constraints`, costs are taken off it.
        discount: [B], the factor on the next value: gamma ** n_step, or zero after a true end.
        n_step: [B], the steps that each reward spans; zero on padding.
        weight: one importance weight a sample, at most 1; all ones under uniform replay.
        prioritized: whether priorities decided the draw.
        present: for sequences, [B, rows]: false on padding.
        state: for a recurrent policy, its state at the first row that is present.
        step: for sequences, [B, length]: how many steps of its episode came before each.
        continues: on-policy, [B]: whether the batch's next step is this one's next in its episode.
        notes: the policy's `stored_notes`, from when it chose each action.
        joint: under synchronized sampling, all agents at the samples' environment steps.
        parts: from replay, how many of the samples, in order, come from each of `AlgoSettings.draws`.
        recorded: in a run with `data.path`, [B]: whether the sample is the dataset's.
    """

    obs: Features
    next_obs: Features
    action: Tensor
    reward: Tensor
    discount: Tensor
    n_step: Tensor
    weight: Tensor
    prioritized: bool
    present: Tensor | None = None
    state: Tensor | None = None
    continues: Tensor | None = None
    notes: Features = field(default_factory=dict)
    joint: "Joint | None" = None
    parts: tuple[int, ...] = ()
    recorded: Tensor | None = None
    step: Tensor | None = None


@dataclass(frozen=True, slots=True)
class Joint:
    """The drawn environment steps that a policy's batch came from, for a central critic.

    Attributes:
        batches: by policy, a batch with [items, agents] in place of [B]. An agent that did not act
            at a step has `weight` and `n_step` zero there.
        policy: the name of the policy being updated.
        item, agent: [B], where each sample of its batch lies in `batches[policy]`.
        team: for a mixer, every policy's algorithm, by its name. Otherwise it is empty.
    """

    batches: dict[str, Batch]
    policy: str
    item: Tensor
    agent: Tensor
    team: Mapping[str, Any] = field(default_factory=dict)


def mapped(batch: Batch, change: Callable[..., Tensor]) -> Batch:
    """The batch with each of its own tensors changed."""

    def changed(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: change(values) for name, values in value.items()}
        return change(value) if isinstance(value, Tensor) else value

    return Batch(**{field.name: changed(getattr(batch, field.name)) for field in fields(batch)})
