"""The environments that a dataset names: which it may pick, and that it never runs code."""

import json
import os
import re
import sys
import warnings
from dataclasses import replace

import gymnasium as gym
import h5py
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from typer.testing import CliRunner

import apex
from actors.envs.making.factory import EnvFactory
from apex.checkpoint.resumption import stored_config
from apex.cli.main import app
from apex.datasets.dataset import Dataset
from building import planned
from toy_datasets import one_step, write

OFFLINE = {"actors.count": 0, "algo.hidden": [4]}
SWING = gym.spec("Pendulum-v1")
# Importing this module leaves a mark, so even that shows.
TRAP = "open('sprung', 'w').close()\ndef make(*args, **kwargs): pass\n"


def swings(tmp_path, without=(), **specs):
    """A dataset in Pendulum's spaces, with these specs in its metadata."""
    env = gym.make(SWING)
    path = write(tmp_path / "set", [one_step([1, 0, 0], [2.0])], env.observation_space, env.action_space)
    file = path / "data/metadata.json"
    metadata = {name: value for name, value in json.loads(file.read_text()).items() if name not in without}
    file.write_text(json.dumps(metadata | {name: spec.to_json() for name, spec in specs.items()}))
    return path


def wrapped(entry_point, kwargs):
    return replace(SWING, additional_wrappers=(WrapperSpec("Wrapper", entry_point, kwargs),))


def played(path, env, **options):
    """A dataset of one step, from this environment."""
    obs = [env.reset(seed=0)[0], env.step(action := env.action_space.sample())[0]]
    is_dict = isinstance(obs[0], dict)
    obs = {key: np.stack([one[key] for one in obs]) for key in obs[0]} if is_dict else np.stack(obs)
    episode = one_step(0, action) | {"observations": obs}
    return write(path, [episode], env.observation_space, env.action_space, **options)


