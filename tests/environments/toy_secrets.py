"""An environment and a wrapper that need a key, and repeat a wrong one in their errors."""

import gymnasium as gym

from toys import Counting

KEYS = ("sk-first-0123", "sk-second-4567")


def _check(key):
    if key not in KEYS:
        raise ValueError(f"the service refused {key!r}")


def locked(api_key=None, login=None, fails_at=None, **kwargs):
    _check(api_key or login["password"])
    env = Counting(**kwargs)
    return env if fails_at is None else Expiring(env, api_key, fails_at)


class Billed(gym.Wrapper):
    def __init__(self, env, token):
        super().__init__(env)
        _check(token)


class Expiring(gym.Wrapper):
    def __init__(self, env, key, steps):
        super().__init__(env)
        self._key = key
        self._steps = steps

    def step(self, action):
        self._steps -= 1
        if self._steps < 0:
            print(f"asking with {self._key}")
            raise ConnectionError(f"https://example.invalid/step?key={self._key} has expired")
        return super().step(action)
