import itertools
import os
import signal

import pytest
import torch
from hypothesis import HealthCheck, settings

import apex

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # Many tests expect a CPU's results. See docs/gpu.md.
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)  # Under nohup, the tests' processes would ignore it too.

SMALL = {"algo.hidden": [32], "replay.warmup": 64, "eval.every_steps": None}
SMALL_PPO = {"learner.batch_size": 64, "actors.envs": 4, "algo.rollout": 8}


@pytest.fixture
def train(tmp_path):
    """Train a small network in local mode, for `steps` steps, on an environment of toys.py."""
    folders = (tmp_path / f"run{number}" for number in itertools.count())

    def train(toy, steps, settings=None, **kwargs):
        given = {"env.id": f"toys:{toy}", "env.kwargs": kwargs, "stop.env_steps": steps}
        given = SMALL | given | (settings or {})
        if given.get("algo.name") == "ppo":  # It has no warm-up.
            given = SMALL_PPO | given | {"replay.warmup": 0}
        return apex.train(None, given, out=next(folders), local=True, quiet=True)

    return train
