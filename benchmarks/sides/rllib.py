"""RLlib's DQN and its prioritized episode buffer."""

import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from work import EPISODE, GAMMA, N_STEP, OBS_SIZE, rate


@contextmanager
def _ray():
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


def ppo_steps(seed, seconds):
    """APPO at the same work as the others, with one runner beside the learner."""
    with _ray():
        from ray.rllib.algorithms.appo import APPOConfig

        config = (
            APPOConfig()
            .environment("CartPole-v1")
            .env_runners(num_env_runners=1, num_envs_per_env_runner=16, rollout_fragment_length=32)
            .training(train_batch_size_per_learner=2048, minibatch_size=256, num_epochs=4)
            .training(circular_buffer_num_batches=1, circular_buffer_iterations_per_batch=1)
            .rl_module(model_config={"fcnet_hiddens": [64, 64], "vf_share_layers": False})
            .reporting(min_time_s_per_iteration=1)
            .debugging(seed=seed)
        )
        algorithm = config.build_algo()

        def sampled():
            return algorithm.train().get("env_runners", {}).get("num_env_steps_sampled_lifetime", 0)

        before = [sampled() for _ in range(3)][-1]
        start = time.perf_counter()
        while time.perf_counter() - start < seconds:
            after = sampled()
        found = {"rate": (after - before) / (time.perf_counter() - start)}
        algorithm.stop()
        return found


def updates(seed, seconds):
    """The same work as the others: 256x256, batch 64, one update for two steps, prioritized."""
    with _ray():
        from ray.rllib.algorithms.dqn import DQNConfig

        config = (
            DQNConfig()
            .environment("CartPole-v1")
            .env_runners(num_env_runners=0, rollout_fragment_length=32)
            .training(
                train_batch_size_per_learner=64,
                training_intensity=32,
                num_steps_sampled_before_learning_starts=1000,
                n_step=N_STEP,
            )
            .rl_module(model_config={"fcnet_hiddens": [256, 256], "head_fcnet_hiddens": []})
            .reporting(min_sample_timesteps_per_iteration=0, min_time_s_per_iteration=1)
            .debugging(seed=seed)
        )
        return {"rate": _trained_per_second(config.build_algo(), seconds) / 64}


def replay(capacity, batches, seed, seconds):
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode
    from ray.rllib.utils.replay_buffers.prioritized_episode_buffer import PrioritizedEpisodeReplayBuffer

    rng = np.random.default_rng(seed)
    buffer = PrioritizedEpisodeReplayBuffer(capacity, alpha=0.6)
    for _ in range(capacity // EPISODE):
        obs = list(rng.random((EPISODE + 1, OBS_SIZE), np.float32))
        episode = SingleAgentEpisode(
            observations=obs,
            actions=[0] * EPISODE,
            rewards=[1.0] * EPISODE,
            terminated=True,
            len_lookback_buffer=0,
        )
        buffer.add(episode.to_numpy())

    def turn(priorities):
        buffer.sample(len(priorities), n_step=N_STEP, gamma=GAMMA, beta=0.4)
        buffer.update_priorities(priorities)

    return {batch: batch * rate(partial(turn, rng.random(batch)), seconds) for batch in batches}
