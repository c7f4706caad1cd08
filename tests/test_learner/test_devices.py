"""The rules that keep a GPU busy, checked with one where there is one, and with stand-ins everywhere.

Nothing here needs Ray or Gymnasium.
"""

import copy
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from apex_plumbing.sections import ConfigError
from learner.compiling import cuda_graph
from learner.compiling.compilers import CudaGraphs
from learner.devices.hardware import choose_hardware
from learner.devices.transfer import CheckedTransfer, Transfer
from learner.feeds.block import Block
from learner.settings import LearnerSettings
from learner.sharing.group import ConnectedGroup, Membership
from learner.staging import Staged
from synthetic import ATARI, CONTINUOUS, DISCRETE, fed_learner

SMALL = {"hidden": [8], "lr": {0: 1e-3, 4: 0}, "max_grad_norm": 1}
CASES = {
    "dqn": (ATARI, SMALL | {"name": "dqn", "target_every": 2}),
    "r2d2": (DISCRETE, SMALL | {"name": "r2d2", "lstm": 4, "length": 4, "target_every": 2}),
    "sac": (CONTINUOUS, SMALL | {"name": "sac"}),
    "xqc": (CONTINUOUS, SMALL | {"name": "xqc", "bins": 5}),
    "mdqn": (DISCRETE, SMALL | {"name": "mdqn", "target_every": 2}),
}
every_case = pytest.mark.parametrize("case", CASES)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def learner(case, **options):
    return fed_learner(
        *CASES[case], steps=500, **{"batch_size": 9, "device": "cpu", "compile": False} | options
    )


def trained(learner):
    for call in range(4):
        _, weights = learner.train(3, call)
    return weights["default"].arrays


def execution(learner):
    return learner.train(0, 0)[0].execution


def distance(some, others):
    """Between two sets of weights. The normaliser's statistics would drown them."""
    names = [name for name in some if not name.startswith("preprocess")]
    return np.linalg.norm(np.concatenate([(some[name] - others[name]).ravel() for name in names]))


class NoHostSync(TorchDispatchMode):
    """Fails on an operation that reads values, or mixes devices. Meta tensors stand in for a GPU's."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert all(arg.is_meta for arg in tree_leaves((args, kwargs)) if torch.is_tensor(arg)), operation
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
    return Block({"default": columns}, block.weight), PPO, PPO.Settings(lstm=4, length=2), CONTINUOUS


def first_batch(block, policy, transfer):
    staged = Staged(block, {"default": policy}, transfer, False)
    return staged.batch("default", [values[0] for values in staged.tensors()])


@pytest.mark.parametrize("case", [*CASES, "ppo"])
def test_an_update_never_leaves_the_device(case):
    block, kind, settings, spec = block_for(case)
    policy = kind.Policy(spec, settings).to("meta")
    with torch.device("meta"):
        algorithm = kind(policy, settings, None)
    batch = first_batch(block, policy, Transfer(torch.device("meta")))
    with NoHostSync():
        priority, metrics = algorithm.update(batch)
        algorithm.after_update()
    assert priority.shape == (9,) if block.prioritized else priority is None
    assert all(value.is_meta and value.shape == () for value in metrics.values())


def test_frames_reach_the_device_as_bytes_and_become_floats_there():
    block, kind, settings, spec = block_for("dqn")
    policy, moved = kind.Policy(spec, settings).to("meta"), []

    class Fake(Transfer):
        def to_device(self, values):
            moved.append(values)
            return torch.empty(values.shape, dtype=torch.from_numpy(values).dtype, device=self.device)

    with FakeTensorMode(allow_non_fake_inputs=True):  # The policy's buffers are real.
        batch = first_batch(block, policy, Fake(torch.device("meta")))
    assert (batch.obs["obs"].dtype, batch.obs["obs"].shape) == (torch.float32, (9, 4, 84, 84))
    assert sum(values.nbytes for values in moved) < 9 * (2 * 4 * 84 * 84 + 100)


def storages(tree):
    return {leaf.untyped_storage().data_ptr() for leaf in tree_leaves(tree) if torch.is_tensor(leaf)}


class FakeGraph(TorchDispatchMode):
    """A graph for the CPU. Like CUDA's, it repeats operations on the same tensors, and none of the Python."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "a graph cannot read a value"
        result = operation(*args, **(kwargs or {}))
        # In inference mode, `flatten` and `reshape` come whole, and are called views even where they copy.
        is_view = operation.is_view and storages(result) <= storages(args)
        if not is_view and torch.Tag.inplace_view not in operation.tags:
            self.steps.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        with torch.inference_mode(), torch.enable_grad():
            for operation, args, kwargs, result in self.steps:
                with torch.no_grad():
                    new = operation(*args, **kwargs)
                for old, fresh in zip(tree_leaves(result), tree_leaves(new), strict=True):
                    if torch.is_tensor(old) and old.data_ptr() != fresh.data_ptr():
                        old.data.copy_(fresh)


