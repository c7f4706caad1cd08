"""One seeded run under faults, and the check of the rules in docs/faults.md."""

import contextlib
import errno
import importlib
import io
import json
import math
import os
import random
import re
import shutil
import signal
import threading
from collections import Counter
from pathlib import Path
from unittest import mock

import apex
from apex.checkpoint.folder import Draft, Saved
from apex.config import yaml_text
from apex.metrics.counters import Counters
from apex.outcome import Interrupted
from apex.reporting import records
from apex_plumbing import clock, process_lock
from building import reports, summary
from learner.learner import Learner
from replay_service.data.origin import Origin
from replay_service.storage import shard
from replay_service.storage.table import Table
from simulated_keeping import Keeping
from simulated_runtime import Fate, SimulatedRuntime, World

DEADLINE = 4.0
STEPS = 48
RECORDED = 10  # Steps in the dataset, of a run that has one.
KINDS = ("refused", "cut", "dropped", "unanswered", "fatal", "last", "slow")
REPLAY = {"replay.warmup": 16, "replay.capacity": 400, "replay.samples_per_insert": 1, "learner.prefetch": 1}
SEQUENCES = {"algo.lstm": 2, "algo.length": 4, "algo.burn_in": 1, "algo.overlap": 1}
ALGORITHMS = {
    "dqn": REPLAY | {"algo.n_step": 2},
    "sac": REPLAY | {"env.id": "toy_faults:Steering"},
    "r2d2": REPLAY | SEQUENCES | {"learner.batch_size": 2},
    "ppo": {"algo.rollout": 4, "algo.epochs": 1, "learner.batch_size": 16},
}
COMMON = {"env.id": "toy_faults:Lucky", "algo.hidden": [4], "learner.batch_size": 8, "learner.compile": False}
COMMON |= {"actors.envs": 4, "stop.env_steps": STEPS, "faults.deadline_seconds": DEADLINE}
COMMON |= {"metrics.every_seconds": 1000}
CAUSES = r"no progress in .* waits? for|failed.*: (it gave no answer|its process died)|no room|No space left"


class Killed(BaseException):
    """Stands for SIGKILL of the driver: nothing after it may reach the disk."""


class Schedule:
    """The faults of one process of a run.

    Attributes:
        done: each fault that has happened.
    """

    def __init__(self, rng, is_calm=False):
        self.rng = rng
        self.world = World()
        self.done = []
        self.runtime = None
        self._calls = self._disk_steps = 0
        self._chance = 0 if is_calm else rng.choice([0, 0.02, 0.05, 0.15])
        self._kinds = rng.sample(KINDS, rng.randint(1, 4))
        self._cut = set()  # The methods whose calls from core to shard fail for good.
        events = [
            self._stop_driver,
            self._stop_job,
            self._cut_link,
            self._silence,
            self._signal,
            self._end_job,
        ]
        self._events = {
            rng.randrange(45): rng.choice(events) for _ in range(0 if is_calm else rng.randrange(3))
        }
        self._disk_fault = None if is_calm else rng.choice([None] * 4 + ["kill", "kill", "full"])
        self._disk_fault_at = rng.randrange(60)
        self.is_learner_slow = rng.random() < 0.3
        self._learner_free_at = 0.0

    def fate(self, caller, core, method):
        rng = self.rng
        self._calls += 1
        if event := self._events.pop(self._calls, None):
            self.world.after(0, event)
        usual = {"there": rng.expovariate(100), "back": rng.expovariate(100)}
        if method == "train" and self.is_learner_slow:
            # It takes one call after the other, each for longer than the time between two snapshots.
            self._learner_free_at = max(self._learner_free_at, self.world.time) + 1.1
            usual["there"] += self._learner_free_at - self.world.time
        if method in self._cut and caller != "driver":
            return Fate(self._cut_kind, **usual)
        if rng.random() >= self._chance:
            return Fate(**usual)
        kind = rng.choice(self._kinds)
        self.done.append(f"{kind} {method} from {caller} to {core.role}")
        if kind == "slow":
            return Fate(**usual | {rng.choice(["there", "back"]): rng.uniform(0, 1.2 * DEADLINE)})
        return Fate(kind, **usual)

    def disk_step(self, run):
        """Called at each point of a save. A kill keeps the folder as it is now."""
        self._disk_steps += 1
        if self._disk_fault == "kill" and self._disk_steps == self._disk_fault_at:
            self.done.append("kill")
            shutil.copytree(run, run.with_name("killed"))
            raise Killed

    def sync(self, run):
        self.disk_step(run)
        if self._disk_fault == "full" and self._disk_steps >= self._disk_fault_at > 1:
            self.done.append("full")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _stop_driver(self):
        self.done.append("pause")
        self.world.stopped_until = self.world.time + self.rng.uniform(1, 8) * DEADLINE

    def _stop_job(self):
        self.done.append("pause")
        self.world.stop_everything(self.rng.uniform(1, 30) * DEADLINE)

    def _cut_link(self):
        self._cut.add(self.rng.choice(["add", "sample"]))
        self._cut_kind = self.rng.choice(KINDS[:4])
        self.done.append(f"lasting {self._cut_kind} {sorted(self._cut)}")
        if self.rng.random() < 0.5:
            self.world.after(self.rng.uniform(0, 2 * DEADLINE), self._cut.clear)

    def _silence(self):
        living = [core for core in self.runtime.cores if not core.is_dead]
        for core in self.rng.sample(living, min(len(living), 2)):
            self.done.append(f"silent {core.role}")
            core.is_silent = True

    def _signal(self):
        if "signal" not in self.done:
            self.done.append("signal")
            signal.raise_signal(signal.SIGTERM)

    def _end_job(self):
        """SIGTERM to every process. With Ray gone, nothing may tell the driver of the others' end."""
        self._signal()
        is_unnoticed = self.rng.random() < 0.5
        self.done.append("all ended")
        for core in self.runtime.cores:
            core.is_silent = True
            if not is_unnoticed:
                core.kill()


