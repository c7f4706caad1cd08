"""Saves a run and restores it. Each part of the driver gives its own `state()`, and takes it back."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from actors.settings import EvalEnvSettings
from apex.checkpoint.folder import Draft, Saved, move_aside
from apex.checkpoint.manifest import Manifest, SavedCallbacks, SavedPool, Training
from apex.checkpoint.opponent_runs import OpponentRuns
from apex.checkpoint.replay_transfer import Written
from apex.checkpoint.resumption import Resumption
from apex.checkpoint.terms import eval_variables
from apex.config import yaml_text
from apex.folder.checkpoint_paths import MANIFEST
from apex.metrics.counters import Counters
from apex.outcome import RunError
from apex.reporting.records import Records
from apex.run.baselines import Baselines
from apex.run.callbacks import Callbacks
from apex.run.evaluations import Evaluated, Evaluations
from apex.run.exploring import Exploring
from apex.run.past_versions import PastVersions
from apex.run.replay_saver import ReplaySaver
from apex.run.snapshots import Snapshot, Snapshots
from apex.runtime.calls import CallSequence
from apex.runtime.fleet import Fleet
from apex_plumbing import clock
from apex_plumbing.secret_arguments import variables_digest
from apex_plumbing.sections import ConfigError
from replay_service.data.roster import Roster


@dataclass(frozen=True)
class Parts:
    """All that has a state."""

    records: Records
    counters: Counters
    fleet: Fleet
    snapshots: Snapshots
    evaluations: Evaluations
    baselines: Baselines
    callbacks: Callbacks
    past: PastVersions
    replay: ReplaySaver
    exploring: Exploring


class Committed(NamedTuple):
    """A latest checkpoint is on disk, and after it the agent of `best`, if there is a new one."""

    best: Evaluated | None


class Checkpoints:
    """A save that does not write replay keeps the files of the last one that did.

    So saving the rest is quick, and may go on while a large replay is still being written.

    Attributes:
        saved_callbacks: the callbacks' state in the last checkpoint that this process wrote.
    """

    def __init__(self, parts: Parts, roster: Roster, opponents: OpponentRuns) -> None:
        self._parts = parts
        self._roster = roster
        self._opponents = opponents
        self._interval = parts.records.config.checkpoint.every_seconds or math.inf
        self._folder = parts.records.out / "checkpoints"
        self._under_way: list[CallSequence[Any]] = []
        self._due = math.inf
        self._saved_snapshot: Snapshot | None = None
        self._new_best: Evaluated | None = None
        self.saved_callbacks: SavedCallbacks | None = None

    @property
    def busy(self) -> bool:
        return bool(self._under_way)

    def save_if_due(self) -> None:
        if clock.now() >= self._due and self._parts.fleet.has_ready("learner"):
            self.save(with_replay=self._parts.replay.is_affordable)

    def save(self, *, with_replay: bool) -> None:
        self._due = clock.now() + self._interval
        is_with_replay = with_replay and self._parts.replay.is_wanted
        self._begin(self._save_with_replay(asks_learner=True) if is_with_replay else self._save())

    def save_replay(self) -> None:
        """Begin a checkpoint with replay that does not wait for the learner, which may be slow to answer."""
        if self._parts.replay.is_wanted:
            self._begin(self._save_with_replay(asks_learner=False))

    def save_best(self, best: Evaluated) -> None:
        """The latest checkpoint comes first, so that it is never older than the best."""
        self._new_best = best
        self._begin(self._save())

    def save_alone(self) -> Committed | None:
        """Save without asking any process, since none may be left: the last snapshot, and no new replay."""
        with self._draft("latest") as draft:
            return self._commit(draft, None)

    def warn_if_behind(self) -> None:
        """Say so if the checkpoint on disk lacks the learner's last updates."""
        self._warn_if_old(self._saved_snapshot)

    def cancel(self) -> None:
        for sequence in list(self._under_way):
            sequence.close()

    def restore(self, resumption: Resumption) -> None:
        """Give each part its state back, before any process starts. `restore_replay` follows."""
        parts = self._parts
        manifest = resumption.saved.manifest
        training = resumption.training
        parts.counters.restore(training.counters, resumption.best and resumption.best.score)
        parts.counters.findings.restore(training.counters.findings, resumption.is_same_task)
        parts.fleet.restore(training.processes)
        self._saved_snapshot = Snapshot(resumption.states, manifest.env_steps, manifest.updates)
        parts.snapshots.restore(self._saved_snapshot)
        parts.evaluations.restore(training.evaluations, resumption.best)
        parts.baselines.restore(resumption.baselines)
        parts.callbacks.restore(training.callbacks)
        if resumption.is_same_task:
            parts.exploring.restore(training.exploration)
        parts.past.restore(training.pool, resumption.past_weights)
        self._due = clock.now() + self._interval

    def restore_replay(self, resumption: Resumption) -> None:
        self._begin(self._parts.replay.restore(resumption))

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

    def _save_with_replay(self, asks_learner: bool) -> CallSequence[Committed | None]:
        with self._draft("latest") as draft:
            written = yield from self._parts.replay.write(draft)
            if asks_learner:
                yield from self._take_snapshot()
            try:
                return self._commit(draft, written)
            except OSError as error:
                self._parts.replay.give_up(draft, error)
                return self._commit(draft, None)

    def _take_snapshot(self) -> CallSequence[None]:
        yield from self._parts.snapshots.take()
        self._warn_if_old(self._snapshot_to_save())

    def _warn_if_old(self, snapshot: Snapshot | None) -> None:
        parts = self._parts
        if snapshot and snapshot.updates < parts.counters.updates:
            cause = "has diverged" if parts.fleet.has_diverged else "gave no answer"
            parts.records.display.warn_once(
                f"the learner {cause}, so this checkpoint has its state of update {snapshot.updates:,}"
            )

    def _snapshot_to_save(self) -> Snapshot | None:
        return self._saved_snapshot if self._parts.fleet.has_diverged else self._parts.snapshots.newest

    def _commit(self, draft: Draft, written: Written | None) -> Committed | None:
        """Write the newest snapshot, and the rest of the run as it is now."""
        if (snapshot := self._snapshot_to_save()) is None:
            return None
        parts = self._parts
        counters = parts.counters
        replay = parts.replay.state(draft, written)  # First, since it may empty the draft.
        _write_snapshot(draft, snapshot)
        training = Training(
            config=yaml_text.dump(parts.records.config.to_dict()),
            counters=counters.state(),
            processes=parts.fleet.state(),
            evaluations=parts.evaluations.state(),
            baselines=parts.baselines.state(),
            callbacks=parts.callbacks.state(),
            pool=self._write_pool(draft),
            replay=replay,
            exploration=parts.exploring.state(),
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
        parts.replay.committed(replay, written)
        self._saved_snapshot = snapshot
        self.saved_callbacks = training.callbacks
        counters.count("checkpoints_total")
        best, self._new_best = self._new_best, None
        if best is None or best.snapshot.updates > snapshot.updates:
            return Committed(None)
        self._write_best(best)
        return Committed(best)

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
        score = dict(zip(("eval_return", "eval_metric", "eval_excess"), best.score, strict=True))
        try:
            with self._draft("best") as draft:
                _write_snapshot(draft, best.snapshot)
                draft.commit(self._manifest(best.snapshot, eval_seed=best.seed, **score))
        except RunError:
            with suppress(ConfigError):  # A save that fails at its very end has replaced the agent anyway.
                if Saved(self._folder / "best").manifest.model_dump(include=set(score)) == score:
                    self._parts.counters.best = best.score
            raise

    def _manifest(self, snapshot: Snapshot, **more: Any) -> Manifest:
        config = self._parts.records.config
        return Manifest(
            roster=self._roster,
            algo=config.algo.model_dump(mode="json"),
            env=yaml_text.dump(config.env.model_dump()),
            eval=config.eval.model_copy(update={"env": EvalEnvSettings()}),
            eval_env=yaml_text.dump(config.eval.env.model_dump()),
            env_variables=variables_digest(config.env.model_dump()),
            eval_variables=eval_variables(config),
            info=config.metrics.info,
            agents=config.agents.model_dump(mode="json", include={"cooperative", "fixed", "teams"}),
            constraints=config.constraints,
            opponents=self._opponents.used,
            seed=config.seed,
            env_steps=snapshot.env_steps,
            updates=snapshot.updates,
            versions={policy: weights.version for policy, weights in snapshot.weights.items()},
            **more,
        )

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
