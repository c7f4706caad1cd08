"""Scripted episodes and scripted draws, for which every replay metric is worked out by hand.

An episode has four environment steps. These are its agents' steps, by time, with the n-step of each:

    policy  agent   0   1   2   3
    pair    a       2   2   2   1
    pair    b       1       2   1     (two lives)
    solo    c           2   1
"""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import apex
from actors.worker import CollectRequest, Worker
from apex.metrics.counters import Counters
from apex.metrics.definitions import DEFINITIONS, LIFETIME_MEANS, MEANS, family_of
from apex.reporting.prometheus import Exporter
from building import holding, planned, reports, scrape
from learner.algorithms.dqn import DQN, QPolicy
from learner.learner import Learner
from replay_service.stats.series import MOST_AGENTS, OTHERS, Series
from replay_service.storage import selectors, table
from replay_service.storage.shard import Shard
from toy_games import Nim, Stage

LIVES = {"a": [[0, 4]], "b": [[0, 1], [2, 4]], "c": [[1, 3]]}
GAME = {
    "env.id": "toy_games:Stage",
    "env.kwargs": {"lives": LIVES},
    "agents.policies": {"[ab]": "pair", "c": "solo"},
    "algo.n_step": 2,
    "algo.hidden": [8],
}
LEVELS = ("", "/pair", "/solo", "/pair/a", "/pair/b", "/solo/c")


