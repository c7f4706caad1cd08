"""Values from an episode's last `info`, and calls of environments' methods."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import apex
from actors.envs.making.factory import EnvFactory, stepper_for
from actors.envs.stepping.stepper import Reading
from actors.function_policy import FunctionPolicy
from actors.rollout import Rollout
from actors.settings import EnvSettings
from toy_info import Reporting


def built(env, keys=(), count=2, resets_at_once=False, wrappers=(), **kwargs):
    settings = EnvSettings(id=env, kwargs=kwargs, wrappers=wrappers)
    return EnvFactory(settings, keys).stepper(count, {}, resets_at_once)


def played(stepper, episodes, max_steps=None):
    policies = {name: FunctionPolicy(None, spec) for name, spec in stepper.roster.specs.items()}
    rollout = Rollout(stepper, policies)
    rollout.reset(0)
    return rollout.episodes(episodes, dict.fromkeys(policies, (True, 1.0)), max_steps)


@pytest.mark.parametrize("resets_at_once", [False, True])
def test_an_episodes_value_is_that_of_its_last_step_even_when_cut(resets_at_once):
    stepper = built("toy_info:Reporting", ["cost", "absent"], resets_at_once=resets_at_once)
    assert played(stepper, 5).info_means == {"is_success": 1, "cost": 30}
    assert played(stepper, 5, max_steps=2).info_means == {"is_success": 0, "cost": 20}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_gives_each_episode_its_own_values(mode):
    def make(*args):
        return lambda: Fresh(Reporting(*args))

    class Fresh(gym.Wrapper):
        def step(self, action):
            *rest, info = self.env.step(action)
            return *rest, dict(info)

    envs = SyncVectorEnv([make(2), make(2, {"fuel": {"left": 7}}), make(9)], autoreset_mode=mode)
    stats = played(stepper_for(envs, {}, Reading(info_keys=["cost", "fuel.left"])), 3, max_steps=4)
    expected = {"is_success": [1, 1, 0], "cost": [20, 20, 40], "fuel.left": [np.nan, 7, np.nan]}
    np.testing.assert_equal(stats.info, {key: np.array(values) for key, values in expected.items()})
    assert stats.info_means["fuel.left"] == 7


@pytest.mark.parametrize("resets_at_once", [False, True])
def test_an_atari_episode_reports_its_own_last_frame(resets_at_once):
    limits = {"max_num_frames_per_episode": 20, "noop_max": 0, "use_fire_reset": False}
    stats = played(built("ALE/Pong-v5", ["episode_frame_number"], 1, resets_at_once, **limits), 2)
    assert stats.info["episode_frame_number"].tolist() == [20, 20]
    assert stats.lengths.tolist() == [5, 5]


def test_what_is_no_finite_number_is_shown_and_not_counted():
    more = {"a.b": 1, "a": {"b": 2, "c.d": np.array([[3]])}, "tensor": torch.tensor([4.0])}
    wrong = {"text": "5", "pair": np.arange(2), "nan": np.float32("nan"), "none": None}
    stats = played(built("toy_info:Reporting", ["a.b", "a.c.d", "tensor", *wrong], more=more | wrong), 2)
    assert stats.info_means == {"is_success": 1, "a.b": 1, "a.c.d": 3, "tensor": 4}
    assert stats.not_numbers == {"text": "'5'", "pair": "array([0, 1])", "nan": "nan", "none": "None"}


def test_a_games_value_is_the_mean_over_the_agents_that_have_it():
    stepper = built("toy_info:ReportingGame", ["cost"])
    assert played(stepper, 2).info_means == {"cost": (10 + 30) / 2}
    assert played(stepper, 2, max_steps=2).info_means == {"cost": (10 + 20) / 2}


@pytest.mark.parametrize("make", [
    lambda: built("toy_info:Reporting", wrappers=["gymnasium.wrappers:RecordEpisodeStatistics"]),
    lambda: built("toy_info:ReportingGame", wrappers=["pettingzoo.utils:parallel_to_aec"]),
    lambda: stepper_for(SyncVectorEnv([Reporting] * 2), {}, Reading("toy_info:Reporting")),
])  # fmt: skip
def test_a_method_is_called_on_every_environment_and_a_missing_one_is_named(make):
    stepper = make()
    stepper.call("set_length", 2, times=3)
    assert played(stepper, 2).lengths.tolist() == [6, 6]
    with pytest.raises(apex.ConfigError, match=r"toy_info:Reporting.* has no method 'set_level'"):
        stepper.call("set_level", 1)