def settings_of(rng):
    name = rng.choice(list(ALGORITHMS))
    given = COMMON | ALGORITHMS[name] | {"algo.name": name, "seed": rng.randrange(100)}
    given |= {"actors.count": rng.randint(1, 2), "replay.shards": rng.randint(1, 2)}
    given |= {
        "checkpoint.every_seconds": rng.choice([0.1, 5, 60, 60]),
        "eval.episodes": rng.choice([0, 1]),
    }
    if given["eval.episodes"] and rng.random() < 0.5:
        given["eval.every_steps"] = 16
    given |= {"stop.seconds": rng.choice([None, None, 0.2, 3]), "faults.restarts": rng.choice([1, 5, 5])}
    if name == "ppo":
        return given | {"algo.max_lag": rng.randint(given["actors.count"] - 1, 2)}
    given |= {"checkpoint.replay": rng.choice(["auto", "auto", True, False])}
    return given | {
        "replay.prioritized": rng.random() < 0.5,
        "replay.samples_per_insert": rng.choice([1, 1, 3]),
    }


def changes_of(rng, given):
    """What a resume changes."""
    changes = [{}, {"replay.shards": 3}, {"algo.lr": 1e-4}]
    if given["eval.episodes"]:
        changes += [{"eval.max_steps": rng.randint(2, 3)}] * 2 + [{"env.kwargs.length": 3}]
    if given.get("checkpoint.replay") == "auto":
        changes += [{"algo.n_step": 1}, {"checkpoint.replay": False}]
    return rng.choice(changes)


def budget_of(given):
    return "stop.env_steps" if "stop.env_steps" in given else "stop.updates"


