"""Trains the members of deep exploration on batches of their own. See docs/exploration.md.

It reads the policy's inputs and changes nothing of the policy's, so the agent never depends on it.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from learner.algorithm import Algorithm
from learner.batch import Batch
from learner.compiling.compilers import Compiler
from learner.compiling.updater import Results, Updater
from learner.execution import RunBudget
from learner.networks.members import MEMBERS
from learner.optimizer import Adam, Target
from learner.policy import Policy, ValuePolicy
from learner.sequences import as_transitions
from learner.settings import AlgoSettings
from learner.staging import Staged
from learner.state import State
from replay_service.data.spec import Columns

_LR = 2e-3
_TAU = 0.3
_LOWEST_EXPECTILE = 0.1
_NOISY = 0.1  # The mean squared error at which the expectile is halfway down to that.
# Each pair of members counts rewards with its own weight, from this to that. To the last ones the unknown is
# worth far more than any reward so far, so small costs do not keep them from a large gain.
_REWARD_WEIGHTS = (0.1, 0.002)
# The agent does not believe a huge gain until it has come a few times. Members do, and so go back to see.
_WILD = 1e4
_WEIGHTED_REWARDS = (-3.0, 10.0)  # Their limits. The priors' values are about 2 either way.


class MemberLearning(Algorithm):
    """Q-learning for each member, from returns of one step.

    Longer returns would follow what was done next. The pull of the unknown would then fade at each step back.
    """

    capturable = True
    policy: ValuePolicy

    def __init__(self, policy: ValuePolicy, settings: AlgoSettings, rng: torch.Generator) -> None:
        super().__init__(policy, settings, rng)
        self.members = policy.new_members(rng.initial_seed()).to(rng.device)
        self.target = Target(self.members.learnt)
        self.optimizer = Adam(self.members.parameters(), _LR)
        first, last = torch.tensor(_REWARD_WEIGHTS).log()
        of_pairs = torch.linspace(first, last, MEMBERS // 2).exp()
        self.reward_weights = of_pairs.repeat_interleave(2)[:, None].to(rng.device)

    def update(self, batch: Batch) -> tuple[None, dict[str, Tensor]]:
        batch = self.policy.reward_scale.scaled(batch, _WILD)
        if batch.present is not None:
            batch = as_transitions(batch, self.settings.window().burn_in)
        members = self.members
        choices = members.choices
        with torch.no_grad():
            hopes = members.hopes(members.inputs(batch.next_obs), self.target.network)
            next_value = choices.best_value(hopes, batch.next_obs)
            reward = (self.reward_weights * batch.reward).clamp(*_WEIGHTED_REWARDS)
            target = reward + batch.discount * next_value
        x, taken = members.inputs(batch.obs), choices.taken(batch.action)
        value = (members.scores(x, members.learnt) * taken).sum(dim=-1) / choices.part_count
        # Rare steps matter most here, so importance weights are left out. An empty slot has no weight at all.
        is_filled = batch.weight > 0
        errors = target - value
        squares = is_filled * errors.square()
        expectile = _expectile(squares.detach().mean())
        loss = (torch.where(errors > 0, expectile, 1 - expectile) * squares).mean()
        of_changes = (is_filled * members.changes.losses(x, taken, batch)).mean() if members.changes else 0
        self.optimizer.minimize(loss + of_changes)
        self.target.follow(_TAU)
        return None, {"members_loss": loss.detach(), "members_spread": value.detach().std(dim=0).mean()}


def _expectile(mean_squared_error: Tensor) -> Tensor:
    """Which expectile of its targets a value learns. That of 0.5 is their mean.

    On a screen that changes at random, some action always looks good by chance, and that adds up to a trap.
    The errors stay large there, so the members then lean towards their lower targets.
    """
    calm = 1 / (1 + (mean_squared_error / _NOISY).square())
    return _LOWEST_EXPECTILE + (0.5 - _LOWEST_EXPECTILE) * calm


class MemberTrainer:
    """Makes the members only once a run asks for them, and trains them only while it does.

    They have a program of their own, so the algorithm's is not compiled again when they set in.
    """

    def __init__(
        self,
        policy: Policy,
        settings: AlgoSettings,
        device: torch.device,
        compiler: Compiler | None,
        seed: int,
    ) -> None:
        self._policy = policy
        self._settings = settings
        self._compiler = compiler
        self._rng = torch.Generator(device).manual_seed(seed)
        self._is_on = False
        self._made: tuple[MemberLearning, Updater, State] | None = None

    @property
    def may_compile(self) -> bool:
        return self._made is not None and self._made[1].may_compile

    @property
    def fallbacks(self) -> list[str]:
        return [f"deep exploration's {line}" for line in self._made[1].fallbacks] if self._made else []

    def switch(self, is_on: bool, budget: RunBudget) -> None:
        self._is_on = is_on
        if is_on:
            self._parts()[1].budget = budget

    def train(self, name: str, staged: Staged, start: int, stop: int) -> Iterator[tuple[str, Tensor]]:
        """Update on batches `start` to `stop`, and give each metric's values."""
        if not self._is_on:
            return
        learning, updater, _ = self._parts()
        for found in updater.run(partial(_update, learning, name, staged), staged.tensors(), start, stop):
            yield from found.items()

    def weights(self) -> Columns:
        if not self._is_on:
            return {}
        tensors = self._parts()[0].members.state_dict()
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in tensors.items()}

    def state(self) -> Columns:
        return self._made[2].capture() if self._made else {}

    def restore(self, arrays: Columns) -> None:
        if arrays:
            self._parts()[2].restore(arrays)

    def _parts(self) -> tuple[MemberLearning, Updater, State]:
        if self._made is None:
            assert isinstance(self._policy, ValuePolicy)
            learning = MemberLearning(self._policy, self._settings, self._rng)
            self._made = learning, Updater(learning, self._compiler, False, "float32"), State(learning)
        return self._made


def _update(learning: MemberLearning, name: str, staged: Staged, row: Sequence[Tensor]) -> Results:
    return learning.update(staged.batch(name, row))[1]
