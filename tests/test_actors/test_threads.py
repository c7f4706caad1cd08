"""`actors.threads`. No test is timed: environments meet at a barrier, or stay behind a gate."""

import threading
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch

import apex
from actors.envs.making.factory import EnvFactory
from actors.function_policy import FunctionPolicy
from actors.rollout import Rollout
from actors.settings import EnvSettings
from actors.worker import CollectRequest, Worker
from apex.plan.plan import make_plan
from apex.reporting.bottleneck import bottleneck
from building import checked, holding, planned, reports, saved_arrays, summary
from processes import finished
from replay_service.data.window import NEXT, NOW
from toy_threads import Meeting, MeetingNim, Numbered, Shared, Straggling

AT_RANDOM = {"default": (True, 1.0)}


class Inbox(list):
    def add(self, table, chunk):
        self.append(chunk)


def stepper_of(make, count, threads, **options):
    gym.register("Threaded-v0", lambda: make(), disable_env_checker=True, order_enforce=False)
    try:
        return EnvFactory(EnvSettings(id="Threaded-v0"), threads=threads).stepper(count, {}, **options)
    finally:
        del gym.registry["Threaded-v0"]


def at_random(stepper):
    specs = stepper.roster.specs
    return Rollout(stepper, {name: FunctionPolicy(None, spec) for name, spec in specs.items()})


def free_running_worker(settings):
    plan = planned({"algo.hidden": [8], "actors.envs": 6} | settings)
    inbox = Inbox()
    spec = replace(plan.cores.worker, may_lag=60)
    return Worker(spec, 0, [holding(inbox)]), plan.live_tables[0]["default"], inbox


@pytest.mark.parametrize("may_lag", [None, 60])
def test_steps_and_resets_run_at_the_same_time(may_lag):
    shared = Shared(parties=4)
    with closing(stepper_of(lambda: Meeting(shared), 4, 4, may_lag=may_lag)) as stepper:
        assert at_random(stepper).steps(40, AT_RANDOM).returns.tolist()[:4] == [15] * 4


def test_games_step_at_the_same_time():
    shared = Shared()  # The check at the start has one instance.
    envs = planned({"env.id": lambda: MeetingNim(shared), "actors.threads": 4}).cores.worker.envs
    shared.barrier = Shared(parties=4).barrier
    with closing(envs.stepper(4, {})) as stepper:
        assert at_random(stepper).steps(8, AT_RANDOM).n_steps == 8


def test_there_are_no_more_threads_than_asked_for_and_none_after_closing():
    def count():
        return sum(thread.name == "apex-env" for thread in threading.enumerate())

    before = count()
    with closing(EnvFactory(EnvSettings(id="toy_threads:Uneven"), threads=3).stepper(8, {})) as stepper:
        at_random(stepper).steps(16, AT_RANDOM)
        assert count() == before + 3
    assert count() == before


@pytest.mark.parametrize("where", ["step", "reset"])
def test_one_slow_environment_does_not_hold_up_the_others_and_then_joins_in_again(where):
    shared = Shared()
    with closing(stepper_of(lambda: Straggling(shared, where), 3, 3, may_lag=60)) as stepper:
        rollout = at_random(stepper)
        before = rollout.steps(200, AT_RANDOM)
        assert (before.envs == 0).sum() <= 1
        assert before.n_episodes >= 38
        shared.gate.set()
        stepper.call("note")  # It waits for the slow one.
        after = rollout.steps(300, AT_RANDOM)
    assert shared.calls[:3] == [False] * 3
    assert 0 in after.envs
    assert {*before.returns, *after.returns} == {15}
    assert len({*before.episodes, *after.episodes}) == before.n_episodes + after.n_episodes


def test_one_that_hangs_while_the_others_go_on_is_named_and_closed_last():
    shared = Shared()
    stepper = stepper_of(lambda: Straggling(shared), 3, 3, may_lag=1)
    words = "environment 0 has not finished a step or a reset in 1 s"
    with closing(stepper), pytest.raises(TimeoutError, match=words):
        at_random(stepper).steps(10**9, AT_RANDOM, seconds=15)
    shared.gate.set()
    assert shared.calls == [False, False, True]


