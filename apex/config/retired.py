"""The keys that other keys have taken in. A file is rewritten as it is read, and an override is refused."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from apex.config.layers import Layer
from apex_plumbing.printable import shell_word
from apex_plumbing.sections import ConfigError


def _lr_schedule(value: Any, layer: Layer) -> Layer:
    if (lr := layer.get("algo.lr")) is None:
        return {}
    if isinstance(lr, Mapping) and "100%" in lr:
        lr = next(iter(lr.values()))
    return {"algo.lr": {0: lr, "100%": 0} if value == "linear" else lr}


def _scale_obs(value: Any, layer: Layer) -> Layer:
    if value == "auto":
        return {}
    if _as_switch(layer.get("algo.normalize_obs", "auto")):
        return {"algo.normalize_obs": "image_bounds" if value else "raw_images"}
    return {"algo.normalize_obs": "bounds" if value else "raw"}


def _tf32(value: Any, layer: Layer) -> Layer:
    return {"learner.precision": "tf32"} if value and layer.get("learner.precision") != "bfloat16" else {}


def _cuda_graph(value: Any, layer: Layer) -> Layer:
    if layer.get("learner.device") == "cpu":  # There it had no say in whether updates are compiled.
        return {}
    compiles = _as_switch(layer.get("learner.compile", "auto"))
    if value is False and compiles == "auto":
        return {"learner.compile": False}
    return {"learner.compile": "auto"} if value is True and compiles is False else {}


# From a key's value and the other keys, each function gives the keys that now say the same.
RETIRED: dict[str, Callable[[Any, Layer], Layer]] = {
    "algo.lr_schedule": _lr_schedule,
    "algo.scale_obs": _scale_obs,
    "learner.tf32": _tf32,
    "learner.cuda_graph": _cuda_graph,
}


def lacks_rate(base: Layer, overrides: Layer) -> bool:
    """Whether `algo.lr_schedule` is given without the `algo.lr` that its replacement starts from."""
    return "algo.lr_schedule" in base | overrides and base.get("algo.lr", "auto") == "auto"


def replacement(key: str, layer: Layer) -> Layer:
    return RETIRED[key](_as_switch(layer[key]), layer)


def with_retired_replaced(layer: Layer) -> Layer:
    for key in RETIRED:
        if key in layer:
            layer = layer | replacement(key, layer)
    return {key: value for key, value in layer.items() if key not in RETIRED}


def refuse_retired(layer: Layer) -> None:
    problems = []
    for key in RETIRED:
        if key in layer:
            advice = "".join(
                ", and write " + shell_word(f"{name}={as_written(value)}")
                for name, value in replacement(key, layer).items()
            )
            problems.append(f"{key} is no longer a key: remove it{advice}")
    if problems:
        raise ConfigError("\n".join(problems))


def as_written(value: Any) -> str:
    """A number, word or schedule, as YAML on one line."""
    return json.dumps(value, default=str).replace('"', "")


def _as_switch(value: Any) -> Any:
    """A switch could also be written as `no` or `off`. Any other value stays as it is."""
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        return value
