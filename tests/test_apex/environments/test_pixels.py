"""Atari and MinAtar, through their presets."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import apex
from actors.worker import CollectRequest
from apex.checkpoint.migration import migrate_sections
from apex.checkpoint.resumption import stored_config
from building import cores, planned
from replay_service.stats.series import Series

SMALL = {"replay.capacity": 4000, "replay.warmup": 100, "actors.envs": 2, "learner.batch_size": 4}


@pytest.fixture(scope="module")
def invaders():
    """Random play, which scores in fives. Its shard, and the results."""
    plan = planned(SMALL | {"env.id": "ALE/SpaceInvaders-v5", "replay.compress": False}, "atari")
    shard, worker, _ = cores(plan)
    return shard, [
        worker.collect(CollectRequest(200, np.ones(2), flush=left == 1), None) for left in range(8, 0, -1)
    ]


def test_a_step_of_atari_takes_at_most_7700_bytes(invaders):
    stats = invaders[0].stats()
    steps = stats[Series("replay_steps_stored", "default")]
    assert steps == 1600
    assert 84 * 84 < stats[Series("replay_bytes", "default")] / steps <= 7700


@pytest.mark.parametrize("game", ["Pong", "Seaquest"])
def test_a_compressed_step_takes_at_most_1200_bytes(game):
    shard, worker, _ = cores(planned(SMALL | {"env.id": f"ALE/{game}-v5"}, "atari"))
    worker.collect(CollectRequest(400, np.ones(2), flush=True), None)
    assert shard.stats()[Series("replay_bytes", "default")] / 400 <= 1200


def test_rewards_are_clipped_for_learning_and_returns_are_the_games_own(invaders):
    shard, results = invaders
    returns = np.concatenate([result.collected.returns for result in results])
    assert returns.min() >= 5
    assert not (returns % 5).any()
    assert 0 < shard.sample([(200,)], {})[0].batches["default"]["reward"].max() < 3


def test_frames_are_stacked_when_read(invaders):
    batch = invaders[0].sample([(32,)], {})[0].stacked("default")
    now, later = (batch[name][batch["n_step"] == 3] for name in ("now:obs", "next:obs"))
    assert (now.dtype, now.shape[1:]) == (np.uint8, (4, 1, 84, 84))
    assert np.array_equal(now[:, 3], later[:, 0])
    assert not np.array_equal(now[:, 3], later[:, 3])


def test_minatars_booleans_are_stored_as_they_are_and_its_agent_acts(tmp_path):
    settings = SMALL | {"stop.env_steps": 300, "eval.episodes": 1, "eval.max_steps": 20}
    apex.train("minatar", settings, out=tmp_path, local=True, quiet=True)
    agent, env = apex.load_agent(tmp_path), gym.make("MinAtar/Breakout-v1")
    assert agent.spec.leaves["obs"].dtype == "bool"
    assert len(agent.policy.network.torso.encoder.convolutions) == 1
    assert env.action_space.contains(agent.act(env.reset(seed=0)[0]))


@pytest.mark.parametrize("preset", ["atari", "atari-r2d2", "pong"])
def test_a_block_of_atari_holds_several_batches(preset):
    assert planned({"replay.capacity": 60_000}, preset).cores.learner.feed.batches >= 2


def test_atari_environments_can_reset_within_a_step_as_ppo_without_lag_needs(tmp_path):
    settings = {"env.id": "ALE/Pong-v5", "algo": {"name": "ppo", "max_lag": 0, "rollout": 4}}
    settings |= {"actors.envs": 2, "learner.batch_size": 8, "stop.env_steps": 16, "eval.episodes": 0}
    with pytest.warns(UserWarning):
        assert apex.train(None, settings, out=tmp_path, local=True, quiet=True).updates == 2


def test_atari_without_its_preset_says_what_that_costs():
    with pytest.warns(UserWarning, match="stored four times; `apex train atari env.id=ALE/Pong-v5`"):
        planned(SMALL | {"env.id": "ALE/Pong-v5"})


def test_wrappers_around_atari_are_refused_with_the_reason():
    with pytest.raises(apex.ConfigError, match=r"env\.wrappers cannot apply to ALE/Pong-v5"):
        planned(SMALL | {"env.wrappers": ["gymnasium.wrappers:RecordEpisodeStatistics"]}, "pong")


@pytest.mark.slow
def test_the_residual_encoder_trains_and_loads(train):
    settings = {"algo.name": "mdqn", "algo.encoder": "apex:ResidualEncoder", "learner.batch_size": 8}
    result = train("Zoo", 96, settings | {"replay.samples_per_insert": 2, "eval.episodes": 1})
    encoder = apex.load_agent(result.out).policy.network.torso.encoder
    assert result.updates == 8
    assert sum(isinstance(part, torch.nn.Conv2d) for part in encoder.modules()) == 15


def test_a_run_that_was_stored_without_the_key_keeps_plain_pixels():
    stored = apex.load_config(None, {"env.id": "toy_spaces:Strict", "env.kwargs.obs": "grey"}).to_dict()
    assert stored_config(stored).algo.center_images == "auto"
    del stored["algo"]["center_images"], stored["env"]["true_scores"]
    stored["algo"]["scale_obs"] = True  # As release 0.1.0 wrote it.
    assert stored_config(migrate_sections(stored)).algo.center_images is False
