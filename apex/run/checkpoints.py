"""Saves a run and restores it. Each part of the driver gives its own `state()`, and takes it back."""

import errno
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from actors.settings import EvalEnvSettings
from apex.checkpoint.folder import Draft, copy_aside, move_aside
from apex.checkpoint.manifest import Manifest, SavedCallbacks, SavedPool, SavedReplay, Training
from apex.checkpoint.opponent_runs import OpponentRuns
from apex.checkpoint.resumption import Resumption
from apex.config import yaml_text
from apex.folder.checkpoint_paths import MANIFEST
from apex.metrics.counters import Counters
from apex.outcome import RunError
from apex.reporting.records import Records
from apex.run.callbacks import Callbacks
from apex.run.evaluations import Evaluated, Evaluations
from apex.run.past_versions import PastVersions
from apex.run.saved_replay import ReplayBudget, Restored, Tables, restore_replay, save_replay
from apex.run.snapshots import Snapshot, Snapshots
from apex.runtime.calls import CallSequence
from apex.runtime.fleet import Fleet
from apex_plumbing import clock
from replay_service.data.roster import Roster


@dataclass(frozen=True)
class Parts:
    """All that has a state."""

    records: Records
    counters: Counters
    fleet: Fleet
    snapshots: Snapshots
    evaluations: Evaluations
    callbacks: Callbacks
    past: PastVersions


class Committed(NamedTuple):
    """A latest checkpoint is on disk, and after it the agent of `best`, if there is a new one."""

    best: Evaluated | None


class Resumed(NamedTuple):
    """The last thing that a resume restores, replay, is back in the shards."""

    replay: Restored


