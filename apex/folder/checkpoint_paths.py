"""Where a run folder keeps its checkpoints."""

from pathlib import Path

from apex_plumbing.sections import ConfigError

MANIFEST = "manifest.json"


def find(path: Path, which: str) -> Path:
    if which not in ("best", "latest"):
        raise ConfigError(f"which should be 'best' or 'latest', not {which!r}")
    for folder in (path, path / "checkpoints" / which, path / "checkpoints" / "latest"):
        if (folder / MANIFEST).is_file():
            return folder
    raise ConfigError(f"{path} holds no {which} checkpoint" if path.exists() else f"{path} does not exist")
