"""The members that deep exploration follows: small Q-networks with random priors (Osband et al., 2018).

A member's value is that of a network that learns plus that of one that never does. Where steps have been
seen, the first cancels the second. Elsewhere the prior stands, and draws some members there.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from apex_plumbing.process_lock import process_lock
from learner.batch import Batch, Features
from learner.networks.choices import Choices
from learner.networks.encoder import Shapes, is_large

MEMBERS = 8
_WIDTH = 64
_PRIOR_SCALE = 5.0
_HOPE = 0.25  # The weight of the members' disagreement.
_LARGEST_SIDE = 16  # A large image is shrunk to about this.
# A rare flag is standardised to a large number, which changes with each time that it is seen.
_LARGEST_INPUT = 3.0


class Changes(nn.Module):
    """Predicts which actions change the `watched` inputs, so that an episode need not try them all."""

    def __init__(self, inputs: int, actions: int, watched: Sequence[str]) -> None:
        super().__init__()
        self._watched = watched
        self.logits = nn.Sequential(nn.Linear(inputs, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, actions))

    def chances(self, x: Tensor) -> Tensor:
        """[N, actions]."""
        logits: Tensor = self.logits(x)
        return logits.sigmoid()

    def losses(self, x: Tensor, taken: Tensor, batch: Batch) -> Tensor:
        """[N]: the cross-entropy of the chance of each action that was `taken`, [N, actions]."""
        gaps = [(batch.next_obs[name] - batch.obs[name]).flatten(1) for name in self._watched]
        has_changed = torch.cat(gaps, dim=1).abs().amax(dim=1) > 0
        logit = (self.logits(x) * taken).sum(dim=1)
        return nn.functional.softplus(logit) - has_changed * logit


class Members(nn.Module):
    """All members are outputs of the same two networks, which costs little more than one member does.

    Args:
        watched: the inputs whose changes are worth predicting, if any.
    """

    def __init__(self, shapes: Shapes, choices: Choices, seed: int, watched: Sequence[str] = ()) -> None:
        super().__init__()
        self.choices = choices
        self._shapes = dict(shapes)
        size = self.inputs({name: torch.zeros(1, *shape) for name, shape in shapes.items()}).shape[1]
        with process_lock(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.learnt = _network(size, choices.size, nn.Linear(_WIDTH, _WIDTH), nn.ReLU())
            self.priors = _network(size, choices.size).requires_grad_(False)
            self.changes = Changes(size, choices.size, watched) if watched else None

    def inputs(self, obs: Features) -> Tensor:
        """[N, size]: all that the policy sees, as one vector."""
        parts = [_shrunk(obs[name], shape).flatten(1) for name, shape in self._shapes.items()]
        return torch.cat(parts, dim=1).clamp(-_LARGEST_INPUT, _LARGEST_INPUT)

    def scores(self, x: Tensor, learnt: nn.Module) -> Tensor:
        """[members, N, choices], with `learnt` or a copy of it."""
        both = torch.add(learnt(x), self.priors(x), alpha=_PRIOR_SCALE)
        return both.unflatten(1, (MEMBERS, -1)).transpose(0, 1)

    def hopes(self, x: Tensor, learnt: nn.Module) -> Tensor:
        """The scores, raised where the members disagree. All may by chance expect little of the unknown.

        Only the two of a pair count rewards alike, so only they agree on what is known.
        """
        scores = self.scores(x, learnt)
        variance = (scores[::2] - scores[1::2]).square().mean(dim=0) / 2
        return scores + _HOPE * variance.sqrt()

    def hopes_by(self, obs: Features, member: Tensor) -> Tensor:
        """[N, choices]: each row's hopes by the `member` [N] that it follows."""
        return self.hopes(self.inputs(obs), self.learnt)[member % MEMBERS, torch.arange(len(member))]


def _network(inputs: int, choices: int, *more: nn.Module) -> nn.Module:
    # With the norm, one flag among a thousand moves the values as much as a lone input does.
    first = [nn.Linear(inputs, _WIDTH), nn.LayerNorm(_WIDTH, elementwise_affine=False), nn.ReLU()]
    return nn.Sequential(*first, *more, nn.Linear(_WIDTH, MEMBERS * choices))


def _shrunk(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    if len(shape) == 3 and is_large(shape):
        return nn.functional.avg_pool2d(values, [math.ceil(side / _LARGEST_SIDE) for side in shape[1:]])
    return values
