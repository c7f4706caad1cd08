"""The rules that keep a GPU busy, checked with one where there is one, and with stand-ins everywhere.

Nothing here needs Ray or Gymnasium.
"""

import copy
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from learner.block import Block
from learner.graph import GraphedUpdate
from learner.staging import to_batches
from learner.transfer import Transfer
from synthetic import ATARI, CONTINUOUS, DISCRETE, fed_learner

SMALL = {"hidden": [8], "lr_schedule": "linear", "max_grad_norm": 1}
CASES = {
    "dqn": (ATARI, SMALL | {"name": "dqn", "target_every": 2}),
    "r2d2": (DISCRETE, SMALL | {"name": "r2d2", "lstm": 4, "length": 4, "target_every": 2}),
    "sac": (CONTINUOUS, SMALL | {"name": "sac"}),
}
every_case = pytest.mark.parametrize("case", CASES)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def learner(case, **options):
    return fed_learner(*CASES[case], steps=500, **{"batch_size": 9, "device": "cpu"} | options)


def trained(learner):
    for call in range(4):
        _, weights = learner.train(3, call / 4)
    return weights["default"].arrays


def distance(some, others):
    """Between two sets of weights. The normaliser's statistics would drown them."""
    names = [name for name in some if not name.startswith("preprocess")]
    return np.linalg.norm(np.concatenate([(some[name] - others[name]).ravel() for name in names]))


class NoHostSync(TorchDispatchMode):
    """Fails on an operation that reads values, or mixes devices. Meta tensors stand in for a GPU's."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert all(one.is_meta for one in tree_leaves((args, kwargs)) if torch.is_tensor(one)), operation
        return operation(*args, **(kwargs or {}))


def block_for(case):
    """PPO's is SAC's, with the columns that only it has."""
    source = learner("sac" if case == "ppo" else case)
    (block,), trainer = source._feed.next({}, {}), source.trainers["default"]
    if case != "ppo":
        return block, type(trainer.algorithm), trainer.algorithm.settings, trainer.policy.views.spec
    from learner.algorithms.ppo import PPO

    more = {"continues": np.ones((1, 9), bool), "now:note:log_prob": np.zeros((1, 9), np.float32)}
    columns = block.columns["default"] | more | {"state": np.zeros((1, 9, 8), np.float32)}
    return Block(0, {"default": columns}, block.weight), PPO, PPO.Settings(lstm=4, length=2), CONTINUOUS


@pytest.mark.parametrize("case", [*CASES, "ppo"])
def test_an_update_never_leaves_the_device(case):
    block, kind, settings, spec = block_for(case)
    policy = kind.Policy(spec, settings).to("meta")
    with torch.device("meta"):
        algorithm = kind(policy, settings, None)
    batch = to_batches(block, {"default": policy}, Transfer(torch.device("meta")), False)[0]["default"]
    with NoHostSync():
        priority, metrics = algorithm.update(batch)
        algorithm.after_update()
    assert priority.shape == (9,) if block.prioritized else priority is None
    assert all(value.is_meta and value.shape == () for value in metrics.values())


def test_frames_reach_the_device_as_bytes_and_become_floats_there():
    block, kind, settings, spec = block_for("dqn")
    policy, moved = kind.Policy(spec, settings), []

    class Fake(Transfer):
        def to_device(self, values):
            moved.append(values)
            return torch.empty(values.shape, dtype=torch.from_numpy(values).dtype, device=self.device)

    with FakeTensorMode():
        batch = to_batches(block, {"default": policy}, Fake(torch.device("meta")), False)[0]["default"]
    assert (batch.obs["obs"].dtype, batch.obs["obs"].shape) == (torch.float32, (9, 4, 84, 84))
    assert sum(values.nbytes for values in moved) < 9 * (2 * 4 * 84 * 84 + 100)


class Tape(TorchDispatchMode):
    """A graph for the CPU. Like CUDA's, it repeats operations on the same tensors, and none of the Python."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "a graph cannot read a value"
        result = operation(*args, **(kwargs or {}))
        if not operation.is_view and torch.Tag.inplace_view not in operation.tags:
            self.steps.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        with torch.inference_mode(), torch.enable_grad():
            for operation, args, kwargs, result in self.steps:
                with torch.no_grad():
                    new = operation(*args, **kwargs)
                for old, one in zip(tree_leaves(result), tree_leaves(new), strict=True):
                    if torch.is_tensor(old) and old.data_ptr() != one.data_ptr():
                        old.data.copy_(one)


