"""The compiled update, held against the eager one; and what makes a learner stay eager."""

import random
import re
import runpy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from actors.worker import CollectRequest
from apex_plumbing.sections import ConfigError
from building import SOURCES, cores, planned
from learner.algorithms.dqn import DQN
from learner.compiling import rule
from learner.compiling.tracer import trace
from learner.execution import RunBudget
from learner.optimizer import Adam
from small_learners import learner_of, weights_after


class ReadsAValue(DQN):
    def update(self, batch):
        batch.reward.sum().item()
        return super().update(batch)


class MasksRows(DQN):
    def update(self, batch):
        priority, metrics = super().update(batch)
        return priority, metrics | {"good": batch.reward[batch.reward > 0.5].sum()}


class CountsInPython(DQN):
    calls = 0

    def update(self, batch):
        self.calls += 1
        return super().update(batch)


class DelaysItsStep(DQN):
    def update(self, batch):
        return super().update(batch) if self.updates % 2 else (batch.reward, {})


class ChangesLate(DQN):
    """Long after it was compiled and checked."""

    def __init__(self, *args):
        super().__init__(*args)
        self.bonus = 0.0

    def update(self, batch):
        return super().update(replace(batch, reward=batch.reward + self.bonus))

    def after_update(self):
        super().after_update()
        if self.updates == 10:
            self.bonus = 5.0


class DrawsFromNumpy(DQN):
    def update(self, batch):
        priority, metrics = super().update(batch)
        return priority, metrics | {"luck": batch.reward.mean() * np.random.random()}


class ChangesAClassDefault(DQN):
    bonus = 0.0

    def update(self, batch):
        return super().update(replace(batch, reward=batch.reward + self.bonus))

    def after_update(self):
        super().after_update()
        if self.updates == 10:
            self.bonus = 5.0


class ChangesAndChangesBack(DQN):
    """Within one block."""

    def __init__(self, *args):
        super().__init__(*args)
        self.extras = {"bonus": 0.0}

    def update(self, batch):
        return super().update(replace(batch, reward=batch.reward + self.extras["bonus"]))

    def after_update(self):
        super().after_update()
        self.extras["bonus"] = 5.0 * (self.updates == 10)


class RarelyActsOnADraw(DQN):
    def update(self, batch):
        return super().update(batch) if random.random() < 2 else None


class ReadsAList(DQN):
    def update(self, batch):
        return super().update(batch) if batch.reward.tolist() else None


class HoldsASparseTensor(DQN):
    def __init__(self, *args):
        super().__init__(*args)
        self.policy.links = torch.eye(8).to_sparse()

    def update(self, batch):
        return super().update(
            replace(batch, reward=torch.sparse.mm(self.policy.links, batch.reward[:, None])[:, 0])
        )


class NeedsAnEigenvalue(DQN):
    def update(self, batch):
        priority, metrics = super().update(batch)
        obs = batch.obs["obs"]
        return priority, metrics | {"spread": torch.linalg.eigvalsh(obs.T @ obs).max()}


class NotCapturable(DQN):
    capturable = False


@pytest.mark.parametrize(("algorithm", "cause"), [
    (ReadsAValue, "reads a tensor's value"),
    (MasksRows, "depends on a tensor's values"),
    (CountsInPython, "it changes `calls`"),
    (DelaysItsStep, "it reads `updates`"),
    (ChangesLate, "it reads `bonus`"),
    (ChangesAClassDefault, "it reads `bonus`"),
    (ChangesAndChangesBack, "it reads `extras`"),
    (DrawsFromNumpy, "it draws from `random` or `np.random`"),
    (RarelyActsOnADraw, "it draws from `random` or `np.random`"),
    (ReadsAList, "reads a tensor's value"),
    (HoldsASparseTensor, "sparse"),
    (NeedsAnEigenvalue, "lacks torch's operation aten._linalg_eigh"),
    (NotCapturable, "does not set `capturable = True`"),
])  # fmt: skip
def test_what_cannot_be_compiled_learns_eagerly_and_one_line_says_why(monkeypatch, algorithm, cause):
    execution, found = weights_after(learner_of(algorithm, monkeypatch))
    _, expected = weights_after(learner_of(algorithm, monkeypatch, compile=False))
    (line,) = execution.fallbacks
    assert not execution.compiled
    assert line.startswith("updates run eagerly, since") and cause in line
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-5, err_msg=name)


def test_when_compiling_is_required_the_cause_is_an_error(monkeypatch):
    with pytest.raises(ConfigError, match=r"learner.compile=true.*reads a tensor's value"):
        weights_after(learner_of(ReadsAValue, monkeypatch, compile=True))


