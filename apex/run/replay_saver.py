"""Decides when replay is saved, and gives what was saved to the shards: in a resume, and after a loss."""

import errno
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from apex.checkpoint.folder import Draft, Saved, copy_aside
from apex.checkpoint.manifest import SavedReplay
from apex.checkpoint.replay_transfer import Restored, Tables, Written, restore_replay, write_replay
from apex.checkpoint.resumption import Resumption
from apex.metrics.counters import Counters
from apex.outcome import RunError
from apex.reporting.display import Display
from apex.runtime.calls import CallSequence, Process
from apex.runtime.fleet import Fleet
from apex_plumbing import clock
from apex_plumbing.sections import ConfigError

_TIME_SHARE = 0.015  # Of a run's time. With snapshots and the other files, that stays under 2%.
_BYTES_PER_SECOND = 200e6  # A guess, for as much of replay as no save has measured yet.
_ROOM = 1.2  # Times replay's size must be free on the disk.


class Resumed(NamedTuple):
    """The last thing that a resume restores, replay, is back in the shards."""

    replay: Restored


class Refilled(NamedTuple):
    """A shard that replaces a lost one has been given the steps that were saved of it."""

    shard: Process
    steps: int


class TimeBudget:
    """Keeps the saves of replay within their share of the time."""

    def __init__(self) -> None:
        self._saved_at = clock.now()
        self._last_seconds = 0.0
        self._last_bytes = 0

    def allows(self, nbytes: int) -> bool:
        seconds = self._last_seconds + max(nbytes - self._last_bytes, 0) / _BYTES_PER_SECOND
        return seconds <= _TIME_SHARE * (clock.now() - self._saved_at)

    def spend(self, seconds: float, nbytes: int) -> None:
        self._saved_at = clock.now()
        self._last_seconds = seconds
        self._last_bytes = nbytes


class ReplaySaver:
    """Saved replay is replaced only by that of a whole set of shards, each of which had its steps back.

    Args:
        setting: `checkpoint.replay`.
        latest: the folder of the latest checkpoint.
    """

    def __init__(
        self,
        setting: bool | Literal["auto"],
        latest: Path,
        tables: Tables,
        fleet: Fleet,
        counters: Counters,
        display: Display,
    ) -> None:
        self._setting = setting
        self._latest = latest
        self._tables = tables
        self._fleet = fleet
        self._counters = counters
        self._display = display
        self._budget = TimeBudget()
        self._is_writing = False
        self._has_saved = False  # Whether the latest checkpoint holds replay that this run can use.
        self._last_chunks: dict[int, dict[int, int]] = {}  # Of the shards, when that was written.
        self._unfilled: set[Process] = set()  # New shards that do not have their saved steps yet.

    @property
    def is_wanted(self) -> bool:
        return bool(self._setting)

    @property
    def is_affordable(self) -> bool:
        """Whether a periodic checkpoint should write replay now."""
        return not self._is_writing and (self._setting != "auto" or self._budget.allows(self._nbytes))

    @property
    def is_refilling(self) -> bool:
        return any(shard.state == "ready" for shard in self._unfilled)

    def write(self, draft: Draft) -> CallSequence[Written | None]:
        """Gives None if replay does not fit."""
        shards = self._fleet.all("shard")
        was_filled = self._unfilled.isdisjoint(shards)
        started = clock.now()
        self._is_writing = True
        try:
            if self._setting == "auto" and shutil.disk_usage(draft.folder).free < _ROOM * self._nbytes:
                raise OSError(errno.ENOSPC, "the disk has too little room")
            written = yield from write_replay(draft, shards, self._tables, self._counters.shards)
            return written if was_filled else written._replace(shards=())
        except OSError as error:
            self.give_up(draft, error)
            return None
        finally:
            self._is_writing = False
            self._budget.spend(clock.now() - started, self._nbytes)

    def give_up(self, draft: Draft, error: OSError) -> None:
        """Take replay out of a draft. Only `auto` may do without it, and only for want of room."""
        if self._setting != "auto" or draft.is_committed or error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise error
        draft.start_over()
        self._display.warn_once("replay does not fit on the disk, so checkpoints lack its newer steps")

    def state(self, draft: Draft, written: Written | None) -> SavedReplay | None:
        """The replay that a draft is committed with: what it has `written`, or else the last one's."""
        if written and (not self._has_saved or _are_all_ready(written.shards)):
            return written.replay
        if written:
            draft.start_over()
            self._display.warn_once("a shard is missing, so this checkpoint keeps the last one's replay")
        _, replay = self._on_disk()
        return replay if replay and draft.keep([chunk.file for chunk in replay.chunks]) else None

    def committed(self, replay: SavedReplay | None, written: Written | None) -> None:
        self._has_saved = replay is not None
        if written and replay is written.replay:
            self._last_chunks = written.last_chunks

    def restore(self, resumption: Resumption) -> CallSequence[Resumed]:
        shards = self._fleet.all("shard")
        restored = Restored()
        if resumption.replay is not None:
            self._has_saved = True
            restored = yield from restore_replay(resumption.saved, resumption.replay, shards, self._tables)
        elif resumption.keeps_replay_aside:
            self._keep_aside(resumption.saved)
        for shard in shards:
            if (stats := (yield shard, "stats")) is not None:
                self._counters.shards.report(shard.index, stats)
        self._counters.restore_shards(resumption.training.counters)
        return Resumed(restored)

    def last_chunks(self, shard: Process) -> dict[int, int]:
        """What a new shard must not take from the workers again, since `refill` brings it."""
        return self._last_chunks.get(shard.index, {}) if self._has_saved else {}

    def refill(self, shard: Process) -> None:
        """Give a new shard the saved steps of the one that it replaces."""
        saved, replay = self._on_disk()
        if saved and replay:
            self._unfilled.add(shard)
            self._fleet.calls.run(self._refill(shard, saved, replay))

    @property
    def _nbytes(self) -> int:
        return self._counters.shards.by_policy(["replay_bytes"]).total()

    def _on_disk(self) -> tuple[Saved | None, SavedReplay | None]:
        """This asks the disk, since a save that fails at its very end has replaced replay all the same."""
        with suppress(ConfigError):  # The user may have removed it.
            if self._has_saved and (training := (saved := Saved(self._latest)).manifest.training):
                return saved, training.replay
        return None, None

    def _refill(self, shard: Process, saved: Saved, replay: SavedReplay) -> CallSequence[Refilled | None]:
        receivers = [one if one is shard else None for one in self._fleet.all("shard")]
        try:
            restored = yield from restore_replay(saved, replay, receivers, self._tables)
        except ConfigError as error:
            self._display.warn_once(f"{shard} does not get all its saved steps back: {error}")
            restored = Restored()
        stats = yield shard, "stats"
        self._unfilled.remove(shard)
        if stats is None:
            return None
        self._counters.account.added_again(restored.live_steps)
        self._counters.shards.report(shard.index, stats)
        return Refilled(shard, restored.steps)

    def _keep_aside(self, saved: Saved) -> None:
        try:
            aside = copy_aside(saved)
        except OSError as error:
            raise RunError(
                f"cannot keep aside the replay that this resume has no use for: {error}. "
                "Make room, or drop it with checkpoint.replay=false"
            ) from error
        self._display.say(f"the earlier checkpoint, with its replay, is kept in {aside}")


def _are_all_ready(shards: Sequence[Process]) -> bool:
    return bool(shards) and all(shard.state == "ready" for shard in shards)
