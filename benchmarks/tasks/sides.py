"""Who plays: some code of apex-rl with some overrides, or SB3."""

import hashlib
import json
import re
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import release
from harness import HERE, OUT
from tasks.task import digest

PACKAGES = ("actors", "apex", "apex_plumbing", "learner", "replay_service")
OURS, WITHOUT, RELEASE, SB3 = NAMED = "ours", "without", "release", "sb3"


class Side(NamedTuple):
    """`code` is the fingerprint of a copy of apex-rl, or SB3's version."""

    name: str
    code: str
    overrides: dict

    @property
    def is_sb3(self):
        return self.name == SB3

    @property
    def key(self):
        """Where its results are kept. The name has no part in it."""
        key = f"{self.code}-{digest(self.overrides)}" if self.overrides else self.code
        return f"{key}-{WITHOUT}" if self.name == WITHOUT else key

    def plays(self, task):
        """SB3 has nothing that a task's keys ask for."""
        return task.without is not None if self.name == WITHOUT else not (self.is_sb3 and task.keys)

    def call(self):
        """The function that makes one of its runs, with the arguments that are the side's."""
        if self.is_sb3:
            return "tasks.runs:sb3", {}
        arguments = {"code": str(_copies() / self.code), "overrides": self.overrides}
        return "tasks.runs:apex_rl", arguments | {"has_keys": self.name != WITHOUT}


def side_called(word, overrides, label):
    """`overrides` and `label` are for the side called "ours"."""
    if word == SB3:
        return Side(SB3, f"sb3-{version('stable-baselines3')}", {})
    if word == WITHOUT:
        return Side(WITHOUT, frozen(HERE.parent), overrides)
    if word == RELEASE:
        return Side(RELEASE, frozen(release.checkout()), {})
    if word == OURS:
        side = Side(label or OURS, frozen(HERE.parent), overrides)
        return _remembered(side) if label else side
    if _is_label(word) and _label_file(word).exists():
        return Side(*json.loads(_label_file(word).read_text()))
    name, _, path = word.rpartition("=")
    if not all((Path(path) / package).is_dir() for package in PACKAGES):
        raise ValueError(
            f"{word} is not {', '.join(NAMED)}, an earlier label, or a folder with {', '.join(PACKAGES)}"
        )
    return Side(name or path, frozen(Path(path)), {})


def frozen(checkout):
    """Copy the packages, so that they can be edited while runs go on, and return the copy's fingerprint."""
    _copies().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=_copies()) as scratch:
        copy, contents = Path(scratch) / "copy", hashlib.sha256()
        for package in PACKAGES:  # With __pycache__, or the first run would pay for numba's compiling.
            shutil.copytree(checkout / package, copy / package)
        for file in sorted(copy.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts:
                contents.update(f"\0{file.relative_to(copy)}\0".encode() + file.read_bytes())
        code = contents.hexdigest()[:10]
        if not (_copies() / code).exists():
            copy.rename(_copies() / code)
    return code


def _remembered(side):
    if not _is_label(side.name):
        taken = ", ".join(NAMED)
        raise ValueError(f"a label has only letters, digits, '.', '_' and '-', and is none of {taken}")
    file = _label_file(side.name)
    if file.exists() and Side(*json.loads(file.read_text())) != side:
        raise ValueError(
            f"the label {side.name} stands for other code or overrides; "
            f"go on with those by `--sides {side.name}`, or choose another label"
        )
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(side))
    return side


def _is_label(word):
    return bool(re.fullmatch(r"[\w.-]+", word)) and word not in NAMED


def _label_file(label):
    return OUT / "suite" / "labels" / f"{label}.json"


def _copies():
    return OUT / "suite" / "code"
