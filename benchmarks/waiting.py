"""How many steps a second do workers take, behind a wait of 20 ms a step, in threads?

    python benchmarks/waiting.py [--envs 1 4 16 64 256] [--workers 1] [--seeds 0 1 2]

Keep the machine otherwise idle. These are whole runs of DQN on Ray, with the replay ratio off, so the
learner is busy throughout. Linear is 50 steps a second for each environment.
"""

import argparse
import os
import time
from statistics import median

import gymnasium as gym

from harness import HERE, train

WAIT = 0.02
SETTLING = 4  # Seconds of a run that are not measured.
SECONDS = 12


class Waiting(gym.Wrapper):
    def step(self, action):
        time.sleep(WAIT)
        return self.env.step(action)


def steps_per_second(envs, workers, seed):
    words = ["env.id=CartPole-v1", "env.wrappers=[waiting:Waiting]", f"seed={seed}", "eval.episodes=0"]
    words += [
        f"actors.count={workers}",
        f"actors.envs={envs // workers}",
        f"actors.threads={envs // workers}",
    ]
    words += ["algo.name=dqn", "replay.samples_per_insert=null", "replay.warmup=100", "learner.compile=false"]
    words += [f"stop.seconds={SECONDS}"]
    reports, _ = train(*words)
    first, *_, last = (report for report in reports if SETTLING <= report["train_seconds"] < SECONDS)
    return (last["env_steps"] - first["env_steps"]) / (last["train_seconds"] - first["train_seconds"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--envs", nargs="+", type=int, default=[1, 4, 16, 64, 256])
    parser.add_argument("--workers", type=int, default=1, help="that share the environments")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given = parser.parse_args()
    if any(envs % given.workers for envs in given.envs):
        parser.error("--workers must divide each of --envs")
    os.chdir(HERE)  # Where the runs find the wrapper.
    print("| Environments | Steps/s | Of linear |")
    print("|---" * 3 + "|")
    for envs in given.envs:
        rates = [steps_per_second(envs, given.workers, seed) for seed in given.seeds]
        spread = f"{median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"
        print(f"| {envs} | {spread} | {median(rates) * WAIT / envs:.0%} |", flush=True)
