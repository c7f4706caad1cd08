"""Brings a manifest of format 1 to today's format, in memory. No other reader knows of an older one."""

from typing import Any


def migrate(manifest: dict[str, Any]) -> dict[str, Any]:
    """Releases 0.1.0 and 0.2.0 wrote format 1. What only 0.2.0 wrote is read with `get`."""
    folder = manifest["data"]
    files = {name: {"folder": folder, "checksum": crc} for name, crc in manifest["checksums"].items()}
    training = manifest["training"] and _training(manifest["training"], manifest.get("eval_seed"))
    return manifest | {"format": 2, "files": files, "training": training}


def _training(old: dict[str, Any], eval_seed: int | None) -> dict[str, Any]:
    return {
        "config": old["config"],
        "counters": {"series": old["series"], "seconds": old["seconds"], "unstored": old.get("unstored", 0)},
        "processes": old["processes"],
        "evaluations": {"updates": old["evaluated_updates"], "seed": eval_seed},
        "callbacks": {"env_calls": old.get("env_calls", [])},
        "pool": old.get("pool", {}),
        "replay": None if old["replay"] is None else {"shards": old["shards"], "chunks": old["replay"]},
    }