@every_case
def test_a_recorded_update_learns_what_the_eager_one_does(case, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # Its LSTM keeps state of its own.
    graphed, tape = learner(case), Tape()
    trainer = graphed.trainers["default"]

    def record(work, rng):
        before = copy.deepcopy(trainer.learnt())
        with tape:
            outcome = work()
        trainer.restore(before)  # Recording on CUDA runs nothing.
        return tape.replay, outcome

    trainer._update = GraphedUpdate(trainer.algorithm, record)
    found, expected = trained(graphed), trained(learner(case))
    assert len(tape.steps) > 20
    for name, values in expected.items():
        assert found[name] == pytest.approx(values, abs=1e-5), name


def test_an_update_that_cannot_be_recorded_stays_eager_with_a_warning():
    def record(work, rng):
        raise RuntimeError("it reads a value")

    graphed = learner("sac")
    graphed.trainers["default"]._update = GraphedUpdate(graphed.trainers["default"].algorithm, record)
    with pytest.warns(UserWarning, match="stays eager, since it reads a value"):
        np.testing.assert_equal(trained(graphed), trained(learner("sac")))


@pytest.mark.parametrize(("lag", "fetched"), [(0, 5), (1, 6)])
def test_an_overlapped_transfer_fetches_before_a_call_ends_and_so_has_one_more_block_out(
    monkeypatch, lag, fetched
):
    monkeypatch.setattr(Transfer, "lag", lag)
    source, blocks = learner("dqn"), []
    fetch = source._feed.next
    source._feed.next = lambda *args: blocks.append(fetch(*args)) or blocks[-1]
    for _ in range(5):
        assert source.train(1, 0)[0].updates == 1
    stats = source._links._shards[0].call("stats").result(10)
    updated = [one for series, one in stats.items() if series.name == "replay_priority_updates_total"]
    assert (len(blocks), updated) == (fetched, [4 * 9])


def test_the_learner_and_its_benchmark_need_no_ray_or_gymnasium():
    script = "import sys, learner_speed; print({'ray', 'gymnasium'} & set(sys.modules))"
    root = Path(__file__).parents[2]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(root / "src"), str(root / "benchmarks")])}
    done = subprocess.run(
        [sys.executable, "-c", script], env=env, capture_output=True, text=True, timeout=100
    )
    assert done.stdout == "set()\n", done.stderr


@needs_gpu
@every_case
def test_a_cuda_graph_learns_what_eager_cuda_does(case, recwarn):
    found, expected = (trained(learner(case, device="cuda", cuda_graph=graph)) for graph in (True, False))
    assert not [one for one in recwarn if "stays eager" in str(one.message)]
    assert distance(found, expected) < 0.05 * distance(
        learner(case).train(0, 0)[1]["default"].arrays, expected
    )


@needs_gpu
def test_a_capture_that_really_fails_leaves_cuda_usable():
    graphed = learner("sac", device="cuda", cuda_graph=True)
    algorithm, stream = graphed.trainers["default"].algorithm, torch.cuda.current_stream()
    update = algorithm.update
    algorithm.update = lambda batch: (batch.reward.sum().item(), update(batch))[1]
    with pytest.warns(UserWarning, match="stays eager"):
        assert all(np.isfinite(values).all() for values in trained(graphed).values())
    assert torch.cuda.current_stream() == stream


@needs_gpu
def test_a_pinned_transfer_gives_the_same_batches():
    found, expected = (trained(learner("sac", device="cuda", pinned=pinned)) for pinned in (True, False))
    for name, values in expected.items():
        assert found[name] == pytest.approx(values, abs=1e-5), name


@needs_gpu
@every_case
def test_what_was_learnt_on_cuda_goes_on_without_it(case):
    on_gpu, on_cpu = learner(case, device="cuda", pinned=True, cuda_graph=True, tf32=True), learner(case)
    weights = trained(on_gpu)
    on_cpu.trainers["default"].restore(on_gpu.learnt()["default"])
    np.testing.assert_equal(on_cpu.train(0, 0)[1]["default"].arrays, weights)
    assert on_cpu.train(1, 0)[0].versions == {"default": 13}
