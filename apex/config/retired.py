"""The keys that other keys have taken in. A user is told what to write, and a stored run is rewritten."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from apex.config.layers import Layer
from apex_plumbing.printable import shell_word
from apex_plumbing.sections import ConfigError


def _lr_schedule(value: Any, layer: Layer) -> Layer:
    lr = layer.get("algo.lr", "RATE")
    if isinstance(lr, Mapping) and "100%" in lr:
        lr = lr.get(0, "RATE")
    return {"algo.lr": {0: lr, "100%": 0} if value == "linear" else lr}


def _scale_obs(value: Any, layer: Layer) -> Layer:
    if value == "auto":
        return {}
    if layer.get("algo.normalize_obs", "auto"):
        return {"algo.normalize_obs": "image_bounds" if value else "raw_images"}
    return {"algo.normalize_obs": "bounds" if value else "raw"}


def _tf32(value: Any, layer: Layer) -> Layer:
    return {"learner.precision": "tf32"} if value and layer.get("learner.precision") != "bfloat16" else {}


def _cuda_graph(value: Any, layer: Layer) -> Layer:
    compiles = layer.get("learner.compile", "auto")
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


def with_retired_replaced(layer: Layer) -> Layer:
    for key, replacement in RETIRED.items():
        if key in layer:
            layer = layer | replacement(layer[key], layer)
    return {key: value for key, value in layer.items() if key not in RETIRED}


def refuse_retired(layer: Layer) -> None:
    problems = []
    for key, replacement in RETIRED.items():
        if key in layer:
            advice = "".join(
                ", and write " + shell_word(f"{name}={json.dumps(value, default=str)}".replace('"', ""))
                for name, value in replacement(layer[key], layer).items()
            )
            problems.append(f"{key} is no longer a key: remove it{advice}")
    if problems:
        raise ConfigError("\n".join(problems))