def with_graphs(case, monkeypatch, capture):
    """A learner on the CPU that takes a GPU's way, with `capture` in place of CUDA's."""
    with monkeypatch.context() as patch:
        patch.setattr("learner.devices.hardware.Xla", lambda *args, **kwargs: CudaGraphs())
        graphed = learner(case, compile="auto")
    monkeypatch.setattr(cuda_graph, "capture", capture)
    return graphed


@every_case
def test_a_recorded_update_learns_what_the_eager_one_does(case, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # Its LSTM keeps state of its own.
    tape = FakeGraph()

    def capture(work, generators):
        trainer = graphed.trainers["default"]
        before = copy.deepcopy(trainer.training_state())
        with tape:
            outcome = work()
        trainer.restore(before)  # Recording on CUDA runs nothing.
        return tape.replay, outcome

    graphed = with_graphs(case, monkeypatch, capture)
    found, expected = trained(graphed), trained(learner(case))
    assert (execution(graphed).compiled, execution(graphed).fallbacks) == (True, ())
    for name, values in expected.items():
        assert found[name] == pytest.approx(values, abs=1e-5), name


def failing_capture(work, generators):
    raise RuntimeError("operation not permitted when stream is capturing")


def idle_capture(work, generators):
    return lambda: None, [torch.zeros(())] * 6


@pytest.mark.parametrize(
    ("capture", "cause"),
    [(failing_capture, "stream is capturing"), (idle_capture, "gave another metric loss")],
)
def test_a_graph_that_fails_or_is_wrong_costs_nothing_but_time(monkeypatch, capture, cause):
    graphed = with_graphs("sac", monkeypatch, capture)
    np.testing.assert_equal(trained(graphed), trained(learner("sac")))
    assert cause in execution(graphed).fallbacks[0]


class Garbling(Transfer):
    def to_device(self, values):
        return super().to_device(values + 1)


class OutOfPinnedMemory(Transfer):
    def allocate(self, shape, dtype):
        raise RuntimeError("CUDA error: out of memory")


@pytest.mark.parametrize(("faster", "cause"), [(Garbling, "arrived changed"), (OutOfPinnedMemory, "memory")])
def test_a_faster_copy_that_fails_or_is_wrong_gives_way_to_the_plain_one(faster, cause):
    transfer = CheckedTransfer(torch.device("cpu"), faster)
    values = transfer.allocate((3,), np.float32)
    values[:] = 4
    assert [transfer.to_device(values).tolist() for _ in range(2)] == [[4, 4, 4]] * 2
    (line,) = transfer.fallbacks
    assert cause in line


def test_blocks_are_merged_straight_into_the_transfers_memory(monkeypatch):
    given = []
    monkeypatch.setattr(Transfer, "allocate", lambda _, *form: given.append(np.empty(*form)) or given[-1])
    (block,) = learner("dqn")._feed.next({}, {})
    for values in block.columns["default"]["now:obs"], block.frames["default"]["obs"]:
        assert any(np.shares_memory(values, memory) for memory in given)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot use a GPU")
def test_a_gpu_that_ray_counts_and_torch_cannot_use_is_named():
    (line,) = choose_hardware(LearnerSettings(), 1, gpu_reserved=True).fallbacks
    assert line.startswith("the learner runs on the CPU, since torch")
    assert choose_hardware(LearnerSettings(), 1, gpu_reserved=False).fallbacks == ()
    with pytest.raises(ConfigError, match=r"learner\.device=cuda, but torch"):
        choose_hardware(LearnerSettings(device="cuda"), 1, gpu_reserved=True)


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
    stats = source._links._links[0].shard.call("stats").result(10)
    updated = [n for series, n in stats.items() if series.name == "replay_priority_updates_total"]
    assert (len(blocks), updated) == (fetched, [4 * 9])


def test_the_learner_and_its_benchmark_need_no_ray_or_gymnasium():
    script = "import sys, learner_speed; print({'ray', 'gymnasium'} & set(sys.modules))"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", script], env=env, capture_output=True, text=True, timeout=100
    )
    assert done.stdout == "set()\n", done.stderr


