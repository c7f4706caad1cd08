"""Runs that lose processes, or change their number: first in this process, then on real Ray."""

import itertools
import re
import subprocess
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest

import apex
from actors.worker import Worker
from apex.checkpoint.folder import Saved
from apex.folder.run_folder import ask_for_workers
from apex.metrics.counters import Counters
from apex.run import loop
from apex.runtime import fleet
from apex.runtime.inline import InlineRuntime
from apex.status import status
from apex_plumbing.links import Lost
from building import reports, saved_arrays, scrape, summary
from learner.learner import Learner
from processes import APEX, ENDLESS, eventually, family, gone, hosts, started
from replay_service.stats.series import Series

LENGTH = 50  # Of an episode.
HASTY = {"faults.deadline_seconds": 0.5}


class Dead:
    def __getattr__(self, method):
        raise Lost("its process died")


class StagedRun:
    """A run in local mode, to which things are done as it reaches given numbers of steps.

    Attributes:
        cores: by role and index, every core that the run has started.
        history: all series, after each result of a worker.
    """

    def __init__(self, folder, patch):
        self.run, self.orders = folder / "run", folder / "orders"
        self.orders.mkdir()
        self.cores, self.history, self._events = defaultdict(list), [], []
        spawn, collected = InlineRuntime.spawn, Counters.collected

        def spawning(runtime, role, index):
            self.cores[role, index].append(core := spawn(runtime, role, index))
            return core

        def collecting(counters, *args):
            collected(counters, *args)
            self.history.append(counters.stats())
            if self._events and counters.env_steps >= self._events[0][0]:
                _, action, args = self._events.pop(0)
                action(*args)

        patch.setattr(InlineRuntime, "spawn", spawning)
        patch.setattr(Counters, "collected", collecting)
        for name in "_LOOK_SECONDS", "_POLL_SECONDS":  # These runs last less than a second.
            patch.setattr(loop, name, 0)

    def now(self, name):
        return self.history[-1][Series(name)]

    def at(self, steps, action, *args):
        self._events.append((steps, action, args))

    def order(self, name):
        (self.orders / name).touch()

    def kill(self, role, index=0):
        self.cores[role, index][-1].core = Dead()

    def silence(self, role, index=0):
        core = self.cores[role, index][-1]
        core.call, core.call_and_keep = lambda *_: Future(), lambda *_: (Future(), None)

    def train(self, steps, settings=None):
        given = {"env.id": "toy_faults:Ordered", "env.kwargs": {"orders": str(self.orders), "length": LENGTH}}
        given |= {"algo.hidden": [16], "actors.envs": 4, "learner.batch_size": 64, "eval.episodes": 0}
        given |= {"stop.env_steps": steps}
        if (settings or {}).get("algo.name") == "ppo":
            given |= {"algo.rollout": 8, "algo.epochs": 1}
        else:
            given |= {"replay.warmup": 64, "replay.capacity": 10_000, "replay.samples_per_insert": 2}
            given |= {"learner.prefetch": 2}
        result = apex.train(None, given | (settings or {}), out=self.run, local=True)
        assert (result.reason, self._events) == ("stop.env_steps", [])
        assert fallen(self.history, lambda series: series.is_counter) == set()
        return result

    def restarts(self):
        return restarts(self.run)


@pytest.fixture
def stage(tmp_path, monkeypatch):
    return StagedRun(tmp_path, monkeypatch)


def fallen(history, is_counter):
    pairs = itertools.pairwise(history)
    return {key for old, new in pairs for key in old if is_counter(key) and new.get(key, 0) < old[key]}


def restarts(run):
    return {key[1]: n for key, n in scrape(run).items() if key[0] == "apex_restarts_total" and n}


def latest(run):
    return Saved(run / "checkpoints" / "latest")


def saved_rows(run, name):
    files = latest(run).manifest.training.replay.chunks
    return np.concatenate([latest(run).read(entry.file)[f"0/rows/{name}"] for entry in files])