@pytest.fixture
def trap(tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text(TRAP)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield
    assert sys.modules.pop("trap", None) is None
    assert not (tmp_path / "sprung").exists()


NAMING_CODE = [
    (EnvSpec("Mine-v0", "os:mkdir", kwargs={"path": "sprung"}), "built by 'os:mkdir'"),
    (replace(SWING, entry_point="trap:make"), "built by 'trap:make'"),
    (replace(SWING, id="trap:Pendulum-v1"), "is of 'trap:Pendulum-v1'"),
    (replace(SWING, id="trap:make"), "is of 'trap:make'"),
    (replace(SWING, entry_point="gymnasium:make", kwargs={"id": "trap:Mine-v0"}), "by 'gymnasium:make'"),
    (replace(SWING, entry_point="gymnasium.envs.registration:importlib"), "may pick only"),
    (wrapped("trap:make", {}), "the wrapper 'trap:make'"),
    (wrapped("gymnasium.wrappers:TransformReward", {"func": "<import: trap:make>"}), ":TransformReward'"),
    (
        wrapped("gymnasium.wrappers:ClipReward", {"min_reward": "<import: trap:make>"}),
        "argument 'min_reward'",
    ),
    (replace(SWING, kwargs={"g": "<import: trap:make>"}), "argument 'g'"),
    (replace(SWING, kwargs={"g": [{"deep": "trap:make"}]}), "argument 'g'"),
    (replace(SWING, kwargs={"g": "<Path: sprung>"}), "argument 'g'"),
    (replace(SWING, kwargs={"g": "../trap.py"}), "argument 'g'"),
    (replace(gym.spec("Hopper-v5"), kwargs={"xml_file": "mine.xml"}), "argument 'xml_file'"),
]


@pytest.mark.parametrize("field", ["env_spec", "eval_env_spec"])
@pytest.mark.parametrize(("spec", "said"), NAMING_CODE)
def test_a_dataset_that_names_code_or_a_file_runs_none_and_asks_for_env_id(tmp_path, trap, field, spec, said):
    given = {"data.path": swings(tmp_path, **{"env_spec": SWING, field: spec})}
    with pytest.raises(apex.ConfigError, match=f"^env.id is missing.*{re.escape(said)}.*give env.id"):
        apex.load_config(None, given)
    with pytest.warns(UserWarning, match=f"^there are no evaluations.*{re.escape(said)}"):
        assert apex.load_config(None, OFFLINE | given).eval.episodes == 0
    config = apex.load_config(None, OFFLINE | given | {"env.id": "Pendulum-v1"})
    assert config.eval.env.laid_over(config.env) == config.env


@pytest.mark.parametrize("without", [(), ["action_space"], ["observation_space", "action_space"]])
def test_minari_is_not_left_to_build_an_environment_for_its_spaces(tmp_path, trap, without):
    path = swings(tmp_path, without, env_spec=NAMING_CODE[0][0])
    done = CliRunner().invoke(app, ["config", f"data.path={path}"])
    assert (done.exit_code, "os:mkdir" in done.output) == (2, True)


def test_spaces_that_are_not_listed_come_from_a_known_environment(tmp_path):
    path = swings(tmp_path, ["observation_space", "action_space"], env_spec=SWING)
    assert planned(OFFLINE | {"data.path": path}).recordings.steps(0) == 1


def test_only_the_id_counts_of_a_known_environment(tmp_path, trap):
    spec = replace(SWING, entry_point="gymnasium.trap:PendulumEnv", vector_entry_point="trap:make")
    assert planned({"data.path": swings(tmp_path, env_spec=spec)}).config.env.id == "Pendulum-v1"


def test_an_id_that_the_user_has_registered_is_not_picked(tmp_path, trap, monkeypatch):
    monkeypatch.setitem(gym.registry, "Mine-v0", EnvSpec("Mine-v0", "trap:PendulumEnv"))
    with pytest.raises(apex.ConfigError, match="may pick only"):
        apex.load_config(None, {"data.path": swings(tmp_path, env_spec=replace(SWING, id="Mine-v0"))})


def test_a_picture_that_is_postscript_is_not_run(tmp_path, trap, monkeypatch):
    (tmp_path / "gs").write_text("#!/bin/sh\n: > sprung\n")
    (tmp_path / "gs").chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    episode = one_step(0, 1) | {"observations": np.zeros((2, 32, 32), np.uint8)}
    path = write(tmp_path / "set", [episode], gym.spaces.Box(0, 255, (32, 32), np.uint8))
    program = b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 32 32\n%%EndComments\nshowpage\n%%EOF\n"
    with h5py.File(path / "data/main_data.hdf5", "a") as file:
        del file["episode_0/observations"]
        file["episode_0/observations"] = np.frombuffer(program * 2, np.uint8).reshape(2, -1)
    with pytest.raises(apex.ConfigError, match=r"episode 0 cannot be read.*Ghostscript"):
        next(Dataset(str(path)).read(range(1), with_masks=False))


def test_a_variable_in_a_dataset_is_plain_text_also_after_a_resume(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVATE", "from-the-environment")
    spec = wrapped("gymnasium.wrappers:TimeAwareObservation", {"dict_time_key": "${env:PRIVATE}"})
    path = swings(tmp_path, env_spec=replace(spec, kwargs={"g": "${env:PRIVATE}"}))
    config = apex.load_config(None, OFFLINE | {"data.path": path})
    monkeypatch.setattr(gym, "make", lambda _, **kwargs: built.append(kwargs) or 1 / 0)
    for env in config.env, stored_config(json.loads(json.dumps(config.to_dict()))).env:
        built = []
        with pytest.raises(ZeroDivisionError):
            EnvFactory(env).stepper(1, {})
        assert built == [{"g": "${env:PRIVATE}"}]
        assert env.wrappers == (
            {"gymnasium.wrappers:TimeAwareObservation": {"dict_time_key": "$${env:PRIVATE}"}},
        )


@pytest.mark.parametrize("wrapper", [
    ("stable_baselines3.common.monitor:Monitor", None),
    ("gymnasium.wrappers.common:RecordEpisodeStatistics", {"buffer_length": 100}),
    ("gymnasium.wrappers.rendering:RecordVideo", {"video_folder": "sprung"}),
])  # fmt: skip
def test_a_wrapper_that_only_watches_is_left_out(tmp_path, trap, wrapper):
    plan = planned(OFFLINE | {"data.path": swings(tmp_path, env_spec=wrapped(*wrapper))})
    assert (plan.cores.evaluator.envs.id, plan.config.env.wrappers, plan.config.eval.episodes) == (
        "Pendulum-v1",
        (),
        10,
    )


def test_a_run_that_does_not_evaluate_is_not_warned_of_an_unknown_environment(tmp_path):
    path = swings(tmp_path, env_spec=wrapped("mine:Shaping", None))
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert apex.load_config(None, OFFLINE | {"data.path": path, "eval.episodes": 0}).env.id is None


def test_an_atari_dataset_is_evaluated_on_the_pictures_that_it_holds(tmp_path):
    env = gym.make("ale_py:ALE/Pong-v5", frameskip=(2, 5), max_episode_steps=9)
    plan = planned(OFFLINE | {"data.path": played(tmp_path / "set", env, env_spec=env.spec)})
    assert plan.cores.evaluator.envs.id == "ale_py.env:AtariEnv"
    assert plan.config.env.kwargs == env.spec.kwargs
    assert plan.config.env.wrappers == ({"gymnasium.wrappers:TimeLimit": {"max_episode_steps": 9}},)


def test_a_maze_is_evaluated_as_published(tmp_path):
    maze = "gymnasium_robotics:PointMaze_UMaze-v3"
    published = [[1, 1, 1, 1, 1], [1, "g", 0, 0, 1], [1, 1, 1, 0, 1], [1, "r", 0, 0, 1], [1, 1, 1, 1, 1]]
    env = gym.make(maze, reset_target=True)
    path = played(tmp_path / "set", env, env_spec=replace(env.spec, max_episode_steps=1e6))
    file = path / "data/metadata.json"
    eval_spec = gym.make(maze, maze_map=published).spec.to_json()
    file.write_text(json.dumps(json.loads(file.read_text()) | {"eval_env_spec": eval_spec}))

    config = planned(OFFLINE | {"data.path": path}).config
    assert (config.env.id, config.env.kwargs) == (maze, {"reset_target": True, "max_episode_steps": 10**6})
    assert type(config.env.kwargs["max_episode_steps"]) is int
    evaluated = config.eval.env.laid_over(config.env)
    assert evaluated.kwargs == {"maze_map": published, "reset_target": False, "max_episode_steps": 300}


def test_the_users_own_evaluation_settings_win_over_the_datasets(tmp_path):
    other = replace(wrapped("gymnasium.wrappers:ClipAction", {}), kwargs={"g": 2.0}, max_episode_steps=7)
    given = OFFLINE | {"data.path": swings(tmp_path, env_spec=SWING, eval_env_spec=other)}
    found = apex.load_config(None, given | {"eval.env.kwargs.g": 3.0}).eval.env
    assert found.kwargs == {"g": 3.0, "max_episode_steps": 7}
    assert found.wrappers == ({"gymnasium.wrappers:ClipAction": {}},)
    assert apex.load_config(None, given | {"eval.env.id": "Pendulum-v1"}).eval.env.kwargs == {}
    assert apex.load_config(None, given | {"eval.episodes": 0}).eval.env.kwargs == {}


@pytest.mark.parametrize(("spec", "expected"), [
    (EnvSpec("BitFlip", "apex.environments:BitFlip", kwargs={"bits": 5}), "apex.environments:BitFlip"),
    (EnvSpec("MinAtar/Breakout-v1", "minatar.gym:BaseEnv"), "MinAtar/Breakout-v1"),
])  # fmt: skip
def test_our_own_environment_and_those_of_our_extras_may_be_picked(tmp_path, spec, expected):
    assert apex.load_config(None, OFFLINE | {"data.path": swings(tmp_path, env_spec=spec)}).env.id == expected
