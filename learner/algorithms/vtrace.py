"""V-trace (Espeholt et al., 2018), over a stream of steps."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def vtrace(
    td_error: Tensor, discount: Tensor, ratio: Tensor, lam: float, rho_clip: float, c_clip: float
) -> tuple[Tensor, Tensor, Tensor]:
    """With rho = min(rho_clip, ratio) and c = lam min(c_clip, ratio), the value's error is

        e[t] = rho[t] td_error[t] + discount[t] c[t] e[t + 1].

    Args:
        td_error: [T], reward + gamma V(next) - V.
        discount: [T], gamma where step t + 1 continues step t's episode, and zero elsewhere.
        ratio: [T], the learner's probability of each action over that of the policy that took it.

    Returns:
        Each [T]: e, the V-trace target less V; the advantage, which does not hold its own step's
        ratio; and rho, to weigh it by. With ratios of one, e and the advantage are GAE(lam).
    """
    rho = ratio.clamp(max=rho_clip)
    error = _discounted_sums(rho * td_error, discount * lam * ratio.clamp(max=c_clip))
    return error, td_error + discount * lam * pad(error[1:], (0, 1)), rho


def _discounted_sums(values: Tensor, factors: Tensor) -> Tensor:
    """x[t] = values[t] + factors[t] x[t + 1]. Each pass doubles the steps summed, so log T passes do."""
    span = 1
    while span < len(values):
        values = torch.addcmul(values, factors, pad(values[span:], (0, span)))
        factors = factors * pad(factors[span:], (0, span))
        span *= 2
    return values
