"""The agents of other runs that a run plays against. It keeps a copy of each, since those runs may change."""

from collections.abc import Container
from pathlib import Path
from typing import Any, Self

from apex.checkpoint.agents import SavedAgent, read_agent
from apex.checkpoint.folder import Draft
from apex.checkpoint.manifest import Manifest, SavedOpponent
from apex.folder.checkpoint_paths import MANIFEST
from apex_plumbing.sections import ConfigError


class OpponentRuns:
    """Reads each agent once, so training, evaluations and the copy all have the same one.

    Attributes:
        used: those that have been read, by the key that names them.
    """

    def __init__(self) -> None:
        self.used: dict[str, SavedOpponent] = {}
        self._agents: dict[str, SavedAgent] = {}
        self._copies: dict[str, tuple[SavedOpponent, Path]] = {}

    @classmethod
    def of(cls, checkpoint: Path, manifest: Manifest, given_again: Container[str]) -> Self:
        """With the copies that a checkpoint names, except under the keys that the user has `given_again`."""
        runs = cls()
        for key, opponent in manifest.opponents.items():
            if key not in given_again and key.rpartition(".")[0] not in given_again:
                runs._copies[key] = opponent, checkpoint.resolve().parent / opponent.folder
        return runs

    def read(self, key: str, run: str) -> SavedAgent:
        if key not in self._agents:
            self._agents[key] = self._read(key, run)
            self.used[key] = SavedOpponent(run=run, folder=_folder_of(self._agents[key]))
        return self._agents[key]

    def keep(self, checkpoints: Path) -> None:
        """Write the copies that a run's `checkpoints` folder lacks."""
        for key, agent in self._agents.items():
            if not ((folder := checkpoints / self.used[key].folder) / MANIFEST).exists():
                # An opponent needs its network alone. The other run's settings are not ours to pass on.
                alone: dict[str, Any] = {"training": None, "opponents": {}, "env": "{}", "eval_env": "{}"}
                with Draft(folder) as draft:
                    draft.write_by_policy("agent", agent.arrays.values())
                    draft.commit(agent.manifest.model_copy(update=alone))

    def _read(self, key: str, run: str) -> SavedAgent:
        known, copy = self._copies.get(key, (None, Path()))
        if known is None or known.run != run:
            return read_agent(run)
        if (copy / MANIFEST).exists():
            return read_agent(copy)
        agent = read_agent(run)  # The checkpoint has been moved away from its run, and so from the copy.
        if _folder_of(agent) != known.folder:
            raise ConfigError(
                f"{copy} is missing, and {run} has another agent by now; give {key} again to play that one"
            )
        return agent


def _folder_of(agent: SavedAgent) -> str:
    return f"opponent-{agent.manifest.files['agent'].checksum:08x}"
