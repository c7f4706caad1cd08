"""Streams a run's state from its cores to its folder, and back, while the loop goes on."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from actors.env_calls import EnvCalls
from actors.opponents.pool import Pool
from actors.settings import EvalEnvSettings
from apex.checkpoint.env_calls import as_saved
from apex.checkpoint.folder import Draft, Saved
from apex.checkpoint.held_state import HeldState
from apex.checkpoint.manifest import Manifest, SavedChunk, Training
from apex.checkpoint.pool import write_pool
from apex.checkpoint.replay import as_groups, dealt, read_chunk
from apex.checkpoint.resumption import Resumption
from apex.config import yaml_text
from apex.metrics.records import Records
from apex.metrics.tally import Tally
from apex.outcome import RunError, Score
from apex.plan.plan import Plan
from apex.plan.sizes import MESSAGE_BYTES, row_bytes
from apex.runtime.calls import CallSequence, Process
from apex.runtime.fleet import Fleet
from apex_plumbing import clock
from learner.trainer import TrainingState
from replay_service.data.spec import Columns
from replay_service.messages import Ticket, Weights

_DRIVER = -1  # As the sender of a chunk.


class Checkpoints:
    """Replay moves one message at a time, so no process ever holds a second copy of it.

    Attributes:
        is_writing: whether the learner's part of a checkpoint has come.
        evaluated_updates: the updates made when the last finished evaluation began.
        eval_seed: the seed of that evaluation's reported episodes, if it is known.
    """

    def __init__(
        self,
        plan: Plan,
        fleet: Fleet,
        tally: Tally,
        records: Records,
        held: HeldState,
        env_calls: EnvCalls,
        pool: Pool,
    ) -> None:
        self._pool = pool
        self._env_calls = env_calls
        self._plan = plan
        self._fleet = fleet
        self._tally = tally
        self._records = records
        self._held = held
        self.is_writing = False
        self.evaluated_updates = 0
        self.eval_seed: int | None = None
        self._sequence: CallSequence | None = None
        self._due = math.inf
        self._last_line = ""
        self._has_replay = False  # Whether the latest checkpoint holds one that this run could take.

    @property
    def busy(self) -> bool:
        return self._sequence is not None

    def save_if_due(self) -> None:
        if clock.now() >= self._due and not self.busy and self._fleet.ready("learner"):
            self.save()

    def save(self) -> None:
        """Begin a checkpoint, in place of any that is being written."""
        self.cancel()
        self._begin(self._save())

    def save_alone(self) -> None:
        """Write what the driver holds, at once and with no call, since nobody may be left to answer."""
        if (training_state := self._held_instead()) is not None:
            for _ in self._write(training_state, shards=[]):
                raise AssertionError("it has no shard to call")

    def restore(self, resumption: Resumption) -> None:
        self.eval_seed = resumption.saved.manifest.eval_seed
        self._begin(self._restore(resumption))

    def cancel(self) -> None:
        if self._sequence is not None:
            self._sequence.close()

    def save_best(
        self, weights: Mapping[str, Weights], env_steps: int, updates: int, score: Score, seed: int
    ) -> None:
        with self._draft("best") as draft:
            draft.write("agent", _by_place({name: part.arrays for name, part in weights.items()}))
            scores = {"eval_return": score.mean_return, "eval_metric": score.metric, "eval_seed": seed}
            draft.commit(self._manifest(weights, env_steps=env_steps, updates=updates, **scores))

    @contextmanager
    def _draft(self, which: str) -> Iterator[Draft]:
        try:
            with Draft(self._records.out / "checkpoints" / which) as draft:
                yield draft
        except OSError as error:
            raise RunError(f"cannot write a checkpoint, and the previous one stays: {error}") from error

    def _begin(self, sequence: CallSequence) -> None:
        def watched() -> CallSequence:
            try:
                yield from sequence
            finally:
                self._sequence = None
                self.is_writing = False
                self._due = clock.now() + (self._plan.config.checkpoint.every_seconds or math.inf)

        self._sequence = watched()
        self._fleet.calls.run(self._sequence)

    def _save(self) -> CallSequence:
        learners = self._fleet.ready("learner")
        training_state = (yield learners[0], "training_state") if learners else None
        if training_state is not None:
            self._held.saved = training_state
        elif (training_state := self._held_instead()) is None:
            return
        self.is_writing = True
        yield from self._write(training_state, self._fleet.ready("shard"))

    def _held_instead(self) -> dict[str, TrainingState] | None:
        return None if self._fleet.is_learner_broken else self._held.newest()

    def _write(self, training_state: dict[str, TrainingState], shards: list[Process]) -> CallSequence:
        tally = self._tally
        weights = {name: part.weights for name, part in training_state.items()}
        counts = {"env_steps": tally.env_steps, "updates": tally.updates}
        stats = tally.stats()
        replay: list[SavedChunk] | None = [] if self._plan.config.checkpoint.replay else None
        shard_count = len(self._plan.capacities)
        # First, since a save that fails at its very end is on disk all the same.
        if (saved := self._held.saved) is not None and training_state is not saved:
            self._say_once(
                "the learner gave no answer, so this checkpoint has the weights of update "
                f"{_updates(training_state):,}, and the optimiser and the other state "
                f"of update {_updates(saved):,}"
            )
        with self._draft("latest") as draft:
            draft.write("agent", _by_place({name: part.arrays for name, part in weights.items()}))
            draft.write("learner", _by_place({name: part.state for name, part in training_state.items()}))
            if replay is not None:
                yield from self._save_replay(draft, shards, replay)
                if self._has_replay and sum(shard.state == "ready" for shard in shards) < shard_count:
                    replay, shard_count = self._keep_replay(draft)
            training = Training(
                config=yaml_text.dump(self._records.config.to_dict()),
                series=list((stats | tally.shards.stats()).items()),
                seconds=tally.seconds,
                processes=self._fleet.started,
                evaluated_updates=self.evaluated_updates,
                shards=shard_count,
                replay=replay,
                unstored=tally.account.unstored,
                env_calls=as_saved(self._env_calls.since(0)),
                pool=write_pool(draft, self._pool),
            )
            eval_seed = self.eval_seed if self.evaluated_updates == counts["updates"] else None
            draft.commit(self._manifest(weights, training=training, eval_seed=eval_seed, **counts))
        self._has_replay = replay is not None
        tally.count("checkpoints_total")

    def _say_once(self, line: str) -> None:
        if line != self._last_line:
            self._last_line = line
            self._records.display.say(line, "yellow")

    def _keep_replay(self, draft: Draft) -> tuple[list[SavedChunk], int]:
        """A run that is ending may have lost its shards first. That must not cost what was saved."""
        saved = Saved(self._records.out / "checkpoints" / "latest")
        training = saved.manifest.training
        assert training is not None and training.replay is not None
        for entry in training.replay:
            draft.put(entry.file, saved.content(entry.file))
        self._records.display.say(
            "a shard is missing, so this checkpoint keeps the last one's replay", "yellow"
        )
        return training.replay, training.shards

    def _save_replay(self, draft: Draft, shards: list[Process], files: list[SavedChunk]) -> CallSequence:
        """What a shard evicts meanwhile is left out, and so is what it gains."""
        for shard in shards:
            live_tables = len(self._plan.capacities[shard.index])  # A dataset is read again, and not saved.
            for table, keys in enumerate(((yield shard, "keys") or ())[:live_tables]):
                layouts = self._plan.tables[table].values()
                item_bytes = sum(
                    row_bytes(layout) * layout.slots * 2 * layout.window.stride for layout in layouts
                )
                count = max(min(2 * MESSAGE_BYTES // item_bytes, max(len(keys) // 8, 1000)), 1)
                for turn, start in enumerate(range(0, len(keys), count)):
                    if chunk := (yield shard, "export", table, keys[start : start + count]):
                        name = f"replay-{len(files)}"
                        draft.write(name, as_groups(chunk))
                        files.append(
                            SavedChunk(
                                file=name, shard=shard.index, table=table, turn=turn, items=chunk.items
                            )
                        )
            if (stats := (yield shard, "stats")) is not None:
                self._tally.shards.report(shard.index, stats)

    def _restore(self, resumption: Resumption) -> CallSequence:
        training = resumption.training
        shards = self._fleet.all("shard")
        files = [] if resumption.replay_problem else training.replay or []
        numbers = itertools.count()
        items = Counter[int]()
        steps = 0
        prioritized = False
        for entry in sorted(files, key=lambda file: file.turn):
            layouts = self._plan.tables[entry.table]
            chunk = read_chunk(resumption.saved, entry, layouts)
            is_alike = training.shards == len(shards)
            for index, part in (
                [(entry.shard, chunk)] if is_alike else dealt(chunk, layouts, len(shards), items[entry.table])
            ):
                yield shards[index], "add", entry.table, replace(part, ticket=Ticket(_DRIVER, next(numbers)))
            items[entry.table] += chunk.items
            steps = steps + chunk.steps
            prioritized = chunk.priorities is not None
        self._has_replay = resumption.replay_problem is None
        for shard in shards:
            self._tally.shards.report(shard.index, (yield shard, "stats") or {})
        self._tally.shards.resume(
            {series: value for series, value in training.series if series.shard is not None}
        )
        self._tally.account.resume(training.unstored)

        manifest = resumption.saved.manifest
        recorded = self._tally.shards.by_policy(["replay_recorded_steps_stored"]).total()
        stored = self._tally.shards.stored - recorded
        say = self._records.display.say
        say(f"resumed at {manifest.env_steps:,} steps and {manifest.updates:,} updates")
        parts = dict.fromkeys(
            name.partition("/")[0] for part in resumption.training_state.values() for name in part.state
        )
        back = f"weights, normalisers, counters and schedules; the algorithm's {', '.join(parts)}"
        if resumption.replay_problem is None:
            kept = prioritized and self._plan.config.replay.prioritized
            back += f"; {stored:,} of replay's {steps:,} steps{', with their priorities' if kept else ''}"
        if recorded:
            back += f"; the dataset's {recorded:,} steps, read again"
        if self._pool.members:
            back += f"; {len(self._pool.members)} past versions, and the rating"
        if self._env_calls.count:
            back += f"; {self._env_calls.count:,} calls of the environments"
        say(f"restored: {back}")
        if missing := self._not_restored(resumption):
            say(f"not restored: {'; '.join(missing)}")

    def _not_restored(self, resumption: Resumption) -> list[str]:
        has_played = bool(resumption.saved.manifest.env_steps)
        problems = {"replay": resumption.replay_problem, "the best score": resumption.best_problem}
        if not (has_played or self._plan.flow.collects):
            del problems["replay"]
        for call in resumption.training.env_calls:
            if call.arguments is None:
                problems[f"calls of {call.method!r}"] = "their arguments were Python objects"
        missing = [f"{name} ({problem})" for name, problem in problems.items() if problem]
        if self._plan.flow.collects:
            missing.append("unfinished episodes, since the environments start anew")
        return missing

    def _manifest(self, weights: Mapping[str, Weights], **more: Any) -> Manifest:
        config = self._plan.config
        return Manifest(
            roster=self._plan.roster,
            algo=config.algo.model_dump(mode="json"),
            env=yaml_text.dump(config.env.model_dump()),
            eval=config.eval.model_copy(update={"env": EvalEnvSettings()}),
            eval_env=yaml_text.dump(config.eval.env.model_dump()),
            info=config.metrics.info,
            agents=config.agents.model_dump(mode="json", include={"fixed", "teams"}),
            seed=config.seed,
            versions={name: part.version for name, part in weights.items()},
            **more,
        )


def _updates(training_state: Mapping[str, TrainingState]) -> int:
    return max(part.weights.version for part in training_state.values())


def _by_place(policies: Mapping[str, Columns]) -> dict[str, Columns]:
    return {str(place): arrays for place, arrays in enumerate(policies.values())}
