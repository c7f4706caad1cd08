from dataclasses import replace

import numpy as np
import pytest

from actors.worker import CollectRequest, Worker
from building import cores, holding, planned
from replay_service.data.spec import group
from replay_service.data.window import NEXT, NOW


class Inbox(list):
    def add(self, table, chunk):
        self.append(chunk)


def make_worker(toy, settings, shards=1, **kwargs):
    """A worker, its policy, a function that reads a chunk's windows, and what each shard got."""
    plan = planned(
        {"env.id": f"toys:{toy}", "env.kwargs": kwargs, "algo.hidden": [8], "actors.envs": 3} | settings
    )
    inboxes, policies = [Inbox() for _ in range(shards)], plan.cores.worker.policies()
    worker = Worker(replace(plan.cores.worker, policies=lambda: policies), 0, list(map(holding, inboxes)))
    layout = plan.live_tables[0]["default"]
    return worker, policies["default"], lambda chunk: layout.read(*chunk.pieces["default"]), inboxes


def values(policy, inputs):
    return policy.act(
        {name: array.copy() for name, array in inputs.items()}, np.zeros((1, 0), np.float32), None
    )[2]["q"]


@pytest.mark.parametrize("truncates", [False, True])
def test_first_priorities_are_the_td_errors_of_the_acting_network(truncates):
    worker, policy, read, (chunks,) = make_worker(
        "Counting", {"algo.n_step": 2, "algo.scale_rewards": False}, length=9, truncates=truncates
    )
    for steps in (20, 17, 31):
        worker.collect(CollectRequest(steps, np.full(3, 0.5)), None)
    assert len(chunks) == 3
    for chunk in chunks:
        batch = read(chunk)
        q = values(policy, group(batch, NOW))[np.arange(chunk.steps), batch["action"]]
        target = batch["reward"] + batch["discount"] * values(policy, group(batch, NEXT)).max(axis=1)
        assert chunk.priorities == pytest.approx(abs(target - q), rel=1e-4)
        assert not [name for name in chunk.pieces["default"].rows if "note" in name]


@pytest.mark.parametrize("end", ["truncated", "terminated"])
def test_a_games_time_limit_bootstraps_in_first_priorities(end):
    """Every value is -100, and the only step pays 10 units, as the largest reward so far."""
    env = {"id": "toy_games:Stage", "kwargs": {"lives": {"a": [[0, 1]]}, "end": end}}
    shard, worker, learner = cores(planned({"env": env, "algo": {"gamma": 0.9, "dueling": False}}))
    head = learner.trainers["default"].policy.network.head.linear
    head.weight.data.fill_(0)
    head.bias.data.fill_(-100)
    chunks = []
    shard.add = lambda table, chunk: chunks.append(chunk)
    worker.collect(CollectRequest(32, np.zeros(16), flush=True), learner.train(0, 0)[1])
    priorities = np.concatenate([chunk.priorities for chunk in chunks])
    assert priorities == pytest.approx([10 - 90 + 100 if end == "truncated" else 10 + 100] * 32)


def test_under_uniform_replay_no_priority_is_computed_or_sent():
    worker, policy, _, (chunks,) = make_worker("Counting", {"replay.prioritized": False})
    policy.first_priorities = lambda batch: 1 / 0
    worker.collect(CollectRequest(30, np.zeros(3)), None)
    assert [chunk.priorities for chunk in chunks] == [None]


def test_each_environment_explores_at_its_own_rate_and_steps_carry_their_version():
    worker, policy, read, (chunks,) = make_worker("Steady", {}, truncates=True)
    worker.collect(CollectRequest(3000, np.array([0, 0.3, 1]), flush=True), {"default": policy.weights(7)})
    batches = [read(chunk) for chunk in chunks]
    action, env, version = (
        np.concatenate([batch[name] for batch in batches]) for name in ("action", "env", "version")
    )
    off_policy = [(action[env == lane] != action[env == 0][0]).mean() for lane in range(3)]
    assert off_policy == pytest.approx([0, 0.15, 0.5], abs=0.04)
    assert (len(version), set(version)) == (3000, {7})


@pytest.mark.parametrize("algo", ["dqn", "sac", "r2d2"])
@pytest.mark.parametrize("seed", range(3))
def test_the_network_gets_the_same_inputs_in_replay_as_in_acting(algo, seed):
    rng = np.random.default_rng(seed)
    views = {name: int(rng.integers(1, 5)) for name in ("frames", "last_rewards", "last_actions")} | {
        "own": "toys:recent_sums"
    }
    settings = {"algo.name": algo, "views": views} | (
        {"algo.length": 2, "algo.burn_in": 2} if algo == "r2d2" else {}
    )
    worker, policy, read, shards = make_worker(
        "Zoo", settings | {"algo.n_step": 1}, shards=2, continuous=algo == "sac"
    )
    acted, act = {}, policy.act

    def spy(inputs, state, rng):
        for lane, picture in enumerate(
            inputs["obs/picture"]
        ):  # The newest frame is random, so it names the row.
            acted[picture[-1].tobytes()] = (
                {name: array[lane].copy() for name, array in inputs.items()},
                state[lane].copy(),
            )
        return act(inputs, state, rng)

    policy.act = spy
    for steps in rng.integers(1, 30, 25):
        worker.collect(CollectRequest(int(steps), np.full(3, 0.5)), None)

    assert all(shards)
    chunks = shards[0] + shards[1]
    worker.collect(CollectRequest(6, np.zeros(3)), None)  # To act on their newest rows.
    for chunk in chunks:
        batch = read(chunk)
        for inputs in filter(None, (group(batch, NOW), group(batch, NEXT))):
            for at in np.argwhere(batch.get("present", np.ones(len(batch["step"])))):
                found = {name: array[*at] for name, array in inputs.items()}
                expected, state = acted[found["obs/picture"][-1].tobytes()]
                np.testing.assert_equal(found, expected)
                if algo == "r2d2" and at[1] == batch["present"][at[0]].argmax():
                    np.testing.assert_equal(batch["state"][at[0]], state)
