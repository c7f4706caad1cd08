"""Turn a CSV log into a dataset, and learn from it with no environment. Needs the `data` extra.

python csv_log.py

The log is a thermostat's, with a line for each minute. It is made up here; use your own in its place.
"""

import csv
import itertools
import os
import tempfile
import warnings
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer

import apex

COMFORTABLE = 21.0


def make_up_a_log(path):
    """An operator who mostly heats when it is cold."""
    rng = np.random.default_rng(0)
    with path.open("w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["day", "temperature", "heating"])
        for day in range(40):
            temperature = rng.uniform(15, 27)
            for _ in range(30):
                heating = int(temperature < COMFORTABLE if rng.random() < 0.7 else rng.integers(2))
                log.writerow([day, f"{temperature:.2f}", heating])
                temperature += 0.5 if heating else -0.5


def episodes(path):
    """One for each day. L + 1 lines make L steps, since what came of the last action is not in the log."""
    with path.open(newline="") as file:
        for _, lines in itertools.groupby(csv.DictReader(file), key=lambda line: line["day"]):
            lines = list(lines)
            temperatures = np.array([[line["temperature"]] for line in lines], np.float32)
            is_last = np.arange(1, len(lines)) == len(lines) - 1
            yield EpisodeBuffer(
                observations=temperatures,
                actions=np.array([line["heating"] for line in lines[:-1]], np.int64),
                rewards=-np.abs(temperatures[1:, 0] - COMFORTABLE),
                terminations=np.zeros_like(is_last),  # The room is still there when the log ends.
                truncations=is_last,
            )


if __name__ == "__main__":
    folder = Path(tempfile.mkdtemp(prefix="thermostat-", dir=".")).absolute()
    make_up_a_log(folder / "log.csv")

    os.environ["MINARI_DATASETS_PATH"] = str(folder)  # Without this, Minari writes in ~/.minari/datasets.
    warnings.filterwarnings("ignore", module="minari")  # It asks for an author, a description and more.
    minari.create_dataset_from_buffers(
        "thermostat-v0",
        list(episodes(folder / "log.csv")),
        observation_space=gym.spaces.Box(-20, 50, (1,), np.float32),
        action_space=gym.spaces.Discrete(2),
    )

    settings = {"data.path": folder / "thermostat-v0", "actors.count": 0, "stop.updates": 300}
    result = apex.train(None, settings | {"algo.gamma": 0.9}, local=True)
    agent = apex.load_agent(result.out)
    heating = {temperature: int(agent.act([temperature])) for temperature in (17.0, 25.0)}
    print("heating, by temperature:", heating)
