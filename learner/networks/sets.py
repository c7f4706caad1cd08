"""Layers for a set of entities. None depends on the entities' order, or has a weight for each place.

An encoded set is [..., places, features]. A place's first feature is 1 if an entity is there.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from learner.batch import Features

_WIDTH_FOR_A_FEATURE = 4
_LEAST_WIDTH = 32
_MOST_WIDTH = 128


def _width(features: int) -> int:
    """Each layer runs once for every place, so it is no wider than the entities call for."""
    return min(max(_WIDTH_FOR_A_FEATURE * features, _LEAST_WIDTH), _MOST_WIDTH)


class SetEncoder(nn.Module):
    """Runs one small network on each entity, as in Deep Sets (Zaheer et al., 2017).

    It gives the results' mean and maximum, and the logarithm of their count. A sum would grow far out of
    its trained range in a larger set.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        width = _width(features)
        self.layers = nn.Sequential(nn.Linear(features, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())

    def forward(self, entities: Tensor) -> Tensor:
        is_there = entities[..., :1]
        each = self.layers(entities) * is_there
        count = is_there.sum(dim=-2)
        return torch.cat([each.sum(dim=-2) / count.clamp_min(1), each.amax(dim=-2), count.log1p()], dim=-1)


class Picks(NamedTuple):
    """The input whose entities an action chooses among, its `features`, and the `places` of one frame."""

    name: str
    features: int
    places: int

    def entities(self, obs: Features) -> Tensor:
        return obs[self.name][..., -self.places :, :]


class EntityScores(nn.Module):
    """Scores each entity from its own row, and from what the network has made of the whole observation."""

    def __init__(self, size: int, picks: Picks) -> None:
        super().__init__()
        self.picks = picks
        width = _width(picks.features)
        self.of_entity = nn.Linear(picks.features, width, bias=False)
        self.of_whole = nn.Linear(size, width)
        self.middle = nn.Linear(width, width)
        self.last = nn.Linear(width, 1, bias=False)

    def forward(self, x: Tensor, obs: Features) -> Tensor:
        """[..., size] to [..., places]."""
        each = self.of_entity(self.picks.entities(obs)) + self.of_whole(x)[..., None, :]
        return self.last(self.middle(each.relu()).relu())[..., 0]
