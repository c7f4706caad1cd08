"""What `algo.lstm` adds to the training of MDQN and XQC. See docs/memory.md.

The memory is unrolled once over each sequence, and becomes one more input of each transition. So the losses
stay as they are. The loss of the values trains it, and so does a forecast of what comes next.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from learner.algorithm import Algorithm
from learner.batch import Batch
from learner.networks.encoder import MEMORY
from learner.networks.memory import after_burn_in, unrolled
from learner.policy import ValuePolicy
from learner.sequences import as_transitions, sequence_priority
from learner.sharing.split import average
from replay_service.data.spec import ACTION_MASK

_MAX_SHARE = 0.9  # Of a sequence's priority, that of its largest error.
_STEPS_IN_A_BATCH = 256
_FORECAST_WIDTH = 64
_LEAST_VARIANCE = 1e-4  # Of a standardised input's change.

_Result = tuple[Tensor | None, dict[str, Tensor]]
_Algorithm = TypeVar("_Algorithm", bound=Algorithm)


def memory_defaults(given: Mapping[str, Any], length: int) -> dict[str, Any]:
    """`length` is the default of `algo.length`."""
    if not given.get("algo.lstm"):
        return {}
    sequences = max(_STEPS_IN_A_BATCH // given.get("algo.length", length), 4)
    # A longer return holds the rewards of later actions, which drown what the memory has to do with this one.
    return {"learner.batch_size": sequences, "algo.n_step": 1, "views": {"last_actions": 1}}


def with_memory(update: Callable[[_Algorithm, Batch], _Result]) -> Callable[[_Algorithm, Batch], _Result]:
    """Lets an `update` that takes transitions train a policy that has a memory, from sequences."""

    @wraps(update)
    def on_sequences(algorithm: _Algorithm, batch: Batch) -> _Result:
        memory = algorithm.policy.memory
        if memory is None or batch.present is None:
            return update(algorithm, batch)
        burn_in = algorithm.settings.burn_in
        assert batch.state is not None and batch.step is not None
        # A dataset has no states, but its steps still tell the time.
        batch = replace(
            batch, state=memory.with_clock(batch.state, (batch.step[:, 0] - burn_in).clamp_min(0))
        )
        obs = after_burn_in(batch.obs, burn_in) | {MEMORY: unrolled(memory, batch, burn_in)}
        steps = as_transitions(replace(batch, obs=obs), burn_in=0)
        next_obs = steps.next_obs | {MEMORY: steps.next_obs[MEMORY].detach()}
        errors, metrics = update(algorithm, replace(steps, next_obs=next_obs))
        if errors is None:
            return None, metrics
        return sequence_priority(errors.view(batch.n_step.shape), batch.n_step > 0, _MAX_SHARE), metrics

    return on_sequences


class Forecast(nn.Module):
    """Predicts the reward, and how the vector inputs change (Ni et al., 2024).

    A value says little about what is worth remembering, and says it late. These targets say it at once.
    """

    def __init__(self, policy: ValuePolicy) -> None:
        super().__init__()
        self.choices = policy.new_choices()
        shapes = policy.preprocess.shapes
        vectors = [name for name, shape in shapes.items() if len(shape) == 1]
        self._read = [MEMORY, *vectors]
        self._predicted = [name for name in vectors if name not in ("last_actions", ACTION_MASK)]
        inputs = sum(policy.shapes[name][0] for name in self._read)
        self.rewards = nn.Linear(inputs, self.choices.size)
        if self._predicted:
            outputs = sum(shapes[name][0] for name in self._predicted)
            first = nn.Linear(inputs + self.choices.size, _FORECAST_WIDTH)
            self.changes = nn.Sequential(first, nn.ReLU(), nn.Linear(_FORECAST_WIDTH, outputs))

    def loss(self, batch: Batch) -> Tensor:
        x = torch.cat([batch.obs[name] for name in self._read], dim=1)
        taken = self.choices.taken(batch.action)
        reward = (self.rewards(x) * taken).sum(dim=1) / self.choices.part_count
        losses = (reward - batch.reward).square()
        if self._predicted:
            change = torch.cat([batch.next_obs[name] - batch.obs[name] for name in self._predicted], dim=1)
            size = (average(change.square().mean(dim=0)) + _LEAST_VARIANCE).sqrt()
            losses = losses + (self.changes(torch.cat([x, taken], dim=1)) - change / size).square().mean(
                dim=1
            )
        return (batch.weight * losses).mean()
