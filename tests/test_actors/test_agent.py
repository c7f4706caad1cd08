import gc
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch

import apex
from replay_service.data.spec import select
from toys import Counting, Zoo


def spied(agent):
    """The inputs and the state of each of the agent's decisions."""
    seen, act = [], agent.policy.act
    agent.policy.act = lambda inputs, state, rng: (
        seen.append(inputs | {"state": state.copy()}),
        act(inputs, state, rng),
    )[1]
    return seen


@pytest.mark.parametrize("algo", ["dqn", "sac", "r2d2", "ppo"])
def test_a_checkpoint_acts_from_observations_alone_as_the_collector_does(train, algo):
    views = {"frames": 2, "last_actions": 2, "last_rewards": 3, "own": "toys:recent_sums"}
    run = train(
        "Zoo", 100, {"algo.name": algo, "views": views, "algo.normalize_obs": True}, continuous=algo == "sac"
    ).out
    theirs, mine = apex.load_agent(run), apex.load_agent(run)
    collected, played = spied(theirs), spied(mine)
    collector = apex.Collector(gym.vector.SyncVectorEnv([lambda: Zoo(algo == "sac")]), theirs)
    collector.reset(seed=4)
    collector.collect(n_episode=3)

    env, seed = Zoo(algo == "sac"), 4
    for _ in range(3):
        (obs, _), reward, over, seed = env.reset(seed=seed), None, False, None
        mine.reset()
        while not over:
            obs, reward, *flags, _ = env.step(mine.act(obs, reward))
            over = any(flags)
        mine.act(obs, reward)  # A collector acts on a final observation too, to no effect.
    np.testing.assert_equal(played[:-1], collected)


def test_each_of_many_environments_has_its_own_memory_and_reset(train):
    run = train("Counting", 100, {"algo.name": "r2d2", "views.frames": 2}).out
    many, single = apex.load_agent(run), apex.load_agent(run)
    together, alone = spied(many), spied(single)
    for step, obs in enumerate(np.random.default_rng(0).normal(size=(6, 3, 3))):
        if step == 3:
            many.reset(np.array([0, 1, 0]))
            single.reset()
        assert many.act(obs)[1] == single.act(obs[1])
        for name, values in select(together[-1], slice(1, 2)).items():
            assert values == pytest.approx(alone[-1][name], abs=1e-5)
    assert together[3]["state"].any(axis=1).tolist() == [True, False, True]
    with pytest.raises(ValueError, match="remembers 3 environments and got 1"):
        many.act(obs[0])


def test_a_missing_reward_counts_as_zero_with_one_warning(train):
    agent = apex.load_agent(train("Counting", 16, {"views.last_rewards": 2}).out)
    seen = spied(agent)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for reward in (None, 5, None, None):
            agent.act([0, 0, 0], reward)
    assert [inputs["last_rewards"][0].tolist() for inputs in seen] == [[0, 0], [0, 5], [5, 0], [0, 0]]
    assert ["count as zero" in str(warning.message) for warning in caught] == [True]


def test_an_observation_of_the_wrong_shape_gets_both_shapes(train):
    agent = apex.load_agent(train("Counting", 16).out)
    with pytest.raises(ValueError, match=r"shape \(4,\); expected \(3,\), or \(N, 3\)"):
        agent.act(np.zeros(4))
    with pytest.raises(ValueError, match="obs should be float32 numbers"):
        agent.act(Counting().reset())


def test_it_is_greedy_unless_asked_to_explore(train):
    agent, obs = apex.load_agent(train("Counting", 16).out, seed=0), np.zeros((4000, 3))
    best = agent.act(obs[0])
    shares = [(agent.act(obs, explore=explore) != best).mean() for explore in (False, True, 0.5)]
    assert shares == pytest.approx([0, 0.025, 0.25], abs=0.02)


def test_inference_imports_no_ray_gymnasium_or_numba(train):
    script = """
import sys, apex
print(apex.load_agent(sys.argv[1]).act([0, 0, 0]), {"ray", "gymnasium", "numba"} & set(sys.modules))
"""
    done = subprocess.run(
        [sys.executable, "-c", script, train("Counting", 16).out], capture_output=True, text=True, timeout=120
    )
    assert done.stdout.strip() in ("0 set()", "1 set()"), done.stderr


@pytest.mark.parametrize("algo", ["dqn", "r2d2"])
def test_acting_keeps_nothing_of_earlier_steps_alive(train, algo):
    agent = apex.load_agent(train("Zoo", 100, {"algo.name": algo}).out)
    obs, _ = Zoo().reset(seed=0)

    def tensors_after(steps):
        for _ in range(steps):
            agent.act(obs)
        gc.collect()
        return sum(type(obj) is torch.Tensor for obj in gc.get_objects())

    assert tensors_after(5) == tensors_after(50)
