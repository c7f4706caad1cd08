"""Action masks that a Gymnasium environment gives beside its observation."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from actors.envs.reading.info_values import info_of
from actors.envs.reading.methods import find_method, instances
from apex_plumbing.sections import ConfigError
from replay_service.data.entities import padded_mask
from replay_service.data.leaf import Leaf, as_array
from replay_service.data.spec import ACTION_MASK, Spec

MASK = "action_mask"  # The key in `info`.
MASK_METHOD = "action_masks"


def mask_method(env: Any) -> Any:
    """The environment's `action_masks`, or None. If it needs arguments, it is not MaskablePPO's method."""
    method = find_method(env, MASK_METHOD)
    try:
        inspect.signature(method).bind()  # type: ignore[arg-type]
    except TypeError:
        return None
    except ValueError:  # Native code may have no signature.
        pass
    return method


def copied_mask(mask: Any) -> Any:
    """A copy of one environment's mask, which may be a tuple with one for each element of the action."""
    if mask is None:
        return None
    return tuple(as_array(part) > 0 for part in mask) if is_in_parts(mask) else as_array(mask) > 0


def flat_mask(mask: Any) -> np.ndarray:
    parts = mask if is_in_parts(mask) else [mask]
    return np.concatenate([as_array(part).ravel() for part in parts]) > 0


def is_in_parts(mask: Any) -> bool:
    return isinstance(mask, list | tuple) and np.ndim(mask[0]) > 0


def mask_in(info: Any) -> Any:
    """The mask in one environment's or one agent's `info`, or None."""
    return info.get(MASK) if isinstance(info, Mapping) else None


def masks_in(infos: Any, count: int) -> list[Any]:
    """Each environment's mask in a vector environment's `info`."""
    kept = {key: infos[key] for key in (MASK, f"_{MASK}") if isinstance(infos, Mapping) and key in infos}
    return [info_of(kept, index).get(MASK) for index in range(count)] if kept else [None] * count


def has_any(masks: Sequence[Any]) -> bool:
    """It is asked at each step of thousands of environments, so the loop is not Python's."""
    return bool(set(map(type, masks)) - {type(None)})


def mask_reader(envs: VectorEnv[Any, Any, Any]) -> Callable[[Any], list[Any]]:
    """A function from a step's `info` to each environment's mask.

    It uses the vector environment's method, or else those of the single environments, or else `info`.
    """
    if own := find_method(envs, MASK_METHOD):
        return lambda _: list(own())
    if any(find_method(env, MASK_METHOD) for env in instances(envs)[:1]):
        return lambda _: [copied_mask(env.get_wrapper_attr(MASK_METHOD)()) for env in instances(envs)]
    vector = envs.unwrapped
    if isinstance(vector, AsyncVectorEnv) and all(vector.call("has_wrapper_attr", MASK_METHOD)):
        return lambda _: list(vector.call(MASK_METHOD))
    return lambda infos: masks_in(infos, envs.num_envs)


def mask_leaf(spec: Spec, mask: np.ndarray) -> Leaf:
    choices = spec.action.choices()
    size = choices[0] if spec.picks else mask.size
    if size not in (sizes := {math.prod(choices), sum(choices)}):
        raise ConfigError(
            f"env.id: its action mask has {mask.size} entries, and its actions need "
            f"{' or '.join(map(str, sorted(sizes)))}. Mend it, or set env.action_masks=false"
        )
    return Leaf(kind="box", shape=(size,), dtype="int8", low=(0,), high=(1,))


def mask_column(masks: Sequence[Any], spec: Spec) -> np.ndarray:
    """Stack the masks. An environment that gave none allows every action."""
    leaf = spec.leaves[ACTION_MASK]
    column = np.ones((len(masks), leaf.size), leaf.dtype)
    for index, given in enumerate(masks):
        if given is not None:
            mask = padded_mask(given, leaf.size) if spec.picks else flat_mask(given)
            if mask.size != leaf.size:
                raise ValueError(f"an action mask has {mask.size} entries, and the first one had {leaf.size}")
            column[index] = mask
    return column
