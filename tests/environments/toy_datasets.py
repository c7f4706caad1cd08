"""Datasets for tests, written by Minari itself."""

import minari
import numpy as np
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from toys import Counting

MARK = -1.0  # The first element of a recorded observation. A live one has its episode's length there.


def counted(number, length=3, terminates=True, **changes):
    """An episode in the spaces of `Counting`. It shows (MARK, number, step), and pays 1, 2, 4, ..."""
    is_last = np.arange(length) == length - 1
    episode = {
        "observations": np.array([[MARK, number, step] for step in range(length + 1)], np.float32),
        "actions": np.arange(length) % 2,
        "rewards": 2.0 ** (np.arange(length) % 4),
        "terminations": is_last & terminates,
        "truncations": is_last & (not terminates),
    }
    return episode | changes


def one_step(obs, action, reward=0.0):
    return {
        "observations": np.array([obs, obs], np.float32),
        "actions": np.array([action]),
        "rewards": np.array([reward]),
        "terminations": np.array([True]),
        "truncations": np.array([False]),
    }


def write(
    folder,
    episodes,
    observation_space: spaces.Space = Counting.observation_space,
    action_space: spaces.Space = Counting.action_space,
    **options,
):
    folder.mkdir(parents=True)
    storage = MinariStorage.new(folder / "data", observation_space, action_space, **options)
    storage.update_metadata({"dataset_id": "toy-v0", "minari_version": minari.__version__})
    storage.update_episodes([EpisodeBuffer(**episode) for episode in episodes])
    return folder


def guarded(**secrets):
    assert all(value.startswith("from-") for value in secrets.values())
    return Counting()


def logged_in(env, login):
    assert login["password"].startswith("from-")
    return env


def played_at_random(folder, env, episodes):
    env.action_space.seed(0)
    recorded = []
    for seed in range(episodes):
        seen, steps, over = [env.reset(seed=seed)[0]], [], False
        while not over:
            action = env.action_space.sample()
            obs, reward, terminated, truncated, _ = env.step(action)
            seen.append(obs)
            steps.append((action, reward, terminated, truncated))
            over = terminated or truncated
        names = "actions", "rewards", "terminations", "truncations"
        recorded.append(dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True)))
        recorded[-1]["observations"] = np.array(seen)
    return write(folder, recorded, env.observation_space, env.action_space)
