"""What an algorithm trains on."""

from dataclasses import dataclass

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
        reward: [B], the discounted sum of `n_step` rewards.
        discount: [B], the factor on the next value: gamma ** n_step, or zero after a true end.
        n_step: [B], the steps that each reward spans; zero on padding.
        weight: one importance weight a sample, at most 1; all ones under uniform replay.
        prioritized: whether priorities decided the draw.
        present: for sequences, [B, rows]: false on padding.
        state: for a recurrent policy, its state at the first row that is present.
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
