"""Gradient steps and target networks, with no host sync."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from learner.networks.copies import copy_of
from learner.sharing.split import present_split
from learner.torch_private import foreach_div, foreach_lerp, foreach_norm, fused_adam


class Adam:
    """torch's fused Adam kernel, called directly.

    `torch.optim.Adam` spends seconds importing the compiler, and then more time on each step's
    bookkeeping than a small network spends on the step.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, max_grad_norm: float | None = None) -> None:
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._max_grad_norm = max_grad_norm
        self.param_groups: list[dict[str, Any]] = [
            {"params": self._parameters, "lr": float(lr), "fused": True}
        ]
        self._means = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._step = self._parameters[0].new_zeros((), dtype=torch.float32)

    @property
    def lr(self) -> float:
        """The step size. It lies in `param_groups`, as that of torch's optimisers does."""
        return float(self.param_groups[0]["lr"])

    @lr.setter
    def lr(self, value: float) -> None:
        set_lr(self.param_groups[0], value)

    def state_dict(self) -> dict[str, Tensor]:
        """The tensors themselves, not copies."""
        moments = {"mean": self._means, "square": self._squares}
        found = {f"{name}.{index}": t for name, kept in moments.items() for index, t in enumerate(kept)}
        return found | {"step": self._step}

    def minimize(self, loss: Tensor) -> None:
        """Take one step down `loss`. Other parameters that it depends on get no gradient.

        With several learners, the step is down the mean of their losses.
        """
        found = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        with torch.no_grad():
            averaged = present_split().group.average_gradients(found)
            # The kernel ignores strides, so a parameter and its gradient must lie as its moments do.
            grads = list(map(_laid_out_as, averaged, self._means))
            weights = list(map(_laid_out_as, self._parameters, self._means))
            if self._max_grad_norm is not None:
                norm = torch.linalg.vector_norm(torch.stack(foreach_norm(grads)))
                # Not in place: two parameters may share one gradient.
                grads = list(foreach_div(grads, (norm / self._max_grad_norm).clamp_min_(1.0)))
            fused_adam(
                weights, grads, self._means, self._squares, [], [self._step.add_(1)] * len(grads),
                lr=self.param_groups[0]["lr"], beta1=0.9, beta2=0.999, eps=1e-8,
                weight_decay=0.0, amsgrad=False, maximize=False,
            )  # fmt: skip
            for parameter, stepped in zip(self._parameters, weights, strict=True):
                if stepped is not parameter:
                    parameter.copy_(stepped)


def set_lr(group: dict[str, Any], lr: float) -> None:
    """Where the optimiser takes a tensor, it gets one, which a compiled update reads anew each time."""
    if not torch.is_tensor(group["lr"]) and (group.get("fused") or group.get("capturable")):
        group["lr"] = torch.zeros((), device=group["params"][0].device)
    if torch.is_tensor(group["lr"]):
        group["lr"].fill_(lr)
    else:
        group["lr"] = lr


def _laid_out_as(values: Tensor, model: Tensor) -> Tensor:
    if values.stride() == model.stride() or (values.is_contiguous() and model.is_contiguous()):
        return values
    return torch.empty_like(model).copy_(values)


class Target:
    """A frozen copy of a network, which trails it."""

    def __init__(self, online: nn.Module) -> None:
        self.network = copy_of(online).requires_grad_(False).eval()
        for module in self.network.modules():
            if isinstance(module, nn.RNNBase):
                module.flatten_parameters()  # cuDNN wants them in one piece, which a copy's are not.
        self._pairs = [
            (mine, theirs)
            for mine, theirs in zip(
                self.network.state_dict().values(), online.state_dict().values(), strict=True
            )
            if mine.is_floating_point()
        ]

    def state_dict(self) -> dict[str, Tensor]:
        return self.network.state_dict()

    def follow(self, tau: float = 1.0) -> None:
        """Move the share `tau` of the way to the online network; by default, copy it."""
        mine, theirs = zip(*self._pairs, strict=True)
        foreach_lerp(mine, theirs, tau)
