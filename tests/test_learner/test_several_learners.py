"""Several learners against one, on the same replay. They are threads here, joined by real gloo."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.distributed as dist

import apex
from actors.worker import CollectRequest, Worker
from building import ROOT, holding, planned
from learner.learner import Learner
from learner.sharing.group import ConnectedGroup, Group, Membership
from learner.sharing.split import Split
from replay_service.storage.shard import Shard

SMALL = {"algo.hidden": [16], "actors.envs": 4, "eval.episodes": 0, "learner.compile": False}
REPLAY = {"replay.warmup": 64, "replay.capacity": 1000, "replay.prioritized": True}
REPLAY |= {"learner.batch_size": 24, "learner.prefetch": 2}
POLE = {"env.id": "CartPole-v1"}
PENDULUM = REPLAY | {"env.id": "Pendulum-v1"}
PICTURES = {"env.id": "toy_pictures:Static"}
PPO = {"algo.name": "ppo", "algo.rollout": 8, "algo.max_lag": 20, "algo.epochs": 2, "learner.batch_size": 64}
GAME = REPLAY | {"algo.name": "dqn", "env.id": "toy_games:Stage"}
TOGETHER = {"env.kwargs.lives": {"a": [[0, 5]], "b": [[0, 5]]}}
SYNCHRONIZED = {"replay.sampling": "synchronized"}
CASES = {
    "dqn": REPLAY | POLE | {"algo.name": "dqn", "algo.target_every": 2, "algo.max_grad_norm": 0.1},
    "mdqn": REPLAY | POLE | {"algo.name": "mdqn"},
    "r2d2": REPLAY | POLE | {"algo.name": "r2d2", "algo.lstm": 8},
    "sac, uniform": PENDULUM | {"algo.name": "sac", "replay.prioritized": False},
    "sac, td": PENDULUM | {"algo.name": "sac", "algo.priority": "td"},
    "sac, corrected": PENDULUM | {"algo.name": "sac", "algo.priority": "corrected"},
    "sac, la3p": PENDULUM | {"algo.name": "sac", "algo.priority": "la3p"},
    "xqc": PENDULUM | {"algo.name": "xqc", "algo.hidden": [16, 16]},
    "compressed frames": REPLAY | PICTURES | {"algo.name": "dqn", "views.frames": 3, "replay.compress": True},
    "ppo": PPO | POLE | {"algo.minibatch_size": 16},
    "ppo, with an odd last minibatch": PPO | POLE | {"learner.batch_size": 67, "algo.minibatch_size": 16},
    "ppo, recurrent": PPO | POLE | {"algo.lstm": 8, "algo.length": 4, "algo.minibatch_size": 16},
    "two policies": GAME | TOGETHER | {"agents.policies": {"a": "first", "b": "second"}},
    "synchronized": GAME | TOGETHER | SYNCHRONIZED,
    "with gaps": GAME | SYNCHRONIZED | {"env.kwargs.lives": {"a": [[0, 5]], "b": [[0, 3]]}},
    "a mixer": REPLAY
    | {
        "algo.name": "mdqn",
        "env.id": "toy_industry:Relay",
        "agents.cooperative": True,
        "constraints.calls": 1,
    },
    "a user's central critic": REPLAY
    | SYNCHRONIZED
    | {"env.id": "central_critic:Balance", "algo.name": "central_critic:CentralCritic"},
}


class OnLoopback:
    """A meeting place for threads."""

    def __init__(self):
        self._store = dist.HashStore()

    def own_address(self):
        return "127.0.0.1"

    def store(self):
        return self._store

    def leave(self):
        pass


def at_once(work, items):
    pool = ThreadPoolExecutor(len(items))
    try:
        return list(pool.map(work, items, timeout=100))
    finally:
        pool.shutdown(wait=False)


def members(count):
    place = OnLoopback()
    return [Membership(rank, count, place) for rank in range(count)]


def filled_shard(plan, weights):
    shard = Shard(plan.cores.shards[0], 0)
    worker = Worker(plan.cores.worker, 0, [holding(shard)])
    for _ in range(12):
        worker.collect(
            CollectRequest(32, np.full(4, 0.0 if plan.config.algo.name == "ppo" else 0.5)), weights
        )
    return holding(shard)


def one_and_several(settings, count):
    """A lone learner and a group. They start alike, and each has a shard with the same steps."""
    plan = planned(SMALL | settings)
    state = Learner(plan.cores.learner, 0, [holding(None)]).training_state()
    weights = {policy: part.weights for policy, part in state.items()}
    one = Learner(plan.cores.learner, 0, [filled_shard(plan, weights)], state)
    shard = filled_shard(plan, weights)

    def join(member):
        return Learner(plan.cores.learner, 0, [shard], None if member.rank else state, False, member)

    return one, at_once(join, members(count))


def assert_same_state(learner, other):
    """Adam's moments would show a gradient of the wrong size, which its steps hide."""
    for policy, (weights, state) in learner.training_state().items():
        other_weights, other_state = other.training_state()[policy]
        assert weights.version == other_weights.version
        for name, values in (weights.arrays | state).items():
            found = (other_weights.arrays | other_state)[name]
            np.testing.assert_allclose(found, values, atol=1e-3 * np.abs(values).max() + 1e-9, err_msg=name)


