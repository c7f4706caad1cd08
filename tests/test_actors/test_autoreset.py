"""Vector environments that do not say when they reset, or lose their episodes' last observations."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import apex
from actors.envs.stepping import autoreset
from building import planned
from toy_spaces import tiny


class Clocks(gym.vector.VectorEnv):
    """Each shows its episode's step, or noise, and is cut off at a length that it draws from `lengths`."""

    single_action_space = spaces.Discrete(2)
    single_observation_space = spaces.Dict(time=spaces.Box(0, 1e6, (1,)))

    def __init__(
        self, num_envs=2, same_step=True, declares=False, final=None, lengths=(4,), pay=1.0, noisy=False
    ):
        self.num_envs, self.same_step, self.final = num_envs, same_step, final
        self.lengths, self.pay, self.noisy = lengths, pay, noisy
        if declares:
            self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}

    def reset(self, *, seed=None, options=None):
        self.rng = getattr(self, "rng", None) or np.random.default_rng(0)
        self.time = np.zeros((self.num_envs, 1), np.float32)
        self.limit = self.rng.choice(self.lengths, self.num_envs)
        self.over = np.zeros(self.num_envs, bool)
        return self.observe(), {}

    def observe(self):
        return {"time": self.rng.random(self.time.shape, np.float32) if self.noisy else self.time.copy()}

    def restart(self, which):
        self.time[which] = 0
        self.limit[which] = self.rng.choice(self.lengths, which.sum())

    def step(self, actions):
        self.time += 1
        reward = np.full(self.num_envs, self.pay)
        if not self.same_step:
            reward[self.over] = 0
            self.restart(self.over)
        self.over = self.time[:, 0] >= self.limit
        info = {}
        if self.same_step and self.over.any():
            last = self.observe()
            listed = [
                {"time": time} if over else None for time, over in zip(last["time"], self.over, strict=True)
            ]
            info = {
                None: {},
                "batch": {"final_obs": last},
                "list": {"final_observation": listed},
                "overwritten": {"final_obs": {"time": self.time}},
                "too short": {"final_obs": {"time": last["time"][:1]}},
            }[self.final]
            self.restart(self.over)
        return self.observe(), reward, np.zeros_like(self.over), self.over.copy(), info


def episodes(envs, count=4):
    buffer = apex.ReplayBuffer(10_000)
    stats = apex.Collector(envs, None, buffer).collect(n_episode=count)
    return [buffer.episode(episode) for episode in stats.episodes]


def times(observations):
    return observations["time"][:, 0].tolist()


@pytest.mark.parametrize("same_step", [True, False])
@pytest.mark.parametrize("kwargs", [{}, {"pay": 0.0}, {"lengths": (3, 4, 5), "pay": 0.0}, {"lengths": (1,)}])
@pytest.mark.filterwarnings("ignore:.*stands in")
def test_an_undeclared_mode_is_found_out_and_every_step_is_stored(same_step, kwargs):
    for episode in episodes(Clocks(same_step=same_step, **kwargs)):
        assert len(episode.reward) in kwargs.get("lengths", (4,))
        assert times(episode.obs) == list(range(len(episode.reward)))


@pytest.mark.parametrize("kwargs", [
    {"same_step": True, "pay": 0.0},
    {"same_step": False, "pay": 0.0},
    {"same_step": True, "lengths": (3, 5, 7), "final": "batch"},
    {"same_step": False, "lengths": (3, 5, 7)},
])  # fmt: skip
@pytest.mark.filterwarnings("ignore:.*stands in")
def test_the_mode_is_found_out_when_the_observations_say_nothing(kwargs):
    found = {len(episode.reward) for episode in episodes(Clocks(noisy=True, **kwargs), 12)}
    assert found == set(kwargs.get("lengths", (4,)))


@pytest.mark.parametrize("same_step", [True, False])
def test_an_undeclared_mode_that_play_does_not_show_is_refused(same_step):
    with pytest.raises(apex.ConfigError, match=r"random play does not show it.*autoreset_mode"):
        apex.Collector(Clocks(same_step=same_step, lengths=(3, 4, 5), pay=0.0, noisy=True))


def test_a_long_first_episode_is_played_out_or_refused(monkeypatch):
    [episode] = episodes(Clocks(1, lengths=(1500,), final="batch"), 1)
    assert times(episode.next_obs) == list(range(1, 1501))
    monkeypatch.setattr(autoreset, "MOST_STEPS", 100)
    with pytest.raises(apex.ConfigError, match=r"take too long.*autoreset_mode"):
        planned(tiny("dqn", "") | {"env.id": Clocks, "env.kwargs": {"lengths": [1500]}})


@pytest.mark.parametrize("final", ["batch", "list"])
@pytest.mark.filterwarnings("error:.*stands in")
def test_last_observations_come_as_a_batch_or_a_list(final):
    for episode in episodes(Clocks(declares=True, final=final, lengths=(3, 4))):
        assert times(episode.next_obs) == list(range(1, len(episode.reward) + 1))


@pytest.mark.parametrize("final", [None, "overwritten"])
def test_no_value_is_bootstrapped_from_the_next_episode_when_the_last_observation_is_lost(final):
    with pytest.warns(UserWarning, match="the one before each stands in"):
        played = episodes(Clocks(declares=True, final=final))
    for episode in played:
        assert times(episode.next_obs) == [1, 2, 3, 3]
        assert episode.reward.tolist() == [1] * 4
        assert episode.truncated[-1]
        assert episode.discount[-1] > 0


def test_last_observations_of_another_number_than_the_environments_are_refused():
    with pytest.raises(ValueError, match=r"final_obs.*shape \(1, 1\) for 2 environments"):
        episodes(Clocks(declares=True, final="too short"))


class OneArray(gym.Env):
    observation_space = spaces.Dict(time=spaces.Box(0, 9, (1,)))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.obs = {"time": np.zeros(1, np.float32)}

    def reset(self, *, seed=None, options=None):
        self.obs["time"][:] = 0
        return self.obs, {}

    def step(self, action):
        self.obs["time"] += 1
        return self.obs, 1.0, False, bool(self.obs["time"][0] == 3), {}


def test_gymnasiums_same_step_mode_keeps_the_last_observation_of_an_environment_with_one_array():
    envs = gym.vector.SyncVectorEnv([OneArray] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    assert [times(episode.next_obs) for episode in episodes(envs)] == [[1, 2, 3]] * 4
    assert type(envs.envs[0]) is OneArray


@pytest.mark.parametrize(("algo", "kwargs"), [
    ("dqn", {}), ("ppo", {"declares": True}), ("dqn", {"declares": True, "final": "batch"}),
])  # fmt: skip
@pytest.mark.filterwarnings("ignore:.*stands in")
def test_same_step_environments_train(tmp_path, algo, kwargs):
    settings = tiny(algo, "", **kwargs) | {"env.id": Clocks, "faults.restarts": 0}
    result = apex.train(None, settings, out=tmp_path, local=True, quiet=True)
    assert result.updates > 0
    assert result.eval_return == 4
