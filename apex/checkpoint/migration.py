"""Brings what releases 0.1.0 and 0.2.0 wrote, which is format 1, to today's format, in memory.

Every reader of a manifest, a config file or a sweep's record comes here. Settings are known as old by their
keys, and today's are left as they are. So a resume may be killed while it writes the run's files anew.

Weights need their network to be completed, which `learner/networks/older_weights.py` does.
Two gaps cannot be filled in, and their readers put up with them: `apex/config/sameness.py` with a function
that was noted without its checksum, and `learner/state.py` with parts of an algorithm that were not saved.
"""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from actors.settings import USUAL_ENTITIES
from apex.config import yaml_text
from apex.config.layers import Layer, flatten, nest, without
from apex.config.retired import as_written, with_retired_replaced
from apex.config.sources import Source, run_of
from apex.folder.run_folder import read_summary
from apex_plumbing.sections import NEVER, ConfigError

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
# Release 0.1.0 spelt these out in every config and manifest. A file written by hand hardly has them all.
_ALWAYS_SPELT_OUT = {"env.kwargs", "env.wrappers", "algo.encoder", "algo.reward_clip", "algo.scale_obs"}
# A user's subclass is known by its keys, since reading a checkpoint must not import its algorithm.
_DQN_KEYS = {"double", "dueling", "target_every", "epsilon", "epsilon_spread"}
_SAC_KEYS = {"tau", "temperature", "initial_temperature", "target_entropy"}


def migrate_source(source: Source, layer: Layer) -> Layer:
    """Migrate the `layer` that was read from `source`. If that is a user's file, say what to write."""
    run = run_of(source)
    migrated = migrate_settings(layer, run)
    gone = [key for key in layer if key not in migrated]
    if run:
        for key in _LIMITS:
            if layer.get(key) != migrated.get(key):
                warnings.warn(f"{key} was {layer[key]}, and is now its limit, {migrated[key]}", stacklevel=2)
    elif gone:
        new = {key: value for key, value in migrated.items() if key not in layer or layer[key] is not value}
        advice = "".join(f"; write {key}: {as_written(value)}" for key, value in new.items())
        warnings.warn(
            f"{source} has keys of an earlier release, and is read as if you had done this: "
            f"remove {', '.join(gone)}{advice}",
            stacklevel=2,
        )
    return migrated


def migrate_settings(layer: Layer, run: Path | None = None) -> Layer:
    """`run` is the folder of the run that has these settings, if that is known."""
    if _is_of_first_release(layer):
        layer = _added_since(layer) | layer | _limits_passed(layer)
    if {f"algo.{key}" for key in (*_DQN_KEYS, "search_epsilon", "encoder")} <= layer.keys():
        layer = {"algo.by_part": False} | layer  # Before that key, a network had an output for each action.
    layer = _exploring_as_before(layer)
    if run and _trained_on_a_cpu(run):  # There the key had no say in whether updates are compiled.
        layer = without(layer, ["learner.cuda_graph"])
    return with_retired_replaced(layer)


def migrate_for_comparing(settings: Layer, run: Path | None = None) -> Layer:
    """Runs are compared key by key, so the keys that they went without are spelt out."""
    lacking: Layer = {"env.privileged": [], "env.max_entities": USUAL_ENTITIES, "env.picks": None}
    lacking |= {"agents.cooperative": False, "outside.address": None}
    lacking |= {"eval.seed": None, "eval.baselines": []} if settings.get("eval.episodes") else {}
    return migrate_settings(lacking | settings, run)


def migrate_sections(nested: dict[str, Any], run: Path | None = None) -> dict[str, Any]:
    """A config's sections: `env`, `algo`, and any others."""
    return nest(migrate_settings(flatten(nested), run))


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


def _is_of_first_release(layer: Layer) -> bool:
    """Every later release stores `env.true_scores`, even where it has no effect."""
    return layer.keys() >= _ALWAYS_SPELT_OUT and "env.true_scores" not in layer


def _exploring_as_before(layer: Layer) -> Layer:
    """MDQN and XQC only took random actions, and MDQN had a rate of its own for a lone environment."""
    keys = {key.removeprefix("algo.") for key in layer if key.startswith("algo.")}
    is_mdqn = keys >= {*_DQN_KEYS, "munchausen", "encoder"}
    is_xqc = keys >= {"bins", "noise_steps", "tau", "encoder"}
    if not (is_mdqn or is_xqc) or "lstm" in keys or layer.get("actors.count") == 0:
        return layer
    is_alone = layer.get("actors.envs") == 1 and layer.get("actors.count") in (1, "auto")
    if is_alone and (layer.get("algo.epsilon"), layer.get("algo.epsilon_spread")) == (0.9, 50):
        layer = layer | {"algo.epsilon": 0.065, "algo.epsilon_spread": 0}
    return {"algo.exploration": "random", "algo.lstm": None} | layer


def _trained_on_a_cpu(run: Path) -> bool:
    with suppress(ConfigError):
        return read_summary(run).get("device") == "cpu"
    return False


def _added_since(layer: Layer) -> Layer:
    """The keys that 0.2.0 added, with the values that say how 0.1.0 behaved."""
    added: Layer = {"algo.center_images": False, "env.action_masks": False, "env.true_scores": False}
    if layer.get("eval.episodes"):
        added["eval.confirm"] = False
    if "learner.batch_size" in layer:
        added |= {"learner.compile": False, "learner.precision": "float32", "replay.hindsight": 0}
    keys = {key.removeprefix("algo.") for key in layer}
    is_dqn = keys >= _DQN_KEYS
    is_sac = layer.get("algo.name") == "sac" or keys >= _SAC_KEYS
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
