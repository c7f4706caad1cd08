"""Tasks that are solved only if one thing is right. Seeded, in local mode."""

import numpy as np
import pytest

import apex
from building import reports

QUICK = {"algo.lr": 5e-3, "learner.batch_size": 32, "replay.samples_per_insert": 4}
RECURRENT = {
    "algo.name": "r2d2",
    "algo.lstm": 16,
    "algo.length": 4,
    "algo.burn_in": 4,
    "algo.target_every": 10,
}
AIM = {
    "algo.name": "sac",
    "algo.lr": 3e-3,
    "learner.batch_size": 64,
    "replay.samples_per_insert": 24,
    "algo.initial_temperature": 0.01,
    "eval.episodes": 1,
}


def test_defaults_alone_name_a_shown_bit_that_is_far_from_zero(tmp_path):
    settings = {
        "env.id": "toys:Bit",
        "env.kwargs": {"low": 1000, "start": -1},
        "stop.env_steps": 3000,
        "eval.episodes": 50,
    }
    assert apex.train(None, settings, out=tmp_path, local=True, quiet=True).eval_return == 1


@pytest.mark.parametrize("algo", ["dqn", "sac", "r2d2"])
def test_a_time_limit_bootstraps_and_a_termination_does_not(train, algo):
    own = {
        "dqn": {"algo.target_every": 5},
        "sac": {"algo.tau": 0.2, "algo.temperature": 0},
        "r2d2": RECURRENT | {"views": {}, "replay.samples_per_insert": 16},
    }
    settings = (
        QUICK
        | {
            "algo.name": algo,
            "algo.gamma": 0.9,
            "algo.n_step": 3,
            "algo.lr": 3e-3,
            "replay.prioritized": False,
            "metrics.every_seconds": 99,
        }
        | own[algo]
    )
    truncated, terminated = (
        reports(train("Steady", 2000, settings, truncates=truncates, continuous=algo == "sac").out)[-1][
            "learner_q_mean"
        ]
        for truncates in (True, False)
    )
    assert truncated == pytest.approx(10, abs=0.5)
    assert terminated < 4.1  # The whole episode's discounted reward.


@pytest.mark.parametrize(
    ("settings", "solved"),
    [({}, False), ({"views.frames": 4}, True), (RECURRENT | {"replay.samples_per_insert": 8}, True)],
    ids=["plain", "frames", "r2d2"],
)
def test_a_bit_shown_three_steps_ago_needs_memory(train, settings, solved):
    result = train("Bit", 2500, QUICK | {"eval.episodes": 64} | settings, delay=3)
    assert result.eval_return == 1 if solved else result.eval_return < 0.7


def test_r2d2_learns_one_step_episodes_under_a_burn_in(train):
    assert train("Bit", 800, QUICK | RECURRENT | {"eval.episodes": 32}).eval_return == 1


def test_a_view_of_rewards_carries_what_only_a_reward_told(train):
    settings = QUICK | {"eval.episodes": 32, "views.last_rewards": 1, "algo.normalize_obs": True}
    assert train("PaidBit", 1500, settings).eval_return >= 1


@pytest.mark.parametrize("algo", ["dqn", "mdqn"])
def test_masked_actions_are_never_taken_and_the_rest_is_learnt(train, algo):
    settings = QUICK | {"algo.name": algo, "eval.episodes": 32, "algo.gamma": 0.5}
    assert train("Masked", 1500, settings).eval_return == 1


def test_a_connector_changes_what_the_environment_gets_and_replay_holds_the_policys_action(train):
    agent = apex.load_agent(train("Bit", 800, QUICK | {"connectors": ["toys:flipped"]}).out)
    assert agent.act([[0], [1]]).tolist() == [0, 1]
    assert agent.decide({"obs": np.array([[0], [1]], np.float32)}, False, 0.0).action.tolist() == [1, 0]


def test_a_users_encoder_is_the_one_that_sees(train):
    assert train("Bit", 800, QUICK | {"algo.encoder": "toys:Blind", "eval.episodes": 64}).eval_return < 0.7


@pytest.mark.slow
@pytest.mark.parametrize("priority", [None, "td", "lap", "corrected", "la3p"])
def test_sac_finds_a_goal_in_an_uneven_box_with_a_flat_side(train, priority):
    settings = AIM | ({"algo.priority": priority} if priority else {"replay.prioritized": False})
    settings["algo.initial_temperature"] = 0.028  # AIM's, over this task's unit of reward.
    settings["algo.hidden"] = [32, 32]  # One layer fits the peak so slowly that some seeds miss it.
    result = train("Aim", 1500, settings, low=[-1, 100, 3], high=[1, 500, 3], goal=[-0.5, 420, 3])
    assert result.eval_return > -0.1
    last = reports(result.out)[-1]
    assert {"learner_entropy", "learner_sampled_entropy", "actors_entropy", "learner_temperature"} <= set(
        last
    )
    assert ("replay_effective_sample_share" in last) == bool(priority)


def test_sac_takes_a_scalar_box(train):
    action = apex.load_agent(train("Aim", 1500, AIM, low=0, high=10, goal=8).out).act([0])
    assert (action.shape, action.dtype, action) == ((), np.float64, pytest.approx(8, abs=0.7))


@pytest.mark.parametrize("preset", ["cartpole", "cartpole-ppo", "pendulum"])
def test_the_preset_solves_its_task(tmp_path, preset):
    assert apex.train(preset, out=tmp_path, local=True, quiet=True).reason == "stop.eval_return"


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(("settings", "solved"), [
    ({}, True),
    ({"algo.name": "dqn", "views.frames": 4}, True),
    ({"algo.name": "dqn", "stop.env_steps": 30_000}, False),
])  # fmt: skip
def test_cartpole_without_velocities_needs_memory(tmp_path, settings, solved):
    result = apex.train("cartpole-memory", settings, out=tmp_path, local=True, quiet=True)
    assert result.eval_return >= 475 if solved else result.eval_return < 200


@pytest.mark.slow
def test_defaults_alone_learn_pendulum(tmp_path):
    settings = {
        "env.id": "Pendulum-v1",
        "eval.every_steps": 1000,
        "stop.eval_return": -300,
        "stop.env_steps": 15_000,
    }
    assert apex.train(None, settings, out=tmp_path, local=True, quiet=True).reason == "stop.eval_return"
