"""The learning rate, epsilon and beta follow the run's environment steps."""

import pickle
import re
import sys
import types
from operator import attrgetter

import pytest
import torch

import apex
from actors.worker import Worker
from apex.config.layers import parse_assignments
from apex.plots.groups import dotted
from apex_plumbing.schedule import Schedule
from building import reports
from learner.feeds import replay
from learner.schedule import StepSizes

DQN = {"env.id": "CartPole-v1", "algo.name": "dqn"}


def test_a_schedule_is_linear_between_its_points_constant_beyond_them_and_has_a_first_value():
    schedule = pickle.loads(pickle.dumps(Schedule({300: 0.0, 100: 1.0, 200: 3.0})))
    assert [schedule.at(steps) for steps in (0, 100, 150, 275, 10**19)] == [1, 1, 2, 0.75, 0]
    assert float(schedule) == 1


def test_a_schedule_comes_back_from_a_config_and_from_json_and_takes_a_presets_place():
    config = apex.load_config("acrobot", parse_assignments(["algo.lr={1e5: 0, 0: 1e-3}"]))
    again = apex.DQN.Settings(**config.algo.model_dump(mode="json"))
    assert again.lr.points == apex.load_config(config).algo.lr.points == {0: 1e-3, 100_000: 0}
    assert dotted(config.to_dict())["algo.lr"] == {0: 1e-3, 100_000: 0}  # As `apex compare` names it.


@pytest.mark.parametrize(("words", "message"), [
    (["algo.lr={}"], "algo.lr: a schedule has from 1 to 1,000 points"),
    (["algo.lr={0:1e-3}"], "with a space after each colon"),
    (["algo.lr={0.5: 1e-3}"], "0.5 is none"),
    (["algo.lr={-1: 1e-3}"], "-1 is none"),
    (["algo.lr={0: 0, 9: 1e-3}"], "algo.lr: its schedule cannot start at 0"),
    (["algo.lr={0: 1, 9: -1}"], "algo.lr: should be greater than 0"),
    (["algo.lr={0: 1, 9: false}"], "algo.lr: is not a switch"),
    (["algo.lr={9: 1, '9': 2}"], "each count of steps once"),
    (["algo.epsilon={0: 1, 9: 2}"], "algo.epsilon: should be less than or equal to 1"),
    (["algo.gamma={0: 1}"], "algo.gamma: should be a valid number"),
    (["algo.lr={9: 1, 50%: 2}"], "all counts of steps, or all shares"),
    (["algo.lr={0: 1, 101%: 2}"], "'101%' is none"),
    (["algo.lr={0: 1, 100%: 0}", "stop.seconds=9"], "shares of stop.env_steps, which is not set"),
    (["replay.beta={0: 1}", "replay.prioritized=false"], "replay.beta has no effect"),
])  # fmt: skip
def test_a_bad_schedule_is_refused_by_name(words, message):
    with pytest.raises(apex.ConfigError, match=re.escape(message)):
        apex.load_config(None, DQN | parse_assignments(words))


def test_a_schedule_differs_from_its_first_value():
    scheduled, constant = (apex.load_config(None, DQN | {"algo.lr": lr}) for lr in ({0: 0.01, 9: 0}, 0.01))
    assert scheduled != constant


@pytest.mark.parametrize("key", ["algo.lr", "algo.epsilon", "replay.beta"])
def test_shares_follow_the_budget_also_when_that_changes(key):
    config = apex.load_config(None, DQN | {key: {"0%": 1, "50%": 0.5, "100%": 0.1}, "stop.env_steps": 200})
    longer = apex.load_config(config, {"stop.env_steps": 400})
    assert [attrgetter(key)(each).at(100) for each in (config, longer)] == [0.5, 0.75]
    assert attrgetter(key)(apex.load_config(config, {"stop.env_steps": None, "stop.seconds": 9})) == 1


