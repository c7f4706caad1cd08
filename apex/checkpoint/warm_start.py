"""What a new run takes from `init.run`, checked before anything starts. It only reads there."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from apex.checkpoint.folder import Saved
from apex.checkpoint.manifest import Manifest
from apex.config.schema import Config
from apex.folder.checkpoint_paths import MANIFEST, find
from apex.plan.memory import networks_that_fit
from apex.plan.task import Task
from apex_plumbing.sections import ConfigError
from apex_plumbing.seeds import derive_seed
from learner.networks.older_weights import completed
from learner.policy import Policy
from learner.registry import find_algorithm
from learner.trainer import TrainingState
from learner.warm_start import Started, start_from
from replay_service.data.leaf import Leaf
from replay_service.data.spec import Columns, Spec


@dataclass(frozen=True)
class WarmStart:
    """By policy, the learner's first state; and a line that says where it came from."""

    training_state: dict[str, TrainingState]
    description: str


@dataclass(frozen=True)
class _Source:
    """The agents of one checkpoint, and the rest of the algorithm's state from `others_from`."""

    saved: Saved
    agents: dict[str, Columns]
    others_from: Saved
    others: dict[str, Columns]


def read_warm_start(config: Config, task: Task) -> WarmStart | None:
    if config.init.run is None:
        return None
    try:
        source = _read(Path(config.init.run).expanduser())
        manifest = source.saved.manifest
        _check_policies(task, manifest)
        for name, policy in task.policies.items():
            _check_spaces(policy, manifest.roster.specs[name])
        left_out = _check_settings(config, manifest)
        for name, policy in task.policies.items():
            _check_views(policy, manifest.roster.specs[name])
            _check_weights(policy, source.agents[name], manifest)
    except ConfigError as error:
        raise ConfigError(f"init.run: cannot start from {config.init.run}: {error}") from error
    algorithm = find_algorithm(config.algo.name)
    started = {}
    for place, (name, spec) in enumerate(task.roster.specs.items()):
        saved = source.others.get(name, {})
        others = {key: values for key, values in saved.items() if key.partition("/")[0] not in left_out}
        seed = derive_seed(config.seed, "learner", 0) + place
        with networks_that_fit():
            started[name] = start_from(algorithm, spec, config.algo, source.agents[name], others, seed)
    return WarmStart({name: part.state for name, part in started.items()}, _described(source, started))


def _read(path: Path) -> _Source:
    try:
        return _read_once(path)
    except ConfigError:  # A live run may have replaced the files just now.
        return _read_once(path)


def _read_once(path: Path) -> _Source:
    """Format 1 has the best agent alone. Its run's last critics suit it far better than untrained ones."""
    saved = Saved(find(path, "best"))
    others_from = saved
    latest = saved.folder.parent / "latest"
    if (
        "learner" not in saved.manifest.files
        and saved.folder.name == "best"
        and (latest / MANIFEST).is_file()
    ):
        others_from = Saved(latest)
    others = others_from.by_policy("learner") if "learner" in others_from.manifest.files else {}
    return _Source(saved, saved.by_policy("agent"), others_from, others)


def _check_policies(task: Task, manifest: Manifest) -> None:
    """A policy whose seats are all fixed now is not needed."""
    ours = task.roster
    needed = {name for name, agents in manifest.roster.agents.items() if set(agents) - ours.fixed.keys()}
    if not needed <= ours.specs.keys() <= manifest.roster.specs.keys():
        raise ConfigError(
            f"it has the policies {list(manifest.roster.specs)}, and this run {list(task.roster.specs)}; "
            "see agents.policies"
        )


