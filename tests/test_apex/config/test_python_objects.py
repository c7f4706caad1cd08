import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import apex
from apex.cluster.shipping import needed_files
from apex.config import yaml_text
from apex.config.sameness import are_same
from apex_plumbing.objects import restored
from toy_hooks import Levels
from toys import Counting

SMALL = {"algo.hidden": [8], "replay.warmup": 64, "actors.envs": 2, "eval.episodes": 2, "stop.env_steps": 200}


@dataclass
class Rules:
    size: int


def train(out, settings):
    return apex.train(None, SMALL | settings, out=out, local=True, quiet=True)


def test_what_has_an_import_path_is_stored_as_that_and_needs_nothing_more(tmp_path):
    wrapper = {gym.wrappers.TimeLimit: {"max_episode_steps": np.int32(5)}}
    train(tmp_path, {"env.id": Levels, "env.kwargs.level": np.int64(3), "env.wrappers": [wrapper]})
    stored = yaml_text.read_file(tmp_path / "config.yaml")["env"]
    assert {key: stored[key] for key in ("id", "kwargs", "wrappers")} == {
        "id": "toy_hooks:Levels",
        "kwargs": {"level": 3},
        "wrappers": [{"gymnasium.wrappers.common:TimeLimit": {"max_episode_steps": 5}}],
    }
    assert apex.evaluate(tmp_path)["return_mean"] == 3


@pytest.mark.parametrize("value", [Path("a b/c"), np.sum, Levels, np.float32(0.5), [np.int8(1), {2: "b"}]])
def test_some_arguments_come_back_from_their_text(value):
    config = apex.load_config(None, {"env.id": Levels, "algo.name": "dqn", "env.kwargs.x": value})
    stored = yaml_text.parse(yaml_text.dump(config.to_dict()), "it")["env"]["kwargs"]["x"]
    assert restored(stored, "x") == value


@pytest.mark.parametrize(
    "value", [Rules(3), np.datetime64(1, "ns"), np.arange(3), list(range(50_000)), {"a": [torch.ones(2)]}]
)
def test_any_argument_reaches_the_environment_as_it_is_also_through_a_config(value):
    config = apex.load_config(None, {"env.id": Levels, "algo.name": "dqn", "env.kwargs.x": value})
    assert repr(restored(apex.load_config(config).env.kwargs["x"], "x")) == repr(value)


def test_what_has_none_must_be_given_again_and_is_never_pickled(tmp_path):
    given = {"env.id": lambda pay: Levels(2, pay), "env.kwargs.pay": np.array([1, 2])}
    assert train(tmp_path, given).eval_return == 6
    assert "pay: '<Python object: ndarray " in (tmp_path / "config.yaml").read_text()
    assert apex.load_agent(tmp_path).act(np.zeros(1, np.float32)) in (0, 1)
    for key in given:
        rest = {other: value for other, value in given.items() if other != key}
        for call in apex.evaluate, apex.resume:
            with pytest.raises(apex.ConfigError, match=f"{key} was a Python object.*given again"):
                call(tmp_path, rest)
    assert apex.evaluate(tmp_path, given)["return_mean"] == 6
    assert apex.resume(tmp_path, given | {"stop.env_steps": 300}, local=True, quiet=True).env_steps == 300


def test_an_algorithm_encoder_view_and_connector_may_be_objects(tmp_path):
    from learner.algorithms.dqn import DQN

    class Mine(DQN):
        pass

    class Encoder(torch.nn.Module):
        def __init__(self, shapes):
            super().__init__()

        def forward(self, obs):
            return torch.cat([obs["obs"], obs["clock"]], dim=1)

    clock = apex.view(columns=["reward"], rows=1)(lambda past: past["step"][:, None])
    code = {
        "algo.name": Mine,
        "algo.encoder": Encoder,
        "views.clock": clock,
        "connectors": [lambda a: a * 0 + 1],
    }
    train(tmp_path, {"env.id": Levels, "metrics.info": ["ones"]} | code)
    with pytest.raises(apex.ConfigError, match=r"algo.name was a Python object \(Mine\)"):
        apex.load_agent(tmp_path)
    assert apex.load_agent(tmp_path, overrides=code).act(np.zeros(1, np.float32)) == 1
    assert apex.evaluate(tmp_path, code)["info"]["ones"] == 2
    assert apex.resume(tmp_path, code | {"stop.env_steps": 300}, local=True, quiet=True).env_steps == 300


