"""Action values."""

import math

import torch
from torch import Tensor, nn

from apex_plumbing.sections import ConfigError
from learner.batch import Features
from learner.networks.encoder import Shapes, Torso
from learner.networks.parts import Parts
from learner.networks.sets import EntityScores, Picks
from learner.settings import AlgoSettings
from replay_service.data.spec import ACTION_MASK, FEW_COMBINATIONS, Spec

MAX_ACTIONS = 2**16


def parts_of(spec: Spec, by_part: bool | str) -> Parts:
    """What a Q-network has outputs for, under this value of `algo.by_part`."""
    if by_part is True and len(spec.factors) == 1:
        raise ConfigError("algo.by_part has no effect: the action has one part, or a mask over combinations")
    is_called_for = math.prod(spec.factors) > FEW_COMBINATIONS or ACTION_MASK in spec.leaves
    if by_part is True or (by_part == "auto" and is_called_for):
        sizes = spec.factors
    else:
        sizes = (math.prod(spec.factors),)
    advice = ": set algo.by_part=true" if len(sizes) < len(spec.factors) else ": use ppo"
    if sum(sizes) > MAX_ACTIONS:
        raise ConfigError(
            f"the action space needs {sum(sizes):,} outputs; the limit is {MAX_ACTIONS:,}{advice}"
        )
    if ACTION_MASK in spec.leaves and sizes != spec.factors:
        raise ConfigError(f"{ACTION_MASK} has an entry for each choice, and not for each combination{advice}")
    return Parts(sizes)


class QHead(nn.Module):
    """Q = V + A - mean(A) if `dueling` (Wang et al., 2016), with V and A from one layer."""

    value_less_mean: Tensor

    def __init__(self, size: int, count: int, dueling: bool) -> None:
        super().__init__()
        self._dueling = dueling
        self.linear = nn.Linear(size, count + dueling)
        self.register_buffer(
            "value_less_mean", torch.tensor([[1.0]] + [[-1 / count]] * count), persistent=False
        )

    def forward(self, x: Tensor, obs: Features) -> Tensor:
        out = self.linear(x)
        return out[..., 1:] + out @ self.value_less_mean if self._dueling else out


class PickingQHead(nn.Module):
    """As `QHead`, with a value for each entity of a set. The mean is over those that are there."""

    def __init__(self, size: int, picks: Picks, dueling: bool) -> None:
        super().__init__()
        self.scores = EntityScores(size, picks)
        self.value = nn.Linear(size, 1) if dueling else None

    def forward(self, x: Tensor, obs: Features) -> Tensor:
        scores = self.scores(x, obs)
        if self.value is None:
            return scores
        is_there = self.scores.picks.entities(obs)[..., 0]
        total = (scores * is_there).sum(dim=-1, keepdim=True)
        return self.value(x) + scores - total / is_there.sum(dim=-1, keepdim=True).clamp_min(1)


def q_head(size: int, parts: Parts, picks: Picks | None, dueling: bool) -> nn.Module:
    return PickingQHead(size, picks, dueling) if picks else QHead(size, sum(parts.sizes), dueling)


class QNetwork(nn.Module):
    """Inputs to the scores that `parts` reads. For an action with one part, those are its values."""

    def __init__(
        self, shapes: Shapes, parts: Parts, picks: Picks | None, settings: AlgoSettings, dueling: bool
    ) -> None:
        super().__init__()
        self.torso = Torso(shapes, settings)
        self.head = q_head(self.torso.size, parts, picks, dueling)

    def forward(self, obs: Features) -> Tensor:
        return self.head(self.torso(obs), obs)
