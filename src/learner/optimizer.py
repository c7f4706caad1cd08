"""Gradient steps and target networks, with no host sync."""

import copy
from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Adam:
    """torch's fused Adam kernel, called directly.

    `torch.optim.Adam` spends seconds importing the compiler, and then more time on each step's
    bookkeeping than a small network spends on the step.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, max_grad_norm: float | None = None) -> None:
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._lr, self._max_grad_norm = lr, max_grad_norm
        self.lr = lr
        self._scheduled: Tensor | None = None  # A graph would hold a number fixed.
        self._means = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._step = self._parameters[0].new_zeros(())

    def schedule(self, share: float) -> None:
        """The learner calls this, by `algo.lr_schedule`."""
        self.lr = self._lr * share
        if self._scheduled is None:
            self._scheduled = self._step.clone()
        self._scheduled.fill_(self.lr)

    def state_dict(self) -> dict[str, Tensor]:
        """The tensors themselves, not copies."""
        moments = {"mean": self._means, "square": self._squares}
        found = {f"{name}.{index}": one for name, some in moments.items() for index, one in enumerate(some)}
        return found | {"step": self._step}

    def minimize(self, loss: Tensor) -> None:
        """Take one step down `loss`. Other parameters that it depends on get no gradient."""
        found = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        grads = [grad.contiguous() for grad in found]  # The fused kernel ignores strides.
        scale = None
        if self._max_grad_norm is not None:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
            scale = (norm / self._max_grad_norm).clamp_min_(1.0)
        steps = [self._step.add_(1)] * len(grads)
        with torch.no_grad():
            torch._fused_adam_(
                self._parameters, grads, self._means, self._squares, [], steps, grad_scale=scale,
                lr=self.lr if self._scheduled is None else self._scheduled,
                beta1=0.9, beta2=0.999, eps=1e-8,
                weight_decay=0.0, amsgrad=False, maximize=False,
            )  # fmt: skip


class Target:
    """A frozen copy of a network, which trails it."""

    def __init__(self, online: nn.Module) -> None:
        self.network = copy.deepcopy(online).requires_grad_(False).eval()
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
        torch._foreach_lerp_(mine, theirs, tau)
