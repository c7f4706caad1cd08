"""JAX environments, by gymnax's interface: the old one with one flag, and the new one with two."""

import dataclasses
import warnings
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from actors.envs.making.library_names import check_listed

PREFIX = "gymnax/"


class JaxEnv(NamedTuple):
    """An environment of pure functions, and the parameters that each of them is given."""

    env: Any
    params: Any

    def spaces(self) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
        return _space(self.env.observation_space(self.params)), _space(self.env.action_space(self.params))


def as_jax_env(made: Any) -> JaxEnv | None:
    """A function may return the environment alone, or with its parameters, as `gymnax.make` does."""
    env, *params = made if isinstance(made, tuple) and len(made) == 2 else [made]
    if not (callable(getattr(env, "observation_space", None)) and hasattr(env, "default_params")):
        return None
    return JaxEnv(env, params[0] if params else env.default_params)


def check_name(name: str) -> None:
    import gymnax

    check_listed("gymnax", PREFIX, name, gymnax.registered_envs)


def make_gymnax(name: str, /, **kwargs: Any) -> JaxEnv:
    """An argument goes to the parameters if they have its name, and otherwise to the constructor."""
    import gymnax

    # JAX says this of gymnax's own MinAtar games, which no user can mend.
    warnings.filterwarnings("ignore", "scatter inputs have incompatible types", FutureWarning)
    fields = {field.name for field in dataclasses.fields(gymnax.make(name)[1])}
    env, params = gymnax.make(name, **{key: value for key, value in kwargs.items() if key not in fields})
    return JaxEnv(env, params.replace(**{key: value for key, value in kwargs.items() if key in fields}))


def _space(space: Any) -> spaces.Space[Any]:
    if isinstance(space, spaces.Space):
        return space
    if isinstance(parts := getattr(space, "spaces", None), dict):
        return spaces.Dict({name: _space(part) for name, part in parts.items()})
    if parts is not None:
        return spaces.Tuple(map(_space, parts))
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    shape = tuple(np.ravel(space.shape).astype(int).tolist())
    low, high = (np.broadcast_to(np.asarray(bound, np.float32), shape) for bound in (space.low, space.high))
    # gymnax's own environments declare whole numbers for some observations that are floats.
    return spaces.Box(low, high, shape, np.float32)