@pytest.mark.parametrize(("order", "settings", "said"), [
    ("raise-in-step", {}, "RuntimeError: the simulator broke"),
    ("raise-in-reset", {}, "RuntimeError: the simulator broke"),
    ("quit-in-step", {}, "SystemExit: 3"),
    ("hang-in-step", HASTY, "gave no answer in 0.5 s"),
    ("hang-in-reset", HASTY, "gave no answer in 0.5 s"),
])  # fmt: skip
def test_a_worker_is_replaced_and_its_open_episodes_are_not_ended(stage, capsys, order, settings, said):
    stage.at(300, stage.order, order)
    result = stage.train(1000, {"checkpoint.replay": True} | settings)
    assert re.search(f"worker 0 failed, and is being replaced: .*{said}", capsys.readouterr().err)
    assert stage.restarts() == {"worker": len(stage.cores["worker", 0]) - 1}
    assert (1000 <= result.env_steps <= 1004, list(stage.orders.iterdir())) == (True, [])

    episode, step = saved_rows(stage.run, "episode"), saved_rows(stage.run, "step")
    ended = saved_rows(stage.run, "terminated") | saved_rows(stage.run, "truncated")
    assert set(step[ended]) == {LENGTH}
    of_the_first = episode >> 40 == 0  # The replacement's episodes have ids of their own.
    assert set(episode[of_the_first]) - set(episode[ended])
    assert not of_the_first.all()


@pytest.mark.parametrize(("order", "settings", "cause"), [
    ("always-raise-in-step", {}, r"toy_faults.py\", line \d+, in step(?s:.*)the simulator broke"),
    ("always-hang-in-reset", HASTY, r"gave no answer in 0.5 s \(faults.deadline_seconds\)"),
])  # fmt: skip
def test_a_lasting_fault_ends_the_run_with_its_cause_after_a_checkpoint(stage, order, settings, cause):
    stage.at(300, stage.order, order)
    with pytest.raises(apex.RunError, match=f"worker 0 failed 2 times in a row(?s:.*){cause}"):
        stage.train(1000, {"faults.restarts": 1} | settings)
    result, manifest = summary(stage.run), latest(stage.run).manifest
    assert (result["status"], stage.restarts()) == ("failed", {"worker": 1})
    assert (manifest.env_steps, manifest.updates) == (result["env_steps"], result["updates"])
    assert manifest.updates > 0
    assert re.search(r"status +failed \(.*(broke|no answer)", status(stage.run))

    (stage.orders / order).unlink()
    assert apex.resume(stage.run, local=True, quiet=True).reason == "stop.env_steps"


def test_a_replacement_that_cannot_be_built_spends_the_budget(stage):
    stage.at(300, lambda: (stage.order("raise-in-step"), stage.order("always-raise-in-build")))
    with pytest.raises(
        apex.RunError, match=r"failed 3 times in a row(?s:.*)in __init__(?s:.*)simulator broke"
    ):
        stage.train(1000, {"faults.restarts": 2})
    assert stage.restarts() == {"worker": 2}


def test_an_environment_that_never_builds_fails_with_its_own_traceback_and_leaves_no_folder(stage):
    stage.order("always-raise-in-build")
    with (
        pytest.warns(UserWarning, match="is being built again") as tries,
        pytest.raises(apex.RunError, match=r"toy_faults.py\", line \d+, in __init__(?s:.*)simulator broke"),
    ):
        stage.train(1000, {"faults.restarts": 2})
    assert sum("built again" in str(warning.message) for warning in tries) == 2
    assert not stage.run.exists()


def test_an_environment_that_blocks_in_its_very_first_reset_is_built_again(stage):
    stage.order("hang-in-reset")
    with pytest.warns(UserWarning, match="is being built again.*no answer"):
        assert stage.train(200, HASTY).updates > 0


def test_the_budget_is_for_failures_in_a_row(stage, monkeypatch):
    monkeypatch.setattr(fleet, "_RECOVERY_SECONDS", 0)
    for steps in 200, 400, 600:
        stage.at(steps, stage.order, "raise-in-step")
    stage.train(1000, {"faults.restarts": 1})
    assert stage.restarts() == {"worker": 3}


