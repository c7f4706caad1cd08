"""What only a GPU or NCCL would show, with stand-ins. Tensors on torch's meta device play a GPU's."""

import gc
import os
import warnings
import weakref
from types import SimpleNamespace

import psutil
import pytest
import torch
import torch.distributed as dist

from apex_plumbing.sections import ConfigError
from learner.compiling import cuda_graph
from learner.compiling.capturable import refuse_uncapturable
from learner.compiling.compilers import CudaGraphs
from learner.compiling.tape import CannotCompile
from learner.compiling.tracer import trace
from learner.devices.hardware import choose_hardware
from learner.devices.process_state import tuned
from learner.settings import LearnerSettings
from learner.sharing import group
from learner.sharing.nccl import nccl_on

ON_CPU = torch.tensor(0.5)


def tape_of(function, device):
    return trace(lambda inputs: {"y": function(inputs[0])}, [torch.ones(4, device=device)])[0]


def assigned(x, index, value):
    x[index] = value
    return x


@pytest.mark.parametrize(("device", "function", "cause"), [
    ("meta", lambda x: x * ON_CPU, "a tensor on the CPU"),
    ("meta", lambda x: x * torch.rand(()), "a tensor on the CPU"),
    ("meta", lambda x: x * torch.tensor([1.0, 2, 3, 4]).to(x.device), "a tensor on the CPU"),
    ("meta", lambda x: x * torch.tensor(2.0).to(x.device), "a tensor on the CPU"),
    ("meta", lambda x: x[torch.arange(2)], "a tensor on the CPU"),
    ("cpu", lambda x: x * torch.tensor(2.0, device=x.device), "torch.tensor"),
    ("cpu", lambda x: x[0] * torch.tensor([2.0] * 20_000, device=x.device), "torch.tensor"),
    ("cpu", lambda x: x[[0, 2]], "torch.tensor"),
    ("cpu", lambda x: torch.distributions.Normal(x, x).sample(), "use rsample"),
    ("cpu", lambda x: assigned(x, x > 0, x.sum()), "use torch.where"),
    ("cpu", lambda x: torch.linalg.inv(x.diag()), "waits for the GPU"),
])  # fmt: skip
def test_what_a_cuda_graph_cannot_hold_is_refused_before_any_capture(monkeypatch, device, function, cause):
    monkeypatch.setattr(cuda_graph, "capture", lambda *_: pytest.fail("it was captured"))
    with pytest.raises(CannotCompile, match=cause):
        CudaGraphs().program(tape_of(function, device), None, [torch.ones(1, 4)])


@pytest.mark.parametrize("function", [
    lambda x: torch.where(x > 0, 2 * x, 0.0).clamp(max=1),
    lambda x: x * torch.tensor(2.0),
    lambda x: torch.distributions.Normal(x, x).rsample(),
])  # fmt: skip
def test_fixed_numbers_and_the_gpus_own_random_ones_may_go_into_a_graph(function):
    tape = tape_of(function, "meta")
    refuse_uncapturable(tape)
    assert tape.steps and tape.problem is None


@pytest.mark.parametrize(("tf32", "precision"), [(False, "ieee"), (True, "tf32")])
def test_products_convolutions_and_lstms_all_follow_the_tf32_key(tf32, precision):
    switches = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
    before = [switch.fp32_precision for switch in switches]
    with tuned(1, tf32):
        assert [switch.fp32_precision for switch in switches] == [precision] * 3
    assert [switch.fp32_precision for switch in switches] == before
    assert torch.backends.cudnn.allow_tf32  # It raises if the switches were left at odds with it.


def old_driver():
    warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
    return False


def old_card(*args, **kwargs):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device")


@pytest.mark.parametrize(("is_available", "cause"), [(old_driver, "too old"), (lambda: True, "no kernel")])
@pytest.mark.parametrize("build", ["13.0", "12.6"])
def test_an_old_card_or_driver_is_told_of_the_build_that_runs_on_it(monkeypatch, is_available, cause, build):
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(torch, "ones", old_card)
    (line,) = choose_hardware(LearnerSettings(), 1, gpu_reserved=False).fallbacks
    assert cause in line and ("cu126" in line) == (build != "12.6")


@pytest.fixture
def nccl(monkeypatch):
    """In NCCL's place is the value that it would find in its variable. Nothing opens a socket."""
    addresses = {"lo": "127.0.0.1", "eth1": "192.0.2.1", "eth10": "192.0.2.10"}
    interfaces = {name: [SimpleNamespace(address=address)] for name, address in addresses.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    monkeypatch.setattr(dist, "ProcessGroupNCCL", lambda *_: os.environ["NCCL_SOCKET_IFNAME"], raising=False)
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "")


@pytest.mark.parametrize(("address", "given", "expected"), [
    ("127.0.0.1", "", "=lo"),
    ("127.0.0.1", "^docker0,lo", "=lo"),
    ("192.0.2.1", "", "=eth1"),
    ("192.0.2.1", "ib0", "ib0"),
])  # fmt: skip
def test_nccl_listens_on_the_interface_of_our_own_address(nccl, monkeypatch, address, given, expected):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", given)
    assert nccl_on(address, dist.HashStore(), 0, 2, group.TIMEOUT) == expected


def test_nccl_never_picks_an_interface_by_itself(nccl):
    with pytest.raises(ConfigError, match=r"192\.0\.2\.7.*NCCL_SOCKET_IFNAME"):
        nccl_on("192.0.2.7", dist.HashStore(), 0, 2, group.TIMEOUT)


def test_a_group_on_gpus_uses_loopback_and_keeps_its_store_for_as_long_as_it_lives(nccl, monkeypatch):
    class PythonStore(dist.Store):
        def __init__(self):
            super().__init__()
            stores.append(weakref.ref(self))

    stores = []
    monkeypatch.setattr(group, "gloo_on", lambda *_: None)
    monkeypatch.setattr(group.ConnectedGroup, "gathered", lambda _, own: [own, own])
    monkeypatch.setattr(group.ConnectedGroup, "average", lambda _, values: values)
    monkeypatch.setattr(torch, "zeros", lambda size, device: torch.ones(size))
    place = SimpleNamespace(own_address=lambda: "127.0.0.1", store=PythonStore, leave=lambda: None)
    connected = group.ConnectedGroup(group.Membership(0, 2, place), torch.device("cuda"))
    gc.collect()
    assert os.environ["NCCL_SOCKET_IFNAME"] == "=lo" and stores[0]() is not None
    del connected
    assert stores[0]() is None