@pytest.mark.parametrize(("case", "count"), [*((case, 2) for case in CASES), ("sac, la3p", 4), ("xqc", 3)])
def test_several_learners_match_one_update_for_update(case, count, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/released/0.2.0/examples")
    one, several = one_and_several(CASES[case], count)
    for _ in range(5):  # The last ones are drawn by priorities that the first ones gave.
        progress, weights = one.train(1, 0)
        (led, led_weights), *followers = at_once(lambda learner: learner.train(1, 0), several)
        assert led.updates == progress.updates == 1
        assert (led.steps, led_weights.keys()) == (progress.steps, weights.keys())
        assert all(not given for _, given in followers)
        for policy, metrics in progress.metrics.items():
            assert led.metrics[policy] == pytest.approx(metrics, rel=1e-3, abs=1e-5)
        for learner in several:
            assert_same_state(one, learner)
    assert any("takes the whole" in line for line in led.execution.fallbacks) == (case == "with gaps")


@pytest.mark.parametrize(("case", "rows"), [("dqn", 12), ("synchronized", 24), ("ppo", 8)])
def test_each_learner_computes_only_its_share(case, rows):
    _, several = one_and_several(CASES[case], 2)
    seen = []
    for learner in several:
        algorithm = learner.trainers["default"].algorithm
        network = algorithm.critic if case == "ppo" else algorithm.online
        network.register_forward_hook(lambda _, __, out: seen.append(len(out)) if out.requires_grad else None)
    at_once(lambda learner: learner.train(1, 0), several)
    assert set(seen) == {rows}


def test_a_share_has_an_equal_run_of_each_part_and_joins_up_again():
    def share(member):
        split = Split(ConnectedGroup(member, torch.device("cpu"))).of(2, 4, 2)
        own = split.own(torch.arange(8))
        return own.tolist(), split.joined(10 * own).tolist()

    whole = list(range(0, 80, 10))
    assert at_once(share, members(2)) == [([0, 2, 3, 6], whole), ([1, 4, 5, 7], whole)]
    assert Split(Group()).of(3).own(torch.arange(3)).tolist() == [0, 1, 2]


def test_the_leaders_arrays_arrive_whole_and_writable():
    sent = {"large": np.arange(2**17, dtype=np.float32).reshape(4, -1), "small": np.arange(3), "none": None}

    def receive(member):
        return ConnectedGroup(member, torch.device("cpu")).from_leader(lambda: sent)

    _, received = at_once(receive, members(2))
    np.testing.assert_equal(received, sent)
    assert received["large"].flags.writeable


class WithTorchsOptimizer(apex.DQN):
    def __init__(self, policy, settings, rng):
        super().__init__(policy, settings, rng)
        self.extra = torch.optim.SGD(policy.parameters(), 0.1)


class ByHand(apex.DQN):
    def update(self, batch):
        with torch.no_grad():
            next(self.online.parameters()).add_(batch.obs["obs"].mean())
        return batch.reward.abs(), {}


class WithLateModule(apex.DQN):
    def update(self, batch):
        self.late = torch.nn.Linear(1, 1)
        return super().update(batch)


@pytest.mark.parametrize(
    ("algorithm", "said"),
    [
        (WithTorchsOptimizer, "`extra`, which is a SGD"),
        (ByHand, "no longer have the same `policy.network"),
        (WithLateModule, "no longer have the same `late.weight`"),
    ],
)
def test_steps_that_cannot_be_averaged_are_refused(algorithm, said):
    with pytest.raises(apex.ConfigError, match=said):
        _, several = one_and_several(REPLAY | POLE | {"algo.name": algorithm}, 2)
        at_once(lambda learner: learner.train(1, 0), several)


class Streams(apex.PPO):
    class Settings(apex.PPO.Settings):
        def split_unit(self):
            return replace(super().split_unit(), minibatch_key=None)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (CASES["dqn"] | {"learner.batch_size": 25}, "learner.batch_size=25 evenly: .* of 2, such as 26"),
        (CASES["xqc"] | {"learner.batch_size": 26}, "of 4, such as 28"),
        (CASES["sac, la3p"] | {"learner.batch_size": 16}, "of 6, such as 18"),
        (CASES["ppo, recurrent"] | {"algo.minibatch_size": 12}, "algo.minibatch_size=12 .* such as 16"),
        (CASES["dqn"] | {"learner.compile": True}, "learner.compile=true cannot go with learner.count=2"),
        (CASES["ppo"] | {"algo.name": Streams}, "cannot split the streams"),
    ],
)
def test_what_cannot_be_split_is_refused_before_anything_starts(settings, said):
    with pytest.raises(apex.ConfigError, match=said):
        planned(SMALL | settings | {"learner.count": 2})


def test_local_mode_says_that_it_has_one_learner():
    with pytest.warns(UserWarning, match="one learner does the work of learner.count=2"):
        assert planned(SMALL | CASES["dqn"] | {"learner.count": 2}).counts.learners == 1
