"""JAX environments, EnvPool, and torch simulators that step a batch."""

from dataclasses import replace

import numpy as np
import pytest

import apex
from actors.envs.making.factory import EnvFactory
from actors.settings import EnvSettings
from actors.worker import CollectRequest, Worker
from apex.export import export
from building import holding, planned, reports, summary
from processes import APEX, eventually, hosts, started
from replay_service.storage.shard import Shard

WALK = {"env.id": "toy_batched:Walk", "actors.envs": 3, "algo.name": "dqn", "algo.hidden": [8]}


def stepper(env, count=2, **kwargs):
    return EnvFactory(EnvSettings(id=env, kwargs=kwargs)).stepper(count, {})


def first_end(envs, action):
    envs.reset(0)
    while (arrival := envs.step({"default": action})).ended is None:
        continue
    return arrival


def collected(settings, requests, compiled=True):
    """A worker's results, and every step that it stored, in order."""
    plan = planned(settings)
    spec = plan.cores.worker if compiled else replace(plan.cores.worker, compile_acting=None)
    shard = Shard(plan.cores.shards[0])
    worker = Worker(spec, 0, [holding(shard)])
    epsilons = np.full(spec.env_count, 0.8)
    results = [worker.collect(CollectRequest(steps, epsilons), None) for steps in requests]
    results.append(worker.collect(CollectRequest(0, epsilons, flush=True), None))
    rows, anchors = shard.export(0, shard.keys()[0]).pieces["default"]
    return results, spec.tables[0]["default"].read(rows, anchors)


@pytest.mark.parametrize("compiled", [True, False])
def test_each_stored_step_is_one_that_the_environment_took(compiled):
    settings = WALK | {"algo.n_step": 1, "metrics.info": ["effort"]}
    results, steps = collected(settings, [100, 7, 200], compiled)
    assert [result.collected.n_steps for result in results] == [100, 7, 200, 0]
    assert not any(result.notices for result in results)
    now, after = steps["now:obs"], steps["next:obs"]
    assert len(now) == 307
    assert (after - now).tolist() == [[action, 1] for action in steps["action"]]
    assert (steps["reward"].tolist(), steps["step"].tolist()) == (
        steps["action"].tolist(),
        now[:, 1].tolist(),
    )
    assert steps["terminated"].tolist() == (after[:, 0] == 3).tolist()
    assert steps["truncated"].tolist() == ((after[:, 1] == 5) & (after[:, 0] < 3)).tolist()
    is_last = steps["terminated"] | steps["truncated"]
    assert steps["terminated"].any() and steps["truncated"].any()
    reported = {}
    for stats in (result.collected for result in results if result.collected.n_episodes):
        reported |= dict(zip(stats.episodes, zip(stats.returns, stats.lengths, strict=True), strict=True))
        assert stats.info["is_success"].tolist() == (stats.returns == 3).tolist()
    assert reported == dict(zip(steps["episode"][is_last], map(tuple, after[is_last]), strict=True))


def test_what_cannot_be_compiled_runs_step_by_step_and_says_so():
    [result, _], _ = collected(WALK | {"constraints.effort": 1}, [60])
    assert result.notices == (
        "the environment runs step by step, since the compiled steps cannot have constraints",
    )
    assert result.collected.costs["effort"].tolist() == (2 * result.collected.returns).tolist()


def test_a_compiled_scan_that_differs_from_the_policy_is_not_used(monkeypatch):
    from learner.compiling.xla.acting import ActingProgram

    run = ActingProgram.run

    def a_little_off(*arguments):
        carry, state, results = run(*arguments)
        return carry, state, results | {"note:q": results["note:q"] + 0.1}

    monkeypatch.setattr(ActingProgram, "run", a_little_off)
    [result, _], _ = collected(WALK, [30])
    assert "gave another note:q" in result.notices[0]


@pytest.mark.parametrize("settings", [
    {"env.id": "gymnax/Pendulum-v1"},
    {"env.id": "toy_batched:Walk", "algo.name": "ppo", "algo.lstm": 4, "algo.max_lag": 0},
    pytest.param({"env.id": "gymnax/Breakout-MinAtar", "algo.name": "ppo"}, marks=pytest.mark.slow),
], ids=lambda settings: settings["env.id"])  # fmt: skip
def test_noise_memories_and_pictures_are_compiled(settings):
    results, _ = collected(settings, [128, 128])
    assert [(result.collected.n_steps, result.notices) for result in results[:2]] == [(128, ())] * 2


@pytest.mark.parametrize(("limit", "terminated"), [(3, False), (500, True)])
def test_the_old_interfaces_time_limit_is_told_from_an_end(limit, terminated):
    final = first_end(stepper("gymnax/CartPole-v1", 1, max_steps_in_episode=limit), np.ones(1, int)).final
    assert (final["default"]["terminated"][0], final["default"]["truncated"][0]) == (
        terminated,
        not terminated,
    )
    assert final["default"]["obs"][0, 1] > 0.5  # The cart is fast, as it is at no episode's start.