def test_a_users_algorithm_gets_a_number_for_a_schedule(train):
    class Halved(apex.DQN):
        def __init__(self, policy, settings, rng):
            super().__init__(policy, settings, rng)
            self.optimizer = apex.Adam(policy.parameters(), settings.lr / 2)

    result = train("Bit", 400, {"algo.name": Halved, "algo.lr": {0: 0.02, "100%": 0.01}})
    assert reports(result.out)[-1]["learner_lr"] == pytest.approx(0.005, rel=0.05)


def test_optimisers_keep_their_proportions_from_a_tiny_first_value():
    lr = Schedule({0: 1e-12, 100: 0.3})
    weights = [torch.zeros(1, requires_grad=True)]
    ours = apex.Adam(weights, float(lr))
    theirs = torch.optim.SGD(weights, float(lr) / 3)
    StepSizes(lr, {"ours": ours, "theirs": theirs}, "mine").advance(50)
    assert (ours.lr, theirs.param_groups[0]["lr"]) == pytest.approx((0.15, 0.05))
    with pytest.raises(apex.ConfigError, match=r"`own` from 0\.001 to 3e\+08"):
        StepSizes(lr, {"own": apex.Adam(weights, 1e-3)}, "mine")


def test_a_users_own_lr_and_epsilon_take_schedules_unless_nothing_would_follow():
    class Settings(apex.AlgoSettings):
        lr: float = 0.5
        epsilon: float = 0.1

    assert Settings(lr={0: 0.25, 9: 1}).at_start().lr * 2 == 0.5
    with pytest.raises(ValueError, match="`epsilons` does not follow it"):
        Settings(epsilon={0: 1, 9: 0})


def test_workers_and_the_learner_follow_schedules_through_a_resume_with_no_step_budget(train, monkeypatch):
    class Watched(apex.DQN):
        def after_update(self):
            super().after_update()
            step_sizes.append(self.optimizer.lr)

    def collect(worker, request, weights):
        if not request.flush:
            ladders.append((sum(steps), request.epsilons.tolist()))
            steps.append(request.steps)
        return real_collect(worker, request, weights)

    step_sizes = []
    ladders = []
    steps = []
    betas = []
    real_collect = Worker.collect
    merge = replay.merge
    monkeypatch.setitem(sys.modules, "mine", types.SimpleNamespace(Watched=Watched))
    monkeypatch.setattr(Worker, "collect", collect)
    monkeypatch.setattr(replay, "merge", lambda *args: betas.append(args[2]) or merge(*args))
    settings = {
        "algo.name": "mine:Watched",
        "algo.lr": {0: 0.01, 800: 0.002},
        "algo.epsilon": {0: 1, 800: 0.2},
        "algo.epsilon_spread": 1,
        "replay.beta": {0: 0.2, 800: 1},
        "actors.envs": 2,
        "learner.prefetch": 2,
        "learner.compile": False,
        "metrics.every_seconds": 99,
        "eval.episodes": 1,
    }
    first = train("Bit", 400, settings)
    assert (step_sizes[-1], betas[-1]) == pytest.approx((0.006, 0.6), rel=0.05)
    assert betas[0] < 0.35
    assert len(ladders) > 10
    for taken, (top, bottom) in ladders:  # A request is made while the one before it is still out.
        assert 0 <= round(taken - 1000 * (1 - top)) <= max(steps)
        assert bottom == pytest.approx(top**2)

    for seen in step_sizes, ladders, betas:
        seen.clear()
    # With another eval.max_steps, the earlier score does not stop it at once.
    changes = {"stop.env_steps": None, "stop.eval_return": -1, "eval.every_steps": 300, "eval.max_steps": 9}
    apex.resume(first.out, changes, local=True, quiet=True)
    assert ladders[0][1] == pytest.approx([0.6, 0.36])
    assert max(step_sizes) < 0.006 and min(betas) > 0.6
    last = reports(first.out)[-1]
    share = last["env_steps"] / 800
    assert last["learner_lr"] == pytest.approx(0.01 - 0.008 * share, rel=0.05)
    assert last["replay_beta"] == pytest.approx(0.2 + 0.8 * share, rel=0.05)
    assert last["actors_epsilon"] == pytest.approx(1 - 0.8 * share, abs=0.05)
