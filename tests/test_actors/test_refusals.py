"""What an agent would silently get wrong about an environment is an error."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import apex
from actors.agent import Agent
from actors.envs.making.factory import EnvFactory, stepper_for
from actors.envs.reading.spaces import describe
from actors.envs.stepping.stepper import Reading
from actors.function_policy import FunctionPolicy
from actors.settings import EnvSettings


class Counting(gym.Env):
    """It counts from 1 to `last`, and gives a mask from `masked_from` on."""

    observation_space = spaces.Discrete(3, start=1)
    action_space = spaces.Discrete(2)

    def __init__(self, last=4, masked_from=np.inf):
        self.last, self.masked_from = last, masked_from

    def reset(self, *, seed=None, options=None):
        self.place = 1
        return self.place, {}

    def step(self, action):
        self.place += 1
        info = {"action_mask": np.ones(2)} if self.place >= self.masked_from else {}
        return self.place, 1.0, self.place == self.last, False, info


def collected(last):
    return apex.Collector(gym.vector.SyncVectorEnv([lambda: Counting(last)])).collect(n_episode=2)


def test_a_discrete_observation_outside_its_space_is_refused_unless_the_episode_ends_with_it():
    assert collected(last=4).return_mean == 3
    with pytest.raises(ValueError, match="obs holds 4, and its space has only 1 to 3"):
        collected(last=5)


def test_act_refuses_a_discrete_observation_outside_its_space():
    spec = describe(spaces.Dict(cell=spaces.MultiDiscrete([2, 5])), spaces.Discrete(2))
    agent = Agent(FunctionPolicy(lambda obs: obs["cell"][:, 0], spec))
    assert agent.act({"cell": [1, 4]}) == 1
    with pytest.raises(ValueError, match="obs/cell holds -1, and its space has only 0 to 4"):
        agent.act({"cell": [[0, 0], [1, -1]]})


@pytest.mark.parametrize("action_masks", [True, False])
def test_a_mask_that_first_comes_late_in_an_episode_is_refused_in_a_worker_too(action_masks):
    settings = EnvSettings(id=f"{__name__}:Counting", kwargs={"masked_from": 3}, action_masks=action_masks)
    envs = EnvFactory(settings)
    stepper = envs.stepper(1, envs.stepper(1, {}).roster)
    stepper.reset(0)
    stepper.step({"default": np.zeros(1, int)})
    if action_masks:
        with pytest.raises(apex.ConfigError, match="gave none at its first reset"):
            stepper.step({"default": np.zeros(1, int)})
    else:
        assert stepper.step({"default": np.zeros(1, int)}).acted == 1


def frozen(env):
    env = wrappers.NormalizeObservation(env)
    env.update_running_mean = False
    return env


@pytest.mark.parametrize(("wrap", "refusal"), [
    (wrappers.NormalizeObservation, "NormalizeObservation keeps statistics"),
    (wrappers.NormalizeReward, "true rewards cannot be read"),
    (lambda env: wrappers.ClipReward(env, -1, 1), "true rewards cannot be read"),
    (frozen, None),
])  # fmt: skip
@pytest.mark.filterwarnings("ignore:.*fork")
def test_wrappers_in_the_processes_of_an_async_vector_are_seen(wrap, refusal):
    envs = gym.vector.AsyncVectorEnv([lambda: wrappers.TimeLimit(wrap(gym.make("CartPole-v1")), 9)])
    try:
        assert stepper_for(envs, {}, Reading(true_scores=not refusal)).reset(0).acting
        if refusal:
            with pytest.raises(apex.ConfigError, match=refusal):
                stepper_for(envs, {}, Reading(true_scores=True))
    finally:
        envs.close()
