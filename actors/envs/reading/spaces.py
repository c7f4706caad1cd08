"""Gymnasium spaces as a `Spec`, and the values that lie in them."""

import json
import re
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from actors.settings import USUAL_ENTITIES, EnvSettings
from apex_plumbing.sections import ConfigError
from replay_service.data.entities import set_leaf
from replay_service.data.leaf import Leaf, as_array
from replay_service.data.spec import ACTION_MASK, Columns, Spec, choices_in, random_legal

_ARRAYS = "Box, Discrete, MultiDiscrete or MultiBinary"


class LeafRules(NamedTuple):
    """The keys of the `env` section that say what an observation's leaves are for."""

    privileged: Sequence[str] = ()
    max_entities: int = USUAL_ENTITIES
    picks: str | None = None

    @classmethod
    def of(cls, env: EnvSettings) -> "LeafRules":
        return cls(env.privileged, env.max_entities, env.picks)

    @classmethod
    def behind(cls, spec: Spec) -> "LeafRules":
        """Rules that give such a spec."""
        names = {column: column.removeprefix("obs/") for column in spec.observed}
        privileged = [names[column] for column, leaf in spec.observed.items() if leaf.privileged]
        sizes = [leaf.shape[0] for leaf in spec.observation if leaf.kind == "set"]
        return cls(privileged, max(sizes, default=USUAL_ENTITIES), spec.picks and names[spec.picks])


NO_RULES = LeafRules()


def describe(
    observation_space: spaces.Space[Any], action_space: spaces.Space[Any], rules: LeafRules = NO_RULES
) -> Spec:
    """Describe one environment's spaces, or say which part cannot be stored."""
    parts = tuple(_leaves(action_space, "action", ()))
    if unusable := _unusable(observation_space):
        raise ConfigError(_advice(unusable))
    observation = tuple(
        leaf.model_copy(update={"privileged": any(is_within(leaf, name) for name in rules.privileged)})
        for leaf in _leaves(observation_space, "obs", (), rules.max_entities)
    )
    is_nested = bool(parts[0].path)
    spec = Spec(
        observation=observation,
        action=_joined(parts) if is_nested else parts[0],
        action_parts=parts if is_nested else (),
    )
    if ACTION_MASK in spec.leaves and len({part.kind for part in parts}) > 1:
        raise ConfigError(f"{ACTION_MASK} cannot apply to actions that mix Box and discrete parts")
    if any(name.startswith(f"{ACTION_MASK}/") for name in spec.leaves):
        raise ConfigError(f"{ACTION_MASK} should be one flat array, not a Dict or Tuple: join its parts")
    if not spec.observation or len(spec.leaves) < len(spec.observation):
        raise ConfigError(
            f"the observation space {observation_space} needs one or more distinctly named arrays"
        )
    return spec if rules.picks is None else _picking(spec, rules.picks, action_space)


def is_within(leaf: Leaf, name: str) -> bool:
    """Whether a leaf is the part of the observation that has this name, such as `goal/0`, or lies in it."""
    return ("/".join(map(str, leaf.path)) + "/").startswith(name + "/")


def without(space: spaces.Space[Any], names: Sequence[str]) -> spaces.Space[Any]:
    """An observation space less the parts that `env.leave_out` names."""
    known = _parts(space)
    if unknown := [name for name in names if name not in known]:
        raise ConfigError(
            f"env.leave_out: the observation has no {unknown[0]!r}; its parts are {list(known)}"
        )
    return _emptied(space, names, "") if names else space


def random_action(spec: Spec, obs: Columns, rng: np.random.Generator) -> np.ndarray:
    """A legal action of the environment's own for each of N observations, chosen uniformly."""
    leaf = spec.action
    count = len(next(iter(obs.values())))
    (low, high) = leaf.bounds()
    shape = (count, leaf.size)
    if leaf.kind == "discrete" and (mask := spec.legal(obs)) is not None:
        index = random_legal(mask, spec.factors, rng)
        values = choices_in(index, leaf.choices()) + low
    elif np.dtype(leaf.dtype).kind != "f":
        values = rng.integers(low.astype(np.int64), high.astype(np.int64), shape, endpoint=True)
    else:
        bounded = np.isfinite(high - low)
        uniform = rng.uniform(np.where(bounded, low, 0), np.where(bounded, high, 0), shape)
        values = np.where(bounded, uniform, rng.standard_normal(shape).clip(low, high))
    return values.astype(leaf.dtype).reshape(count, *leaf.shape)


def one_number(reward: Any) -> float:
    try:
        return float(reward if isinstance(reward, float | int) else as_array(reward).item())
    except (TypeError, ValueError):
        raise ValueError(f"a reward is one number, and the environment gave {reward!r:.80}") from None


def _picking(spec: Spec, name: str, action_space: spaces.Space[Any]) -> Spec:
    """The action becomes a place in the set, however many actions its space declares."""
    sets = {
        column.removeprefix("obs/"): column
        for column, leaf in spec.observed.items()
        if leaf.kind == "set" and not leaf.privileged
    }
    if name not in sets:  # In a game, another agent may have it.
        return spec
    if not isinstance(action_space, spaces.Discrete):
        raise ConfigError(f"env.picks needs a Discrete action space, and this one is {action_space}")
    if ACTION_MASK in spec.leaves:
        raise ConfigError(
            "env.picks cannot go with an action_mask in the observation, or in a game's info. A Gymnasium "
            "environment can give one in its info; or else list only the entities that may be picked"
        )
    last = spec.action.low[0] + spec.observed[sets[name]].shape[0] - 1
    return spec.changed(picks=sets[name], action=spec.action.model_copy(update={"high": (last,)}))