@pytest.mark.parametrize("may_lag", [None, 60])
def test_environments_of_tensors_keep_their_own_observations_and_gradient_switch(may_lag):
    shared = Shared()
    with closing(stepper_of(lambda: Numbered(shared), 8, 8, may_lag=may_lag)) as stepper:
        rows = stepper.reset(0).acting["default"]
        for _ in range(400):
            rows = stepper.step({"default": np.zeros((len(rows["env"]), 1), np.float32)}).acting["default"]
            assert rows["obs"][:, 0].tolist() == rows["env"].tolist()
            assert rows["reward"].tolist() == rows["step"].tolist()


def test_one_that_sets_the_default_dtype_may_not_run_free():
    stepper = stepper_of(lambda: Numbered(Shared(), torch.float64), 2, 2, may_lag=60)
    with closing(stepper), pytest.raises(apex.ConfigError, match="sets torch's default dtype"):
        stepper.reset(0)


@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [("raise", RuntimeError, "the simulator broke"), ("nan", ValueError, r"reward is nan in environment \d")],
)
def test_a_failure_in_a_thread_is_raised_as_it_is(fault, error, words):
    settings = EnvSettings(id="toys:Faulty", kwargs={"fault": fault, "at": 3})
    stepper = EnvFactory(settings, threads=2).stepper(4, {}, may_lag=60)
    with closing(stepper), pytest.raises(error, match=words):
        at_random(stepper).steps(100, AT_RANDOM)


@pytest.mark.parametrize("threads", [2, 6])
def test_every_counted_step_is_stored_once_with_its_own_action_however_unevenly_they_come(threads):
    settings = {"env.id": "toy_threads:Uneven", "actors.threads": threads, "algo.n_step": 1}
    settings["env.wrappers"] = [{"gymnasium.wrappers:ClipReward": {"max_reward": 3}}]
    worker, layout, chunks = free_running_worker(settings)
    with closing(worker):
        requests = [
            CollectRequest(steps, np.full(6, 0.5), flush=steps == 37) for steps in (1, 100, 5, 257, 37)
        ]
        results = [worker.collect(request, None) for request in requests]
    assert [result.collected.n_steps for result in results] == [1, 100, 5, 257, 37]
    assert {value for result in results for value in result.collected.returns} == {28}  # Unclipped.
    batches = [layout.read(*chunk.pieces["default"]) for chunk in chunks]
    now, after, action, reward, env = (
        np.concatenate([batch[name] for batch in batches])
        for name in (NOW + "obs", NEXT + "obs", "action", "reward", "env")
    )
    assert len({*zip(env, now[:, 1], now[:, 2], strict=True)}) == len(env) == 400
    assert np.array_equal(after, np.stack([action, now[:, 1], now[:, 2] + 1], axis=1))
    assert np.array_equal(reward, np.minimum(after[:, 2], 3))


def test_hindsight_asks_no_environment_that_is_in_a_step():
    worker, _, chunks = free_running_worker({"env.id": "toy_threads:UnevenWalk", "actors.threads": 6})
    with closing(worker):
        for _ in range(5):
            worker.collect(CollectRequest(40, np.ones(6), flush=True), None)
    assert sum(chunk.steps for chunk in chunks) > 300


@pytest.mark.parametrize(
    "settings",
    [
        {"env.id": "toy_threads:Uneven", "env.kwargs": {"seconds": 0.001}},
        {
            "env.id": "toy_threads:Uneven",
            "env.kwargs": {"seconds": 0.001},
            "algo.name": "ppo",
            "algo.max_lag": 0,
        },
        {"env.id": "toy_games:Nim", "agents.past": 0.5, "agents.past_every": 100},
    ],
    ids=["default", "ppo", "game"],
)
def test_a_local_run_is_the_same_with_any_number_of_threads(train, settings):
    settings = settings | {"actors.envs": 4, "eval.episodes": 4}
    one, three = (train("Counting", 300, settings | {"actors.threads": count}) for count in (1, 3))
    assert one.updates > 0
    assert saved_arrays(one.out) == saved_arrays(three.out)
    assert apex.evaluate(one.out, {"actors.threads": 4}) == apex.evaluate(one.out)


@pytest.mark.parametrize(
    ("algo", "local", "in_lockstep"), [("dqn", False, False), ("dqn", True, True), ("ppo", False, True)]
)
def test_environments_run_free_only_under_replay_on_ray(algo, local, in_lockstep):
    config, task = checked({"env.id": "CartPole-v1", "algo.name": algo, "actors.threads": 2})
    assert (make_plan(config, task, local).cores.worker.may_lag is None) == in_lockstep