class DriverProcess:
    """One driver's life, from `start()` to however it ends, as seen from outside.

    Attributes:
        ending: `finished`, `failed`, `interrupted` or `killed`.
        said: its standard error, and its error's message.
        tables: for each table of each shard that has lived, the steps that were put into it.
        report: its last, unless it was killed, or was a resume that never began.
    """

    def __init__(self, schedule, run, start, keeping):
        self.schedule = schedule
        self.keeping = keeping
        self.run = run
        self.steps_added = 0
        is_new = not run.exists()
        earlier = 0 if is_new else len(reports(run))
        self.tables = {}
        errors = io.StringIO()
        with contextlib.ExitStack() as patches, contextlib.redirect_stderr(errors):
            for owner, name, value in self._patches(run):
                patches.enter_context(mock.patch.object(owner, name, value))
            try:
                self.ending = start().status
            except apex.RunError as error:
                self.ending = "failed"
                errors.write(f"error: {error}")
            except Interrupted:
                self.ending = "interrupted"
            except Killed:
                self.ending = "killed"
        self.said = errors.getvalue()
        if self.ending == "killed":
            shutil.rmtree(run)
            run.with_name("killed").rename(run)
        self.is_resumed = "resumed at" in self.said
        has_reported = is_new or (
            self.is_resumed and summary(run)["status"] == self.ending and len(reports(run)) > earlier
        )
        self.report = reports(run)[-1] if has_reported and self.ending != "killed" else None

    def _patches(self, run):
        schedule, world = self.schedule, self.schedule.world
        add, trained, commit, replace = Table.add, Counters.trained, Draft.commit, Path.replace
        build, train, keeping = Learner.__init__, Learner.train, self.keeping
        keeping.start_process(schedule)

        @contextlib.contextmanager
        def runtime(plan):
            schedule.runtime = SimulatedRuntime(plan.deadlines, world, schedule.fate)
            with contextlib.closing(schedule.runtime):
                yield schedule.runtime

        def adding(table, chunk):
            for rows, anchors in chunk.pieces.values():
                at = anchors["anchor"][Origin.LIVE.is_in(rows["counted_as"][anchors["anchor"]])]
                names = (rows[name][at].tolist() for name in ("episode", "step"))
                self.tables.setdefault(table, []).extend(zip(*names, strict=True))
            self.steps_added += sum(piece.steps_from(Origin.LIVE) for piece in chunk.pieces.values())
            add(table, chunk)

        def training(counters, progress):
            keeping.heard(progress)
            trained(counters, progress)

        def building(learner, *args, **options):
            build(learner, *args, **options)
            keeping.built(learner)

        def learning(learner, *args):
            progress, weights = train(learner, *args)
            keeping.learnt(learner, progress)
            return progress, weights

        def committing(draft, manifest):
            keeping.committing(draft.folder, manifest)
            commit(draft, manifest)
            keeping.committed(draft.folder)
            schedule.disk_step(run)

        def replacing(source, target):
            if "checkpoints" in target.parts:
                schedule.disk_step(run)
            return replace(source, target)

        return [
            (clock, "now", world.now),
            (clock, "wait", world.wait),
            (clock, "_readings", threading.local()),
            (importlib.import_module("apex.run.train"), "inline_runtime", runtime),
            (os, "fsync", lambda _: schedule.sync(run) if schedule.runtime else None),
            (Path, "replace", replacing),
            (Draft, "commit", committing),
            (Table, "add", adding),
            (Counters, "trained", training),
            (Learner, "__init__", building),
            (Learner, "train", learning),
            (process_lock, "_lock", threading.Semaphore(10**6)),  # Each thread stands for a process.
            # These take most of a short run's time, and have no part in the rules.
            (shard, "_compile", lambda *_: None),
            (records.Exporter, "text", lambda _: b""),
            (yaml_text, "dump", json.dumps),
            (yaml_text, "parse", lambda text, _: json.loads(text)),
        ]

    def living_tables(self):
        shards = {core.index: core for core in self.schedule.runtime.cores if core.role == "shard"}
        built = [core.inline.core for core in shards.values() if core.inline.core is not None]
        return [table for core in built for table in core._tables]


def check_progress(process, run, given):
    """Rule 1. A run that never ends raises `Hung` instead."""
    done = process.schedule.done
    if process.ending == "failed":
        assert re.search(CAUSES, process.said), "it failed without naming a cause"
    if process.ending == "finished":
        result = summary(run)
        budget = budget_of(given)
        assert result["reason"] == "stop.seconds" or result[budget.removeprefix("stop.")] >= given[budget]
    passing = [fault for fault in done if re.match(r"(refused|cut) \w+ from (worker|learner)", fault)]
    if set(done) <= {"pause", *passing} and len(passing) <= 2:
        assert process.ending == "finished", "a pause or a passing error ended it"
        assert "being replaced" not in process.said, "a healthy process was replaced"