def test_a_lost_evaluator_is_replaced_and_the_last_weights_get_a_score(stage):
    stage.at(300, stage.kill, "evaluator")
    result = stage.train(600, {"eval.episodes": 1, "eval.every_steps": None})
    assert (stage.restarts(), result.eval_return) == ({"evaluator": 1}, sum(range(LENGTH + 1)))


@pytest.mark.parametrize("shards", [1, 2])
def test_a_lost_shard_is_replaced_and_its_steps_are_counted(stage, shards):
    held = []
    stage.at(600, lambda: held.append(stage.cores["shard", 0][0].core.keys()[0]) or stage.kill("shard"))
    stage.train(2000, {"replay.shards": shards})
    series, last = scrape(stage.run), reports(stage.run)[-1]
    assert stage.restarts() == {"shard": 1}
    assert series["apex_replay_steps_lost_total", "default", "0"] == pytest.approx(len(held[0]), abs=150)
    assert last["replay_steps_added"] - last["replay_steps_evicted"] == last["replay_steps_stored"]
    assert last["replay_steps_stored"] + last["replay_steps_lost"] == pytest.approx(2000, abs=150)
    assert last["learner_samples_per_insert"] == pytest.approx(2, rel=0.1)  # No burst, and no stall.
    successor = {series.name: n for series, n in stage.cores["shard", 0][1].core.stats().items()}
    assert min(successor["replay_steps_sampled_total"], successor["replay_priority_updates_total"]) > 0


@pytest.mark.parametrize("shards", [1, 2])
def test_a_new_shard_gets_the_saved_steps_of_the_lost_one_and_saves_them_again(stage, capsys, shards):
    def steps():
        return set(zip(*(saved_rows(stage.run, name).tolist() for name in ("episode", "step")), strict=True))

    saved = []
    stage.at(600, lambda: saved.append(steps()) or stage.kill("shard"))
    stage.train(1200, {"replay.shards": shards, "checkpoint.replay": True, "checkpoint.every_seconds": 1e-6})
    assert re.search(r"shard 0 has [1-9]\d+ saved steps back", capsys.readouterr().err)
    assert len(saved[0]) > 300
    assert saved[0] < steps()
    last = reports(stage.run)[-1]
    assert last["replay_steps_added"] - last["replay_steps_evicted"] == last["replay_steps_stored"] <= 1200


@pytest.mark.slow
def test_the_learner_goes_on_with_the_other_shards_while_one_has_no_successor(stage, monkeypatch):
    spawn = InlineRuntime.spawn

    def with_no_room(*args):
        core = spawn(*args)
        core.placed = Future
        return core

    stage.at(600, lambda: (monkeypatch.setattr(InlineRuntime, "spawn", with_no_room), stage.kill("shard")))
    result = stage.train(2000, {"replay.shards": 2})
    assert stage.cores["shard", 0][1].core is None
    assert result.updates == pytest.approx(2 * 2000 / 64, rel=0.15)
    assert scrape(stage.run)["apex_replay_steps_stored", "default", "1"] > 1500


def test_a_replacement_that_is_sent_to_a_dead_node_is_placed_again_as_one_restart(stage, monkeypatch):
    spawn = InlineRuntime.spawn

    def on_a_dead_node(*args):
        monkeypatch.setattr(InlineRuntime, "spawn", spawn)
        core, placed = spawn(*args), Future()
        placed.set_exception(Lost("its node died"))
        core.placed = lambda: placed
        return core

    stage.at(600, lambda: (monkeypatch.setattr(InlineRuntime, "spawn", on_a_dead_node), stage.kill("shard")))
    stage.train(2000)
    assert (len(stage.cores["shard", 0]), stage.restarts()) == (3, {"shard": 1})


