"""The invertible squashing of values by Pohlen et al. (2018)."""

from torch import Tensor

_EPSILON = 1e-3


def squash(value: Tensor) -> Tensor:
    """h(x) = sign(x) (sqrt(|x| + 1) - 1) + 0.001 x."""
    return value.sign() * ((value.abs() + 1).sqrt() - 1) + _EPSILON * value


def unsquash(squashed: Tensor) -> Tensor:
    """The inverse of `squash`, in a form that does not cancel in float32 as the textbook's does."""
    u = squashed.abs() + 1 + _EPSILON
    return squashed.sign() * ((2 * u / (1 + (1 + 4 * _EPSILON * u).sqrt())).square() - 1)
