"""Brings a run of format 1, which releases 0.1.0 and 0.2.0 wrote, to today's format, in memory.

No other reader knows of an older format. A resume then writes the run's files anew, one at a time. If it is
killed between two of them, a config of format 2 may be taken for one of format 1, so `migrate_settings` must
leave such a config as it is.
"""

import os
import warnings
from pathlib import Path
from typing import Any

from apex.config import yaml_text
from apex.config.layers import Layer, flatten, nest
from apex.config.retired import with_retired_replaced
from apex.folder.run_folder import is_of_format_1
from apex_plumbing.sections import NEVER

# Release 0.1.0 had no limits. Under these keys a large value only meant "all" or "never".
_LIMITS: dict[str, float] = {
    "algo.minibatch_size": 2**22,
    "algo.target_every": 10**12,
    "algo.epsilon_spread": 1e6,
    **{f"algo.{key}": 1e12 for key in ("clip", "rho_clip", "c_clip", "reward_clip", "max_grad_norm")},
    **{f"stop.{key}": NEVER for key in ("env_steps", "seconds", "eval_return")},
    **dict.fromkeys(["eval.every_steps", "eval.max_steps", "faults.restarts"], NEVER),
    **dict.fromkeys(["checkpoint.every_seconds", "metrics.every_seconds"], NEVER),
}


def migrate_source(source: object, layer: Layer) -> Layer:
    """The `layer` that was read from `source`, migrated if that is the config.yaml of a run of format 1."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if not (path and path.name == "config.yaml" and is_of_format_1(path.parent)):
        return layer
    for key, limit in _limits_passed(layer).items():
        warnings.warn(f"{key} was {layer[key]}, and is now its limit, {limit}", stacklevel=2)
    return migrate_settings(layer)


def migrate_settings(layer: Layer) -> Layer:
    return with_retired_replaced(_added_since(layer) | layer | _limits_passed(layer))


def migrate_sections(nested: dict[str, Any]) -> dict[str, Any]:
    """Some or all of a config's sections."""
    return nest(migrate_settings(flatten(nested)))


def migrate(manifest: dict[str, Any]) -> dict[str, Any]:
    """What only 0.2.0 wrote is read with `get`."""
    folder = manifest["data"]
    env = yaml_text.parse(manifest["env"], "the checkpoint's env")
    sections = migrate_sections({"algo": manifest["algo"], "env": env, "eval": manifest["eval"]})
    return manifest | {
        "format": 2,
        "algo": sections["algo"],
        "env": yaml_text.dump(sections["env"]),
        "eval": sections["eval"],
        "files": {name: {"folder": folder, "checksum": crc} for name, crc in manifest["checksums"].items()},
        "training": manifest["training"] and _training(manifest["training"], manifest.get("eval_seed")),
    }


def _added_since(layer: Layer) -> Layer:
    """The keys that 0.2.0 added, with the values that say how 0.1.0 behaved. Stored values go over them."""
    added: Layer = {"algo.center_images": False, "env.action_masks": False, "env.true_scores": False}
    if "env.true_scores" not in layer and layer.get("eval.episodes"):
        added["eval.confirm"] = False
    if "learner.batch_size" in layer:
        added |= {"learner.compile": False, "learner.precision": "float32", "replay.hindsight": 0}
    # A user's subclass is known by its keys, since reading a checkpoint must not import its algorithm.
    keys = {key.removeprefix("algo.") for key in layer}
    is_dqn = keys >= {"double", "dueling", "epsilon_spread"}
    is_sac = layer.get("algo.name") == "sac" or keys >= {"tau", "temperature", "initial_temperature"}
    if is_dqn or is_sac:
        added["algo.scale_rewards"] = False
    if is_dqn:
        added["algo.search_epsilon"] = None
    return added


def _limits_passed(layer: Layer) -> Layer:
    return {
        key: limit
        for key, limit in _LIMITS.items()
        if isinstance(layer.get(key), int | float) and layer[key] > limit
    }


def _training(old: dict[str, Any], eval_seed: int | None) -> dict[str, Any]:
    return {
        "config": yaml_text.dump(migrate_sections(yaml_text.parse(old["config"], "the checkpoint's config"))),
        "counters": {
            "series": _series(old["series"]),
            "seconds": old["seconds"],
            "unstored": old.get("unstored", 0),
        },
        "processes": old["processes"],
        "evaluations": {"updates": old["evaluated_updates"], "seed": eval_seed},
        "callbacks": {"env_calls": old.get("env_calls", [])},
        "pool": old.get("pool", {}),
        "replay": None if old["replay"] is None else {"shards": old["shards"], "chunks": old["replay"]},
    }


def _series(old: list[Any]) -> list[Any]:
    """Release 0.1.0 did not count steps by their origin, since all were live."""
    series = {tuple(labels): value for labels, value in old}
    for (name, *labels), value in list(series.items()):
        if name == "replay_steps_added_total":
            series.setdefault(("replay_live_steps_added_total", *labels), value)
    return list(series.items())
