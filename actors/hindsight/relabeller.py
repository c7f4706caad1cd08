"""Keeps each environment's episode until it ends, and then records copies of it with other goals."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from actors.envs.reading.goals import copied_info
from actors.envs.stepping.stepper import Arrival, Stepper
from actors.hindsight.checks import DISAGREEMENT, agrees
from actors.hindsight.endings import Endings
from actors.hindsight.relabel import INFO, Outcomes, count_steps, future_pieces, relabelled
from actors.recording.recorder import Recorder, Rows
from replay_service.data.layout import Layout
from replay_service.data.roster import DEFAULT_POLICY
from replay_service.data.rows import blank_rows
from replay_service.data.spec import Columns, select

_CHOSEN = ("action", "version")  # The columns that a row gets after it has arrived.
# The share of episodes that may disagree with `compute_reward`. Rounding at a goal's edge makes a few do so.
_TOLERATED = 0.01


class Hindsight(NamedTuple):
    """How a run relabels.

    Attributes:
        share: the relabelled steps, as a share of all the steps that workers send.
        stretch: the most steps of an episode that are kept. A longer one is relabelled in parts this long.
    """

    share: float
    stretch: int

    @property
    def copies(self) -> float:
        """Relabelled steps for each live one."""
        return self.share / (1 - self.share)


class Relabeller:
    """Relabels as soon as an episode's last row arrives, which is before most environments reset.

    Args:
        recorder: records the relabelled rows, and no live ones.

    Attributes:
        notices: what the user should be told.
    """

    def __init__(
        self, hindsight: Hindsight, stepper: Stepper, layout: Layout, recorder: Recorder, seed: int
    ) -> None:
        self._hindsight = hindsight
        self._stepper = stepper
        self._behind = layout.behind
        self._recorder = recorder
        self._rng = np.random.default_rng([seed, *b"hindsight"])
        shape = (stepper.count, layout.behind + hindsight.stretch + 1)
        blank = blank_rows(layout.views, 0)
        self._rows = {name: np.zeros(shape + like.shape[1:], like.dtype) for name, like in blank.items()}
        self._rows[INFO] = np.empty(shape, object)
        self._arriving = [name for name in blank if name not in _CHOSEN]
        self._lengths = np.zeros(stepper.count, np.int64)  # The rows kept of each environment.
        self._start = np.zeros(stepper.count, np.int64)  # Each one's first row that is not relabelled yet.
        self._owed = 0.0  # The relabelled steps still to make, to reach the share.
        self._gathered = 0  # The steps that wait in the recorder.
        self._lanes = stepper.count  # The next free `lane`. Live rows use the lowest ones.
        self._endings: Endings | None = None
        self._checked = 0  # The episodes, or parts of long ones, that were compared with `compute_reward`.
        self._disagreed = 0
        self.notices: tuple[str, ...] = ()

    def arrived(self, arrival: Arrival) -> None:
        infos = self._stepper.goals().infos()
        for by_policy in filter(None, (arrival.final, arrival.acting)):
            rows = by_policy[DEFAULT_POLICY]
            envs = rows["env"]
            places = self._lengths[envs]
            for name in self._arriving:
                self._rows[name][envs, places] = rows[name]
            for env, place in zip(envs.tolist(), places.tolist(), strict=True):
                self._rows[INFO][env, place] = copied_info(infos[env])
            self._lengths[envs] += 1
            is_over = rows["terminated"] | rows["truncated"]
            is_full = places - self._start[envs] == self._hindsight.stretch
            for index in np.flatnonzero(is_over | is_full):
                self._relabel(envs[index])
                self._keep(envs[index], 0 if is_over[index] else self._behind + 1)

    def acted(self, acting: Rows) -> None:
        """Add the actions that have been chosen to the newest rows."""
        rows = acting[DEFAULT_POLICY]
        # An episode that is over holds no row. Its ignored action goes to the last place, which is free.
        places = self._lengths[rows["env"]] - 1
        for name in _CHOSEN:
            self._rows[name][rows["env"], places] = rows[name]

    def cut(self, *, flush: bool = False) -> None:
        """Send what has been relabelled. With `flush`, the unfinished episodes stop here."""
        for env in range(len(self._lengths)) if flush else ():
            if self._lengths[env] > self._start[env] + 1 and not self._stepper.is_closed:
                self._relabel(env)
            self._keep(env, 0)
        self._recorder.cut(flush=True)
        self._gathered = 0
        self._lanes = len(self._lengths)

    def _relabel(self, env: int) -> None:
        goals = self._stepper.goals()
        outcomes: Outcomes = partial(goals.outcomes, env)
        rows = select(self._rows, (env, slice(self._lengths[env])))
        self._checked += 1
        self._disagreed += not agrees(rows, goals.columns, outcomes)
        if self._disagreed > _TOLERATED * self._checked:
            self.notices = (DISAGREEMENT,)
            return
        self._endings = self._endings or Endings(goals.columns)
        self._endings.watch(rows, outcomes)
        outcomes = self._endings.added_to(outcomes)
        start = int(self._start[env])
        steps = len(rows["step"]) - 1 - start
        # A copy lacks the steps that would start from a reached goal. Later copies make up for them.
        most = 4 * math.ceil(self._hindsight.copies)
        self._owed = min(self._owed + self._hindsight.copies * steps, most * self._hindsight.stretch)
        copies = min(round(self._owed / steps), most)
        at_once = max(self._recorder.chunk_steps // steps, 1)
        for done in range(0, copies, at_once):
            pieces = future_pieces(start, steps, min(copies - done, at_once), self._rng)
            self._record(relabelled(rows, pieces, self._behind, goals.columns, outcomes))

    def _record(self, rows: Columns) -> None:
        steps = count_steps(rows)
        if self._gathered + steps > self._recorder.chunk_steps:
            self.cut()
        rows["lane"] += self._lanes
        self._lanes = int(rows["lane"][-1]) + 1
        self._recorder.add({DEFAULT_POLICY: rows})
        self._gathered += steps
        self._owed -= steps

    def _keep(self, env: int, count: int) -> None:
        """Forget all but the last `count` rows of an environment."""
        length = self._lengths[env]
        count = min(count, length)
        for column in self._rows.values() if count else ():
            column[env, :count] = column[env, length - count : length]
        self._lengths[env] = count
        self._start[env] = max(count - 1, 0)
