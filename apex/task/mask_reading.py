"""Decides what an action mask means where its length does not tell. See docs/environments.md#action-masks."""

import warnings

from apex.config.schema import Config
from learner.registry import find_algorithm
from replay_service.data.roster import Roster


def with_mask_readings(config: Config, found: Roster, learnt: Roster | None) -> Roster:
    """A flat mask is `found` as one over the combinations. PPO's users bring one for each element.

    Args:
        learnt: that of the checkpoint which the run goes on from. Its network was built for its reading.
    """
    found = without_new_masks(found, learnt) if learnt else found
    specs = dict(found.specs)
    for policy, spec in found.specs.items():
        if not spec.mask_fits_both_readings:
            continue
        if learnt and policy in learnt.specs:
            specs[policy] = spec.with_mask(spec.mask, learnt.specs[policy].joint_mask)
        elif issubclass(find_algorithm(config.algo.name), find_algorithm("ppo")):
            specs[policy] = spec.with_mask(spec.mask, joint=False)
        if len(spec.factors) == 1:  # A mask that comes in parts leaves no doubt.
            is_joint = len(specs[policy].factors) == 1
            reading = "over the action's combinations" if is_joint else "as one mask for each element"
            warnings.warn(
                f"the action mask of {config.env.id or config.data.path} fits two readings, and is read "
                f"{reading}. For the other one, see docs/environments.md#action-masks",
                stacklevel=3,
            )
    return found.model_copy(update={"specs": specs})


def without_new_masks(found: Roster, learnt: Roster) -> Roster:
    """An agent that learnt without a mask beside its observation has no input for one."""
    specs = dict(found.specs)
    for policy, spec in found.specs.items():
        if spec.mask and policy in learnt.specs and not learnt.specs[policy].mask:
            warnings.warn(
                "the run learnt without its environment's action mask, and goes on so", stacklevel=3
            )
            specs[policy] = spec.with_mask(None, joint=False)
    return found.model_copy(update={"specs": specs})
