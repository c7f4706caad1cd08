"""Weights of checkpoint format 1 lack some buffers. With these values they act as they were trained to."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from learner.networks.reward_scale import RewardScale
from learner.networks.vector_scale import VectorScale


def completed(module: nn.Module, saved: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`saved`, with what format 1 lacks of the module's state."""
    added = {}
    for path, part in module.named_modules():
        prefix = f"{path}." if path else ""
        if isinstance(part, VectorScale) and part.normalize and prefix + "longest_tail" not in saved:
            added[prefix + "longest_tail"] = torch.zeros(())
        elif isinstance(part, RewardScale) and part.is_on and prefix + "level.centre" not in saved:
            # The rewards were not centred, and under PPO they had no unit.
            moments = saved.get(prefix + "moments", torch.zeros(3))
            values = {"unit": 1.0, "level.size": float(moments[2]), "level.has_values": 1.0}
            for name, own in part.state_dict().items():
                added[prefix + name] = torch.full_like(own, values.get(name, 0.0), device="cpu")
    return added | dict(saved)
