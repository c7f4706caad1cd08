"""Learning does not depend on the unit of reward, nor on that of a picture. Seeded, in local mode."""

import gymnasium as gym
import numpy as np
import pytest

import apex

QUICK = {"algo.lr": 5e-3, "learner.batch_size": 32, "replay.samples_per_insert": 4, "eval.episodes": 32}
RECURRENT = {"algo.lstm": 16, "algo.length": 4, "algo.burn_in": 4}
AIM = {"algo.lr": 3e-3, "learner.batch_size": 64, "replay.samples_per_insert": 16, "eval.episodes": 1}
EXTREMES = [1e-4, 1e4]


def times(factor):
    return {"env.wrappers": [lambda env: gym.wrappers.TransformReward(env, lambda reward: factor * reward)]}


@pytest.mark.parametrize("factor", EXTREMES)
@pytest.mark.parametrize("algo", ["dqn", "mdqn", "r2d2"])
def test_a_bit_is_named_at_any_scale(train, algo, factor):
    settings = QUICK | times(factor) | {"algo.name": algo} | (RECURRENT if algo == "r2d2" else {})
    assert train("Bit", 800, settings).eval_return == pytest.approx(factor)


@pytest.mark.parametrize("factor", EXTREMES)
def test_ppo_names_a_bit_at_any_scale(train, factor):
    settings = times(factor) | {"algo.name": "ppo", "eval.episodes": 32}
    assert train("Bit", 3000, settings).eval_return == pytest.approx(factor)


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "steps"), [("sac", 1500), ("xqc", 6000)])
def test_a_goal_in_a_box_is_found_alike_at_any_scale(train, algo, steps):
    settings = AIM | {"algo.name": algo, "algo.gamma": 0.5, "algo.initial_temperature": 0.01}
    settings["algo.hidden"] = [32, 32]  # One layer fits the peak so slowly that some seeds miss it.
    returns = [
        train("Aim", steps, settings, low=[-1, 0], high=[1, 4], goal=[-0.5, 3], scale=factor).eval_return
        / factor
        for factor in (1, 2.0**-14, 2.0**14)  # Others would round differently, and so act as other seeds.
    ]
    assert min(returns) > -0.1
    assert np.ptp(returns) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("factor", [100, 1000])
def test_the_defaults_balance_a_pole_that_pays_a_lot(tmp_path, factor):
    settings = {"env.id": "CartPole-v1", "stop.eval_return": 475 * factor} | times(factor)
    assert apex.train(None, settings, out=tmp_path, local=True, quiet=True).reason == "stop.eval_return"


@pytest.mark.slow
def test_the_defaults_cross_a_room_that_is_shown_in_small_codes(tmp_path):
    settings = {
        "env.id": "minigrid:MiniGrid-Empty-5x5-v0",
        "env.wrappers": ["minigrid.wrappers:ImgObsWrapper"],
        "stop.eval_return": 0.95,
        "stop.env_steps": 40_000,
    }
    assert apex.train(None, settings, out=tmp_path, local=True, quiet=True).reason == "stop.eval_return"


def test_a_users_algorithm_gets_true_rewards(train):
    seen = set()

    class Watching(apex.Algorithm):
        Settings = apex.DQN.Settings
        Policy = apex.DQN.Policy

        def update(self, batch):
            seen.update(batch.reward.tolist())
            return batch.weight, {}

    train("Bit", 200, {"algo.name": Watching} | times(300))
    assert seen == {0, 300}
