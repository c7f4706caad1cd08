"""A discrete action of several parts, for which a network gives a score to each choice of each part.

The action itself is one index over all combinations. An action with one part is its own choice.
"""

import torch
from torch import Tensor, nn

from learner.batch import Features
from replay_service.data.spec import ACTION_MASK, strides


class Parts(nn.Module):
    """Scores are [..., sum(sizes)], one part after the other, as an action mask is."""

    places: Tensor
    starts: Tensor
    counts: Tensor
    strides: Tensor

    def __init__(self, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.sizes = sizes
        counts = torch.tensor(sizes)
        starts = counts.cumsum(0) - counts
        choice = torch.arange(max(sizes))
        places = torch.where(choice < counts[:, None], starts[:, None] + choice, sum(sizes))
        buffers = {
            "places": places,
            "starts": starts,
            "counts": counts,
            "strides": torch.tensor(strides(sizes)),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def table(self, scores: Tensor, fill: float) -> Tensor:
        """[..., parts, most choices]. A part with fewer choices is filled up."""
        if len(set(self.sizes)) == 1:
            return scores.unflatten(-1, (len(self.sizes), self.sizes[0]))
        return nn.functional.pad(scores, (0, 1), value=fill)[..., self.places]

    def choices(self, action: Tensor) -> Tensor:
        """[..., parts]."""
        return action[..., None] if len(self.sizes) == 1 else action[..., None] // self.strides % self.counts

    def action(self, choices: Tensor) -> Tensor:
        """Undo `choices`."""
        return choices[..., 0] if len(self.sizes) == 1 else (choices * self.strides).sum(dim=-1)

    def best(self, scores: Tensor, obs: Features) -> Tensor:
        """The best legal action. Where no choice is legal, as on some final observations, it is the first."""
        if ACTION_MASK in obs:
            scores = scores.masked_fill(obs[ACTION_MASK] <= 0, -torch.inf)
        if len(self.sizes) == 1:
            return scores.argmax(dim=-1)
        return self.action(self.table(scores, -torch.inf).argmax(dim=-1))

    def value(self, scores: Tensor, action: Tensor) -> Tensor:
        """The mean of the scores of an action's choices, as in DecQN (Seyde et al., 2023)."""
        if len(self.sizes) == 1:
            return scores.gather(-1, action[..., None])[..., 0]
        return scores.gather(-1, self.starts + self.choices(action)).mean(dim=-1)
