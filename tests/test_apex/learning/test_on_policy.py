"""PPO on the shared workers, shards and learner. Seeded, in local mode."""

from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import apex
from actors.worker import CollectRequest
from apex.flows.queue import QueuePacer
from building import cores, planned, reports, saved_arrays, scrape
from learner.algorithms.ppo import PPO
from learner.learner import Progress

QUICK = {"algo.name": "ppo", "algo.lr": 0.01, "eval.episodes": 32}


class Match(gym.Env):
    """One step, which pays for each element of the action that is near `goal`."""

    observation_space = spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, space, goal):
        self.action_space, self.goal = space, np.array(goal)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action))
        return np.zeros(1), -float(np.abs(action - self.goal).sum()), True, False, {}


@pytest.mark.parametrize(("space", "goal"), [
    (spaces.Discrete(3, start=-1), 1),
    (spaces.MultiDiscrete([3, 2], start=[1, -1]), [2, 0]),
    (spaces.MultiBinary(20), [0, 1] * 10),  # More combinations than DQN takes.
    (spaces.Box(np.float32([-1, 2]), np.float32([1, 4])), [-0.5, 3.6]),
    (spaces.Box(0, 0, ()), 0),
], ids=["discrete", "multi-discrete", "multi-binary", "box", "flat-scalar-box"])  # fmt: skip
def test_every_kind_of_action_is_learnt_from_one_step_episodes(tmp_path, monkeypatch, space, goal):
    monkeypatch.setitem(
        gym.registry, "Match-v0", gym.envs.registration.EnvSpec("Match-v0", lambda: Match(space, goal))
    )
    settings = QUICK | {"env.id": "Match-v0", "learner.batch_size": 256, "stop.env_steps": 6000}
    apex.train(None, settings, out=tmp_path, local=True, quiet=True)
    action = np.asarray(apex.load_agent(tmp_path).act(np.array([0.3])))
    assert space.contains(action)
    np.testing.assert_allclose(action, goal, atol=0.15)
    assert reports(tmp_path)[-1]["replay_steps_per_batch"] == 256  # No padding.


def test_masked_actions_are_never_taken_and_the_rest_is_learnt(train):
    assert train("Masked", 1500, QUICK | {"algo.gamma": 0.5}).eval_return == 1


@pytest.mark.parametrize(
    ("settings", "solved"),
    [({}, False), ({"views.frames": 3}, True), ({"algo.lstm": 16, "algo.length": 4}, True)],
    ids=["plain", "frames", "lstm"],
)
def test_a_bit_shown_two_steps_ago_needs_memory(train, settings, solved):
    result = train("Bit", 4000, QUICK | {"eval.episodes": 64} | settings, delay=2)
    assert result.eval_return == 1 if solved else result.eval_return < 0.7


@pytest.mark.parametrize("rollout", [2, 8])
def test_time_limits_and_chunk_ends_bootstrap_and_terminations_do_not(train, rollout):
    settings = QUICK | {"algo.gamma": 0.9, "algo.rollout": rollout, "metrics.every_seconds": 99}
    truncated, terminated = (
        reports(train("Steady", 4000, settings, truncates=truncates).out)[-1]["learner_value_mean"]
        for truncates in (True, False)
    )
    assert truncated == pytest.approx(10, abs=0.5)
    assert 2 < terminated < 4.1  # The whole episode's discounted reward.


@pytest.mark.filterwarnings("ignore:only . of 3 workers")
@pytest.mark.parametrize("max_lag", [0, 1, 4])
def test_each_step_is_trained_on_once_and_within_the_lag(train, monkeypatch, max_lag):
    seen, update = [], PPO.update

    def spy(self, batch):
        seen.extend(map(tuple, batch.obs["obs"].tolist()))
        return update(self, batch)

    monkeypatch.setattr(PPO, "update", spy)
    settings = {"algo.name": "ppo", "algo.max_lag": max_lag, "algo.normalize_obs": False}
    settings["learner.compile"] = False  # The spy reads values.
    result = train("Counting", 1280, settings | {"actors.count": 3, "replay.shards": 2}, length=7)
    last, series = reports(result.out)[-1], scrape(result.out)
    assert (result.updates, len(seen), last["learner_steps_dropped"]) == (20, 1280, 0)
    assert max(Counter(seen).values()) <= 3 * 4  # Each environment shows each observation once.
    assert last["replay_steps_added"] == last["replay_steps_sampled"] == 1280
    assert (last["replay_steps_stored"], last["replay_sample_draws"]) == (0, 0)
    assert max_lag / 2 <= last["replay_sample_lag"] <= max_lag
    assert series["apex_replay_sample_lag_bucket", str(max_lag), "default"] == 1280
    assert {"learner_kl", "learner_clip_fraction", "learner_explained_variance"} <= set(last)