class Scripted:
    """A run's cores and its counters, driven by hand.

    A new step's priority is 2 for `b` and 1 for the others; training changes it to its time plus one.
    Each call of a table takes a second.

    Args:
        draws: the keys of each draw, in the order that the tables are asked.
        capacities: for each shard, of each table.
    """

    def __init__(self, monkeypatch, draws, capacities, settings):
        def draw(selector, count, live, rng):
            keys = np.array(next(script))
            assert len(keys) == count and set(keys) <= set(live)
            return keys, selector.priorities(keys) if hasattr(selector, "priorities") else np.ones(count)

        script = iter(draws)
        monkeypatch.setattr(selectors.Uniform, "draw", draw)
        monkeypatch.setattr(selectors.Prioritized, "draw", draw)
        monkeypatch.setattr("replay_service.storage.shard._compile", lambda layout, rules: None)
        monkeypatch.setattr(table, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
        monkeypatch.setattr(QPolicy, "first_priorities", lambda self, batch: batch["agent"] + 1.0)
        monkeypatch.setattr(DQN, "update", lambda self, batch: (batch.obs["obs"][:, 1] + 1, {}))
        sizes = {"actors.envs": 1, "learner.batch_size": 4, "learner.prefetch": 1}
        plan = planned(GAME | sizes | {"algo.normalize_obs": False} | settings)
        first = plan.cores.shards[0]
        shards = [
            first._replace(
                tables=[one._replace(capacity=n) for one, n in zip(first.tables, sizes, strict=True)]
            )
            for sizes in capacities
        ]
        worker = replace(plan.cores.worker, chunk_steps=1000)
        plan = replace(plan, cores=plan.cores._replace(worker=worker, shards=shards))
        self.shards = [Shard(spec, index) for index, spec in enumerate(shards)]
        handles = list(map(holding, self.shards))
        self.worker, self.learner = (
            Worker(plan.cores.worker, 0, handles),
            Learner(plan.cores.learner, 0, handles),
        )
        self.counters = Counters(plan.config, plan.roster, plan.capacities, 0.0)

    def play(self, episodes, length=4):
        for _ in range(episodes):
            self.worker.collect(CollectRequest(length, np.ones(1)), None)

    def update(self):
        """The learner fetches one batch ahead, and returns priorities when it takes the next."""
        self.counters.trained(self.learner.train(1, 0.0)[0])

    def stats(self):
        for index, shard in enumerate(self.shards):
            self.counters.shards.report(index, shard.stats())
        return self.counters.stats()

    def values(self):
        found = self.counters.values(self.stats()).items()
        return {name.removeprefix("replay_"): value for name, value in found if name.startswith("replay_")}


def by_level(rows):
    return {
        name + level: value
        for name, values in rows.items()
        for level, value in zip(LEVELS, values, strict=False)
    }


def among(values, expected):
    return {name: values.get(name) for name in expected}


def two_updates(monkeypatch, settings=None):
    """Two episodes, an update, a third episode, and another update.

    An episode's keys are a0 a1 a2 a3 b0 b2 b3 in `pair`, which holds 12, and c1 c2 in `solo`, which holds 4.
    The third episode evicts all of the first, and the second's a0 and a1.
    """
    pair = [
        [2, 2, 5, 10],  # Of the first episode a2, a2 and b2; of the second a3.
        [5, 7, 11, 13],  # Of the first b2; of the second a0, b0 and b3.
        [14, 14, 14, 20],  # Fetched ahead: a0 three times, and b3.
    ]
    solo = [
        [1, 1, 1, 0],  # Of the first episode c2 three times, and c1.
        [0, 2, 3, 3],  # Of the first c1; of the second c1, c2 and c2.
        [4, 4, 4, 4],
    ]
    draws = itertools.chain(*zip(pair, solo, strict=True))
    run = Scripted(monkeypatch, draws, ((12, 4),), {"replay.alpha": 1, "replay.beta": 1} | (settings or {}))
    run.play(2)
    run.update()
    run.play(1)
    run.update()
    return run


ROW, ITEM = 53, 24  # Bytes. A row has 8 of observation, 8 of action, 4 of reward and 33 of labels.
# (sum w)^2 / (4 sum w^2) for the weights of the two batches of `pair`: 1, 1, 1/2, 1 and 1/2, 1, 1/2, 1/2.
EFFECTIVE = 3.5**2 / (4 * 3.25) + 2.5**2 / (4 * 1.75)
BY_HAND = {
    # name: the buffer, pair, solo, a, b, c
    "steps_added": (27, 21, 6, 12, 9, 6),
    "steps_evicted": (11, 9, 2, 6, 3, 2),
    "steps_stored": (16, 12, 4, 6, 6, 4),
    "live_steps_added": (27, 21, 6),
    "live_steps_evicted": (11, 9, 2),
    "live_steps_stored": (16, 12, 4),
    "batch_live_steps": (16, 8, 8),
    "live_share": (1, 1, 1),
    **{
        name.format(origin): (0, 0, 0)
        for name in ("{}_steps_added", "{}_steps_evicted", "{}_steps_stored", "batch_{}_steps", "{}_share")
        for origin in ("recorded", "relabelled")
    },
    "env_steps_added": (12, 12, 6),
    "env_steps_evicted": (6, 6, 2),
    "env_steps_stored": (6, 6, 4),
    "episodes_added": (3, 3, 3, 3, 6, 3),
    "episodes_evicted": (2, 2, 1, 2, 2, 1),
    "episodes_stored": (1, 1, 2, 1, 4, 2),
    "steps_sampled": (24, 12, 12, 7, 5, 12),
    "steps_evicted_unseen": (6, 6, 0, 4, 2, 0),
    "evicted_unseen_share": (6 / 11, 6 / 9, 0, 4 / 6, 2 / 3, 0),
    "steps_lost": (0, 0, 0),
    "steps_crowded_out": (0, 0, 0),
    "capacity_steps": (16,),
    "bytes": (24 * ROW + 16 * ITEM, 18 * ROW + 12 * ITEM, 6 * ROW + 4 * ITEM),  # A life has a row more.
    "add_seconds": (6, 3, 3),
    "sample_seconds": (6, 3, 3),
    "priority_update_seconds": (2, 1, 1),
    # Of the first batches only the second episode's a3 is left, whose priority goes from 1 to 4.
    "priority_updates": (1, 1, 0),
    "priority_updates_stale": (7, 3, 4),
    "priority_mass": (25, 5 * 1 + 4 + 6 * 2, 4),
    # The new priorities are 3, 3, 3, 4 and 3, 3, 3, 2.
    "priority_count": (8, 4, 4),
    "priority_sum": (24, 13, 11),
    "priority_squares": (74, 43, 31),
    "priority_mean": (3, 3.25, 2.75),
    "priority_std": (0.5, 3**0.5 / 4, 3**0.5 / 4),
    "batches": (2, 2, 2, 2, 2, 2),
    "batch_steps": (16, 8, 8, 4, 4, 8),
    "steps_per_batch": (8, 4, 4, 2, 2, 4),
    "batch_distinct_steps": (12, 3 + 4, 2 + 3, 2 + 1, 1 + 3, 5),
    "distinct_steps_per_batch": (6, 3.5, 2.5, 1.5, 2, 2.5),
    "duplicates_per_batch": (2, 0.5, 1.5, 0.5, 0, 1.5),
    "utilisation": (12 / 16, 7 / 8, 5 / 8, 3 / 4, 1, 5 / 8),
    # The first batches' a2, b2 and c2 are all one environment step.
    "batch_distinct_env_steps": (3 + 6, 2 + 3, 2 + 3),
    "distinct_env_steps_per_batch": (4.5, 2.5, 2.5),
    "batch_distinct_episodes": (2 + 2, 2 + 2, 1 + 2, 2 + 1, 1 + 2, 3),
    "distinct_episodes_per_batch": (2, 2, 1.5, 1.5, 1.5, 1.5),
    "batch_n_step": (24, 13, 11, 2 + 2 + 1 + 2, 2 + 2 + 1 + 1, 11),
    "n_step": (24 / 16, 13 / 8, 11 / 8, 7 / 4, 6 / 4, 11 / 8),
    "batch_resampled_steps": (6, 2, 4, 1, 1, 4),
    "resampled_share": (6 / 16, 2 / 8, 4 / 8, 1 / 4, 1 / 4, 4 / 8),
    "batch_effective_share": ((EFFECTIVE + 2) / 2, EFFECTIVE, 2),
    "effective_sample_share": ((EFFECTIVE + 2) / 4, EFFECTIVE / 2, 1),
    "sample_draws_count": (16, 8, 8),
    "sample_draws_sum": (7, 1 + 1, 1 + 2 + 1 + 1),
    "sample_draws": (7 / 16, 2 / 8, 5 / 8),
    "sample_age_count": (16, 8, 8),
    "sample_age_sum": (62, 11 + 11 + 8 + 3 + 8 + 6 + 2, 2 + 2 + 2 + 3 + 3 + 1),  # The newest keys: 13 and 3.
    "sample_age": (62 / 16, 49 / 8, 13 / 8),
    "sample_lag_count": (16, 8, 8),
    "sample_lag_sum": (8, 4, 4),  # All steps are from before the first update.
    "sample_lag": (0.5, 0.5, 0.5),
}


def test_every_replay_metric_has_its_value_for_the_buffer_each_policy_and_each_agent(monkeypatch):
    run = two_updates(monkeypatch)
    assert run.values() == pytest.approx(by_level(BY_HAND))

    defined = {name for name in DEFINITIONS if name.startswith("replay_")}
    defined.remove("replay_beta")  # A schedule's; test_schedules.py has its value.
    assert {family_of(key.name)[0] for key in run.stats() if key.name.startswith("replay_")} == defined
    assert {name.removeprefix("replay_") for name in MEANS | LIFETIME_MEANS} <= set(BY_HAND)


def test_histogram_buckets_count_all_that_is_no_larger(monkeypatch):
    stats = two_updates(monkeypatch).stats()

    def buckets(name, policy, *bounds):
        return [stats[Series(f"replay_{name}_bucket", policy, le=bound)] for bound in bounds]

    assert buckets("sample_draws", "solo", "0", "1", "2", "+Inf") == [4, 7, 8, 8]
    assert buckets("sample_lag", "pair", "0", "1", "+Inf") == [4, 8, 8]
    assert buckets("sample_age", "pair", "64", "+Inf") == [8, 8]
    assert buckets("priority", "pair", "1", "3", "10", "+Inf") == [0, 3, 4, 4]


def test_a_runs_means_follow_its_window_and_its_counters_do_not(monkeypatch):
    values = two_updates(monkeypatch, {"metrics.window": 1}).values()
    expected = by_level(
        {
            "utilisation": (7 / 8, 1, 3 / 4, 1, 1, 3 / 4),
            "distinct_env_steps_per_batch": (6, 3, 3),
            "sample_lag": (1, 1, 1),
        }
        | {name: BY_HAND[name] for name in ("batch_distinct_steps", "steps_stored", "evicted_unseen_share")}
    )
    assert among(values, expected) == pytest.approx(expected)


def test_synchronized_uniform_sampling_counts_each_agents_steps_and_no_empty_slot(monkeypatch):
    """Keys are environment steps, and the first is evicted. The batch is times 2, 2 and 1, then a later 3."""
    settings = {"replay.sampling": "synchronized", "replay.prioritized": False}
    run = Scripted(monkeypatch, [[2, 2, 1, 7], [3, 3, 3, 3]], ((16,),), settings)
    run.play(2)
    run.update()
    expected = by_level(
        {
            "steps_added": (18, 14, 4, 8, 6, 4),
            "steps_evicted_unseen": (2, 2, 0, 1, 1, 0),
            "env_steps_stored": (7, 7, 4),
            "episodes_stored": (1, 1, 2, 1, 3, 2),
            "steps_sampled": (18, 15, 3, 8, 7, 3),
            "steps_per_batch": (10, 7, 3, 4, 3, 3),
            "distinct_steps_per_batch": (7, 5, 2, 3, 2, 2),
            "distinct_env_steps_per_batch": (3, 3, 2),
            "distinct_episodes_per_batch": (2, 2, 1, 2, 2, 1),
            "n_step": (16 / 10, 12 / 7, 4 / 3, 7 / 4, 5 / 3, 4 / 3),
            "resampled_share": (3 / 10, 2 / 7, 1 / 3, 1 / 4, 1 / 3, 1 / 3),
            "sample_age": (42 / 10, (4 * 5 + 6) / 7, (2 * 5 + 6) / 3),
            "add_seconds": (2, 1, 1),
        }
    )
    values = run.values()
    assert among(values, expected) == pytest.approx(expected)
    assert not [name for name in values if "priority" in name or "effective" in name]


def test_overlapping_sequences_are_stored_once_and_drawn_without_their_padding(monkeypatch):
    """Five steps make sequences of 4, 3 and 1, from times 0, 2 and 4."""
    settings = {"algo.name": "r2d2", "algo.length": 4, "algo.lstm": 4, "replay.prioritized": False}
    settings |= {"env.kwargs": {"lives": {"a": [[0, 5]], "c": []}}, "learner.batch_size": 2}
    run = Scripted(monkeypatch, [[0, 1], [2, 2]], ((100, 100),), settings)
    run.play(1, length=5)
    run.update()
    expected = {
        "steps_stored": 5,
        "episodes_stored": 1,
        "steps_sampled": 4 + 3 + 1 + 1,
        "steps_per_batch": 7,
        "duplicates_per_batch": 2,
        "n_step": (4 * 2 + 2 + 2 + 1) / 7,
    }
    assert among(run.values(), expected) == pytest.approx(expected)


def test_each_shard_reports_its_share_of_each_policys_mass(monkeypatch):
    run = Scripted(monkeypatch, [], ((100, 100),) * 2, {"replay.alpha": 1})
    run.play(3)
    stats = run.stats()
    assert [stats[Series("replay_priority_mass", "pair", shard=shard)] for shard in "01"] == [20, 10]
    shares = [stats[Series("replay_priority_mass_share", "solo", shard=shard)] for shard in "01"]
    assert shares == pytest.approx([2 / 3, 1 / 3])


def test_evictions_are_zero_and_present_before_the_first_one():
    buffer = apex.ReplayBuffer()
    names = [
        f"{what}_{state}" for what in ("steps", "env_steps", "episodes") for state in ("evicted", "stored")
    ]
    assert among(buffer.metrics(), names) == dict.fromkeys(names, 0)
    apex.Collector(Stage(LIVES), {"[ab]": None, "c": None}, buffer).collect(n_episode=1)
    evicted = {name: value for name, value in buffer.metrics().items() if "evicted" in name}
    assert set(evicted.values()) == {0}
    assert {"steps_evicted/[ab]/b", "episodes_evicted/c", "steps_evicted_unseen"} <= set(evicted)


def test_an_episode_counts_once_however_many_pieces_it_comes_in_and_if_it_outgrows_the_buffer():
    buffer = apex.ReplayBuffer(capacity=40, n_step=3)
    collector = apex.Collector(Stage({"a": [[0, 50]], "b": [[0, 50]]}), None, buffer)
    for _ in range(20):
        collector.collect(n_step=5)
    expected = {"episodes_added": 2, "episodes_evicted": 2, "episodes_added/default/b": 2}
    expected |= {"steps_added": 200, "env_steps_added": 100, "steps_stored": 40}
    assert among(buffer.metrics(), expected) == expected


def test_each_move_of_a_turn_based_game_is_an_environment_step():
    buffer, players = apex.ReplayBuffer(), dict.fromkeys("xo", lambda obs: obs["observation"] * 0)
    apex.Collector(Nim(pile=5), players, buffer).collect(n_episode=2)
    expected = {"env_steps_added": 10, "env_steps_added/x": 6, "steps_added/o/o": 4, "steps_added": 10}
    expected |= {"episodes_added": 2, "episodes_added/x": 2, "episodes_added/o": 2}
    assert among(buffer.metrics(), expected) == expected


def test_a_buffers_means_follow_its_window():
    buffer = apex.ReplayBuffer(metrics_window=2)
    apex.Collector(Stage({"a": [[0, 1]]}), None, buffer).collect(n_episode=1)
    found = []
    for sizes in [1], [3], [5], [7, 9, 11]:
        for size in sizes:
            buffer.update_priorities(buffer.sample(size).key[:1], [size])
        values = buffer.metrics()
        found.append([values[name] for name in ("steps_per_batch", "priority_mean", "steps_sampled")])
    assert found == [[1, 1, 1], [2, 2, 4], [4, 4, 9], [10, 10, 36]]
    assert (values["utilisation"], values["duplicates_per_batch"]) == (0.1, 9)


def test_agents_past_the_limit_share_one_label_and_the_totals_still_hold(train):
    lives = {f"n{number}": [[0, 2]] for number in range(MOST_AGENTS + 40)}
    settings = {"env.id": "toy_games:Stage", "actors.envs": 1, "replay.samples_per_insert": 2}
    series = scrape(train("Stage", 20, settings | {"eval.episodes": 1}, lives=lives).out)
    assert {key[1] for key in series if "_agent_" in key[0] and len(key) > 2} == {
        *list(lives)[:MOST_AGENTS],
        OTHERS,
    }
    assert series["apex_replay_agent_steps_added_total", OTHERS, "default", "0"] == 40 * 20
    for name in "steps_added", "steps_sampled", "batch_steps", "batch_distinct_steps":
        of_agents, whole = (
            sum(value for key, value in series.items() if key[0] == f"apex_replay_{level}{name}_total")
            for level in ("agent_", "")
        )
        assert of_agents == whole > 0


@pytest.mark.parametrize("kept", [False, True])
def test_counters_never_fall_and_stocks_add_up_through_eviction_and_a_resume(train, monkeypatch, kept):
    shown, show = [], Exporter.show
    monkeypatch.setattr(Exporter, "show", lambda self, stats: (shown.append(stats), show(self, stats)))
    settings = {"replay.shards": 2, "replay.capacity": 300, "replay.samples_per_insert": 1, "actors.envs": 4}
    settings |= {"learner.batch_size": 64, "metrics.every_seconds": 1e-6, "checkpoint.replay": kept}
    run = train("Stage", 240, GAME | settings).out
    apex.resume(run, {"stop.env_steps": 400}, local=True, quiet=True)

    assert len(shown) > 6
    for before, after in itertools.pairwise(shown):
        assert not [key for key, value in before.items() if key.is_counter and after.get(key, -1) < value]
        for series, stored in after.items():
            if series.name.endswith("_stored"):
                added, evicted = (
                    after[series._replace(name=series.name.replace("stored", f"{state}_total"))]
                    for state in ("added", "evicted")
                )
                assert added - evicted == stored >= 0
    last = reports(run)[-1]
    assert [last[f"replay_{name}_added"] for name in ("episodes", "env_steps", "steps")] == [100, 400, 900]
    assert last["replay_steps_evicted"] >= 600


def test_every_sink_has_the_same_figure_under_its_own_name(train):
    run = train("Stage", 160, GAME | {"replay.samples_per_insert": 2, "actors.envs": 4}).out
    series, last, board = scrape(run), reports(run)[-1], EventAccumulator(str(run / "tensorboard")).Reload()
    for value, prometheus, short in [
        (160, ("buffer_env_steps_added_total", "0"), "env_steps_added"),
        (80, ("env_steps_added_total", "solo", "0"), "env_steps_added/solo"),
        (120, ("agent_steps_added_total", "b", "pair", "0"), "steps_added/pair/b"),
    ]:
        assert series[f"apex_replay_{prometheus[0]}", *prometheus[1:]] == value
        assert last[f"replay_{short}"] == board.Scalars(f"replay/{short}")[-1].value == value
