"""Turns rows, in the order they arrive, into chunks of items for one table."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from actors.log import Log, Survey
from replay_service.messages import Chunk
from replay_service.spec import Columns
from replay_service.window import Layout

Rows = Mapping[str, Columns]  # By policy.


def chunk_steps(capacity: int) -> int:
    """A chunk is in lane order, so eviction follows time only if it is small beside its table."""
    return min(capacity // 4, 8192)


class Recorder:
    """Logs the rows of its table's policies, and does all other work when it cuts.

    Attributes:
        chunk_steps: the steps after which a long collection should cut.
        waiting: steps seen by the last cut that no chunk has held yet.
    """

    def __init__(
        self, layouts: Mapping[str, Layout], send: Callable[[Chunk], None], chunk_steps: int
    ) -> None:
        self._logs = {policy: Log(layout) for policy, layout in layouts.items()}
        self._send, self.chunk_steps, self.waiting = send, chunk_steps, 0

    def add(self, rows: Rows) -> None:
        """Log rows for good. A final row needs no action."""
        for policy, log in self._logs.items():
            if policy in rows:
                log.entries.append(rows[policy])

    def cut(self, latest: Sequence[Rows] = (), *, flush: bool = False) -> None:
        """Send every item whose windows are all complete, with the rows that they read.

        Args:
            latest: rows that follow the log and will be added later, once acted on.
            flush: the episodes stop here. They are cut, not ended, so their last steps bootstrap.
        """
        if not any(log.entries for log in self._logs.values()):
            return
        logs = list(self._logs.values())
        surveys = [
            log.survey([rows[policy] for rows in latest if policy in rows], flush)
            for policy, log in self._logs.items()
        ]
        names = [_item_names(log.layout, survey) for log, survey in zip(logs, surveys, strict=True)]
        pairs = list(zip(names, surveys, strict=True))
        items = np.setdiff1d(
            np.concatenate([name[survey.ready] for name, survey in pairs]),
            np.concatenate([name[(survey.steps > 0) & ~survey.ready] for name, survey in pairs]),
        )
        pieces, self.waiting = {}, 0
        for (policy, log), (name, survey) in zip(self._logs.items(), pairs, strict=True):
            sending = survey.ready & np.isin(name, items)
            places = np.searchsorted(items, name[sending]) * log.layout.slots
            if log.layout.synchronized:
                places += _slots(log.layout, survey.rows["agent"][sending])
            pieces[policy] = log.cut(survey, sending, places, len(items) * log.layout.slots)
            self.waiting += int(survey.steps[~sending].sum())
        if len(items):
            self._send(Chunk(pieces, len(items)))


def _item_names(layout: Layout, survey: Survey) -> np.ndarray:
    """Anchors of one name make one item: each is alone, or they are all at one environment step."""
    if layout.synchronized:
        return (survey.rows["episode"] & 0x7FFFFFFF) << 32 | survey.rows["tick"]
    return np.arange(len(survey.ready))


def _slots(layout: Layout, agents: np.ndarray) -> np.ndarray:
    if (agents == layout.slots).any():
        raise ValueError(
            "an agent joined that was not known at the start, and replay.sampling=synchronized has no slot "
            "for it: list it in the environment's possible_agents"
        )
    return agents
