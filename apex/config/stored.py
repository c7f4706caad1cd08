"""Opens the settings of runs that are older than a key, or than its limit.

Such a run goes on as it did then, and not by the key's default. Where a large value only means
"all" or "never", one that is over the limit now counts as the limit.
"""

from collections.abc import Container, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from learner.settings import ValueSettings

# Each entry's key is a setting that a release added, so a stored config that lacks it is older than that.
# It must be one that is stored even where it has no effect. Such a config gets the entry's values, which
# say how runs behaved then.
_BEFORE: dict[str, dict[str, Any]] = {
    "learner.compile": {
        "learner.compile": False,
        "learner.precision": "float32",
        "learner.pinned": False,
        "learner.cuda_graph": False,
    },
    "env.true_scores": {"env.action_masks": False, "env.true_scores": False, "eval.confirm": False},
    "replay.hindsight": {"replay.hindsight": 0},
    "replay.compress": {"replay.compress": False},
}
_OPEN_ENDED = {
    *("minibatch_size", "target_every", "epsilon_spread"),
    *("clip", "rho_clip", "c_clip", "reward_clip", "max_grad_norm"),
    *("env_steps", "seconds", "eval_return", "every_steps", "max_steps", "every_seconds", "restarts"),
}


def old_values(stored_keys: Container[str]) -> dict[str, Any]:
    """What stands in for the defaults, for a run whose config has these dotted keys."""
    found: dict[str, Any] = {}
    for marker, values in _BEFORE.items():
        if marker not in stored_keys:
            found |= values
    return found


def old_algo_values(section: type[BaseModel]) -> dict[str, Any]:
    """The same for the `algo` section, whose keys depend on the algorithm. Stored values go over these."""
    values = {"center_images": False}
    if issubclass(section, ValueSettings):
        values["scale_rewards"] = False
    return values


def within_limits(section: type[BaseModel], values: Mapping[str, Any]) -> dict[str, Any]:
    return {**values, **limits_passed(section, values)}


def limits_passed(section: type[BaseModel], values: Mapping[str, Any]) -> dict[str, Any]:
    """The limit of each open-ended key that is over it."""
    return {
        str(problem["loc"][0]): problem["ctx"]["le"]
        for problem in problems(section, values)
        if problem["type"] == "less_than_equal" and problem["loc"][0] in _OPEN_ENDED
    }


def problems(section: type[BaseModel], values: Mapping[str, Any]) -> list[ErrorDetails]:
    """What is wrong with each of these values, taken alone."""
    try:
        section.model_validate(values)
    except ValidationError as error:
        return [problem for problem in error.errors() if problem["loc"] and problem["loc"][0] in values]
    return []
