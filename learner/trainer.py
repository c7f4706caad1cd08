"""One policy, with the algorithm that trains it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from apex_plumbing.schedule import Schedule
from apex_plumbing.sections import ConfigError
from learner.algorithm import Algorithm
from learner.compiling.compilers import Compiler
from learner.compiling.updater import Results, Updater
from learner.member_trainer import MemberTrainer
from learner.networks.cost_penalty import CostPenalty
from learner.policy import reward_scale_of
from learner.schedule import StepSizes
from learner.settings import AlgoSettings, LearnerSettings
from learner.sharing.group import Group
from learner.sharing.split import Split, under
from learner.staging import Staged
from learner.state import State
from replay_service.data.costs import Overrun
from replay_service.data.seen_rewards import SeenRewards
from replay_service.data.spec import Columns, Spec, group
from replay_service.messages import Weights

# Among an update's results.
_PRIORITY = "priority"
_METRIC = "metric "

_PENALTY = "cost penalty/"  # Before its arrays in a `TrainingState`. No attribute can have this name.
_MEMBERS = "deep exploration/"  # Likewise.

_DRIFT_CHECKS = 20  # After so many calls, several learners are trusted to stay alike.
_COMPARED = 64  # Values of each parameter.


class TrainingState(NamedTuple):
    """All that lets a policy's training go on: its weights, and its algorithm's `State`."""

    weights: Weights
    state: Columns


class Trainer:
    def __init__(
        self,
        algorithm: type[Algorithm],
        spec: Spec,
        settings: AlgoSettings,
        options: LearnerSettings,
        device: torch.device,
        compiler: Compiler | None,
        seed: int,
        group: Group,
    ) -> None:
        lr = settings.lr
        settings = settings.at_start()
        self._group = group
        self._checks_left = _DRIFT_CHECKS
        self._checked_version = 0
        self._has_whole_batches = group.size == 1 or settings.split_unit().minibatch_key is not None
        self.policy = algorithm.Policy(spec, settings).to(device)
        self.version = 0
        rng = torch.Generator(device).manual_seed(seed)
        with device:
            self.algorithm = algorithm(self.policy, settings, rng)
        self.updater = Updater(self.algorithm, compiler, options.compile is True, options.precision)
        if compiler and not algorithm.capturable:
            self.updater.give_up(f"{settings.name} does not set `capturable = True`")
        self._state = State(self.algorithm)
        self._refuse_other_optimizers()
        self._step_sizes = None
        if isinstance(lr, Schedule):
            self._step_sizes = StepSizes(lr, self._state.parts(), settings.name)
        self._metrics: defaultdict[str, list[Tensor]] = defaultdict(list)
        self._reward_scale = reward_scale_of(self.policy)
        self._seen: dict[str, SeenRewards] = {}
        self._penalty = CostPenalty(spec.costs, settings.window()).to(device) if spec.costs else None
        self.members = MemberTrainer(self.policy, settings, device, compiler, seed)

    def schedule(self, env_steps: int) -> None:
        if self._step_sizes:
            self._step_sizes.advance(env_steps)

    def follow(self, overrun: Overrun) -> None:
        assert self._penalty is not None
        self._penalty.follow(overrun)

    def prepare_rewards(self, name: str, staged: Staged) -> None:
        """Measure a new block's rewards, and take its costs off them."""
        seen = staged.block.rewards.get(name, {})
        news = {column: found for column, found in seen.items() if found != self._seen.get(column)}
        self._seen = seen
        reward, n_step, weight = staged.rewards(name)
        if self._reward_scale:
            self._reward_scale.observe(reward, n_step, weight, news.get("reward"))
        if self._penalty:
            self._penalty.observe(reward, staged.costs(name, self._penalty.keys), n_step, weight, news)
        self.take_costs_off(name, staged)

    def take_costs_off(self, name: str, staged: Staged) -> None:
        """A second reading of a block needs only this, since the first has been measured."""
        if self._penalty:
            reward, n_step, _ = staged.rewards(name)
            costs = staged.costs(name, self._penalty.keys)
            staged.replace_rewards(name, self._penalty.penalised(reward, costs, n_step))

    def train_members(self, name: str, staged: Staged, start: int, stop: int) -> None:
        for key, values in self.members.train(name, staged, start, stop):
            self._metrics[key].append(values)

    def train(self, name: str, staged: Staged, start: int, stop: int) -> Tensor | None:
        """Update on batches `start` to `stop`. If they are prioritized, return [updates, items * slots]."""
        filled = staged.weights[name] > 0
        block = staged.tensors()
        results: list[Results] = []
        while start < stop:
            if staged.has_gaps(name):
                results.append(self._with_gaps(name, staged, filled[start], start))
                start += 1
            else:
                may_make_parts = self._state.has_late_parts and not self.updater.is_compiled
                end = start + 1 if may_make_parts else stop
                results += self.updater.run(partial(self._update, name, staged, None), block, start, end)
                self.version += end - start
                start = end
            self._state.restore_late_parts()
        for found in results:
            for key in found.keys() - {_PRIORITY}:
                self._metrics[key.removeprefix(_METRIC)].append(found[key])
        return torch.cat([found[_PRIORITY] for found in results]) if staged.block.prioritized else None

    def metrics(self) -> dict[str, float]:
        """The means over the updates since the last call."""
        means = {name: float(torch.cat(values).mean()) for name, values in sorted(self._metrics.items())}
        self._metrics.clear()
        if self._group.size > 1:
            means = self._over_learners(means)
        self.refuse_non_finite(means)
        if means and self._reward_scale:
            means["wild_rewards"] = float(self._reward_scale.level.wild)
        if means and self._penalty:
            means |= self._penalty.metrics()
        return means | ({"lr": self._step_sizes.lr} if self._step_sizes else {})

    def weights(self) -> Weights:
        weights = self.policy.weights(self.version)
        self.refuse_non_finite(weights.arrays)
        return weights

    def for_workers(self) -> Weights:
        return replace(self.weights(), members=self.members.weights())

    def training_state(self) -> TrainingState:
        state = self._state.capture()
        for key, tensor in self._penalty.state_dict().items() if self._penalty else ():
            state[_PENALTY + key] = tensor.to("cpu", copy=True).numpy()
        state |= {_MEMBERS + key: part for key, part in self.members.state().items()}
        # An algorithm may keep an infinity, such as the first value of a minimum.
        self.refuse_non_finite({name: part for name, part in state.items() if np.isnan(part).any()})
        return TrainingState(self.weights(), state)

    def restore(self, saved: TrainingState) -> None:
        self.policy.load(saved.weights)
        beside = (_PENALTY, _MEMBERS)
        self._state.restore({key: part for key, part in saved.state.items() if not key.startswith(beside)})
        self.members.restore(group(saved.state, _MEMBERS))
        if self._penalty and (arrays := group(saved.state, _PENALTY)):  # A warm start has none.
            self._penalty.load_state_dict({key: torch.tensor(part) for key, part in arrays.items()})
        self.version = saved.weights.version

    def refuse_non_finite(self, values: Mapping[str, float | np.ndarray]) -> None:
        for name, value in values.items():
            if not np.isfinite(value).all():
                raise FloatingPointError(
                    f"{name} is not finite by update {self.version}; try a lower algo.lr"
                )

    def _update(self, name: str, staged: Staged, filled: np.ndarray | None, row: Sequence[Tensor]) -> Results:
        """The function that is traced: from a row of a block's tensors to tensors by name."""
        split = Split(self._group)
        if not self._has_whole_batches and filled is None:
            split = split.of(*staged.block.parts)
        batch = staged.batch(name, row, filled, split)
        with under(split):
            priorities, metrics = self.algorithm.update(batch)
        results = {_METRIC + key: _scalar(key, value, batch.weight) for key, value in metrics.items()}
        if not batch.prioritized:
            return results
        if priorities is None or priorities.shape != batch.weight.shape:
            raise ValueError("under prioritized replay, update returns one priority a sample")
        return results | {_PRIORITY: split.joined(priorities.detach())}

    def refuse_drift(self) -> None:
        """Learners that drift apart soon differ by far more than rounding, which builds up only late."""
        if self._group.size == 1 or not self._checks_left or self.version == self._checked_version:
            return
        self._checks_left -= 1
        self._checked_version = self.version
        self._refuse_other_optimizers()
        own = self._some_weights()
        for name, leaders in self._group.from_leader(lambda: own).items():
            if name not in own or not np.allclose(own[name], leaders, rtol=1e-4, atol=1e-5, equal_nan=True):
                raise ConfigError(
                    f"the learners no longer have the same `{name}`. With learner.count={self._group.size}, "
                    "make every module in __init__, and change weights only through apex.Adam"
                )

    def _some_weights(self) -> dict[str, list[float]]:
        modules = {"policy": self.policy} | self._state.parts()
        return {
            f"{name}.{path}": parameter.detach().flatten()[:_COMPARED].tolist()
            for name, module in modules.items()
            if isinstance(module, torch.nn.Module)
            for path, parameter in module.named_parameters()
        }

    def _refuse_other_optimizers(self) -> None:
        """Each learner would step on its own share, and they would drift apart."""
        if self._group.size == 1:
            return
        for name, part in self._state.parts().items():
            if isinstance(part, torch.optim.Optimizer):
                raise ConfigError(
                    f"learner.count={self._group.size} cannot average the gradients of `{name}`, which is a "
                    f"{type(part).__name__} of torch.optim; use apex.Adam, or learner.count=1"
                )

    def _over_learners(self, means: dict[str, float]) -> dict[str, float]:
        leaders = self._group.from_leader(lambda: means)
        if not leaders:
            return {}
        own = [means.get(name, value) for name, value in leaders.items()]
        averaged = self._group.average(torch.tensor(own, device=self.algorithm.rng.device))
        return dict(zip(leaders, averaged.tolist(), strict=True))

    def _with_gaps(self, name: str, staged: Staged, filled: np.ndarray, index: int) -> Results:
        """One update under synchronized sampling, on the slots whose agents acted."""
        row = [values[index] for values in staged.tensors()]
        priorities = torch.zeros(1, len(filled), device=row[0].device)
        if not filled.any():
            return {_PRIORITY: priorities}
        results = self.updater.run_eagerly(
            partial(self._update, name, staged, None if filled.all() else filled), row
        )
        self.version += 1
        if _PRIORITY in results:
            priorities[:, np.flatnonzero(filled)] = results[_PRIORITY].float()
        return results | {_PRIORITY: priorities}


def _scalar(name: str, value: Any, beside: Tensor) -> Tensor:
    """A metric as one float on the batch's device."""
    if isinstance(value, Tensor):
        value = value.detach().to(beside.device, torch.float32)
        return value.mean() if value.ndim else value
    try:
        return beside.new_full((), float(np.mean(value)))
    except (TypeError, ValueError):
        raise ValueError(f"the metric {name!r} should be a number, and is {value!r:.80}") from None