def test_a_lost_shard_is_noticed_however_rare_reports_are(stage):
    stage.at(300, stage.kill, "shard")
    stage.train(1500, {"metrics.every_seconds": 3600})
    assert reports(stage.run)[-1]["replay_steps_stored"] > 1000


def test_a_lost_learner_comes_back_from_the_last_checkpoint_against_the_live_replay(stage, monkeypatch):
    found = {}

    def kill():
        monkeypatch.setattr(fleet, "Learner", lambda *args, **more: compare(Learner(*args, **more)))
        stage.kill("learner")

    def compare(learner):
        found["saved"] = saved_arrays(stage.run), saved_arrays(stage.run, "learner")
        found["updates"] = latest(stage.run).manifest.updates
        (weights, state), *_ = learner.training_state().values()
        found["restored"] = tuple(
            {f"0/{name}": array.tobytes() for name, array in arrays.items()}
            for arrays in (weights.arrays, state)
        )
        return learner

    stage.at(400, kill)
    stage.train(800, {"checkpoint.every_seconds": 1e-3})
    last = reports(stage.run)[-1]
    assert (stage.restarts(), found["updates"] > 0) == ({"learner": 1}, True)
    assert found["restored"] == found["saved"]
    assert (last["replay_steps_stored"], last["replay_steps_lost"]) == (last["env_steps"], 0)
    assert last["learner_samples_per_insert"] == pytest.approx(2, rel=0.05)
    assert latest(stage.run).manifest.versions == {"default": last["updates"]}


@pytest.mark.parametrize("role", ["worker", "shard", "learner"])
@pytest.mark.parametrize("algo", ["ppo", "r2d2"])
def test_queues_and_sequences_survive_each_loss(stage, algo, role):
    before = []
    stage.at(800, lambda: before.append(stage.now("learner_updates_total")) or stage.kill(role))
    settings = {"learner.batch_size": 8, "algo.lstm": 8} if algo == "r2d2" else {}
    result = stage.train(2000, {"algo.name": algo, "replay.shards": 2} | settings)
    assert stage.restarts() == {role: 1}
    assert result.updates > 1.8 * before[0] > 0


@pytest.mark.parametrize("role", ["worker", "shard", "learner"])
def test_a_silent_process_is_given_up_at_its_deadline(stage, capsys, role):
    stage.at(300, stage.silence, role)
    stage.train(800, {"replay.shards": 2} | HASTY)
    assert re.search(f"{role}( 0)? failed, and is being replaced: it gave no answer", capsys.readouterr().err)
    assert len(stage.cores[role, 0]) > 1
    assert reports(stage.run)[-1]["learner_samples_per_insert"] == pytest.approx(2, rel=0.25)


@pytest.mark.parametrize("role", ["shard", "learner"])
def test_a_loss_beyond_the_budget_fails_the_run_and_leaves_it_resumable(stage, role):
    stage.at(300, stage.kill, role)
    with pytest.raises(apex.RunError, match=f"{role}( 0)? failed: its process died"):
        stage.train(1000, {"faults.restarts": 0})
    assert apex.resume(stage.run, local=True, quiet=True).reason == "stop.env_steps"


def test_a_last_checkpoint_without_a_shard_keeps_the_replay_that_was_saved(stage, capsys):
    stage.at(600, stage.kill, "shard")
    with pytest.raises(apex.RunError, match="shard 0 failed"):
        stage.train(1000, {"faults.restarts": 0, "checkpoint": {"replay": True, "every_seconds": 1e-6}})
    assert "keeps the last one's replay" in capsys.readouterr().err
    assert len(saved_rows(stage.run, "step")) > 400
    last = apex.resume(stage.run, {"checkpoint.every_seconds": 60}, local=True, quiet=True)
    assert reports(last.out)[-1]["replay_steps_stored"] > 800


def test_resets_that_are_slow_only_all_together_are_no_hang(train):
    result = train(
        "Counting",
        8,
        {"env.id": "toy_faults:SlowToReset", "actors.envs": 8, "eval.episodes": 1}
        | {"faults": {"deadline_seconds": 0.3, "restarts": 0}, "replay.warmup": 0},
    )
    assert result.env_steps == 8


