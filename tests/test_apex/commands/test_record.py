"""`apex record`."""

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from typer.testing import CliRunner

import apex
from apex.cli.main import app
from building import planned
from toy_spaces import SPACES, Strict, leaves

UNTRAINED = {"eval.episodes": 0, "actors.envs": 1, "algo.hidden": [4]}


def record(run, out, *words):
    done = CliRunner().invoke(app, ["record", str(run), "--episodes", "2", "--out", str(out), *words])
    return done.exit_code, done.output


def untrained(tmp_path, env, settings=None):
    given = UNTRAINED | {"env.id": env, "stop.env_steps": 1} | (settings or {})
    return apex.train(None, given, out=tmp_path / "run", local=True, quiet=True).out


@pytest.mark.parametrize(("env", "kwargs"), [("CartPole-v1", {}), ("Pendulum-v1", {"max_episode_steps": 9})])
def test_minari_opens_a_recording_whose_episodes_its_environment_repeats(tmp_path, monkeypatch, env, kwargs):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "home"))
    status, said = record(untrained(tmp_path, env, {"env.kwargs": kwargs}), "group/mine-v0")
    assert status == 0, said
    dataset = minari.load_dataset("group/mine-v0")
    assert f"2 episodes of {dataset.total_steps} steps" in said
    assert list(minari.list_local_datasets()) == ["group/mine-v0"]
    again = dataset.recover_environment()
    assert (dataset.observation_space, dataset.action_space) == (again.observation_space, again.action_space)
    for episode, about in zip(dataset, dataset.storage.get_episode_metadata([0, 1]), strict=True):
        first, _ = again.reset(seed=about["seed"])
        obs, *rest = zip(*(again.step(action)[:4] for action in episode.actions), strict=True)
        np.testing.assert_array_equal(episode.observations, [first, *obs])
        np.testing.assert_array_equal([episode.rewards, episode.terminations, episode.truncations], rest)
        assert episode.terminations[-1] or episode.truncations[-1]
    assert (dataset[0].observations[0] != dataset[1].observations[0]).any()


@pytest.mark.parametrize(("obs", "action"), [("grey", "offset"), ("nested", "mixed")])
def test_pictures_and_nested_spaces_are_recorded_without_loss_and_read_back(
    tmp_path, monkeypatch, obs, action
):
    run = untrained(tmp_path, "toy_spaces:Strict", {"env.kwargs": {"obs": obs, "action": action}})
    closed = []
    monkeypatch.setattr(Strict, "close", lambda env: closed.append(env))
    assert record(run, tmp_path / "set")[0] == 0
    episode = minari.MinariDataset(tmp_path / "set/data")[0]
    for name, recorded, seen in (obs, episode.observations, "shown"), (action, episode.actions, "taken"):
        for place, (_, values) in enumerate(leaves(SPACES[name], recorded)):
            steps = getattr(closed[-1], seen)[: len(values)]
            np.testing.assert_array_equal(values, [leaves(SPACES[name], step)[place][1] for step in steps])
    env = {"env.id": "toy_spaces:Strict", "env.kwargs": {"obs": obs, "action": action}}
    assert planned(env | {"data.path": tmp_path / "set"}).recordings.steps(0) == 6


def test_masks_are_recorded_and_the_step_limit_truncates(tmp_path):
    assert (
        record(untrained(tmp_path, "toy_habits:MaskByMethod"), tmp_path / "set", "eval.max_steps=2")[0] == 0
    )
    episode = minari.MinariDataset(tmp_path / "set/data")[1]
    assert episode.infos["action_mask"].tolist() == np.eye(4)[:3].tolist()
    assert (episode.actions.tolist(), episode.truncations.tolist()) == ([0, 1], [False, True])


def test_parts_that_the_run_leaves_out_are_left_out_of_its_recording(tmp_path):
    left_out = {"env.leave_out": ["mission", "seen/0"]}
    assert record(untrained(tmp_path, "toy_habits:Worded", left_out), tmp_path / "set")[0] == 0
    env = left_out | {"env.id": "toy_habits:Worded"}
    assert planned(env | {"data.path": tmp_path / "set"}).recordings.mean_return == 10


def test_a_recording_never_overwrites_and_one_that_fails_leaves_nothing(tmp_path, monkeypatch):
    run = untrained(tmp_path, "toy_spaces:Strict")
    status, said = record(run, run)
    assert (status, "never overwrites" in said) == (2, True)
    status, said = record(run, tmp_path / "set", "eval.episodes=3")
    assert (status, "eval.episodes has no effect on a recording" in said) == (2, True)
    step = Strict.step
    monkeypatch.setattr(Strict, "step", lambda env, action: 1 / 0 if env.taken[3:] else step(env, action))
    status, said = record(run, tmp_path / "set")
    assert (status, "episode 1 failed" in said, "ZeroDivisionError" in said) == (1, True, True)
    assert list(tmp_path.iterdir()) == [run]


@pytest.mark.parametrize("key", [1, "arm/left"])
def test_a_key_that_minari_could_not_read_back_is_refused(tmp_path, monkeypatch, key):
    monkeypatch.setitem(SPACES, "keyed", spaces.Tuple([spaces.Dict({key: SPACES["unit"]})]))
    run = untrained(tmp_path, "toy_spaces:Strict", {"env.kwargs.obs": "keyed"})
    status, said = record(run, tmp_path / "set")
    assert (status, f"cannot store a Dict with the key {key!r}" in said) == (2, True)
    assert list(tmp_path.iterdir()) == [run]


def test_a_recording_holds_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANT_NAME", "from-a-variable")
    spec = EnvSpec("Guarded-v0", "toy_datasets:guarded", kwargs={"token": "from-the-registry"})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    given = {"env.kwargs": {"api_key": "from-the-config", "plant": "${env:PLANT_NAME}"}}
    given["env.wrappers"] = [{"toy_datasets:logged_in": {"login": {"password": "${env:PLANT_NAME}"}}}]
    run = untrained(tmp_path, spec.id, given)
    status, said = record(run, tmp_path / "set", "env.kwargs.api_key=from-the-command")
    assert status == 0, said
    assert not any(b"from-" in path.read_bytes() for path in (tmp_path / "set/data").iterdir())
    kwargs = minari.MinariDataset(tmp_path / "set/data").env_spec.kwargs
    assert kwargs == {"token": "<secret>", "api_key": "<secret>", "plant": "${env:PLANT_NAME}"}


def test_a_game_is_refused(tmp_path):
    status, said = record(untrained(tmp_path, "toy_games:Cues"), tmp_path / "set")
    assert (status, "plays a game" in said) == (2, True)