class Checkpoints:
    """A save that does not write replay keeps the files of the last one that did.

    So saving the rest is quick, and may go on while a large replay is still being written.

    Attributes:
        saved_callbacks: the callbacks' state in the last checkpoint that this process wrote.
    """

    def __init__(self, parts: Parts, roster: Roster, tables: Tables, opponents: OpponentRuns) -> None:
        self._parts = parts
        self._roster = roster
        self._tables = tables
        self._opponents = opponents
        self._settings = parts.records.config.checkpoint
        self._folder = parts.records.out / "checkpoints"
        self._say = parts.records.display.warn_once
        self._budget = ReplayBudget(parts.counters.shards)
        self._under_way: list[CallSequence[Any]] = []
        self._is_saving_replay = False
        self._due = math.inf
        self._replay: SavedReplay | None = None  # That of the latest checkpoint, if this run can use it.
        self._new_best: Evaluated | None = None
        self.saved_callbacks: SavedCallbacks | None = None

    @property
    def busy(self) -> bool:
        return bool(self._under_way)

    def save_if_due(self) -> None:
        if clock.now() >= self._due and self._parts.fleet.has_ready("learner"):
            has_time = self._settings.replay != "auto" or self._budget.has_time()
            self.save(with_replay=has_time and not self._is_saving_replay)

    def save(self, *, with_replay: bool) -> None:
        self._due = clock.now() + (self._settings.every_seconds or math.inf)
        self._begin(self._save_with_replay() if with_replay and self._settings.replay else self._save())

    def save_best(self, best: Evaluated) -> None:
        """The latest checkpoint comes first, so that it is never older than the best."""
        self._new_best = best
        self._begin(self._save())

    def save_alone(self) -> Committed | None:
        """Write what the driver holds, at once and with no call, since nobody may be left to answer."""
        with self._draft("latest") as draft:
            return self._commit(draft, None)

    def cancel(self) -> None:
        for sequence in list(self._under_way):
            sequence.close()

    def restore(self, resumption: Resumption) -> None:
        """Give each part its state back, before any process starts. `restore_replay` follows."""
        parts = self._parts
        manifest = resumption.saved.manifest
        training = resumption.training
        parts.counters.restore(training.counters, resumption.best and resumption.best.score)
        parts.fleet.restore(training.processes)
        parts.snapshots.restore(Snapshot(resumption.states, manifest.env_steps, manifest.updates))
        parts.evaluations.restore(training.evaluations, resumption.best)
        parts.callbacks.restore(training.callbacks)
        parts.past.restore(training.pool, resumption.past_weights)
        self._replay = resumption.replay
        self._due = clock.now() + (self._settings.every_seconds or math.inf)

    def restore_replay(self, resumption: Resumption) -> None:
        self._begin(self._restore_replay(resumption))

    def _begin(self, sequence: CallSequence[Any]) -> None:
        def listed() -> CallSequence[Any]:
            try:
                return (yield from sequence)
            finally:
                self._under_way.remove(running)

        self._under_way.append(running := listed())
        self._parts.fleet.calls.run(running)

    def _save(self) -> CallSequence[Committed | None]:
        yield from self._take_snapshot()
        return self.save_alone()

    def _save_with_replay(self) -> CallSequence[Committed | None]:
        with self._draft("latest") as draft:
            replay = yield from self._write_replay(draft)
            yield from self._take_snapshot()
            try:
                return self._commit(draft, replay)
            except OSError as error:
                self._give_up_replay(draft, error)
                return self._commit(draft, None)

    def _take_snapshot(self) -> CallSequence[None]:
        parts = self._parts
        yield from parts.snapshots.take()
        newest = parts.snapshots.newest
        if newest and newest.updates < parts.counters.updates and not parts.fleet.has_diverged:
            self._say(
                f"the learner gave no answer, so this checkpoint has its state of update {newest.updates:,}"
            )

    def _write_replay(self, draft: Draft) -> CallSequence[SavedReplay | None]:
        shards = self._parts.fleet.all("shard")
        started = clock.now()
        self._is_saving_replay = True
        try:
            if self._settings.replay == "auto" and not self._budget.has_room(draft):
                raise OSError(errno.ENOSPC, "the disk has too little room")
            replay = yield from save_replay(draft, shards, self._tables, self._parts.counters.shards)
        except OSError as error:
            self._give_up_replay(draft, error)
            return None
        finally:
            self._is_saving_replay = False
            self._budget.spend(clock.now() - started)
        # A run that is ending may have lost its shards first. That must not cost what was saved.
        if self._replay is not None and any(shard.state != "ready" for shard in shards):
            draft.start_over()
            self._say("a shard is missing, so this checkpoint keeps the last one's replay")
            return None
        return replay

    def _give_up_replay(self, draft: Draft, error: OSError) -> None:
        """Only `auto` may do without replay, and only for want of room."""
        if self._settings.replay != "auto" or error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise error
        draft.start_over()
        self._say("replay does not fit on the disk, so checkpoints lack its newer steps")

    def _commit(self, draft: Draft, new_replay: SavedReplay | None) -> Committed | None:
        """Write the newest snapshot, and the rest of the run as it is now."""
        parts = self._parts
        snapshot = parts.snapshots.newest
        if snapshot is None or parts.fleet.has_diverged:
            return None
        counters = parts.counters
        _write_snapshot(draft, snapshot)
        training = Training(
            config=yaml_text.dump(parts.records.config.to_dict()),
            counters=counters.state(),
            processes=parts.fleet.state(),
            evaluations=parts.evaluations.state(),
            callbacks=parts.callbacks.state(),
            pool=self._write_pool(draft),
            replay=new_replay or self._kept_replay(draft),
        )
        evaluated = training.evaluations
        self._opponents.keep(self._folder)
        draft.commit(
            self._manifest(
                snapshot._replace(env_steps=counters.env_steps, updates=counters.updates),
                eval_seed=evaluated.seed if evaluated.updates == snapshot.updates else None,
                training=training,
            )
        )
        self._replay = training.replay
        self.saved_callbacks = training.callbacks
        counters.count("checkpoints_total")
        best, self._new_best = self._new_best, None
        if best is not None:
            self._write_best(best)
        return Committed(best)

    def _kept_replay(self, draft: Draft) -> SavedReplay | None:
        if self._replay is None or not draft.keep([chunk.file for chunk in self._replay.chunks]):
            return None
        return self._replay

    def _write_pool(self, draft: Draft) -> SavedPool:
        """A past version never changes, so each is written once."""
        pool, weights = self._parts.past.state()
        for number, policies in weights.items():
            if not draft.keep([f"past-{number}"]):
                draft.write_by_policy(f"past-{number}", (part.arrays for part in policies.values()))
        return pool

    def _write_best(self, best: Evaluated) -> None:
        """An agent that this run has not beaten, since its score did not count, is kept aside."""
        with _writing():
            if self._parts.counters.best is None and (self._folder / "best" / MANIFEST).exists():
                aside = move_aside(self._folder / "best")
                self._parts.records.display.say(f"the earlier best agent is kept in {aside}")
        with self._draft("best") as draft:
            _write_snapshot(draft, best.snapshot)
            score = {"eval_return": best.score.mean_return, "eval_metric": best.score.metric}
            draft.commit(self._manifest(best.snapshot, eval_seed=best.seed, **score))

    def _manifest(self, snapshot: Snapshot, **more: Any) -> Manifest:
        config = self._parts.records.config
        return Manifest(
            roster=self._roster,
            algo=config.algo.model_dump(mode="json"),
            env=yaml_text.dump(config.env.model_dump()),
            eval=config.eval.model_copy(update={"env": EvalEnvSettings()}),
            eval_env=yaml_text.dump(config.eval.env.model_dump()),
            info=config.metrics.info,
            agents=config.agents.model_dump(mode="json", include={"fixed", "teams"}),
            opponents=self._opponents.used,
            seed=config.seed,
            env_steps=snapshot.env_steps,
            updates=snapshot.updates,
            versions={policy: weights.version for policy, weights in snapshot.weights.items()},
            **more,
        )

    def _restore_replay(self, resumption: Resumption) -> CallSequence[Resumed]:
        shards = self._parts.fleet.all("shard")
        counters = self._parts.counters
        restored = Restored()
        if resumption.replay is not None:
            restored = yield from restore_replay(resumption.saved, resumption.replay, shards, self._tables)
        elif resumption.keeps_replay_aside:
            with _writing():
                aside = copy_aside(resumption.saved)
            self._parts.records.display.say(f"the earlier checkpoint, with its replay, is kept in {aside}")
        for shard in shards:
            counters.shards.report(shard.index, (yield shard, "stats") or {})
        counters.restore_shards(resumption.training.counters)
        return Resumed(restored)

    @contextmanager
    def _draft(self, which: str) -> Iterator[Draft]:
        with _writing(), Draft(self._folder / which) as draft:
            yield draft


def _write_snapshot(draft: Draft, snapshot: Snapshot) -> None:
    draft.write_by_policy("agent", (weights.arrays for weights in snapshot.weights.values()))
    draft.write_by_policy("learner", (part.state for part in snapshot.states.values()))


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"cannot write a checkpoint, and the previous one stays: {error}") from error