@pytest.mark.parametrize("max_lag", [0, 2])
def test_a_worker_lost_between_its_push_and_its_result_makes_ppo_drop_nothing(stage, monkeypatch, max_lag):
    collect, calls = Worker.collect, itertools.count()

    def dying(*args):
        result = collect(*args)
        if next(calls) in (5, 10):
            raise Lost("its process died")
        return result

    monkeypatch.setattr(Worker, "collect", dying)
    stage.train(2000, {"algo.name": "ppo", "algo.max_lag": max_lag, "learner.batch_size": 32})
    assert (stage.restarts(), reports(stage.run)[-1]["learner_steps_dropped"]) == ({"worker": 2}, 0)


def test_an_error_in_the_learners_own_code_is_not_tried_again(stage):
    def spoil():
        stage.cores["learner", 0][0].core.trainers["default"].algorithm.after_update = lambda: 1 / 0

    stage.at(300, spoil)
    with pytest.raises(apex.RunError, match=r"the learner failed:(?s:.*)ZeroDivisionError"):
        stage.train(1000)
    assert stage.restarts() == {}


@pytest.fixture
def scale(stage):
    """Leaves a request as `apex scale` does, whose answer comes later."""
    with ThreadPoolExecutor(1) as pool:
        answers = []

        def scale(count):
            for answer in answers:
                answer.exception()
            answers.append(pool.submit(ask_for_workers, stage.run, count))
            eventually((stage.run / "scale.request").exists)

        scale.answers = answers
        yield scale


def test_scaling_deals_the_ladder_again_keeps_the_ratio_and_loses_no_step(stage, scale, monkeypatch):
    rates, collect, seen = {}, Worker.collect, []

    def collecting(worker, request, weights):
        rates[worker] = None if request.flush else request.epsilons
        return collect(worker, request, weights)

    def look():
        ladder = sorted(np.concatenate([rate for rate in rates.values() if rate is not None]), reverse=True)
        seen.append(
            (ladder, *map(stage.now, ["actors_alive", "actors_wanted", "learner_samples_per_insert"]))
        )

    monkeypatch.setattr(Worker, "collect", collecting)
    for steps, count in (2000, 3), (4000, 2):
        stage.at(steps - 100, look)
        stage.at(steps, scale, count)
    stage.at(5800, look)
    stage.train(6000, {"algo.epsilon": 0.5, "algo.epsilon_spread": 3, "checkpoint.replay": True})

    assert [answer.result() for answer in scale.answers] == [None, None]
    for workers, (ladder, alive, wanted, ratio) in zip([1, 3, 2], seen, strict=True):
        assert ladder == pytest.approx(0.5 ** np.linspace(1, 4, 4 * workers))
        assert (alive, wanted, ratio) == (workers, workers, pytest.approx(2, rel=0.1))
    last = reports(stage.run)[-1]
    assert (last["replay_steps_stored"], stage.restarts()) == (last["env_steps"], {})
    assert last["learner_samples_per_insert"] == pytest.approx(2, rel=0.01)
    assert set(saved_rows(stage.run, "step")[saved_rows(stage.run, "terminated")]) == {LENGTH}
    assert apex.load_config(stage.run / "config.yaml").actors.count == 2


def test_a_number_of_workers_that_cannot_be_is_refused_and_the_run_goes_on(stage, scale):
    stage.at(200, scale, 10**8)
    stage.train(600)
    with pytest.raises(apex.ConfigError, match=r"actors\.count should be from 1 to"):
        scale.answers[0].result()
    assert reports(stage.run)[-1]["actors_wanted"] == 1


