"""`replay.compress` changes the memory that replay takes, and nothing that is learnt."""

import shutil

import numpy as np
import pytest

import apex
from apex.checkpoint.folder import Saved
from apex.checkpoint.replay import read_chunk
from apex.plan import sizes
from building import ROOT, planned, reports, saved_arrays
from replay_service.data import codec
from replay_service.data.layout import Layout
from replay_service.data.views import Views
from replay_service.data.window import Window
from replay_service.storage.shard import Shard
from toy_datasets import counted, write
from toy_pictures import PICTURE, picture

FILM = {"env.id": "toy_pictures:Film", "views.frames": 3, "algo.name": "dqn", "algo.hidden": [4]}
FILM |= {"actors.envs": 2, "learner.batch_size": 4, "replay.samples_per_insert": 1, "eval.episodes": 0}
FILM |= {"replay.capacity": 80, "learner.compile": False}
STAGE = {"env.id": "toy_pictures:FilmedStage", "env.kwargs": {"lives": {"a": [[0, 6]], "b": [[2, 4]]}}}
CASES = {
    "own view": {"views.brightness": "toy_pictures:brightness", "replay.shards": 2},
    "r2d2": {"algo.name": "r2d2", "algo.lstm": 4, "algo.length": 4, "algo.burn_in": 2},
    "hindsight": {"env.id": "toy_pictures:FilmedWalk"},
    "game": STAGE,
    "synchronized game": STAGE | {"replay.sampling": "synchronized"},
    "compiled": {"learner.compile": True, "replay.samples_per_insert": 2},
}


def saved_images(run):
    """The pixels of the saved replay, and whether they were saved compressed."""
    saved = Saved(run / "checkpoints/latest")
    layout = Layout(Views(saved.manifest.roster.specs["default"]), Window(0.5))
    chunks = [
        read_chunk(saved, entry, {"default": layout}) for entry in saved.manifest.training.replay.chunks
    ]
    rows = [chunk.pieces["default"].rows for chunk in chunks]
    return np.concatenate([layout.as_stored(part)["obs"] for part in rows]), codec.is_compressed(
        rows[0]["obs"]
    )


def assert_the_same_is_learnt(train, settings):
    plain, compressed = (train("", 128, settings | {"replay.compress": on}) for on in (False, True))
    assert compressed.updates > 0
    assert saved_arrays(plain.out) == saved_arrays(compressed.out)
    return compressed


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.slow] * (case == "compiled")) for case in CASES]
)
def test_a_seed_learns_the_same_weights_either_way(train, case):
    assert assert_the_same_is_learnt(train, FILM | CASES[case]).compiled == (case == "compiled")


def test_a_dataset_is_compressed_too_and_none_of_it_is_dropped(train, tmp_path, monkeypatch):
    monkeypatch.setattr(sizes.Sizes, "_affordable_image_share", lambda _: 0.5)
    episode = counted(0, 30, observations=np.array([picture(step) for step in range(31)]))
    settings = FILM | {"data.path": write(tmp_path / "set", [episode], PICTURE, jpeg_encoding=False)}
    result = assert_the_same_is_learnt(train, settings | {"replay.capacity": 1000})
    assert reports(result.out)[-1]["replay_recorded_steps_stored"] == 30


def test_workers_compress_so_that_shards_need_not(train, monkeypatch):
    arrived = []
    add = Shard.add

    def spy(shard, table, chunk):
        arrived.append(codec.is_compressed(chunk.pieces["default"].rows["obs/observation"]))
        add(shard, table, chunk)

    monkeypatch.setattr(Shard, "add", spy)
    train("", 80, FILM | CASES["hindsight"] | {"replay.compress": True})
    assert set(arrived) == {True}


@pytest.mark.parametrize("first", [False, True])
def test_stored_replay_of_either_kind_opens_under_the_other(train, first):
    run = train("", 128, FILM | {"replay.compress": first, "checkpoint.replay": True}).out
    pixels, is_compressed = saved_images(run)
    assert is_compressed == first
    for switch in not first, first:
        apex.resume(run, {"replay.compress": switch}, local=True, quiet=True)
        np.testing.assert_equal(saved_images(run), (pixels, switch))
    changes = {"replay.compress": not first, "replay.shards": 2, "stop.env_steps": 144}
    assert apex.resume(run, changes, local=True, quiet=True).updates == 20  # There is no second warm-up.


def test_the_releases_replay_stays_plain_unless_it_is_asked_to_compress(tmp_path):
    run = shutil.copytree(ROOT / "tests/released/0.1.0/stored/pixels", tmp_path / "run")
    pixels, _ = saved_images(run)
    for changes in {}, {"replay.compress": True}:
        apex.resume(run, changes, local=True, quiet=True)
        np.testing.assert_equal(saved_images(run), (pixels, bool(changes)))


def test_a_run_says_once_that_its_images_have_filled_their_memory(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sizes.Sizes, "_affordable_image_share", lambda _: 0.25)
    settings = FILM | {"env.id": "toy_pictures:Static", "replay.compress": True, "replay.warmup": 64}
    settings |= {"stop.env_steps": 200, "metrics.every_seconds": 0.001}
    assert apex.train(None, settings, out=tmp_path, local=True).updates > 0
    assert " ".join("".join(capsys.readouterr()).split()).count("have filled their memory") == 1
    last = reports(tmp_path)[-1]
    assert last["replay_steps_crowded_out"] == 200 - last["replay_steps_stored"]


def test_without_an_image_it_warns_and_the_run_trains(train):
    with pytest.warns(UserWarning, match=r"replay\.compress has no effect: .* holds none"):
        assert train("Counting", 200, {"replay.compress": True, "learner.compile": False}).updates > 0


def test_it_is_refused_under_ppo_whose_stacked_frames_still_train(train):
    settings = {"env.id": "toy_pictures:Film", "views.frames": 3, "algo.name": "ppo", "eval.episodes": 0}
    with pytest.raises(apex.ConfigError, match=r"replay\.compress has no effect with algo\.name=ppo"):
        planned(settings | {"replay.compress": True})
    assert train("", 64, settings | {"learner.compile": False}).updates == 1