def test_held_out_data_is_asked_for_under_its_own_key_and_other_data_starts_the_best_score_anew(tmp_path):
    given = {"env.id": Levels, "env.kwargs": {"level": 1, "pay": np.array([1])}}
    held_out = {"eval.env.kwargs.pay": np.array([9])}
    assert train(tmp_path, given | held_out).eval_return == 9
    for call in apex.evaluate, apex.resume:
        with pytest.raises(apex.ConfigError, match=r"^eval\.env\.kwargs\.pay was a Python object"):
            call(tmp_path, given)
    assert apex.evaluate(tmp_path, given | held_out)["return_mean"] == 9
    other = {"eval.env.kwargs.pay": np.array([4]), "stop.env_steps": 300}
    assert apex.resume(tmp_path, given | other, local=True, quiet=True).eval_return == 4


def test_an_argument_that_cannot_be_copied_is_shared(tmp_path):
    locks = []
    settings = {"env.id": lambda lock: locks.append(lock) or Levels(), "env.kwargs.lock": threading.Lock()}
    train(tmp_path, settings)
    assert set(locks) == {settings["env.kwargs.lock"]}


def test_a_function_of_one_environment_keeps_its_own_num_envs(tmp_path):
    assert train(tmp_path, {"env.id": lambda num_envs=7: Levels(num_envs)}).eval_return == 7


def test_an_instance_of_an_environment_is_refused_with_the_remedy():
    with pytest.raises(apex.ConfigError, match=r"env\.id: .*a function that makes one"):
        apex.load_config(None, {"env.id": Levels()})


def test_the_modules_behind_an_object_are_shipped():
    namespace = {"__name__": "__main__", "Levels": Levels}  # As in a notebook.
    lock = threading.Lock()
    settings = {"env.id": eval("lambda: Levels()", namespace), "callbacks": [lambda run: lock]}
    assert "toy_hooks.py" in needed_files(apex.load_config(None, settings).to_dict())


SCRIPT = """
import numpy as np, torch, apex
from learner.algorithms.dqn import DQN, DQNSettings
from toy_hooks import Levels

class Own(Levels):
    pass

class Encoder(torch.nn.Module):
    def __init__(self, shapes):
        super().__init__()
    def forward(self, obs):
        return obs["obs"] + obs["clock"]

class Mine(DQN):
    class Settings(DQNSettings):
        more: int = 1

@apex.view(columns=["reward"], rows=1)
def clock(past):
    return past["step"][:, None]

settings = {"env.id": Own, "env.kwargs": {"level": 2, "pay": np.array([1, 2])}, "algo.name": Mine}
settings |= {"algo.encoder": Encoder, "views.clock": clock, "connectors": [lambda action: action]}
settings |= {"eval.env.id": lambda level, pay: Own(level + 1, pay), "stop.env_steps": 1500}
actions = []
result = apex.train(None, settings, out="run", callbacks=[lambda run: actions.append(run.agent().act([0.0]))])
print(result.eval_return, bool(actions))
"""


@pytest.mark.slow
def test_a_scripts_own_objects_reach_rays_processes_and_the_command_says_what_it_lacks(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "toy_hooks.py").write_text(Path(sys.modules["toy_hooks"].__file__).read_text())
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 200}
    done = subprocess.run([sys.executable, "script.py"], **options)
    assert done.stdout == "9.0 True\n", done.stderr
    done = subprocess.run([sys.executable, "-m", "apex", "eval", "run"], **options)
    assert done.returncode == 2
    assert "Mine, of the script that trained" in done.stderr


def test_two_lambdas_are_the_same_environment_only_if_their_code_and_their_variables_are():
    def stored(make):
        return apex.load_config(None, {"env.id": make, "algo.name": "dqn"}).env.id

    def of_length(length, api_key="first"):
        return stored(lambda: Counting(length) if api_key else None)

    assert of_length(3) == of_length(3, api_key="second") != of_length(4)
    assert stored(lambda: Counting(3)) == stored(lambda: Counting(3)) != stored(lambda: Counting(4))
    assert stored(partial(Counting, 3)) != stored(partial(Counting, 4))
    assert are_same({"id": "<Python object: lambda>"}, {"id": of_length(3)})
    assert not are_same({"id": of_length(4)}, {"id": of_length(3)})
