"""Cooperative games, and a way to score them as one environment."""

import gymnasium as gym
from pettingzoo import ParallelEnv


class Foraging(ParallelEnv):
    """Level-based foraging (Christianos et al., 2020). The mean return is the share of food eaten."""

    metadata = {}

    def __init__(self, name):
        self._env = gym.make(f"lbforaging:{name}", disable_env_checker=True).unwrapped
        self.possible_agents = [f"forager_{place}" for place in range(len(self._env.action_space))]

    def observation_space(self, agent):
        return self._env.observation_space[0]

    def action_space(self, agent):
        return self._env.action_space[0]

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self._by_agent(self._env.reset(seed=seed)[0]), {}

    def step(self, actions):
        obs, rewards, is_over, _, _ = self._env.step([int(actions[agent]) for agent in self.possible_agents])
        count = len(self.possible_agents)
        is_eaten = not self._env.field.any()  # The package calls its time limit an end too.
        self.agents = [] if is_over else self.agents
        results = obs, [count * reward for reward in rewards], [is_eaten] * count, [is_over] * count
        return *map(self._by_agent, results), {}

    def _by_agent(self, values):
        return dict(zip(self.possible_agents, values, strict=True))


def speaker_and_listener():
    from mpe2 import simple_speaker_listener_v4

    return simple_speaker_listener_v4.parallel_env()


class AsOne:
    """A game whose agents all stay to its end, stepped with a dict of actions. It pays their mean reward."""

    def __init__(self, game):
        self._game = game
        self.action_space = gym.spaces.Dict(
            {agent: game.action_space(agent) for agent in game.possible_agents}
        )

    def reset(self, seed):
        return self._game.reset(seed=seed)[0], {}

    def step(self, actions):
        obs, rewards, *_ = self._game.step(actions)
        return obs, sum(rewards.values()) / len(rewards), False, not self._game.agents, {}
