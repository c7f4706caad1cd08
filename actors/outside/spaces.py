"""Gymnasium spaces written as plain data, such as `{type: Discrete, n: 4}`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from actors.envs.reading.masks import mask_leaf
from actors.envs.reading.spaces import LeafRules, describe, without
from actors.settings import EnvSettings, OutsideSettings
from apex_plumbing.sections import ConfigError
from replay_service.data.leaf import Leaf, nested
from replay_service.data.spec import ACTION_MASK, FEW_COMBINATIONS, Spec

_TYPES = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple", "Sequence")
_MOST_NUMBERS = 2**22  # In one array.
_MOST_MASKED = 2**16


def spec_of(outside: OutsideSettings, env: EnvSettings) -> Spec:
    """Nothing says whether masks will come, so discrete actions get one that a message may leave out."""
    observation = without(space_from(outside.observation, "outside.observation"), env.leave_out)
    spec = describe(observation, space_from(outside.action, "outside.action"), LeafRules.of(env))
    if not env.action_masks or spec.action.kind != "discrete" or ACTION_MASK in spec.leaves:
        return spec
    choices = spec.action.choices()
    is_joint = math.prod(choices) <= FEW_COMBINATIONS  # Every algorithm takes a mask over those.
    if (size := math.prod(choices) if is_joint else sum(choices)) > _MOST_MASKED:
        return spec
    return spec.with_mask(mask_leaf(spec, np.ones(size)), is_joint).changed(is_mask_optional=True)


def space_from(written: Any, key: str) -> spaces.Space[Any]:
    """Beside its `type`, it has the arguments of Gymnasium's class. `key` names it in errors."""
    if not isinstance(written, Mapping) or written.get("type") not in _TYPES:
        raise ConfigError(
            f"{key} should be a space such as {{type: Box, shape: [3], low: -1, high: 1}} or "
            f"{{type: Discrete, n: 4}}. Its type is one of {', '.join(_TYPES)}"
        )
    arguments = dict(written)
    kind = arguments.pop("type")
    try:
        space: spaces.Space[Any] = getattr(spaces, kind)(**_as_gymnasium_takes(kind, arguments, key))
    except ConfigError:
        raise
    except (TypeError, ValueError, AssertionError, AttributeError, OverflowError) as error:
        raise ConfigError(f"{key} is no {kind} space: {error}") from None
    return space


def written_spaces(spec: Spec) -> dict[str, Any]:
    """The spaces that an agent takes and gives, as `space_from` reads them. JSON can hold them."""
    return {
        "observation": _written(spec.for_acting().observation),
        "action": _written(spec.action_parts or (spec.action,)),
    }


def _as_gymnasium_takes(kind: str, arguments: dict[str, Any], key: str) -> dict[str, Any]:
    shape = arguments.get({"Box": "shape", "MultiBinary": "n"}.get(kind, ""))
    if shape is not None and (size := np.prod(np.asarray(shape, float))) > _MOST_NUMBERS:
        raise ConfigError(f"{key} has {size:,.0f} numbers, and the limit is {_MOST_NUMBERS:,}")
    if kind == "Box":
        dtype = np.dtype(arguments.get("dtype", "float32"))
        widest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        low, high = (
            np.asarray(arguments.get(name, bound), dtype)
            for name, bound in zip(("low", "high"), widest, strict=True)
        )
        if shape is None and not (low.ndim or high.ndim):
            raise ValueError("it needs a shape")
        shape = (
            np.broadcast_shapes(low.shape, high.shape) if shape is None else tuple(np.ravel(shape).tolist())
        )
        bounds = {"low": np.broadcast_to(low, shape).copy(), "high": np.broadcast_to(high, shape).copy()}
        return arguments | bounds | {"shape": shape, "dtype": dtype}
    if kind == "Sequence":
        return arguments | {"space": space_from(arguments.get("space"), f"{key}.space")}
    if kind == "Tuple":
        parts = enumerate(arguments.get("spaces", ()))
        return arguments | {"spaces": [space_from(part, f"{key}.spaces.{place}") for place, part in parts]}
    if kind == "Dict":
        if arguments.keys() != {"spaces"}:
            raise ValueError("its parts go under `spaces`, as in {type: Dict, spaces: {speed: ...}}")
        named = arguments["spaces"].items()
        return {"spaces": {str(name): space_from(part, f"{key}.spaces.{name}") for name, part in named}}
    return arguments


def _written(leaves: tuple[Leaf, ...]) -> dict[str, Any]:
    def written(part: Any) -> dict[str, Any]:
        if isinstance(part, dict):
            return {"type": "Dict", "spaces": {str(name): written(inner) for name, inner in part.items()}}
        if isinstance(part, tuple):
            return {"type": "Tuple", "spaces": [written(inner) for inner in part]}
        return _written_leaf(part)

    return written(nested([(leaf, leaf) for leaf in leaves]))


def _written_leaf(leaf: Leaf) -> dict[str, Any]:
    if leaf.kind == "set":
        return {"type": "Sequence", "space": _written(leaf.entity), "stack": leaf.is_stacked}
    if leaf.kind == "box":
        bounds = {}
        for name, values in ("low", leaf.low), ("high", leaf.high):
            plain = np.array([value if math.isfinite(value) else str(value) for value in values], object)
            bounds[name] = plain[0] if len(values) == 1 else plain.reshape(leaf.shape).tolist()
        return {"type": "Box", "shape": list(leaf.shape), **bounds, "dtype": leaf.dtype}
    counts, starts = (
        np.reshape(values, leaf.shape).astype(int).tolist() for values in (leaf.choices(), leaf.bounds()[0])
    )
    if leaf.shape:
        return {"type": "MultiDiscrete", "nvec": counts, "start": starts}
    return {"type": "Discrete", "n": counts, "start": starts}