def command(*words):
    done = subprocess.run([APEX, *map(str, words)], capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout + done.stderr


def at_work(folder, workers):
    """Wait until `workers` workers run, the learner updates, and every shard is added to and drawn from."""
    eventually(lambda: reports(folder)[-1]["actors_alive"] == workers)
    names = ("apex_replay_steps_added_total", "apex_replay_steps_sampled_total")
    keys = [("apex_learner_updates_total",), *itertools.product(names, ["default"], "01")]
    before = eventually(lambda: [scrape(folder)[key] for key in keys])
    eventually(lambda: all(scrape(folder)[key] > old for key, old in zip(keys, before, strict=True)))


ON_RAY = ["env.id=toy_faults:Ordered", "env.kwargs.orders=orders", "algo.hidden=[16]", "eval.episodes=0"]
ON_RAY += ["actors.count=2", "actors.envs=4", "replay.shards=2", "replay.warmup=200", "replay.capacity=20000"]
ON_RAY += ["checkpoint.every_seconds=2", "metrics.every_seconds=0.25", *ENDLESS, "stop.seconds=900"]
COUNTERS = ("env_steps", "updates", "episodes", "restarts", "replay_steps_added", "replay_steps_sampled")


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_run_on_ray_survives_each_death_and_changes_its_number_of_workers(tmp_path):
    folder, orders = tmp_path / "run", tmp_path / "orders"
    orders.mkdir()
    with started([APEX, "train", *ON_RAY, "--out", folder], tmp_path) as run:
        at_work(folder, 2)
        for fault, expected in [
            ((orders / "raise-in-step").touch, {"worker": 1}),
            ((orders / "exit-in-step").touch, {"worker": 2}),
            (lambda: hosts(run, "shard")[0].kill(), {"worker": 2, "shard": 1}),
            (lambda: hosts(run, "learner")[0].kill(), {"worker": 2, "shard": 1, "learner": 1}),
        ]:
            fault()
            eventually(lambda expected=expected: restarts(folder) == expected)
            at_work(folder, 2)

        for count in 3, 1:
            said = command("scale", folder, f"actors.count={count}")
            assert said == (0, f"{folder} is scaling to {count} worker{'s' * (count > 1)}\n")
            at_work(folder, count)
            eventually(lambda count=count: len(hosts(run, "worker")) == count)
            first = reports(folder)[-1]
            eventually(lambda first=first: reports(folder)[-1]["env_steps"] > first["env_steps"] + 5000)
            assert reports(folder)[-1]["learner_samples_per_insert"] == pytest.approx(32, rel=0.15)
        assert re.search(r"status +running\n(?s:.*)workers +1 of 1, 4 restarts", command("status", folder)[1])
        refused, said = command("resume", folder)
        assert (refused, "another process is writing" in said) == (2, True)

        processes = family(run)
        run.terminate()
        assert run.wait(120) == 143
    assert gone(processes)
    assert restarts(folder) == {"worker": 2, "shard": 1, "learner": 1}
    assert reports(folder)[-1]["replay_steps_lost"] > 0
    assert fallen(reports(folder), COUNTERS.__contains__) == set()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_run_on_ray_replaces_processes_that_hang_or_fall_silent(tmp_path):
    folder, orders = tmp_path / "run", tmp_path / "orders"
    orders.mkdir()
    hasty = ["faults.deadline_seconds=15", "learner.compile=false"]  # A learner that may compile gets longer.
    with started([APEX, "train", *ON_RAY, *hasty, "--out", folder], tmp_path) as run:
        at_work(folder, 2)
        stuck = [*hosts(run, "worker"), hosts(run, "shard")[0]]
        stuck[0].suspend()
        stuck[2].suspend()
        (orders / "hang-in-reset").touch()
        eventually(lambda: restarts(folder) == {"worker": 2, "shard": 1})
        at_work(folder, 2)

        stuck += hosts(run, "learner")
        stuck[-1].suspend()
        eventually(lambda: restarts(folder) == {"worker": 2, "shard": 1, "learner": 1})
        at_work(folder, 2)
        assert gone(stuck)
        run.terminate()
        assert run.wait(120) == 143
    assert (tmp_path / "apex.err").read_text().count("is being replaced: it gave no answer") == 4
    assert fallen(reports(folder), COUNTERS.__contains__) == set()
