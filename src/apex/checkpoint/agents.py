"""Opens the agents of a checkpoint."""

import os
from pathlib import Path

from pydantic import ValidationError

from actors.agent import Agent
from apex.checkpoint.folder import Saved, find
from apex.checkpoint.manifest import Manifest
from apex.config.stored import within_limits
from apex_plumbing.sections import ConfigError
from learner.policy import Policy, acting_policies
from learner.registry import find_algorithm
from replay_service.messages import Weights


def load(path: str | os.PathLike[str], which: str = "best") -> tuple[Manifest, dict[str, Policy]]:
    try:
        saved = Saved(find(Path(path), which))
        arrays = saved.by_policy("agent")
    except ConfigError:  # A live run may have replaced the files just now.
        saved = Saved(find(Path(path), which))
        try:
            arrays = saved.by_policy("agent")
        except ConfigError as error:
            advice = "; `--which latest` takes the latest agent, and `apex resume` finds a new best"
            raise ConfigError(f"{error}{advice if saved.folder.name == 'best' else ''}") from error
    manifest = saved.manifest
    algorithm = find_algorithm(manifest.algo.get("name"))
    try:
        settings = algorithm.Settings(**within_limits(algorithm.Settings, manifest.algo))
        policies = acting_policies(algorithm.Policy, manifest.roster, settings)
        for name, policy in policies.items():
            policy.load(Weights(manifest.updates, arrays[name]))
    except (RuntimeError, ValidationError) as error:
        raise ConfigError(
            f"the weights in {saved.folder} do not fit the network that its manifest describes: {error}"
        ) from error
    return manifest, policies


def load_policy(path: str | os.PathLike[str], which: str, name: str | None) -> Policy:
    manifest, policies = load(path, which)
    of_agents = {agent: policy for policy, agents in manifest.roster.agents.items() for agent in agents}
    if name is None and len(policies) == 1:
        return next(iter(policies.values()))
    if name is not None and (name in policies or name in of_agents):
        return policies[name if name in policies else of_agents[name]]
    problem = "name a policy" if name is None else f"there is no policy {name!r}"
    raise ConfigError(f"{problem}; this run has {', '.join(map(repr, policies))}")


def load_agent(
    path: str | os.PathLike[str], which: str = "best", policy: str | None = None, *, seed: int | None = None
) -> Agent:
    """Load a trained agent. This needs no Ray, no environment and no GPU.

    Code that the run named by import path (a view, connector, encoder or algorithm) is imported.

    Args:
        path: a run folder, or one checkpoint in it.
        which: `"best"` by evaluation (the latest, if there was none), or `"latest"`.
        policy: a policy's name, or that of an agent that follows it. A run with one policy needs none.
        seed: for the agent's exploration.
    """
    return Agent(load_policy(path, which, policy), seed)
