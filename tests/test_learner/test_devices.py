"""The rules that keep a GPU busy, checked with a GPU where there is one and without it elsewhere."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import apex
from actors.worker import Permit
from building import cores, planned
from learner.staging import to_batches

CASES = {
    "dqn": {"algo.name": "dqn", "algo.max_grad_norm": 1},
    "r2d2": {"algo.name": "r2d2"},
    "sac": {"algo.name": "sac", "env.kwargs.continuous": True, "algo.priority": "la3p"},
    "ppo": {"algo.name": "ppo", "algo.lstm": 4, "algo.rollout": 4, "algo.length": 2},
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
    plan = planned(SHARED | CASES[case])
    _, worker, learner = cores(plan)
    worker.collect(Permit(20, np.zeros(2), flush=True), None)
    (block,) = learner._feed.next({"default": 0}, {})
    policy = plan.algorithm.Policy(plan.roster.specs["default"], plan.config.algo).to("meta")
    with torch.device("meta"):
        algorithm = plan.algorithm(policy, plan.config.algo, None)
    batch = to_batches(block, {"default": policy}, torch.device("meta"), False)[0]["default"]
    with NoHostSync():
        priority, metrics = algorithm.update(batch)
    assert priority is None if case == "ppo" else priority.shape == (9,)
    assert all(value.is_meta and value.shape == () for value in metrics.values())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("case", CASES)
def test_a_run_on_cuda_gives_an_agent_on_the_cpu(train, case):
    result = train("Zoo", 300, SHARED | CASES[case] | {"learner.device": "cuda"})
    assert result.updates > 0
    assert {parameter.device.type for parameter in apex.load_agent(result.out).policy.parameters()} == {"cpu"}
