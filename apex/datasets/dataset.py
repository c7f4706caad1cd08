"""Opens a Minari dataset, and reads it an episode at a time."""

import importlib
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from actors.envs.making.factory import EnvFactory
from actors.envs.reading.masks import MASK, mask_leaf
from actors.envs.reading.spaces import LeafRules, describe, without
from actors.settings import EnvSettings
from apex.datasets.env_spec import as_settings
from apex.datasets.known_envs import UnknownEnv
from apex.datasets.places import METADATA, data_folder
from apex_plumbing.packages import how_to_install
from apex_plumbing.sections import ConfigError
from replay_service.data.leaf import Leaf, as_array
from replay_service.data.spec import ACTION_MASK, Spec

# Its keys are Minari's: `observations`, `actions`, `rewards`, `terminations`, `truncations` and `infos`.
Episode = dict[str, Any]

_SPACES = ("observation_space", "action_space")
_OF_OLD_GYMNASIUM = ("apply_api_compatibility", "autoreset")  # Fields that an `EnvSpec` no longer has.


def import_minari(who: str) -> Any:
    try:
        importlib.import_module("h5py")
        return importlib.import_module("minari")
    except ImportError:
        raise ConfigError(f"{who} needs the `data` extra: {how_to_install('data')}") from None


class Dataset:
    """Opening it reads only the metadata. Every error is a `ConfigError` that names `data.path`.

    Attributes:
        episodes, steps: how many the metadata declares.
        env_spec: the environment that it was recorded in, if it names one. Never give it to `gymnasium.make`,
            which calls whatever it names: `as_settings` checks it.
        eval_env_spec: likewise, the one that its authors evaluate in.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        minari = import_minari("data.path")
        folder = data_folder(path)
        with self.blamed("cannot be opened"):
            metadata = json.loads((folder / METADATA).read_bytes())
            self.env_spec = _env_spec(metadata.get("env_spec"))
            self.eval_env_spec = _env_spec(metadata.get("eval_env_spec"))
            self._minari = minari.MinariDataset(_storage(folder, metadata, self.env_spec))
            self.episodes = int(self._minari.total_episodes)
            self.steps = int(self._minari.total_steps)
            self._observation_space, self._action_space = (
                _in_written_order(getattr(self._minari, name), json.loads(metadata.get(name, "{}")))
                for name in _SPACES
            )
        if self.episodes < 1 or self.steps < 1:
            raise self.refusal("is empty")

    def spec(self, env: EnvSettings) -> Spec:
        """The dataset's spaces, as a run with these settings sees them."""
        with self.blamed("has spaces that cannot be used"):
            spec = describe(
                without(self._observation_space, env.leave_out), self._action_space, LeafRules.of(env)
            )
        if not env.action_masks or spec.action.kind != "discrete" or ACTION_MASK in spec.leaves:
            return spec
        masks = (next(self.read(range(1), with_masks=True))["infos"] or {}).get(MASK)
        if masks is None:
            return spec
        with self.blamed(f"has an infos/{MASK} that cannot be used"):
            return Spec.model_validate(spec.model_dump() | {"mask": mask_leaf(spec, as_array(masks[0]))})

    def check_spaces(self, env: EnvSettings, wanted: Spec) -> None:
        """Refuse a dataset whose spaces are not the environment's."""
        ours = _forms(self.spec(env))
        theirs = _forms(wanted)
        for name in theirs | ours:
            if ours.get(name) != theirs.get(name):
                raise self.refusal(
                    f"has other spaces than {env.id}: from episode 0 on, {name} is "
                    f"{ours.get(name, 'missing')}, and in the environment {theirs.get(name, 'missing')}"
                )

    def read(self, numbers: range, with_masks: bool) -> Iterator[Episode]:
        episodes = self._episodes(numbers, with_masks)
        for number in numbers:
            problem = f"is damaged or cut off: episode {number} cannot be read"
            with self.blamed(problem), _without_ghostscript():
                episode = next(episodes)
            yield episode

    def refusal(self, problem: str) -> ConfigError:
        return ConfigError(f"data.path: {self.path} {problem}")

    @contextmanager
    def blamed(self, problem: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Minari checks little, so a bad file can raise anything.
            cause = str(error) if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
            raise self.refusal(f"{problem} ({cause.removeprefix('env.id: '):.300})") from error

    def _episodes(self, numbers: range, with_masks: bool) -> Iterator[Episode]:
        from apex.datasets import hdf5  # It needs the `data` extra, so it is imported late.

        storage = self._minari.storage
        if hdf5.can_read(storage):
            yield from hdf5.get_episodes(storage, numbers, with_masks)
        else:
            yield from storage.get_episodes(numbers)


def field_name(root: str, leaf: Leaf) -> str:
    """A leaf's name in the dataset, such as `observations/goal`."""
    return "/".join([root, *map(str, leaf.path)])


def _env_spec(text: str | None) -> EnvSpec | None:
    if text is None:
        return None
    fields = {name: value for name, value in json.loads(text).items() if name not in _OF_OLD_GYMNASIUM}
    return EnvSpec.from_json(json.dumps(fields))


def _storage(folder: Path, metadata: dict[str, Any], env_spec: EnvSpec | None) -> Any:
    """Minari's own way to open one builds whatever `env_spec` names, if the metadata lacks a space."""
    from minari.dataset._storages import get_minari_storage
    from minari.serialization import deserialize_space

    listed = {name: deserialize_space(metadata[name]) for name in _SPACES if name in metadata}
    if len(listed) < len(_SPACES):
        listed = dict(zip(_SPACES, _spaces_of(env_spec), strict=True)) | listed
    is_jpeg = bool(metadata.get("jpeg_encoding", True))
    return get_minari_storage(metadata["data_format"])(folder, **listed, jpeg_encoding=is_jpeg)


def _spaces_of(env_spec: EnvSpec | None) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
    try:
        keys = {key.removeprefix("env."): value for key, value in as_settings(env_spec).items()}
    except UnknownEnv as error:
        raise ConfigError(f"its metadata does not list its spaces, and it {error}") from None
    with closing(EnvFactory(EnvSettings(**keys)).stepper(1, {})) as stepper:
        assert stepper.spaces is not None
        return stepper.spaces


@contextmanager
def _without_ghostscript() -> Iterator[None]:
    """Minari lets Pillow guess a picture's format, and Pillow has Ghostscript run one that is PostScript."""
    from PIL import EpsImagePlugin

    before, EpsImagePlugin.gs_binary = EpsImagePlugin.gs_binary, False
    try:
        yield
    finally:
        EpsImagePlugin.gs_binary = before


def _in_written_order(space: spaces.Space[Any], written: dict[str, Any]) -> spaces.Space[Any]:
    """Minari sorts a Dict's keys as it reads them, and a network's inputs follow the environment's order."""
    if not (parts := written.get("subspaces")):
        return space
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _in_written_order(space[key], part)) for key, part in parts.items()])
    assert isinstance(space, spaces.Tuple)
    return spaces.Tuple(map(_in_written_order, space, parts))


def _forms(spec: Spec) -> dict[str, str]:
    """Each field's space in words, for comparing. The bounds of a Box of observations need not match."""
    actions = spec.action_parts or (spec.action,)
    forms = {field_name("observations", leaf): _form(leaf, box_bounds=False) for leaf in spec.observation}
    return forms | {field_name("actions", leaf): _form(leaf, box_bounds=True) for leaf in actions}


def _form(leaf: Leaf, box_bounds: bool) -> str:
    if leaf.kind == "discrete":  # Minari says of every Discrete that it is int64.
        return leaf.model_copy(update={"dtype": "int64"}).in_words(with_bounds=True)
    return leaf.in_words(with_bounds=box_bounds)
