"""Offline: nothing is collected, and the learner trains on a dataset as fast as it can."""

import math
from collections.abc import Mapping

from actors.settings import ActorSettings
from apex.flows.flow import CallSizes, Pacer, Tables
from apex.flows.replay import ReplayFlow
from learner.learner import Progress
from replay_service.data.roster import Roster

_OF_COLLECTING = (
    *(f"actors.{key}" for key in ActorSettings.model_fields if key != "count"),
    "replay.capacity",
    "replay.warmup",
    "replay.samples_per_insert",
    "data.share",
    "stop.env_steps",
    "checkpoint.replay",
)
_OF_EXPLORING = ("exploration", "epsilon", "epsilon_spread", "search_epsilon")


class OfflineFlow(ReplayFlow):
    budget_key = "updates"
    why_no_replay = "an offline run keeps no live steps"
    implied = {"replay.warmup": 0, "data.share": 1, "checkpoint.replay": False}

    def unused(self) -> dict[str, str]:
        keys = [*_OF_COLLECTING]
        keys += [f"algo.{key}" for key in _OF_EXPLORING if key in type(self.algo).model_fields]
        if self.replay.hindsight not in ("auto", 0):  # Those are kept, for a resume with workers.
            keys.append("replay.hindsight")
        unused = super().unused() | dict.fromkeys(keys, "actors.count")
        # Its only environments are those of its evaluations.
        del unused["actors.threads"]
        if self.eval.episodes == 0:
            unused |= {"metrics.info": "eval.episodes", "actors.threads": "actors.count"}
        elif self.eval.threads is not None:
            unused["actors.threads"] = "eval.threads"
        return unused

    @property
    def ratio(self) -> None:
        return None

    def steps_trained(self, collected: float) -> float:
        return math.inf

    def table_steps(self, roster: Roster) -> int:
        return 0

    def pacer(
        self, budget: int | None, collected: int, roster: Roster, tables: Tables, calls: CallSizes
    ) -> Pacer:
        return OfflinePacer(collected, calls.updates)

    def _check_share(self) -> None:
        """All of each batch is recorded."""


class OfflinePacer(Pacer):
    """Grants no steps, and `block` updates whenever it is asked."""

    def __init__(self, collected: int, block: int) -> None:
        super().__init__(None, collected)
        self._block = block

    def grant_updates(self, most: float = math.inf) -> int:
        return int(min(self._block, most))

    def made_updates(self, granted: int, progress: Progress, stored: Mapping[str, int] = {}) -> None:
        """It keeps no count."""

    def _allowed_steps(self) -> float:
        return 0
