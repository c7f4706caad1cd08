"""What a dataset may ask for. It is data, so it picks from these lists, and never names code or a file."""

import importlib
import json
import re
from typing import Any, NamedTuple

from gymnasium.envs.registration import EnvSpec, WrapperSpec

from actors.envs.making.atari import is_atari
from actors.envs.making.registry import extra_for, find
from apex_plumbing.secret_arguments import as_plain_text
from apex_plumbing.sections import ConfigError

TIME_LIMIT = "max_episode_steps"

# The packages whose ids may be picked, each with what `env.id` needs in front of such an id.
_PACKAGES = {"gymnasium": "", "ale_py": "", "minatar": "", "gymnasium_robotics": "gymnasium_robotics:"}
_ATARI = "ale_py.env:AtariEnv"
_CLASSES = (_ATARI, "apex.environments:BitFlip")  # These may be picked without an id.

# The wrappers that a dataset may pick, by package and name. They are built again, from plain arguments.
_WRAPPERS = {("apex", "keep_observations"): "apex.wrappers:keep_observations"} | {
    ("gymnasium", name): f"gymnasium.wrappers:{name}"
    for name in (
        *("AtariPreprocessing", "DelayObservation", "DiscretizeObservation", "FilterObservation"),
        *("FlattenObservation", "FrameStackObservation", "GrayscaleObservation", "MaxAndSkipObservation"),
        *("RescaleObservation", "TimeAwareObservation", "TimeLimit", "ClipReward", "NormalizeReward"),
        *("ReshapeObservation", "ResizeObservation"),
        *("ClipAction", "DiscretizeAction", "RepeatAction", "RescaleAction", "StickyAction"),
    )
}
# These wrappers change no step, so they are left out.
_WATCHING = {("stable_baselines3", "Monitor"), ("minari", "DataCollector")} | {
    ("gymnasium", name)
    for name in (
        *("HumanRendering", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"),
        *("RecordVideo", "RenderCollection"),
    )
}

# No path, import path or note of a Python object has this form.
_PLAIN_TEXT = re.compile(r"(?!\.)[\w .,+-]*|\$+\{env:\w+\}")
_NAMES_A_FILE = re.compile("file|path|dir$|folder")
_TUPLES = ("frameskip", "shape")  # JSON has made lists of these arguments, which must be tuples.
_DEEPEST = 8  # Levels of lists and mappings in an argument.


class UnknownEnv(ValueError):
    """The message says what a dataset has named, and follows the words "the dataset"."""


class KnownEnv(NamedTuple):
    """The `env` keys that build a dataset's environment.

    Attributes:
        registered: the spec that has the arguments which `kwargs` leaves out.
    """

    id: str
    kwargs: dict[str, Any]
    wrappers: list[dict[str, dict[str, Any]]]
    registered: EnvSpec


def known_env(spec: EnvSpec) -> KnownEnv:
    """Raises `UnknownEnv` unless the environment, its wrappers and all their arguments may be picked."""
    env_id, registered = _picked(spec)
    usual = _as_in_json(registered.kwargs)
    given = _mapping(spec.kwargs, spec.id).items()
    kwargs = _plain({name: value for name, value in given if (name, value) not in usual.items()}, spec.id)
    wrappers = [_wrapper(wrapper) for wrapper in spec.additional_wrappers if not _only_watches(wrapper)]
    limit = _time_limit(spec)
    if env_id in _CLASSES and limit:
        wrappers.insert(0, {_WRAPPERS["gymnasium", "TimeLimit"]: {TIME_LIMIT: limit}})
    elif limit not in (None, registered.max_episode_steps):
        kwargs[TIME_LIMIT] = limit
    return KnownEnv(env_id, kwargs, wrappers, registered)


def _picked(spec: EnvSpec) -> tuple[str, EnvSpec]:
    """The `env.id` for a dataset's spec, and our own spec of it. The dataset's entry point never runs."""
    if spec.entry_point in _CLASSES:
        return _by_class(_CLASSES[_CLASSES.index(spec.entry_point)])
    package, name = _package_and_name(spec.entry_point)
    if package in _PACKAGES and ":" not in spec.id:  # Gymnasium would import what stands before a colon.
        try:
            importlib.import_module(package)
        except ImportError as error:
            raise UnknownEnv(f"is of {spec.id!r:.80}, which is not installed{extra_for(error)}") from None
        try:
            found = find(spec.id)
        except ConfigError as error:
            cause = str(error).removeprefix("env.id: ").partition(". ")[0]
            raise UnknownEnv(f"is of {spec.id!r:.80}, which cannot be found ({cause})") from None
        if isinstance(found, EnvSpec) and _package_and_name(found.entry_point) == (package, name):
            # An Atari id would be run in ale-py's vector environment, which gives other pictures.
            return _by_class(_ATARI) if is_atari(found) else (_PACKAGES[package] + found.id, found)
    raise UnknownEnv(
        f"is of {spec.id!r:.80}, built by {spec.entry_point!r:.120}, and a dataset may pick only an "
        "environment of Gymnasium or of our extras"
    )


def _by_class(path: str) -> tuple[str, EnvSpec]:
    return path, EnvSpec(path.rpartition(":")[2], path)


def _package_and_name(entry_point: object) -> tuple[str, str]:
    """An entry point without its inner modules, which differ from one version of a package to the next."""
    module, _, name = entry_point.partition(":") if isinstance(entry_point, str) else ("", "", "")
    return module.partition(".")[0], name


def _only_watches(wrapper: WrapperSpec) -> bool:
    return _package_and_name(wrapper.entry_point) in _WATCHING


def _wrapper(wrapper: WrapperSpec) -> dict[str, dict[str, Any]]:
    path = _WRAPPERS.get(_package_and_name(wrapper.entry_point))
    if path is None:
        raise UnknownEnv(
            f"was recorded through the wrapper {wrapper.entry_point!r:.120}, which a dataset may not pick"
        )
    return {path: _plain(_mapping(wrapper.kwargs, path), path)}


def _time_limit(spec: EnvSpec) -> int | None:
    """The limit may be a whole float, since D4RL's mazes give 1000000.0."""
    limit: Any = spec.max_episode_steps
    if limit is not None and not (type(limit) in (int, float) and limit >= 1 and limit % 1 == 0):
        raise UnknownEnv(f"has a {TIME_LIMIT} of {limit!r:.40}, which is no whole number above 0")
    return limit and int(limit)


def _mapping(kwargs: object, owner: str) -> dict[str, Any]:
    if not isinstance(kwargs, dict):
        raise UnknownEnv(f"does not hold the arguments of {owner!r:.80}")
    return {name: value for name, value in kwargs.items() if name != "render_mode"}


def _plain(kwargs: dict[str, Any], owner: str) -> dict[str, Any]:
    for name, value in kwargs.items():
        if _NAMES_A_FILE.search(name) or not (name.isidentifier() and _is_plain(value)):
            raise UnknownEnv(
                f"gives {owner!r:.80} the argument {name!r:.80}, which is a file, a secret, or other than "
                "numbers and plain words"
            )
    tuples = {name: tuple(kwargs[name]) for name in _TUPLES if isinstance(kwargs.get(name), list)}
    return as_plain_text(kwargs | tuples)


def _is_plain(value: Any, depth: int = 0) -> bool:
    if isinstance(value, dict | list):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < _DEEPEST and all(_is_plain(part, depth + 1) for part in parts)
    return not isinstance(value, str) or bool(_PLAIN_TEXT.fullmatch(value))


def _as_in_json(kwargs: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(kwargs, default=repr))