def check_steps(process, given):
    """Rule 2."""
    living = [step for table in process.living_tables() for step in process.tables.get(table, ())]
    assert len(set(living)) == len(living), "a step was stored twice"
    if (last := process.report) is None:
        return
    assert last.get("replay_recorded_steps_stored", 0) <= RECORDED, "a recorded step was stored twice"
    collected = last["agent_steps"]
    added, stored = (last.get(f"replay_live_steps_{name}", 0) for name in ("added", "stored"))
    lost = last.get("replay_steps_lost", 0)
    assert added + lost >= collected, f"{collected - added - lost} steps went uncounted"
    assert ("were lost" in process.said) == (lost > 0.01 * collected)
    if process.is_resumed:
        return
    assert added <= process.steps_added, "it counted steps that no shard got"
    if given["algo.name"] != "ppo":  # Replay here is too large to evict.
        assert stored + lost >= collected, f"{collected - stored - lost} steps went uncounted"
    elif process.ending == "finished" and "left out" not in process.said:
        used = last["learner_steps_trained"] + last.get("learner_steps_dropped", 0)
        assert (
            used + lost + given["learner.batch_size"] > collected
            or summary(process.run)["reason"] == "stop.seconds"
        )
    if set(process.schedule.done) <= {"pause"}:
        assert (lost, added) == (0, collected)


def check_saves(process, run):
    """Rule 3. Returns the manifest, if there is a checkpoint."""
    latest = run / "checkpoints" / "latest"
    if not (latest / "manifest.json").exists():
        assert process.ending != "finished" and "saved in" not in process.said
        return None
    saved = Saved(latest)
    for name in saved.manifest.files:
        saved.content(name)
    if process.ending == "killed":
        return saved.manifest
    on_disk = saved.manifest.env_steps, saved.manifest.updates
    if older := re.search(r"goes on from (\d+) steps and (\d+) updates", process.said):
        assert on_disk == tuple(map(int, older.groups()))
    if process.report is None:
        return saved.manifest
    result = summary(run)
    if "full" not in process.schedule.done:
        assert "saved in" in process.said, "it ended unsaved"
    if "saved in" in process.said:
        assert on_disk == (result["env_steps"], result["updates"])
        process.keeping.check_last_save(saved, has_lost_learner="gave no answer, so" in process.said)
    if result["eval_return"] is not None:
        best = Saved(run / "checkpoints" / "best")
        assert best.content("agent") and math.isclose(best.manifest.eval_return, result["eval_return"])
    return saved.manifest


def simulate(seed, folder):
    """Raise if the schedule of this seed breaks a rule. Return what happened, which the seed repeats."""
    rng = random.Random(seed)
    given = settings_of(rng)
    run = Path(folder, "run")
    story = Counter([given["algo.name"]])
    manifest = None
    keeping = Keeping(run, given["checkpoint.every_seconds"])

    def start():
        if manifest is None:
            return apex.train(None, given, out=run, local=True)
        keeping.leave_own_files()
        return apex.resume(
            run, changes_of(rng, given) | {budget_of(given): given[budget_of(given)]}, local=True
        )

    for attempt in range(3):
        is_calm = attempt == 2 or (attempt == 1 and rng.random() < 0.5)
        process = DriverProcess(Schedule(rng, is_calm), run, start, keeping)
        try:
            if process.is_resumed:
                assert f"resumed at {manifest.env_steps} steps and {manifest.updates} updates" in process.said
            check_progress(process, run, given)
            check_steps(process, given)
            manifest = check_saves(process, run)
            keeping.check(process.ending)
        except AssertionError as error:
            error.add_note(f"seed {seed}: {given}\n{process.schedule.done}\n{process.said}")
            raise
        story.update([process.ending, *(fault.split()[0] for fault in process.schedule.done)])
        story["milliseconds"] += round(1000 * process.schedule.world.time)
        story.update(path.name for path in run.glob("checkpoints/*-1"))
        if manifest is None or (process.ending == "finished" and (attempt or rng.random() < 0.7)):
            break
        if process.ending == "finished":
            given[budget_of(given)] += given[budget_of(given)] // 2
    if manifest is not None:
        assert process.ending == "finished"
        assert len(list(run.glob("checkpoints/latest/data-[0-9]*"))) <= 2  # One may hold only replay.
    return story