def test_a_compiler_that_gets_the_maths_wrong_is_caught_and_leaves_no_trace(monkeypatch):
    from learner.compiling.xla.operations import OPERATIONS

    monkeypatch.setitem(OPERATIONS, "threshold_backward", lambda grad, x, threshold: grad)
    execution, found = weights_after(learner_of(DQN, monkeypatch))
    assert "gave another learnt state than the eager one" in execution.fallbacks[0]
    np.testing.assert_equal(found, weights_after(learner_of(DQN, monkeypatch, compile=False))[1])


class Busy(DQN):
    """Beside DQN, it trains a second network that is made of torch's common layers and losses."""

    def __init__(self, *args):
        super().__init__(*args)
        self.vector = nn.Sequential(
            *(nn.Linear(17, 16, bias=False), nn.BatchNorm1d(16), nn.GELU(), nn.Dropout(0.2)),
            *(nn.utils.parametrizations.weight_norm(nn.Linear(16, 16)), nn.SiLU(), nn.RMSNorm(16)),
        )
        self.image = nn.Sequential(
            *(nn.Conv2d(1, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.LeakyReLU(), nn.MaxPool2d(2)),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.ELU()),
        )
        self.actions, self.memory = nn.Embedding(18, 16), nn.GRUCell(4, 16)
        parts = nn.ModuleList([self.vector, self.image, self.actions, self.memory])
        self.second = torch.optim.AdamW(parts.parameters(), 1e-3, fused=True)
        self.parameters = list(parts.parameters())

    def update(self, batch):
        x = self.vector(batch.obs["obs"]) + self.actions(batch.action)
        x = self.memory(self.image(x.view(-1, 1, 4, 4)), x)
        heads = x[None, None]  # With four axes, torch takes its fused kernel.
        attended = nn.functional.scaled_dot_product_attention(heads, heads, heads)[0, 0]
        normal = torch.distributions.Normal(attended[:, :8], nn.functional.softplus(x[:, 8:]))
        choice = torch.distributions.Categorical(logits=x)
        loss = (
            nn.functional.cross_entropy(x, batch.action.clamp(max=15))
            + nn.functional.smooth_l1_loss(normal.rsample().sum(1), batch.reward)
            + nn.functional.binary_cross_entropy_with_logits(x[:, 0], batch.reward.clamp(0, 1))
            - choice.log_prob(choice.sample()).mean()
            + torch.einsum("bi,bj->ij", x, x).std()
            + x.sort(1).values.cumsum(1).logsumexp(1).mean()
        )
        self.second.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, 1.0)
        self.second.step()
        priority, metrics = super().update(batch)
        return priority, metrics | {"second_loss": loss, "a_float": 0.5}


@pytest.mark.slow
def test_a_users_algorithm_of_torchs_common_operations_compiles(monkeypatch):
    found = {}
    for switch in True, False:
        learner = learner_of(Busy, monkeypatch, compile=switch, algo={"lr": {0: 1e-3, 100: 0}})
        learner.train(8, 0)
        progress, _ = learner.train(8, 50)
        assert (progress.execution.compiled, progress.execution.fallbacks) == (switch, ())
        found[switch] = progress.metrics["default"], learner.training_state()["default"].state
    assert found[True][0] == pytest.approx(found[False][0], rel=1e-3)
    for name, values in found[False][1].items():
        np.testing.assert_allclose(found[True][1][name], values, atol=1e-4, rtol=1e-3, err_msg=name)


def test_a_block_of_updates_is_one_call_of_the_program_unless_a_target_is_copied_in_between(monkeypatch):
    from learner.compiling.xla.program import XlaProgram

    learner, calls, run = learner_of(DQN, monkeypatch, algo={"target_every": 22}), [], XlaProgram.run
    weights_after(learner, 16)
    monkeypatch.setattr(XlaProgram, "run", lambda *args: calls.append(args[2:]) or run(*args))
    weights_after(learner, 12)
    assert calls == [(0, 4), (0, 2), (2, 4), (0, 4)]


def test_large_products_in_bfloat16_stay_near_float32_and_small_ones_say_that_nothing_changed(monkeypatch):
    def losses(compile, precision, hidden):
        learner = learner_of(
            DQN, monkeypatch, compile, {"hidden": hidden}, precision=precision, batch_size=64
        )
        progress, _ = learner.train(12, 0)
        return progress.execution, progress.metrics["default"]["loss"]

    _, exact = losses(False, "float32", [256, 256])
    for switch in True, False:
        execution, loss = losses(switch, "bfloat16", [256, 256])
        assert (execution.compiled, execution.precision) == (switch, "bfloat16")
        assert loss != exact and loss == pytest.approx(exact, rel=0.02)
    execution, _ = losses(False, "bfloat16", [8])
    assert execution.precision == "float32"
    assert "learner.precision has no effect" in execution.fallbacks[-1]


