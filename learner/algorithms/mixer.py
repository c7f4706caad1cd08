"""A team's value is the mean of its agents' values, as in VDN (Sunehag et al., 2018). See docs/teams.md.

So the best joint action is each agent's own best one, and every agent learns from the team's TD error.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from learner.batch import Batch, mapped
from learner.sharing.split import present_split


def team_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    return {"replay.sampling": "synchronized"} if given.get("agents.cooperative") else {}


@torch.no_grad()
def team_error(batch: Batch, own_gains: Tensor) -> Tensor:
    """[B]: the team's TD error at each sample's step, in the unit of the policy that is being updated.

    An agent's gain is its own TD error without the reward. One that is absent has no value, and so no gain.
    """
    joint = batch.joint
    assert joint is not None
    scale = joint.team[joint.policy].policy.reward_scale
    everyone = joint.batches.values()
    n_step = torch.cat([steps.n_step for steps in everyone], dim=1)
    items, agents = n_step.shape

    split = present_split()
    gains = own_gains.new_zeros(items).scatter_add(0, split.joined(joint.item), split.joined(own_gains))
    for name, teammate in joint.team.items():
        if name != joint.policy:
            gains = gains + _gains(teammate, joint.batches[name]) / scale.unit

    # The window of an agent that leaves ends early, and lacks what the others go on to earn.
    longest = n_step.argmax(dim=1, keepdim=True)
    rewards = torch.cat([steps.reward for steps in everyone], dim=1)
    earned = replace(batch, reward=rewards.gather(1, longest)[:, 0], n_step=n_step.gather(1, longest)[:, 0])
    return (scale.scaled(earned).reward + gains / agents).index_select(0, joint.item)


def _gains(algorithm: Any, steps: Batch) -> Tensor:
    """[items]: the sum over the agents of another policy, in the environment's unit."""
    policy = algorithm.policy
    flat = policy.reward_scale.scaled(mapped(steps, lambda values: values.flatten(0, 1)))
    q = policy.parts.value(algorithm.online(flat.obs), flat.action)
    gains = (algorithm.td_target(flat) - flat.reward - q) * (flat.n_step > 0)
    return gains.view(steps.n_step.shape).sum(dim=1) * policy.reward_scale.unit
