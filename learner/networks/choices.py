"""An action of any kind, as choices that a small network can score and read.

Each dimension of a continuous action has three choices: its two bounds and its middle. An action between two
of them is a mix of both, so the best action by their scores is always one of the choices.
"""

import torch
from torch import Tensor, nn

from learner.batch import Features
from learner.networks.parts import Parts

_LEVELS = 3


class DiscreteChoices(nn.Module):
    """Scores are [..., size], and actions [...]."""

    places: Tensor

    def __init__(self, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.parts = Parts(sizes)
        self.size = sum(sizes)
        self.part_count = len(sizes)
        self.register_buffer("places", torch.arange(self.size), persistent=False)

    def taken(self, action: Tensor) -> Tensor:
        """[..., size]: 1 for the choice that the action makes in each part."""
        chosen = self.parts.starts + self.parts.choices(action)
        return (chosen[..., None] == self.places).float().sum(dim=-2)

    def best(self, scores: Tensor, obs: Features) -> Tensor:
        return self.parts.best(scores, obs)

    def best_value(self, scores: Tensor, obs: Features) -> Tensor:
        return self.parts.value(scores, self.best(scores, obs))


class BoxChoices(nn.Module):
    """Scores are [..., size], and actions [..., dimensions]."""

    levels: Tensor

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.size = _LEVELS * dimensions
        self.part_count = dimensions
        self.register_buffer("levels", torch.linspace(-1, 1, _LEVELS), persistent=False)

    def taken(self, action: Tensor) -> Tensor:
        """[..., size]: each choice's share in the action. Those of a dimension add up to 1."""
        return (1 - (action[..., None] - self.levels).abs()).clamp_min(0).flatten(-2)

    def best(self, scores: Tensor, obs: Features) -> Tensor:
        return self.levels[scores.unflatten(-1, (-1, _LEVELS)).argmax(dim=-1)]

    def best_value(self, scores: Tensor, obs: Features) -> Tensor:
        return scores.unflatten(-1, (-1, _LEVELS)).amax(dim=-1).mean(dim=-1)


Choices = DiscreteChoices | BoxChoices