def _check_spaces(policy: Policy, theirs: Spec) -> None:
    ours = policy.views.spec
    if list(ours.observed) != list(theirs.observed):
        raise ConfigError(
            f"its observation space has the parts {list(theirs.observed)}, "
            f"and this run's {list(ours.observed)}"
        )
    for name, leaf in ours.observed.items():
        other = theirs.observed[name]
        if leaf.privileged != other.privileged:
            raise ConfigError(f"env.privileged names {name} in only one of the two runs")
        # The statistics that normalise come along, and take the place of the bounds.
        is_alike = (leaf.kind, leaf.shape) == (other.kind, other.shape) and policy.preprocess.normalizes(name)
        if leaf.kind == "set":  # No weight depends on `env.max_entities`.
            is_alike = leaf.entity == other.entity or (is_alike and len(leaf.entity) == len(other.entity))
        if leaf != other and not is_alike:
            raise ConfigError(
                f"its observation space has {name} as {_in_words(other)}, and this run's as {_in_words(leaf)}"
            )
    if ours.picks != theirs.picks:
        raise ConfigError("the two runs differ in env.picks")
    if not ours.picks and (ours.action, ours.action_parts) != (theirs.action, theirs.action_parts):
        there, here = (
            " with ".join(map(_in_words, spec.action_parts or [spec.action])) for spec in (theirs, ours)
        )
        raise ConfigError(f"its action space is {there}, and this run's is {here}")


def _check_views(policy: Policy, theirs: Spec) -> None:
    """`algo.lstm` brings views of its own, so the settings are compared first."""
    if (ours := policy.views.spec.views) != theirs.views:
        raise ConfigError(f"it has views={theirs.views}, and this run views={ours}")


def _check_settings(config: Config, manifest: Manifest) -> set[str]:
    """Refuse another network. Return the algorithm's attributes to which this run gives other values."""
    algo = config.algo
    ours = algo.model_dump(mode="json")
    theirs = ours | manifest.algo
    # Whether two values of the last two give one network depends on the spaces. The weights show it.
    compared = [key for key in algo.fixed if key not in ("name", "center_images", "by_part")]
    changed = [key for key in compared if theirs[key] != ours[key]]
    if refused := [key for key in changed if key not in algo.first_values]:
        needed = " ".join(f"algo.{key}={json.dumps(theirs[key], separators=(',', ':'))}" for key in refused)
        if manifest.algo.get("name") != algo.name:
            needed += f" (and it has algo.name={manifest.algo.get('name')})"
        raise ConfigError(f"its network is not this run's, which would need {needed}")
    return {algo.first_values[key] for key in changed}


def _check_weights(policy: Policy, arrays: Columns, manifest: Manifest) -> None:
    ours = {name: tuple(tensor.shape) for name, tensor in policy.state_dict().items()}
    saved = completed(policy, {name: torch.tensor(values) for name, values in arrays.items()})
    theirs = {name: tuple(values.shape) for name, values in saved.items()}
    if any(".background." in name for name in ours.keys() ^ theirs.keys()):
        needed = json.dumps(manifest.algo.get("center_images"))
        raise ConfigError(f"its network is not this run's, which would need algo.center_images={needed}")
    by_part = manifest.algo.get("by_part")
    if ours != theirs and by_part not in (None, getattr(policy.settings, "by_part", by_part)):
        raise ConfigError(f"its network is not this run's, which may need algo.by_part={json.dumps(by_part)}")
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            raise ConfigError(
                f"its network, of algo.name={manifest.algo.get('name')}, is not this run's: "
                f"{name} is {theirs.get(name, 'missing')} there, and {ours.get(name, 'missing')} here"
            )


def _in_words(leaf: Leaf) -> str:
    if leaf.kind == "set":
        return leaf.in_words(with_bounds=False)
    low, high = (
        ", ".join(f"{value:g}" for value in bound[:6]) + ", ..." * (len(bound) > 6)
        for bound in (leaf.low, leaf.high)
    )
    name = f"{'/'.join(map(str, leaf.path))}: " if leaf.path else ""
    return f"{name}{leaf.kind} {leaf.dtype} of shape {leaf.shape} from [{low}] to [{high}]"


def _described(source: _Source, started: Mapping[str, Started]) -> str:
    def place(saved: Saved) -> str:
        return f"{saved.folder} ({saved.manifest.env_steps:,} steps)"

    taken = dict.fromkeys(name for part in started.values() for name in part.taken)
    fresh = dict.fromkeys(name for part in started.values() for name in part.fresh)
    line = f"warm start: weights and normalisers from {place(source.saved)}"
    if taken:
        line += f"; {', '.join(taken)} from {place(source.others_from)}"
    return f"{line}; new: {', '.join([*fresh, 'optimisers', 'counters'])}"
