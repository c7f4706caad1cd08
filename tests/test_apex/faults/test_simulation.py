"""Runs under seeded schedules of faults keep the rules of docs/faults.md.

`benchmarks/simulations.py` runs many more.
"""

from collections import Counter

import pytest

from actors.recording import outbox
from apex.metrics.step_account import StepAccount
from apex.outcome import Score
from apex.run import checkpoints
from apex.run.loop import Loop
from apex.run.snapshots import Snapshots
from apex.run.watchdog import Watchdog
from simulated_runtime import Hung
from simulation import ALGORITHMS, KINDS, RECORDED, REPLAY, settings_of, simulate
from toy_datasets import counted, write

SCHEDULES = 200


def stories(folder, seeds):
    for seed in seeds:
        (folder / str(seed)).mkdir(parents=True)
        yield simulate(seed, folder / str(seed))


@pytest.mark.slow
def test_no_schedule_breaks_a_rule_and_together_they_have_every_fault_and_ending(tmp_path):
    seen = sum(stories(tmp_path, range(SCHEDULES)), Counter())
    faults = {*KINDS, "pause", "lasting", "silent", "signal", "all", "kill", "full"}
    assert seen.keys() >= {"best-1", "latest-1"}  # Resumes with other settings kept these aside.
    assert seen.keys() >= {*ALGORITHMS, *faults, "finished", "failed", "interrupted", "killed"}


@pytest.mark.slow
@pytest.mark.parametrize("offline", [False, True], ids=["beside live steps", "offline"])
def test_no_schedule_breaks_a_rule_with_a_dataset(tmp_path, monkeypatch, offline):
    path = write(tmp_path / "set", [counted(0, RECORDED)])

    def with_a_dataset(rng):
        while (given := settings_of(rng))["algo.name"] not in ("dqn", "r2d2"):
            continue
        if offline:
            left_out = {*REPLAY, "actors.envs", "stop.env_steps", "checkpoint.replay"} - {"learner.prefetch"}
            given = {key: value for key, value in given.items() if key not in left_out}
            given |= {"actors.count": 0, "stop.updates": 8}
        return given | {"data.path": str(path)}

    monkeypatch.setattr("simulation.settings_of", with_a_dataset)
    monkeypatch.setattr("apex.run.loading._MOST_ITEMS", 2)
    seen = sum(stories(tmp_path, range(SCHEDULES // 2)), Counter())
    assert seen.keys() >= {*KINDS, "silent", "finished", "failed", "interrupted", "killed"}


@pytest.mark.slow
def test_no_schedule_breaks_a_rule_while_scores_are_confirmed(tmp_path, monkeypatch):
    often = {"eval.episodes": 1, "eval.every_steps": 8}
    monkeypatch.setattr("simulation.settings_of", lambda rng: settings_of(rng) | often)
    seen = sum(stories(tmp_path, range(SCHEDULES // 2)), Counter())
    assert seen.keys() >= {"fatal", "signal", "finished", "failed", "interrupted", "killed"}


def test_a_last_save_without_the_learner_says_so_though_the_disk_then_fills(tmp_path):
    assert all(story["full"] for story in stories(tmp_path, [4195, 4347]))


def test_a_seed_repeats(tmp_path):
    assert list(stories(tmp_path / "first", range(8))) == list(stories(tmp_path / "second", range(8)))


def with_the_first_state(snapshots, versions, for_new_learner=Snapshots.for_new_learner):
    """The newest weights, beside optimisers that have forgotten all."""
    states = for_new_learner(snapshots, versions)
    return states and {
        policy: part._replace(
            state={key: 0 * v if "optimizer" in key else v for key, v in part.state.items()}
        )
        for policy, part in states.items()
    }


def without_a_save(loop, error, save_in_trouble=Loop.save_in_trouble):
    """It still counts the last steps, which another rule is about."""
    loop._checkpoints._commit = lambda *_: None
    save_in_trouble(loop, error)


@pytest.mark.slow
@pytest.mark.parametrize(("owner", "name", "stand_in", "found"), [
    (Watchdog, "look", lambda *_: None, "still running"),
    (StepAccount, "check", lambda *_: None, "went uncounted"),
    (outbox, "ChunkId", lambda *_: None, "stored twice"),
    (Loop, "save_in_trouble", without_a_save, "ended unsaved"),
    (Snapshots, "for_new_learner", with_the_first_state, "not of one moment"),
    (Score, "is_as_good_as", lambda *_: True, "no better"),
    (checkpoints, "move_aside", lambda folder: folder, "other terms"),
], ids=["watchdog", "account", "chunk ids", "save", "whole", "best", "aside"])  # fmt: skip
def test_the_schedules_notice_when_a_guard_is_taken_out(tmp_path, monkeypatch, owner, name, stand_in, found):
    monkeypatch.setattr(owner, name, stand_in)
    with pytest.raises((AssertionError, Hung), match=found):
        # Few schedules leave a run stuck for good, with no stop on time. 479 is the first.
        list(stories(tmp_path, [479, *range(SCHEDULES)]))


@pytest.mark.slow
def test_only_timed_snapshots_keep_a_slow_learner_from_being_set_back(tmp_path, monkeypatch):
    """These runs make many calls, and no evaluation or checkpoint takes a snapshot on the way."""

    def with_many_calls(rng):
        while (given := settings_of(rng))["algo.name"] != "dqn" or given["eval.episodes"]:
            continue
        return given | {"checkpoint.every_seconds": 60, "stop.seconds": None, "replay.samples_per_insert": 6}

    monkeypatch.setattr("simulation.settings_of", with_many_calls)
    with monkeypatch.context() as patch, pytest.raises(AssertionError, match="set back"):
        patch.setattr(Snapshots, "take_if_due", lambda *_: None)
        list(stories(tmp_path / "without", range(SCHEDULES)))
    seeds = [int(folder.name) for folder in (tmp_path / "without").iterdir()]
    assert len(list(stories(tmp_path / "with", seeds))) == len(seeds)
