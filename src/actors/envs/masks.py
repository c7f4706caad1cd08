"""Action masks that a Gymnasium environment gives beside its observation."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from actors.envs.info_values import info_of
from actors.envs.methods import find_method, instances
from apex_plumbing.sections import ConfigError
from replay_service.data.spec import Leaf, Spec, as_array

MASK = "action_mask"  # The key in `info`.
MASK_METHOD = "action_masks"


def mask_method(env: Any) -> Any:
    """None if there is none. One of that name which needs arguments is not MaskablePPO's."""
    method = find_method(env, MASK_METHOD)
    try:
        inspect.signature(method).bind()  # type: ignore[arg-type]
    except TypeError:
        return None
    except ValueError:  # Native code may have no signature.
        pass
    return method


def flat_mask(mask: Any) -> np.ndarray | None:
    """A copy of one environment's mask, which may be a tuple with one for each element of the action."""
    if mask is None:
        return None
    parts = mask if isinstance(mask, list | tuple) and np.ndim(mask[0]) else [mask]
    return np.concatenate([as_array(part).ravel() for part in parts]) > 0


def masks_in(infos: Any, count: int) -> list[np.ndarray | None]:
    """Each environment's mask in a vector environment's `info`."""
    kept = {key: infos[key] for key in (MASK, f"_{MASK}") if isinstance(infos, Mapping) and key in infos}
    return [flat_mask(info_of(kept, index).get(MASK)) for index in range(count)]


def masks_of(envs: VectorEnv[Any, Any, Any], infos: Any) -> list[np.ndarray | None]:
    """From the vector environment's method, that of the environments in it, or else its `info`."""
    if own := find_method(envs, MASK_METHOD):
        return [flat_mask(mask) for mask in own()]
    if any(find_method(env, MASK_METHOD) for env in instances(envs)[:1]):
        return [flat_mask(env.get_wrapper_attr(MASK_METHOD)()) for env in instances(envs)]
    return masks_in(infos, envs.num_envs)


def mask_leaf(spec: Spec, mask: np.ndarray) -> Leaf:
    choices = spec.action.choices()
    if mask.size not in (sizes := {math.prod(choices), sum(choices)}):
        raise ConfigError(
            f"env.id: its action mask has {mask.size} entries, and its actions need "
            f"{' or '.join(map(str, sorted(sizes)))}. Mend it, or set env.action_masks=false"
        )
    return Leaf(kind="box", shape=(mask.size,), dtype="int8", low=(0,), high=(1,))


def mask_column(masks: Sequence[np.ndarray | None], leaf: Leaf) -> np.ndarray:
    """Where there is no mask, every action is legal."""
    column = np.ones((len(masks), leaf.size), leaf.dtype)
    for index, mask in enumerate(masks):
        if mask is not None:
            if mask.size != leaf.size:
                raise ValueError(f"an action mask has {mask.size} entries, and the first one had {leaf.size}")
            column[index] = mask
    return column