def _children(space: spaces.Space[Any]) -> dict[Any, spaces.Space[Any]]:
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {}


def _parts(space: spaces.Space[Any], prefix: str = "") -> dict[str, spaces.Space[Any]]:
    """Every space below this one, by a name such as `goal/0`."""
    found: dict[str, spaces.Space[Any]] = {}
    for key, child in _children(space).items():
        found |= {f"{prefix}{key}": child} | _parts(child, f"{prefix}{key}/")
    return found


def _emptied(space: spaces.Space[Any], names: Sequence[str], prefix: str) -> spaces.Space[Any]:
    """Replace each named part by an empty Tuple, which has no leaf and leaves the other parts in place."""
    children = {
        key: spaces.Tuple(()) if f"{prefix}{key}" in names else _emptied(child, names, f"{prefix}{key}/")
        for key, child in _children(space).items()
    }
    if isinstance(space, spaces.Dict):
        return spaces.Dict(list(children.items()))
    return spaces.Tuple(children.values()) if isinstance(space, spaces.Tuple) else space


def _unusable(space: spaces.Space[Any]) -> dict[str, spaces.Space[Any]]:
    """The parts that cannot be stored, and, if there are any, those that are left out already."""
    usable = (
        spaces.Box,
        spaces.Discrete,
        spaces.MultiDiscrete,
        spaces.MultiBinary,
        spaces.Dict,
        spaces.Tuple,
        spaces.Sequence,
    )
    parts = _parts(space)
    found = {name: part for name, part in parts.items() if not isinstance(part, usable)}
    emptied = {
        name: part for name, part in parts.items() if isinstance(part, spaces.Tuple) and not part.spaces
    }
    return found | emptied if found else {}


def _advice(unusable: dict[str, spaces.Space[Any]]) -> str:
    name, space = next(iter(unusable.items()))
    names = ",".join(
        name if re.fullmatch(r"[A-Za-z_][\w/]*", name) else json.dumps(name) for name in unusable
    )
    return (
        f"obs/{name} is a {type(space).__name__} space; wrap it into a {_ARRAYS}, "
        f"or leave it out with env.leave_out=[{names}]"
    )


def _leaves(
    space: spaces.Space[Any], root: str, path: tuple[str | int, ...], entities: int = 0
) -> list[Leaf]:
    """A Sequence may hold so many `entities`. With none, there may be no Sequence."""
    name = "/".join([root, *map(str, path)])
    kind = type(space)
    found = list[Leaf]()
    if isinstance(space, spaces.Tuple):
        for place, part in enumerate(space.spaces):
            found += _leaves(part, root, (*path, place), entities)
    elif isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            if not isinstance(key, str | Integral):
                raise ConfigError(f"{name} has the key {key!r}; a Dict's keys are text or whole numbers")
            depth = () if isinstance(key, str) else (len(path),)
            for inner in _leaves(part, root, (*path, int(key) if depth else key), entities):
                found.append(inner.model_copy(update={"numbered": depth + inner.numbered}))
    elif isinstance(space, spaces.Sequence) and entities:
        if not (entity := tuple(_leaves(space.feature_space, f"{name}[i]", ()))):
            raise ConfigError(f"{name} is a Sequence whose entities hold no numbers")
        found.append(set_leaf(entity, entities, bool(space.stack), path))
    elif leaf := _leaf(space, path, binary="discrete" if root == "action" else "box"):
        found += [leaf] if leaf.size else []
    elif isinstance(space, spaces.Space):
        raise ConfigError(
            f"{name} is a {kind.__name__} space; wrap it into a {_ARRAYS}, or a Dict or Tuple of them"
        )
    else:
        raise ConfigError(f"{name} is a {kind.__module__}.{kind.__name__}; use gymnasium.spaces")
    if root == "action" and not found:
        raise ConfigError(f"{name} is {space}, which leaves nothing to choose; remove it")
    return found


def _joined(parts: tuple[Leaf, ...]) -> Leaf:
    """Join an action's parts into one leaf. Beside a Box, each whole number gets a range of equal width."""
    is_discrete = all(part.kind == "discrete" for part in parts)
    lows = []
    highs = []
    for part in parts:
        (low, high) = part.bounds()
        margin = 0 if is_discrete or np.dtype(part.dtype).kind == "f" else 0.499
        lows += (low - margin).tolist()
        highs += (high + margin).tolist()
    shape = (len(lows),)
    low_and_high = {"low": _compact(lows), "high": _compact(highs)}
    kind = {"kind": "discrete", "dtype": "int64"} if is_discrete else {"kind": "box", "dtype": "float64"}
    return Leaf.model_validate(kind | low_and_high | {"shape": shape})


def _leaf(space: spaces.Space[Any], path: tuple[str | int, ...], binary: Any) -> Leaf | None:
    low: Any
    high: Any
    if isinstance(space, spaces.Box):
        kind = "box"
        low = space.low
        high = space.high
    elif isinstance(space, spaces.Discrete):
        kind = "discrete"
        low = space.start
        high = int(space.start) + int(space.n) - 1
    elif isinstance(space, spaces.MultiDiscrete):
        kind = "discrete"
        low = space.start
        high = space.start.astype(np.int64) + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        kind = binary
        low = 0
        high = 1
    else:
        return None
    fields = {"kind": kind, "shape": space.shape, "dtype": str(space.dtype), "path": path}
    return Leaf.model_validate(fields | {"low": _compact(low), "high": _compact(high)})


def _compact(bound: Any) -> tuple[float, ...]:
    flat = np.asarray(bound, np.float64).ravel()
    return tuple(flat[:1] if (flat == flat[:1]).all() else flat)