def test_a_time_limit_that_the_state_remembers_as_an_end_is_still_a_time_limit():
    arrival = first_end(stepper("gymnax/Breakout-MinAtar", 1, max_steps_in_episode=3), np.zeros(1, int))
    assert arrival.final["default"]["truncated"].tolist() == [True]


def test_a_last_observation_that_a_wrapper_has_not_changed_is_not_stored():
    final = first_end(stepper("toy_batched:Scaled", 1), np.ones(1, int)).final["default"]
    assert final["obs"].tolist() == [[200, 200]]


def test_envpool_is_seeded_by_a_reset():
    envs = stepper("envpool/CartPole-v1")
    first, again, other = (envs.reset(seed).acting["default"]["obs"] for seed in (1, 1, 2))
    assert first.tolist() == again.tolist()
    assert first[1].tolist() == other[0].tolist() != first[0].tolist()
    assert first_end(envs, np.ones(2, int)).ended["returns"][0] in range(8, 12)


def test_a_robots_privileged_state_goes_to_the_critics_alone():
    assert apex.load_config(None, {"env.id": "envpool/Go1JoystickFlatTerrain-v1"}).env.privileged == (
        "privileged_state",
    )


@pytest.mark.parametrize(("settings", "message"), [
    ({"env.id": "gymnax/CartPol-v1"}, "Did you mean gymnax/CartPole-v1"),
    ({"env.id": "envpool/CartPol-v1"}, "Did you mean envpool/CartPole-v1"),
    ({"env.id": "envpool/Pong-v5", "env.kwargs.episodic_life": True}, "would not be the game's score"),
    ({"env.id": "envpool/CartPole-v1", "env.kwargs.num_envs": 4}, "set actors.envs"),
    ({"env.id": "envpool/CartPole-v1", "actors.threads": 2}, "env.kwargs.num_threads"),
])  # fmt: skip
def test_what_cannot_work_is_refused_by_name(settings, message):
    with pytest.raises(apex.ConfigError, match=message):
        planned(settings)


@pytest.mark.filterwarnings("ignore:.*does not give its episodes' last observations")
@pytest.mark.parametrize("flags", [1, 2])
def test_a_time_limit_in_a_torch_simulators_extras_is_no_end(flags):
    envs = stepper("toy_batched:Lab", flags=flags)
    arrival, ends = envs.reset(0), []
    for _ in range(4):
        arrival = envs.step(
            {"default": np.sign(arrival.acting["default"]["obs/policy"]) * np.float32([[1], [-1]])}
        )
        final = arrival.final["default"]
        ends += zip(
            final["env"].tolist(), final["terminated"].tolist(), final["truncated"].tolist(), strict=True
        )
    assert sorted(ends) == [(0, False, True)] + [(1, True, False)] * 4


@pytest.mark.filterwarnings("ignore:.*does not give its episodes' last observations")
def test_a_torch_simulator_is_learnt_with_a_thousand_environments_and_no_other_key(tmp_path):
    settings = {"env.id": "toy_batched:Lab", "actors.envs": 1024, "algo.name": "ppo", "stop.eval_return": 3.5}
    assert apex.train(None, settings, out=tmp_path, local=True, quiet=True).reason == "stop.eval_return"


@pytest.mark.parametrize(("env", "name", "batch", "ratio"), [
    ("CartPole-v1", "auto", 512, 8),
    ("Pendulum-v1", "auto", 512, 16),
    ("CartPole-v1", "ppo", 8192, None),
])  # fmt: skip
def test_sizes_follow_the_environments(env, name, batch, ratio):
    config = planned({"env.id": env, "algo.name": name, "actors.envs": 1024}).config
    assert (config.learner.batch_size, config.flow.ratio, config.stop.env_steps) == (batch, ratio, 1_024_000)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["gymnax/Breakout-MinAtar", "envpool/Ant-v4"])
def test_on_ray_two_workers_survive_a_kill_and_the_run_resumes_and_exports(tmp_path, env):
    words = [env, "actors.count=2", "replay.samples_per_insert=2", "learner.compile=false", "eval.episodes=0"]
    run = tmp_path / "run"
    with started([APEX, "train", *words, "stop.seconds=250", "--out", run], tmp_path) as process:
        eventually(lambda: reports(run)[-1]["updates"] and reports(run)[-1]["actors_alive"] == 2)
        hosts(process, "worker")[0].kill()
        eventually(lambda: reports(run)[-1]["restarts"] == 1 and reports(run)[-1]["actors_alive"] == 2)
        process.terminate()
        assert process.wait(100) == 143
    said = (tmp_path / "apex.err").read_text()
    assert "step by step, since" not in said
    assert "os.fork()" not in said and "scatter inputs" not in said
    steps = summary(run)["env_steps"] + 500
    assert (
        apex.resume(run, {"stop.env_steps": steps, "actors.count": 1}, local=True, quiet=True).env_steps
        == steps
    )
    assert "matches the agent" in export(apex.load_agent(run).policy, tmp_path / "agent.onnx")
