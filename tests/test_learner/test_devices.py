"""The rules that keep a GPU busy, checked with a GPU where there is one and without it elsewhere."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import apex
from actors.worker import Permit
from apex.run.cores import Cores
from apex.run.inline import inline_runtime
from apex.run.plan import make_plan
from learner.feed import Feed
from learner.staging import to_batches

CASES = {
    "dqn": {"algo.name": "dqn", "algo.max_grad_norm": 1},
    "r2d2": {"algo.name": "r2d2"},
    "sac": {"algo.name": "sac", "env.kwargs.continuous": True, "algo.priority": "la3p"},
}
SHARED = {
    "env.id": "toys:Zoo",
    "algo.hidden": [8],
    "algo.normalize_obs": True,
    "actors.envs": 2,
    "learner.batch_size": 9,
}


class NoHostSync(TorchDispatchMode):
    """Fails on an operation that reads values, or mixes devices. Meta tensors stand in for a GPU's."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [
            one for one in torch.utils._pytree.tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)
        ]
        assert all(one.is_meta for one in tensors), operation
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("case", CASES)
def test_an_update_never_leaves_the_device(case):
    plan = make_plan(apex.load_config(None, SHARED | CASES[case]), local=True)
    with inline_runtime(1) as runtime:
        cores = Cores(plan, runtime)
        cores.workers[0].call("collect", Permit(100, np.ones(2)), None).result()
        block = Feed(cores.shards, plan.feed, np.random.default_rng(0)).next()
    policy = plan.algorithm.Policy(plan.spec, plan.config.algo).to("meta")
    with torch.device("meta"):
        algorithm = plan.algorithm(policy, plan.config.algo, None)
    batch = to_batches(block, policy, torch.device("meta"))[0]
    with NoHostSync():
        priority, metrics = algorithm.update(batch)
    assert priority.shape == (9,)
    assert all(value.is_meta and value.shape == () for value in metrics.values())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("case", CASES)
def test_a_run_on_cuda_gives_an_agent_on_the_cpu(train, case):
    result = train("Zoo", 300, SHARED | CASES[case] | {"learner.device": "cuda"})
    assert result.updates > 0
    assert {parameter.device.type for parameter in apex.load_agent(result.out).policy.parameters()} == {"cpu"}