@needs_gpu
@every_case
def test_a_cuda_graph_learns_what_eager_cuda_does(case):
    graphed, eager = (learner(case, device="cuda", compile=how) for how in ("auto", False))
    found, expected = trained(graphed), trained(eager)
    assert (execution(graphed).compiled, execution(graphed).fallbacks) == (True, ())
    assert distance(found, expected) < 0.05 * distance(
        learner(case).train(0, 0)[1]["default"].arrays, expected
    )


@needs_gpu
def test_a_capture_that_really_fails_leaves_cuda_usable(monkeypatch):
    capture = cuda_graph.capture
    monkeypatch.setattr(
        cuda_graph, "capture", lambda work, generators: capture(lambda: work()[0].item(), generators)
    )
    graphed = learner("sac", device="cuda", compile="auto")
    stream = torch.cuda.current_stream()
    assert all(np.isfinite(values).all() for values in trained(graphed).values())
    assert "updates run eagerly" in execution(graphed).fallbacks[0]
    assert torch.cuda.current_stream() == stream

    def bytes_in_use():
        graphed.train(20, 0)
        return torch.cuda.memory_stats()["active_bytes.all.current"]

    before = bytes_in_use()
    assert bytes_in_use() - before < 20_000  # Each block that is never freed would add 4 kB.
    assert torch.rand(2, device="cuda").isfinite().all()


@needs_gpu
def test_a_pinned_transfer_gives_the_same_batches(monkeypatch):
    monkeypatch.setattr(Transfer, "lag", 1)  # Or the pinned one's statistics would be a block ahead.
    found, expected = (trained(learner("sac", device="cuda", pinned=pinned)) for pinned in (True, False))
    for name, values in expected.items():
        assert found[name] == pytest.approx(values, abs=1e-5), name


@needs_gpu
@every_case
def test_what_was_learnt_on_cuda_goes_on_without_it(case):
    on_gpu, on_cpu = (
        learner(case, device="cuda", pinned=True, compile="auto", precision="tf32"),
        learner(case),
    )
    weights = trained(on_gpu)
    on_cpu.trainers["default"].restore(on_gpu.training_state()["default"])
    np.testing.assert_equal(on_cpu.train(0, 0)[1]["default"].arrays, weights)
    assert on_cpu.train(1, 0)[0].versions == {"default": 13}


@needs_gpu
def test_a_group_of_one_exchanges_its_tensors_through_nccl():
    """NCCL refuses two learners on one GPU."""
    store = torch.distributed.HashStore
    place = SimpleNamespace(own_address=lambda: "127.0.0.1", store=store, leave=lambda: None)
    group = ConnectedGroup(Membership(0, 1, place), torch.device("cuda"))
    values = torch.arange(3.0, device="cuda")
    assert isinstance(group._tensors, torch.distributed.ProcessGroupNCCL)
    assert group.average_gradients([values])[0].tolist() == group.gathered(values)[0].tolist() == [0, 1, 2]
