"""Saved agents: a folder with a JSON manifest and the safetensors file that it names. No pickle."""

import json
import os
from pathlib import Path
from typing import Any

import safetensors.numpy
from pydantic import BaseModel, ConfigDict
from safetensors import SafetensorError

from actors.agent import Agent
from actors.settings import EvalSettings
from apex.files import publish
from learner.algorithm import find_algorithm
from learner.policy import Policy, acting_policy
from replay_service.messages import Weights
from replay_service.settings import ConfigError
from replay_service.spec import DEFAULT_POLICY, Spec

FORMAT = 1
_MANIFEST = "manifest.json"


class Manifest(BaseModel):
    """All that rebuilds an agent, and all that evaluates it."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    format: int = FORMAT
    spec: Spec
    algo: dict[str, Any]
    env: str  # The `env` section as YAML: JSON would turn the keys 1 and true of its kwargs into text.
    eval: EvalSettings
    seed: int
    env_steps: int
    updates: int
    eval_return: float | None

    @property
    def weights_file(self) -> str:
        return f"{DEFAULT_POLICY}-{self.updates}.safetensors"


def save(folder: Path, manifest: Manifest, weights: Weights) -> None:
    """The manifest's rename is the commit: until then, the previous checkpoint is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    publish(folder / manifest.weights_file, safetensors.numpy.save(weights.arrays), durable=True)
    publish(folder / _MANIFEST, manifest.model_dump_json(indent=2).encode(), durable=True)
    for path in folder.glob("*.safetensors"):
        if path.name != manifest.weights_file:
            path.unlink()


def load(path: str | os.PathLike[str], which: str = "best") -> tuple[Manifest, Policy]:
    folder = _find(Path(path), which)
    try:
        data = json.loads((folder / _MANIFEST).read_bytes())
        if data["format"] > FORMAT:
            raise ConfigError(
                f"{folder} has format {data['format']}, and this apex-rl reads up to {FORMAT}: upgrade it"
            )
        manifest = Manifest.model_validate(data)
        arrays = safetensors.numpy.load_file(folder / manifest.weights_file)
    except ConfigError:
        raise
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise ConfigError(f"the checkpoint {folder} is damaged: {error}") from error
    algorithm = find_algorithm(manifest.algo.get("name"))
    policy = acting_policy(algorithm.Policy, manifest.spec, algorithm.Settings.model_validate(manifest.algo))
    try:
        policy.load(Weights(manifest.updates, arrays))
    except RuntimeError as error:
        raise ConfigError(
            f"the weights in {folder} do not fit the network that its manifest describes: {error}"
        ) from error
    return manifest, policy


def load_agent(
    path: str | os.PathLike[str], which: str = "best", policy: str | None = None, *, seed: int | None = None
) -> Agent:
    """Load a trained agent. This needs no Ray, no environment and no GPU.

    Code that the run named by import path (a view, connector, encoder or algorithm) is imported.

    Args:
        path: a run folder, or one checkpoint in it.
        which: `"best"` by evaluation (the latest, if there was none), or `"latest"`.
        policy: the policy's name. A single-agent run has one, `"default"`.
        seed: for the agent's exploration.
    """
    if policy not in (None, DEFAULT_POLICY):
        raise ConfigError(f"there is no policy {policy!r}; this run has one, {DEFAULT_POLICY!r}")
    return Agent(load(path, which)[1], seed)


def _find(path: Path, which: str) -> Path:
    if which not in ("best", "latest"):
        raise ConfigError(f"which should be 'best' or 'latest', not {which!r}")
    for folder in (path, path / "checkpoints" / which, path / "checkpoints" / "latest"):
        if (folder / _MANIFEST).is_file():
            return folder
    raise ConfigError(f"{path} holds no {which} checkpoint" if path.exists() else f"{path} does not exist")