@pytest.mark.parametrize(("of_workers", "given", "expected"), [(4, None, 4), (4, 1, 0), (1, 3, 3)])
def test_evaluation_has_the_workers_threads_or_its_own(of_workers, given, expected):
    plan = planned({"env.id": "toy_threads:Uneven", "actors.threads": of_workers, "eval.threads": given})
    before = set(threading.enumerate())
    with closing(plan.cores.evaluator.envs.stepper(8, {})) as stepper:
        stepper.reset(0)
        assert len(set(threading.enumerate()) - before) == expected


def test_a_run_in_threads_can_evaluate_in_a_vector_environment():
    settings = {
        "actors.threads": 2,
        "eval.episodes": 4,
        "eval.env.id": lambda: gym.make_vec("CartPole-v1", 4),
    }
    settings |= {"env.id": "CartPole-v1", "algo.name": "dqn"}
    with pytest.raises(apex.ConfigError, match=r"eval\.threads=1"):
        planned(settings)
    assert planned(settings | {"eval.threads": 1}).cores.evaluator.envs.fixed_count == 4


def test_a_saved_agents_evaluation_takes_one_of_the_two_keys(train):
    run = train("Counting", 300, {"eval.episodes": 4}).out
    assert apex.evaluate(run, {"eval.threads": 2}) == apex.evaluate(run)
    with pytest.raises(apex.ConfigError, match=r"actors\.threads has no effect"):
        apex.evaluate(run, {"eval.threads": 2, "actors.threads": 4})


def test_threads_take_the_place_of_a_native_vector_environment():
    with closing(EnvFactory(EnvSettings(id="CartPole-v1"), threads=2).stepper(4, {})) as stepper:
        stepper.reset(0)
        assert any(thread.name == "apex-env" for thread in threading.enumerate())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"env.id": "CartPole-v1", "actors.threads": 17}, "set actors.envs=17 too, or actors.threads=16"),
        ({"env.id": "ALE/Pong-v5", "actors.threads": 2}, "set env.kwargs.num_threads"),
        ({"env.id": lambda: gym.make_vec("CartPole-v1", 16), "actors.threads": 2}, "steps its parts itself"),
    ],
)
def test_threads_that_cannot_apply_are_refused(settings, words):
    with pytest.raises(apex.ConfigError, match=words):
        planned(settings | {"algo.name": "dqn"})


@pytest.mark.parametrize(
    ("wait", "step", "threads", "advice"),
    [
        (0.02, 0.021, 1, "a step waits 20 ms; if the simulator is safe in threads, raise actors.threads"),
        (0.02, 0.021, 4, "raise actors.threads"),
        (0.02, 0.021, 16, "raise actors.threads and actors.envs"),
        (0.0, 0.021, 1, "raise actors.count or actors.envs"),  # It computes.
        (0.002, 0.021, 1, "raise actors.count or actors.envs"),  # It mostly computes.
        (0.004, 0.0001, 1, "raise actors.count or actors.envs"),  # The check was interrupted.
    ],
)
def test_the_bottleneck_names_the_key_only_if_the_environment_waits(wait, step, threads, advice):
    plan = replace(planned({"env.id": "toys:Counting", "actors.threads": threads}), env_wait=wait)
    rates = {"env_steps_total": threads / step, "actors_busy_seconds_total": 1.0, "learner_updates_total": 1}
    rates |= {"learner_busy_seconds_total": 0.1, "learner_replay_wait_seconds_total": 0.0}
    counters = SimpleNamespace(
        waiting_for=None, updates=1, rates=rates, shards=SimpleNamespace(live_stored=10**6)
    )
    assert (
        bottleneck(plan, counters, {"actors_alive": 1})
        == f"workers (learner 10% busy, workers 100%): {advice}"
    )


@pytest.mark.slow
def test_on_ray_no_step_is_lost_and_the_run_ends_at_its_budget(tmp_path):
    words = ["env.id=toy_threads:Uneven", "actors.threads=16", "stop.env_steps=6000", "algo.name=r2d2"]
    code, errors = finished([*words, "algo.lstm=8", "algo.length=4", "algo.burn_in=2"], tmp_path)
    assert code == 0, errors
    assert "16 environments in 16 threads" in errors
    found = summary(tmp_path / "run")
    assert (found["env_steps"], found["eval_return"]) == (6000, 28)
    assert found["updates"] > 0
    assert reports(tmp_path / "run")[-1]["replay_steps_lost"] == 0
