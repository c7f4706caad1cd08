"""The learner on this machine's GPU, or else its CPU. It needs neither Ray nor Gymnasium.

    PYTHONPATH=. python benchmarks/learner_speed.py

Prints samples per second, as the median (lowest to highest) of three turns.
"""

import time
from statistics import median

import torch

from synthetic import ATARI, CONTINUOUS, fed_learner

SECONDS, TURNS = 3, 3
ON_GPU = torch.cuda.is_available()
EAGER = {"compile": False, "pinned": False}
FASTER = {"compile": True}
# The spaces, the `algo` section, the batch, the batches in a block, and the updates in a call.
WORK = {
    "Atari DQN": (
        ATARI,
        {"name": "dqn", "hidden": [512], "layer_norm": False, "target_every": 2500},
        512,
        4,
        8,
    ),
    "SAC": (CONTINUOUS, {"name": "sac"}, 256, 16, 16),
}


class Resident:
    """Stands in for a learner's feed: one block, already on the device, again and again."""

    def __init__(self, learner):
        learner.train(1, 0)
        self.learner, self.staged = learner, learner._work[0].staged

    def train(self, updates, env_steps):
        trainer, batches = self.learner.trainers["default"], len(self.staged.block.weight)
        with self.learner.tuned():
            for _ in range(updates // batches):
                trainer.train("default", self.staged, 0, batches)
        trainer.metrics()  # This waits for the device.


def rate(learner, updates):
    learner.train(updates, 0)
    made, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS:
        learner.train(updates, 0)
        made += updates
    return made / elapsed


def main():
    print(torch.cuda.get_device_name() if ON_GPU else "no GPU: one CPU thread", "- torch", torch.__version__)
    for name, (spec, algo, batch, prefetch, updates) in WORK.items():
        sides = {}
        for label, options in {"eager": EAGER, "all speed-ups": FASTER}.items():
            fed, alone = (
                fed_learner(spec, algo, 20_000, prefetch, batch_size=batch, **options) for _ in range(2)
            )
            sides |= {f"{label}, from replay": fed, f"{label}, on the device": Resident(alone)}
        turns = [{side: batch * rate(work, updates) for side, work in sides.items()} for _ in range(TURNS)]
        found = {side: [turn[side] for turn in turns] for side in sides}
        print(f"\n{name}, batch {batch}")
        for side, rates in found.items():
            print(f"  {side:<32}{median(rates):>12,.0f}  ({min(rates):,.0f} to {max(rates):,.0f})")
        fed, alone = (median(found[side]) for side in list(found)[-2:])
        print(f"  from replay / on the device = {fed / alone:.2f}")
        print(f"  all speed-ups / eager = {fed / median(found['eager, from replay']):.2f}")


if __name__ == "__main__":
    main()
