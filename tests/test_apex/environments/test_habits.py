"""Environments, wrappers and masks as users of other libraries write them."""

import json
import os
import re
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import apex
import toy_habits
from apex.checkpoint.folder import Saved
from apex.cli.main import app
from apex.cli.plain_warnings import PlainWarnings
from apex.config.layers import parse_assignments
from apex.export import export
from building import ROOT, planned, reports, saved_arrays
from processes import APEX
from toy_spaces import tiny

WRAPPERS = "gymnasium.wrappers"


def settings(toy, more=None, algo="dqn", **kwargs):
    return tiny(algo, toy, **kwargs) | {"env.id": f"toy_habits:{toy}", "faults.restarts": 0} | (more or {})


def run(out, *args, **kwargs):
    return apex.train(None, settings(*args, **kwargs), out=out, local=True, quiet=True)


def evaluated(out):
    done = CliRunner().invoke(app, ["eval", str(out), "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)["return_mean"]


@pytest.mark.parametrize(("toy", "algo", "kwargs"), [
    ("MaskInInfo", "dqn", {}),
    ("MaskInInfo", "ppo", {}),
    ("MaskByMethod", "r2d2", {}),
    ("MaskForEachElement", "ppo", {}),
    ("vector", "dqn", {"kind": "MaskByMethod"}),
    *(("vector", "dqn", {"kind": "MaskInInfo", "mode": mode.value}) for mode in gym.vector.AutoresetMode),
])  # fmt: skip
@pytest.mark.filterwarnings("error:the policy")
def test_a_mask_beside_the_observation_is_obeyed(tmp_path, toy, algo, kwargs):
    assert run(tmp_path, toy, algo=algo, **kwargs).eval_return == evaluated(tmp_path) == 10


def test_an_agent_takes_a_plain_observation_and_needs_its_mask(tmp_path):
    run(tmp_path, "MaskInInfo")
    agent = apex.load_agent(tmp_path)
    assert [agent.act([0], mask=mask) for mask in np.eye(4)] == [0, 1, 2, 3]
    assert agent.act(np.zeros((4, 1)), mask=np.eye(4, dtype=bool)).tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match=r"pass mask= to act\(\). A mask of 4 ones"):
        agent.act([0])
    with pytest.raises(ValueError, match="mask has 3 entries; expected 4"):
        agent.act([0], mask=[1, 1, 1])
    buffer = apex.ReplayBuffer(100)
    collector = apex.Collector(toy_habits.vector(2, "MaskInInfo"), agent, buffer)
    assert collector.collect(n_episode=4, explore=0.5).return_mean == 10
    batch = buffer.sample(20)
    assert (batch.action == batch.obs[:, 0] % 4).all()


@pytest.mark.slow
def test_an_exported_agent_takes_the_mask(tmp_path):
    import onnxruntime

    run(tmp_path, "MaskInInfo")
    export(apex.load_agent(tmp_path).policy, tmp_path / "agent.onnx")
    given = {"obs": np.zeros((4, 1), np.float32), "obs.action_mask": np.eye(4, dtype=np.int8)}
    assert onnxruntime.InferenceSession(tmp_path / "agent.onnx").run(None, given)[0].tolist() == [0, 1, 2, 3]


def test_the_manuals_snippet_acts_within_the_mask(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    [snippet] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/environments.md").read_text(), re.S)
    exec(snippet, {})
    assert "legal: True" in capsys.readouterr().out


def test_a_run_without_masks_keeps_its_spaces(tmp_path):
    run(tmp_path, "Plain", {"env.id": "Taxi-v4", "env.action_masks": False, "env.true_scores": False})
    config = tmp_path / "config.yaml"  # As it was before these keys.
    config.write_text(re.sub(r"  (leave_out|action_masks|true_scores):.*\n", "", config.read_text()))
    assert apex.resume(tmp_path, {"stop.env_steps": 60}, local=True, quiet=True).env_steps == 60
    assert evaluated(tmp_path) < 0
    with pytest.raises(ValueError, match="trained without action masks"):
        apex.load_agent(tmp_path).act(0, mask=np.ones(6))


def test_a_mask_that_reset_does_not_give_is_refused():
    with pytest.raises(apex.ConfigError, match="gives an action_mask at a step, and gave none at its first"):
        planned(settings("LateMask"))


def test_a_policy_that_ignores_the_mask_is_named_and_makes_no_illegal_move(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    own = {"algo.name": "own_algorithm:SoftQ"}
    given = {key: value for key, value in settings("MaskInInfo", own).items() if key != "algo.target_every"}
    with pytest.warns(UserWarning, match="Greedy chooses actions that the action mask forbids"):
        planned(given | {"env.id": "pettingzoo.classic.tictactoe.tictactoe:env"})
    with pytest.warns(UserWarning, match="Greedy chooses"):
        assert apex.train(None, given, out=tmp_path, local=True, quiet=True).eval_return == 10


def test_normalize_observation_is_refused_by_the_key_that_replaces_it():
    wrapped = settings("Plain", {"env.wrappers": [f"{WRAPPERS}:NormalizeObservation"]})
    with pytest.raises(apex.ConfigError, match=r"NormalizeObservation .* algo\.normalize_obs"):
        planned(wrapped)
    assert planned(wrapped | {"env.true_scores": False}).roster.names == ("agent",)


@pytest.mark.parametrize(("toy", "algo", "wrappers"), [
    ("Plain", "dqn", [f"{WRAPPERS}:NormalizeReward", {f"{WRAPPERS}:ClipReward": {"max_reward": 0.5}}]),
    ("Plain", "ppo", [f"{WRAPPERS}:NormalizeReward"]),
    ("normalized_vector", "dqn", []),
])  # fmt: skip
def test_returns_are_the_environments_own_under_rescaled_rewards(tmp_path, toy, algo, wrappers):
    result = run(tmp_path, toy, {"env.wrappers": wrappers}, algo)
    assert result.eval_return == evaluated(tmp_path) == reports(tmp_path)[-1]["episode_return"] == 10


def test_clip_action_leaves_the_inner_bounds(tmp_path):
    run(tmp_path, "Steered", {"env.wrappers": [f"{WRAPPERS}:ClipAction"]}, "sac")
    action = apex.load_agent(tmp_path).spec.action
    assert (action.low, action.high) == ((3,), (5,))


def test_the_setting_that_a_text_leaf_is_refused_with_leaves_it_out(tmp_path):
    with pytest.raises(apex.ConfigError, match=r"env\.leave_out=\[mission,seen/0\]$") as refusal:
        planned(settings("Worded"))
    assert run(tmp_path, "Worded", parse_assignments(str(refusal.value).split()[-1:])).eval_return == 10
    assert apex.load_agent(tmp_path).act(toy_habits.Worded().reset()[0]) in range(4)
    with pytest.raises(apex.ConfigError, match=r"env\.leave_out: the observation has no 'mision'"):
        planned(settings("Worded", {"env.leave_out": ["mision"]}))


@pytest.mark.filterwarnings("ignore:a second instance")
@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_a_simulator_that_allows_one_instance_trains_and_evaluates(tmp_path, algo):
    result = run(tmp_path, "Alone", {"actors.envs": 1, "eval.every_steps": 16}, algo)
    assert (result.env_steps, result.eval_return, evaluated(tmp_path)) == (48, 10, 10)
    assert not toy_habits.Alone.is_open


def test_such_a_simulator_fails_with_the_remedy_when_asked_for_more(tmp_path):
    with pytest.raises(apex.RunError, match=r"set actors\.envs=1"):
        run(tmp_path, "Alone")
    assert not toy_habits.Alone.is_open


def test_a_seed_fixes_global_generators_also_for_runs_in_threads(tmp_path):
    before = np.random.get_state()[1].copy()
    alone = run(tmp_path / "alone", "Drawing", steps=200)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda name: run(tmp_path / name, "Drawing", steps=200), "ab"))
    assert saved_arrays(alone.out) == saved_arrays(results[0].out) == saved_arrays(results[1].out)
    assert evaluated(alone.out) == alone.eval_return
    assert (np.random.get_state()[1] == before).all()


def test_what_an_environment_does_to_its_process_stays_with_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("assets").mkdir()
    assert run("run", "Meddling").updates > 0
    assert evaluated("run") == 10
    assert (Path.cwd(), os.listdir("assets")) == (tmp_path, [])
    assert (torch.get_default_dtype(), torch.is_grad_enabled()) == (torch.float32, True)


@pytest.mark.parametrize(("toy", "algo"), [
    ("vector", "ppo"),
    *((toy, "dqn") for toy in ("Torchy", "ToyTorchy-v0", "TorchyWithArrays", "TorchyVector")),
])  # fmt: skip
@pytest.mark.filterwarnings("ignore:.*WARN")
def test_vector_environments_and_tensors_train(tmp_path, toy, algo):
    result = run(tmp_path, toy, algo=algo)
    assert (result.env_steps, result.eval_return) == (48, 10)
    assert result.updates > 0


def test_a_vector_of_fixed_size_sets_the_number_of_environments(tmp_path):
    with pytest.warns(UserWarning, match="so actors.envs is 3, and not 2"):
        assert run(tmp_path, "three").eval_return == 10
    assert apex.load_config(tmp_path / "config.yaml").actors.envs == 3


def test_the_module_that_registered_an_id_is_recorded_or_asked_for(tmp_path, monkeypatch):
    assert planned(settings("Plain", {"env.id": "CartPole-v1"})).config.env.id == "CartPole-v1"
    assert (
        apex.load_config(None, {"env.id": "ToyTorchy-v0", "algo.name": "dqn"}).env.id
        == "toy_habits:ToyTorchy-v0"
    )
    name = "InAScript" + "-v0"
    monkeypatch.setitem(gym.registry, name, gym.envs.registration.EnvSpec(name, lambda: toy_habits.Plain()))
    gym.registry[name].entry_point.__module__ = "__main__"
    run(tmp_path, "Plain", {"env.id": name})
    monkeypatch.delitem(gym.registry, name)
    done = CliRunner().invoke(app, ["eval", str(tmp_path)])
    assert done.exit_code == 2
    assert f"env.id=MODULE:{name}" in done.stderr


@pytest.mark.parametrize("key", ["episodic_life", "life_loss_info"])
def test_atari_episodes_by_life_are_refused(key):
    with pytest.raises(apex.ConfigError, match=f"env.kwargs.{key} ends an episode at each lost life"):
        planned({f"env.kwargs.{key}": True}, "pong")


def test_gymnasiums_warnings_are_shown_plain_and_once():
    with warnings.catch_warnings(record=True, action="always") as caught:
        gym.logger.warn("it is old")
        gym.logger.warn("it is old")
    show = PlainWarnings()
    assert [show(warning.message) for warning in caught] == ["warning: it is old\n", ""]


def test_a_released_run_is_evaluated_with_its_wrappers_scores():
    manifest = Saved(ROOT / "tests/released/0.1.0/stored/dqn/checkpoints/best").manifest
    assert manifest.settings()["env"]["true_scores"] is False


@pytest.mark.slow
def test_environments_of_other_packages_train_with_no_wrapper(tmp_path):
    import gym_anytrading
    import highway_env  # noqa: F401
    import minigrid  # noqa: F401

    prices = {"df": gym_anytrading.datasets.STOCKS_GOOGL.copy(), "window_size": 5, "frame_bound": (5, 40)}
    for env, more in {
        "MiniGrid-Empty-5x5-v0": {"env.leave_out": ["mission"]},
        "highway-fast-v0": {"env.kwargs": {"config": {"duration": 5, "vehicles_count": 5}}},
        "stocks-v0": {"env.kwargs": prices},
    }.items():
        result = run(tmp_path / env, "Plain", {"env.id": env} | more)
        assert result.env_steps == 48
        assert result.updates > 0
        assert np.isfinite(result.eval_return)
    done = subprocess.run(  # A new process, which has imported none of them.
        [APEX, "eval", tmp_path / "MiniGrid-Empty-5x5-v0"], capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stderr
    assert "\x1b" not in done.stderr


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:a second instance")
def test_a_lone_masked_simulator_that_meddles_trains_on_ray(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("assets").mkdir()
    result = apex.train(
        None, settings("Awkward", {"actors.envs": 1, "actors.count": 1}), out="run", quiet=True
    )
    assert (result.env_steps, result.eval_return, os.listdir("assets")) == (48, 10, [])
