"""Goal environments whose every step is known beforehand."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

PLACE = spaces.Box(-1e4, 1e4, (1,))
FAR = -9


class Walk(gym.Env):
    """Follows `path`, whatever the action. Step t costs t, and being at the goal pays 10.

    It has one `info`, which it writes again at each step and empties at a reset.
    """

    observation_space = spaces.Dict(observation=PLACE, achieved_goal=PLACE, desired_goal=PLACE)
    action_space = spaces.Discrete(3)

    def __init__(self, path=(0, 1, 2, 1, 3), crashes=False, length=None):
        self.path = path[:length]
        self.crashes = crashes
        self.info = {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.info.clear()
        return self.observe(), self.info

    def step(self, action):
        self.time += 1
        self.info["cost"] = self.time
        is_last = self.time == len(self.path) - 1
        return self.observe(), -self.time, is_last and self.crashes, is_last and not self.crashes, self.info

    def observe(self):
        parts = {"observation": self.time, "achieved_goal": self.path[self.time], "desired_goal": FAR}
        return {name: np.array([value], np.float32) for name, value in parts.items()}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 10 * np.array_equal(achieved_goal, desired_goal) - info["cost"]


class Ending(Walk):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.array_equal(achieved_goal, desired_goal)


class Abstract(Walk):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        raise NotImplementedError


class Batched(Walk):
    """Its methods take nothing but batches, and spoil their arguments."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 10 * self.compute_terminated(achieved_goal, desired_goal, info) - [one["cost"] for one in info]

    def compute_terminated(self, achieved_goal, desired_goal, info):
        desired_goal -= achieved_goal
        return desired_goal[:, 0] == 0


class Nested(Ending):
    goal_space = spaces.Dict(place=PLACE, more=spaces.Tuple([spaces.Discrete(2)]))
    observation_space = spaces.Dict(observation=PLACE, achieved_goal=goal_space, desired_goal=goal_space)

    def observe(self):
        obs = super().observe()
        return obs | {name: {"place": obs[name], "more": (1,)} for name in ("achieved_goal", "desired_goal")}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 10 * (achieved_goal == desired_goal) - info["cost"]

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return achieved_goal == desired_goal


class Steering(Ending):
    action_space = spaces.Box(-1, 1, (2,))


class Unjudged(Walk):
    compute_reward = None


class Broken(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["missing"]


class Endless(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.inf


class Misshapen(Walk):
    observation_space = spaces.Dict(achieved_goal=PLACE, desired_goal=spaces.Box(-9, 9, (2,)))

    def observe(self):
        return {"achieved_goal": np.zeros(1, np.float32), "desired_goal": np.ones(2, np.float32)}


class Bonus(gym.Wrapper):
    """Pays 100 more from step `start` on."""

    def __init__(self, env, start=1):
        super().__init__(env)
        self.start = start

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, reward + 100 * (self.unwrapped.time >= self.start), *rest


class HonestBonus(Bonus):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.env.compute_reward(achieved_goal, desired_goal, info) + 100


def doubled(env, part):
    return gym.wrappers.TransformObservation(env, lambda obs: obs | {part: 2 * obs[part]}, None)


def vector(num_envs, mode):
    return gym.vector.SyncVectorEnv([Fresh] * num_envs, autoreset_mode=mode)


class Fresh(Ending):
    """Gymnasium's vector environments do not expect an `info` to be used again."""

    def step(self, action):
        *result, info = super().step(action)
        return *result, dict(info)


class Arriving(Walk):
    """Its goal is the place `goal`, and being there ends an episode. No `compute_terminated` says so."""

    def __init__(self, goal=3, **kwargs):
        super().__init__(**kwargs)
        self.goal = goal

    def step(self, action):
        obs, _, _, is_last, info = super().step(action)
        arrived = abs(self.path[self.time] - self.goal) < 0.5
        reward = self.compute_reward(obs["achieved_goal"], obs["desired_goal"], info)
        return obs, reward, arrived, is_last and not arrived, info

    def observe(self):
        return super().observe() | {"desired_goal": np.array([self.goal], np.float32)}


class Denying(Arriving):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return False


class Nearing(Arriving):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -abs(achieved_goal - desired_goal).sum()


class Staying(Arriving):
    """Being at the goal ends nothing, but the last step crashes."""

    def step(self, action):
        obs, reward, _, _, info = super().step(action)
        return obs, reward, self.time == len(self.path) - 1, False, info


class Told(Walk):
    """It pays by a flag that is about the live goal."""

    def step(self, action):
        self.info["is_success"] = False
        return super().step(action)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 10 * info["is_success"] - info["cost"]


class Grid(gym.Env):
    """Walk to a square. Arriving pays 1 and ends the episode, and there is no `compute_terminated`."""

    action_space = spaces.Discrete(4)

    def __init__(self, size=6, limit=20):
        square = spaces.Box(0, size - 1, (2,), np.float32)
        self.observation_space = spaces.Dict(achieved_goal=square, desired_goal=square)
        self.size = size
        self.limit = limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        squares = self.np_random.choice(self.size**2, 2, replace=False)
        self.place, self.goal = np.stack(np.divmod(squares, self.size), 1).astype(np.float32)
        self.time = 0
        return {"achieved_goal": self.place, "desired_goal": self.goal}, {}

    def step(self, action):
        move = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]], np.float32)[action]
        self.place = np.clip(self.place + move, 0, self.size - 1)
        self.time += 1
        reward = self.compute_reward(self.place, self.goal, {})
        obs = {"achieved_goal": self.place, "desired_goal": self.goal}
        return obs, reward, reward == 1, self.time == self.limit, {"is_success": reward == 1}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(np.array_equal(achieved_goal, desired_goal))