@pytest.mark.filterwarnings("ignore:only . of . workers")
def test_with_no_lag_the_ratio_is_one_and_no_step_is_dropped_though_inputs_are_normalised(
    tmp_path, monkeypatch
):
    ratios, ratio = [], PPO.ratio
    monkeypatch.setattr(PPO, "ratio", lambda *args: ratios.append(ratio(*args)) or ratios[-1])
    settings = {
        "env.id": "CartPole-v1",
        "algo": {"name": "ppo", "max_lag": 0, "normalize_obs": True, "lr": 0.01},
        "learner": {"batch_size": 512, "compile": False},
        "stop.env_steps": 4096,
    }
    result = apex.train(None, settings, out=tmp_path, local=True, quiet=True)
    assert (result.updates, reports(tmp_path)[-1]["learner_steps_dropped"]) == (8, 0)
    np.testing.assert_allclose(np.concatenate(ratios), 1, atol=1e-5)


def test_steps_that_a_slow_worker_brings_too_late_are_dropped_and_counted():
    sizes = {"actors.envs": 2, "algo.rollout": 4, "learner.batch_size": 8, "algo.max_lag": 1}
    _, worker, learner = cores(planned({"env.id": "toys:Counting", "algo.name": "ppo"} | sizes))
    outcomes, weights = [], learner.train(0, 0)[1]
    for _ in range(3):
        worker.collect(CollectRequest(8, np.zeros(2)), weights)
        progress, _ = learner.train(1, 0)
        outcomes.append((progress.updates, progress.dropped["default"]))
    assert outcomes == [(1, 0), (1, 0), (0, 8)]


def test_a_rollout_that_comes_in_pieces_keeps_its_traces():
    sizes = {"actors.envs": 2, "algo.rollout": 4, "learner.batch_size": 8}
    _, worker, learner = cores(planned({"env.id": "toys:Counting", "algo.name": "ppo"} | sizes))
    batches, weights = [], learner.train(0, 0)[1]
    for _ in range(4):
        worker.collect(CollectRequest(2, np.zeros(2)), weights)
    learner.trainers["default"].algorithm.update = lambda batch: batches.append(batch) or (None, {})
    learner.train(1, 0)
    assert batches[0].continues.tolist() == [True, True, True, False] * 2


def test_with_nothing_to_learn_the_entropy_bonus_does_not_widen_the_gaussian_for_ever(train):
    settings = QUICK | {"algo.lr": 0.03, "algo.entropy_weight": 10, "eval.episodes": 1}
    head = apex.load_agent(train("Zoo", 3000, settings, continuous=True).out).policy.head
    assert 0.8 < head.log_std.exp().min() <= head.log_std.exp().max() < 2


def test_workers_are_held_back_until_the_learner_makes_room():
    pacer = QueuePacer(None, 0, batch=64, max_lag=2, request=32, agents={"default": 1})
    requests = list(iter(pacer.grant_steps, 0))
    assert (requests, pacer.grant_updates()) == ([32] * 6, 0)
    for steps in requests:
        pacer.collected_steps(steps, steps, steps, Counter(default=steps))
    assert (pacer.grant_steps(), pacer.grant_updates()) == (0, 1)
    pacer.made_updates(1, Progress(1, Counter(default=64)))
    assert list(iter(pacer.grant_steps, 0)) == [32, 32]


def test_steps_that_were_taken_for_lost_and_then_dropped_make_room_only_once():
    pacer = QueuePacer(None, 0, batch=64, max_lag=0, request=64, agents={"default": 1})
    nothing = Progress(versions={"default": 0})
    both = Progress(1, Counter(default=64), dropped=Counter(default=64))
    for progress in nothing, both:
        pacer.collected_steps(pacer.grant_steps(), 64, 64, Counter(default=64))
        pacer.made_updates(pacer.grant_updates(), progress)
    assert list(iter(pacer.grant_steps, 0)) == [64]


@pytest.mark.slow
def test_each_setting_changes_what_is_learnt(train):
    def learnt(change, continuous=False):
        settings = {"algo.name": "ppo", "algo.lr": 0.03, "algo.lstm": 4, "eval.episodes": 1} | change
        return saved_arrays(train("Zoo", 256, settings, continuous=continuous).out)

    changes = {
        "rollout": 4, "max_lag": 0, "epochs": 1, "minibatch_size": 16, "gae_lambda": 0, "clip": 0.01,
        "rho_clip": 0.5, "c_clip": 0.5, "value_weight": 9, "entropy_weight": 1, "length": 2, "lstm": 5,
        "normalize_advantages": False, "normalize_obs": False, "reward_clip": 0.1,
        "lr": {0: 0.03, "100%": 0},
    }  # fmt: skip
    usual = learnt({})
    assert [key for key, value in changes.items() if learnt({f"algo.{key}": value}) == usual] == []
    assert learnt({}, True) != learnt({"algo.initial_std": 0.1}, True)


@pytest.mark.slow
def test_defaults_alone_solve_acrobot(tmp_path):
    settings = {
        "env.id": "Acrobot-v1",
        "algo.name": "ppo",
        "stop": {"env_steps": 300_000, "eval_return": -100},
    }
    assert apex.train(None, settings, out=tmp_path, local=True, quiet=True).reason == "stop.eval_return"
