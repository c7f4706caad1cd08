"""What a worker makes of an episode in hindsight, against values worked out by hand.

`toy_goals.Walk` visits the places 0, 1, 2, 1 and 3. Its four steps cost 1, 2, 3 and 4, and being at the
goal pays 10. Returns sum two rewards, with a discount of 0.5.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from actors.hindsight.relabel import future_pieces
from actors.hindsight.relabeller import Hindsight
from actors.worker import CollectRequest, Worker
from building import holding, planned
from replay_service.data.origin import Origin
from replay_service.data.spec import group, select
from replay_service.data.window import NEXT, NOW
from toy_goals import FAR

SETTINGS = {"algo.hidden": [8], "algo.gamma": 0.5, "algo.n_step": 2, "actors.envs": 3}
# The step and its goal; the return and the rewards in it; the factor on the bootstrap; and how it ends.
LIVE = {
    (0, FAR, -1 - 2 / 2, 2, 0.25, None),
    (1, FAR, -2 - 3 / 2, 2, 0.25, None),
    (2, FAR, -3 - 4 / 2, 2, 0.25, "truncated"),
    (3, FAR, -4, 1, 0.5, "truncated"),
}
ENDING = {
    (0, 1, 9, 1, 0, "terminated"),  # Also where the goal is from the second visit. Step 1 starts at it.
    (2, 1, 7, 1, 0, "terminated"),
    (0, 2, -1 + 8 / 2, 2, 0, "terminated"),
    (1, 2, 8, 1, 0, "terminated"),
    (0, 3, -1 - 2 / 2, 2, 0.25, None),
    (1, 3, -2 - 3 / 2, 2, 0.25, None),
    (2, 3, -3 + 6 / 2, 2, 0, "terminated"),
    (3, 3, 6, 1, 0, "terminated"),
}
NOT_LAST = {
    (0, 1, 9, 1, 0.5, "truncated"),
    (0, 1, 9 - 2 / 2, 2, 0.25, None),
    (1, 1, -2 + 7 / 2, 2, 0.25, "truncated"),
    (2, 1, 7, 1, 0.5, "truncated"),
    (0, 2, -1 + 8 / 2, 2, 0.25, "truncated"),
    (1, 2, 8, 1, 0.5, "truncated"),
    (0, 3, -1 - 2 / 2, 2, 0.25, None),
    (1, 3, -2 - 3 / 2, 2, 0.25, None),
}
GOING_ON = NOT_LAST | {(2, 3, -3 + 6 / 2, 2, 0.25, "truncated"), (3, 3, 6, 1, 0.5, "truncated")}
CRASHING = NOT_LAST | {(2, 3, -3 + 6 / 2, 2, 0, "terminated"), (3, 3, 6, 1, 0, "terminated")}


class Inbox(list):
    def add(self, table, chunk):
        self.append(chunk)


class Played:
    """A worker on an environment of toy_goals.py, and all that it has sent."""

    def __init__(self, toy, settings=None, shards=1, changes=None, **kwargs):
        plan = planned(SETTINGS | {"env.id": f"toy_goals:{toy}", "env.kwargs": kwargs} | (settings or {}))
        self.plan = plan
        self.shards = [Inbox() for _ in range(shards)]
        policies = plan.cores.worker.policies()
        self.policy = policies["default"]
        self.worker = Worker(
            replace(plan.cores.worker, policies=lambda: policies, **(changes or {})),
            0,
            list(map(holding, self.shards)),
        )

    def collect(self, steps, flush=False):
        return self.worker.collect(CollectRequest(steps, np.ones(3), flush=flush), None)

    def windows(self, origin):
        layout = self.plan.live_tables[0]["default"]
        batches = [layout.read(*chunk.pieces["default"]) for shard in self.shards for chunk in shard]
        joined = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        return select(joined, origin.is_in(joined["counted_as"]))

    def found(self, origin, goal="obs/desired_goal"):
        batch = self.windows(origin)
        np.testing.assert_equal(batch[NOW + goal], batch[NEXT + goal])
        np.testing.assert_equal(batch[NEXT + "obs/observation"][:, 0], batch["step"] + batch["n_step"])
        ends = np.where(batch["terminated"], "terminated", np.where(batch["truncated"], "truncated", None))
        columns = [
            batch["step"],
            batch[NOW + goal][:, 0],
            batch["reward"],
            batch["n_step"],
            batch["discount"],
        ]
        return set(zip(*(column.tolist() for column in (*columns, ends)), strict=True))


@pytest.mark.parametrize(("toy", "kwargs", "expected"), [
    ("Ending", {}, ENDING),
    ("Batched", {}, ENDING),
    ("Steering", {}, ENDING),
    ("vector", {"mode": "NextStep"}, ENDING),
    ("vector", {"mode": "SameStep"}, ENDING),
    ("vector", {"mode": "Disabled"}, ENDING),
    ("Walk", {}, GOING_ON),
    ("Abstract", {}, GOING_ON),
])  # fmt: skip
def test_rewards_ends_and_n_step_sums_are_those_of_the_new_goal(toy, kwargs, expected):
    played = Played(toy, **kwargs)
    assert not played.collect(120).notices
    assert played.found(Origin.RELABELLED) == expected
    assert played.found(Origin.LIVE) == LIVE


def test_a_crash_stays_an_end_under_any_goal():
    played = Played("Walk", crashes=True)
    played.collect(120)
    assert played.found(Origin.RELABELLED) == CRASHING


@pytest.mark.parametrize("toy", ["Arriving", "Denying"])
def test_where_arriving_ends_a_live_episode_it_ends_a_relabelled_one(toy):
    played = Played(toy)
    assert not played.collect(120).notices
    assert played.found(Origin.RELABELLED) == ENDING


def test_under_a_dense_reward_a_step_ends_if_it_comes_as_near_as_a_live_arrival():
    played = Played("Nearing", {"algo.n_step": 1}, path=(0, 1, 1.125, 2, 3.25))
    played.collect(120)
    found = played.found(Origin.RELABELLED)
    ends = {(step, goal) for step, goal, *_, end in found if end == "terminated"}
    assert ends == {(0, 1), (0, 1.125), (2, 2), (3, 3.25)}


def test_a_crash_at_the_goal_is_no_arrival_if_an_episode_has_gone_on_from_there():
    played = Played("Staying", goal=1, path=(0, 1, 2, 1))
    played.collect(120)
    found = played.found(Origin.RELABELLED)
    assert {step + rewards for step, _, _, rewards, _, end in found if end == "terminated"} == {3}


def test_nothing_is_relabelled_while_live_rewards_disagree_with_compute_reward():
    played = Played("Walk", {"env.wrappers": [{"toy_goals:Bonus": {"start": 3}}]})
    assert "Hindsight is off" in played.collect(120).notices[0]
    assert len(played.windows(Origin.LIVE)["step"]) == 120
    assert not len(played.windows(Origin.RELABELLED)["step"])


def test_a_goal_may_be_nested():
    played = Played("Nested")
    played.collect(120)
    assert played.found(Origin.RELABELLED, "obs/desired_goal/place") == ENDING


def test_a_wrapper_with_a_compute_reward_of_its_own_is_the_one_asked():
    played = Played("Ending", {"env.wrappers": ["toy_goals:HonestBonus"]})
    played.collect(120)
    expected = {(t, goal, paid + (100, 150)[n - 1], n, *rest) for t, goal, paid, n, *rest in ENDING}
    assert played.found(Origin.RELABELLED) == expected


def test_each_later_row_is_equally_likely_to_give_a_step_its_goal():
    first, last = future_pieces(2, 4, 20_000, np.random.default_rng(0))
    drawn = Counter((step, end) for begin, end in zip(first, last, strict=True) for step in range(begin, end))
    expected = {(step, end): 20_000 / (6 - step) for step in range(2, 6) for end in range(step + 1, 7)}
    assert drawn == pytest.approx(expected, rel=0.04)


def test_a_copy_keeps_the_action_and_its_views_read_the_true_past_under_the_new_goal():
    played = Played("Walk", {"views": {"frames": 3, "last_rewards": 2, "last_actions": 2}})
    played.collect(120)
    live = played.windows(Origin.LIVE)
    copies = played.windows(Origin.RELABELLED)
    places = {key: place for place, key in enumerate(zip(live["episode"], live["step"], strict=True))}
    originals = select(live, [places[key] for key in zip(copies["episode"], copies["step"], strict=True)])
    for name in "action", "env", NOW + "last_actions", NOW + "obs/observation", NOW + "obs/achieved_goal":
        np.testing.assert_equal(copies[name], originals[name])

    goals = copies[NOW + "obs/desired_goal"][..., 0]
    third = select(copies, (copies["step"] == 2) & (goals[:, -1] == 1))
    assert {tuple(rewards) for rewards in third[NOW + "last_rewards"].tolist()} == {(10 - 1, -2)}
    assert {tuple(stack) for stack in goals[copies["step"] == 1].tolist()} == {(0, g, g) for g in (1, 2, 3)}


@pytest.mark.parametrize(("toy", "share"), [("Walk", 0.1), ("Ending", 0.5), ("Ending", 0.95)])
def test_the_share_holds_in_each_shard_and_only_live_steps_are_acknowledged(toy, share):
    played = Played(toy, {"replay.hindsight": share}, shards=2)
    results = [played.collect(120) for _ in range(6)]
    assert sum(result.inserted.total() for result in results) == 720
    for shard in played.shards:
        copies = sum(chunk.pieces["default"].steps_from(Origin.RELABELLED) for chunk in shard)
        assert copies / sum(chunk.steps for chunk in shard) == pytest.approx(share, abs=0.015)


def test_a_long_episode_is_relabelled_in_stretches_and_in_small_chunks_before_it_ends():
    changes = {"hindsight": Hindsight(0.8, stretch=10), "chunk_steps": 25}
    played = Played("Walk", {"views.frames": 3}, changes=changes, path=list(range(99)))
    played.collect(3 * 35)
    assert Counter(played.windows(Origin.RELABELLED)["step"].tolist()) == dict.fromkeys(range(30), 3 * 4)

    played.collect(0, flush=True)
    copies = played.windows(Origin.RELABELLED)
    step = copies["step"]
    goal = copies[NOW + "obs/desired_goal"][:, -1, 0]
    assert Counter(step.tolist()) == dict.fromkeys(range(35), 3 * 4)
    assert ((step < goal) & (goal <= step // 10 * 10 + 10)).all()
    np.testing.assert_equal(copies[NOW + "obs/observation"][..., 0], (step[:, None] + [-2, -1, 0]).clip(0))
    assert max(chunk.pieces["default"].steps_from(Origin.RELABELLED) for chunk in played.shards[0]) <= 25


def test_first_priorities_are_the_td_errors_under_the_new_goal():
    played = Played("Ending", {"algo.scale_rewards": False})
    played.collect(120)

    def values(batch, prefix):
        return played.policy.act(group(batch, prefix), np.zeros((1, 0), np.float32), None)[2]["q"]

    [chunk] = [chunk for chunk in played.shards[0] if chunk.pieces["default"].steps_from(Origin.RELABELLED)]
    batch = played.windows(Origin.RELABELLED)
    q = values(batch, NOW)[np.arange(chunk.steps), batch["action"]]
    target = batch["reward"] + batch["discount"] * values(batch, NEXT).max(axis=1)
    assert chunk.steps > 256  # More than one pass of the network.
    assert chunk.priorities == pytest.approx(abs(target - q), rel=1e-4, abs=1e-5)
