"""Where a dataset lies. Minari keeps one in FOLDER/data, and finds its own folders by their ids."""

import os
import re
from pathlib import Path

from apex_plumbing.sections import ConfigError

DATA = "data"
METADATA = "metadata.json"
_ID = re.compile(r"([-\w][-\w/]*[-\w]/)?[-\w]+-v\d+")


def is_id(name: str) -> bool:
    """Whether it has the form `namespace/name-v0`, where the namespace is optional."""
    return bool(_ID.fullmatch(name))


def minari_home() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def data_folder(name: str) -> Path:
    """The folder that holds the files of `data.path`. A folder of that name wins over an id."""
    folder = Path(name).expanduser()
    if not os.path.exists(folder) and is_id(name):
        folder = minari_home() / name
        if not os.path.exists(folder):
            raise ConfigError(
                f"data.path: {name} is no folder, and no dataset in {minari_home()}. "
                f"If it is a public one, fetch it first: minari download {name}"
            )
    for candidate in folder / DATA, folder:
        if os.path.isfile(candidate / METADATA):
            return candidate.absolute()
    problem = f"it has no {DATA}/{METADATA}" if os.path.exists(folder) else "it does not exist"
    raise ConfigError(f"data.path: {name} is no Minari dataset: {problem}")


def from_anywhere(name: str) -> str:
    """`data.path` as a run stores it, so that a resume finds it from another working folder."""
    folder = Path(name).expanduser()
    return str(folder.absolute()) if os.path.exists(folder) else name