def test_the_cost_of_an_update_counts_the_multiplications_of_both_passes():
    layer = nn.Linear(5, 3)
    optimizer = Adam(layer.parameters(), 0.1)
    tape, _ = trace(lambda inputs: optimizer.minimize(layer(inputs[0]).sum()) or {}, [torch.ones(7, 5)])
    cost = rule.cost_of(tape)
    assert (cost.products, cost.largest_product) == (2 * 7 * 5 * 3, 7 * 5 * 3)


SMALL = rule.Cost(steps=80, operations=80, products=1e7, convolutions=0, largest_product=2e6)


def test_auto_compiles_only_runs_that_are_long_enough_to_gain():
    assert rule.timing(SMALL, RunBudget(updates=100_000)).before == 0
    assert rule.timing(SMALL, RunBudget(updates=300)) is None
    assert rule.timing(SMALL, RunBudget(seconds=1)) is None
    assert rule.timing(SMALL, RunBudget(updates=100_000, may_stop_early=True)).before > 1000
    assert rule.timing(SMALL._replace(convolutions=1e10), RunBudget()) is None


def test_a_short_run_never_imports_the_compiler(monkeypatch):
    monkeypatch.setattr("learner.compiling.compilers.Xla.operations", None)
    _, worker, learner = cores(planned({"env.id": "CartPole-v1", "stop.env_steps": 1500}))
    worker.collect(CollectRequest(1200, np.zeros(16)), learner.train(0, 0)[1])
    progress, _ = learner.train(16, 0)
    assert (progress.updates, progress.may_compile, progress.execution.fallbacks) == (16, False, ())


@pytest.mark.parametrize(("name", "precision"), [("dqn", "bfloat16"), ("ppo", "float32")])
def test_auto_takes_bfloat16_only_to_compile_and_never_on_policy(monkeypatch, name, precision):
    monkeypatch.setattr("learner.compiling.compilers.Xla.gains_from_bfloat16", lambda *_: True)
    monkeypatch.setattr(rule, "timing", lambda cost, budget: rule.Timing(2, 100))
    settings = {
        "env.id": "CartPole-v1",
        "algo.name": name,
        "algo.hidden": [256, 256],
        "learner.batch_size": 256,
    }
    more = {"algo.epochs": 1, "algo.rollout": 16} if name == "ppo" else {"replay.warmup": 256}
    _, worker, learner = cores(planned(settings | more))
    monkeypatch.setattr("learner.compiling.compilers.Xla.program", lambda *_: None)
    seen, weights = [], learner.train(0, 0)[1]
    while len(seen) < 5:
        worker.collect(CollectRequest(256, np.zeros(16)), weights)
        progress, weights = learner.train(1, 0)
        seen += [progress.execution.precision] * progress.updates
    assert seen == ["float32"] * 4 + [precision]


class Scheduled(DQN):
    """It has one of torch's schedulers, and a parameter that its first update makes."""

    capturable = False
    offset = None

    def __init__(self, *args):
        super().__init__(*args)
        self.second = torch.optim.AdamW(self.online.parameters(), 1e-3)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.second, 0.5)

    def update(self, batch):
        if self.offset is None:
            self.offset = torch.zeros((), requires_grad=True)
        self.offset.data += torch.autograd.grad(self.offset, self.offset)[0]
        self.second.step()
        self.scheduler.step()
        return super().update(batch)


def test_a_scheduler_and_a_late_parameter_go_on_where_they_were(monkeypatch):
    first, second = (learner_of(Scheduled, monkeypatch, compile=False) for _ in range(2))
    first.train(3, 0)
    second.trainers["default"].restore(first.training_state()["default"])
    second.train(1, 0)
    algorithm = second.trainers["default"].algorithm
    assert (algorithm.scheduler.last_epoch, algorithm.offset.item()) == (4, 4)
    assert algorithm.second.param_groups[0]["lr"] == pytest.approx(1e-3 / 16)


def test_one_file_has_torchs_private_names_and_says_which_is_missing(monkeypatch):
    private = re.compile(r"\b(torch|aten)(\.\w+)*\._[a-zA-Z]")
    users = [path for path in SOURCES if private.search(path.read_text())]
    assert [path.name for path in users] == ["torch_private.py"]
    monkeypatch.delattr(torch, "_foreach_lerp_")
    with pytest.raises(ImportError, match=r"torch \S+ lacks a private name .*_foreach_lerp_"):
        runpy.run_path(users[0])
