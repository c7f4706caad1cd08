"""Train on an environment of your own.

python own_environment.py
apex train env.id=own_environment:Corridor env.kwargs.length=8      (from this folder, on Ray)
"""

import gymnasium as gym

import apex


class Corridor(gym.Env):
    """Walk to the right end. Every step costs one."""

    def __init__(self, length=6):
        self.length = length
        self.observation_space = gym.spaces.Discrete(length)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.steps = 0
        return self.place, {}

    def step(self, action):
        self.place, self.steps = max(self.place + (1 if action else -1), 0), self.steps + 1
        return self.place, -1.0, self.place == self.length - 1, self.steps == 50, {}


if __name__ == "__main__":
    settings = {"env.id": "own_environment:Corridor", "eval.every_steps": 500}
    result = apex.train(None, settings | {"stop.eval_return": -5, "stop.env_steps": 10_000}, local=True)
