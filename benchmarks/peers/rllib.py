"""RLlib's DQN."""

import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def started_ray():
    """The product's way of starting Ray on loopback, which needs none of its heavy imports."""
    sys.path.append(str(Path(__file__).parents[2]))
    from apex.runtime.private_ray import private_ray

    with tempfile.TemporaryDirectory() as folder, private_ray(2, Path(folder, "ray.log")):
        yield


def _trained_per_second(algorithm, seconds):
    def trained():
        totals = algorithm.train().get("learners", {}).get("__all_modules__", {})
        return totals.get("num_env_steps_trained_lifetime", 0)

    before = after = next(count for count in (trained() for _ in range(100)) if count)
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        after = max(after, trained())
    return (after - before) / (time.perf_counter() - start)


def updates(seed, seconds):
    """The same work as the others: 256x256, batch 64, one update for two steps, prioritized."""
    with started_ray():
        from ray.rllib.algorithms.dqn import DQNConfig

        config = (
            DQNConfig()
            .environment("CartPole-v1")
            .env_runners(num_env_runners=0, rollout_fragment_length=32)
            .training(
                train_batch_size_per_learner=64,
                training_intensity=32,
                num_steps_sampled_before_learning_starts=1000,
                n_step=3,
            )
            .rl_module(model_config={"fcnet_hiddens": [256, 256], "head_fcnet_hiddens": []})
            .reporting(min_sample_timesteps_per_iteration=0, min_time_s_per_iteration=1)
            .debugging(seed=seed)
        )
        return {"updates/s": _trained_per_second(config.build_algo(), seconds) / 64}
