"""Opens the agents of a checkpoint."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from actors.agent import Agent
from apex.checkpoint.folder import Saved
from apex.checkpoint.manifest import Manifest
from apex.folder.checkpoint_paths import find
from apex_plumbing.objects import named
from apex_plumbing.sections import ConfigError
from learner.policy import Policy, acting_policies
from learner.registry import find_algorithm
from replay_service.data.roster import Roster
from replay_service.data.spec import Columns
from replay_service.messages import Weights


def is_agents_code(key: str) -> bool:
    """Whether the key names code that a saved agent needs, which may then have to be given again."""
    return key in ("algo.name", "algo.encoder", "connectors") or key.startswith("views.")


class SavedAgent(NamedTuple):
    """A checkpoint's manifest, and each policy's weights."""

    folder: Path
    manifest: Manifest
    arrays: dict[str, Columns]


def read_agent(path: str | os.PathLike[str], which: str = "best") -> SavedAgent:
    try:
        saved = Saved(find(Path(path), which))
        return SavedAgent(saved.folder, saved.manifest, saved.by_policy("agent"))
    except ConfigError:  # A live run may have replaced the files just now.
        saved = Saved(find(Path(path), which))
    try:
        return SavedAgent(saved.folder, saved.manifest, saved.by_policy("agent"))
    except ConfigError as error:
        advice = "; `--which latest` takes the latest agent, and `apex resume` finds a new best"
        raise ConfigError(f"{error}{advice if saved.folder.name == 'best' else ''}") from error


def load(
    path: str | os.PathLike[str], which: str = "best", code: Mapping[str, Any] | None = None
) -> tuple[Manifest, dict[str, Policy]]:
    return build_policies(read_agent(path, which), code)


def build_policies(
    saved: SavedAgent, code: Mapping[str, Any] | None = None
) -> tuple[Manifest, dict[str, Policy]]:
    """`code` holds the classes and functions that are given again, by their keys."""
    manifest = _with_code(saved.manifest, code or {})
    algorithm = find_algorithm(manifest.algo.get("name"))
    try:
        settings = algorithm.Settings(**manifest.algo)
        policies = acting_policies(algorithm.Policy, manifest.roster, settings)
        for name, policy in policies.items():
            policy.load(Weights(manifest.updates, saved.arrays[name]))
    except (RuntimeError, ValidationError) as error:
        raise ConfigError(
            f"the weights in {saved.folder} do not fit the network that its manifest describes: {error}"
        ) from error
    return manifest, policies


def load_policy(
    path: str | os.PathLike[str], which: str, name: str | None, code: Mapping[str, Any] | None = None
) -> Policy:
    manifest, policies = load(path, which, code)
    return policies[choose_policy(manifest.roster, name)]


def choose_policy(roster: Roster, name: str | None) -> str:
    """`name` may be that of an agent, or None if there is no choice."""
    of_agents = {agent: policy for policy, agents in roster.agents.items() for agent in agents}
    if name is None and len(roster.specs) == 1:
        return next(iter(roster.specs))
    if name is not None and (name in roster.specs or name in of_agents):
        return name if name in roster.specs else of_agents[name]
    problem = "name a policy" if name is None else f"there is no policy {name!r}"
    raise ConfigError(f"{problem}; this run has {', '.join(map(repr, roster.specs))}")


def load_agent(
    path: str | os.PathLike[str],
    which: str = "best",
    policy: str | None = None,
    *,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Agent:
    """Load a trained agent. This needs no Ray, no environment and no GPU.

    Code that the run named by import path (a view, connector, encoder or algorithm) is imported.

    Args:
        path: a run folder, or one checkpoint in it.
        which: `"best"` by evaluation (the latest, if there was none), or `"latest"`.
        policy: a policy's name, or that of an agent that follows it. A run with one policy needs none.
        seed: for the agent's exploration.
        overrides: such code, by its key, if it has no import path: `{"algo.encoder": MyEncoder}`.
    """
    return Agent(load_policy(path, which, policy, overrides), seed)


def _with_code(manifest: Manifest, code: Mapping[str, Any]) -> Manifest:
    spec = next(iter(manifest.roster.specs.values()))
    algo = dict(manifest.algo)
    views = dict(spec.views)
    connectors = spec.connectors
    for key, value in code.items():
        section, _, name = key.partition(".")
        if not is_agents_code(key) or (section == "views" and not isinstance(views.get(name), str)):
            raise ConfigError(f"{key} names no algorithm, encoder, connectors or own view of this agent")
        if key == "connectors":
            connectors = tuple(map(named, value))
        else:
            (algo if section == "algo" else views)[name] = named(value)
    roster = manifest.roster.with_inputs(views, connectors, spec.guards_mask)
    return manifest.model_copy(update={"algo": algo, "roster": roster})
