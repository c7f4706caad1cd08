"""Environments whose observations hold pictures, and a view that reads them."""

import numpy as np
from gymnasium import spaces

import apex
from toy_games import Stage
from toy_goals import PLACE, Walk
from toys import Counting

PICTURE = spaces.Box(0, 255, (1, 6, 6), np.uint8)


def picture(number):
    return np.arange(number + 1, number + 37).astype(np.uint8).reshape(PICTURE.shape)


@apex.view(columns=["obs"], rows=3)
def brightness(past):
    return past["obs"].reshape(len(past["step"]), 3, -1)[:, :, :2].astype(float).sum(axis=2)


class Film(Counting):
    observation_space = PICTURE

    def observe(self):
        return picture(self.t)


class Static(Counting):
    """Noise, which no codec can shrink."""

    observation_space = spaces.Box(0, 255, (1, 40, 40), np.uint8)

    def observe(self):
        return self.np_random.integers(256, size=(1, 40, 40), dtype=np.uint8)


class FilmedWalk(Walk):
    observation_space = spaces.Dict(observation=PICTURE, achieved_goal=PLACE, desired_goal=PLACE)

    def observe(self):
        return super().observe() | {"observation": picture(self.time)}


class FilmedStage(Stage):
    def observation_space(self, agent):
        return PICTURE

    def reset(self, seed=None, options=None):
        observations, infos = super().reset(seed, options)
        return _filmed(observations), infos

    def step(self, actions):
        observations, *rest = super().step(actions)
        return _filmed(observations), *rest


def _filmed(observations):
    return {agent: picture(int(np.sum(values))) for agent, values in observations.items()}
