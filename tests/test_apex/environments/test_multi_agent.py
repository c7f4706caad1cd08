"""Whole runs on PettingZoo games. Seeded, in local mode."""

import json
import math

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

import apex
from actors.worker import CollectRequest
from apex.checkpoint.agents import load
from apex.cli.main import app
from building import cores, planned, reports, saved_arrays, scrape
from learner.algorithms.dqn import DQN
from learner.algorithms.r2d2 import R2D2
from toy_games import Cues

SEPARATE = {"agents.policies": {"a": "first", "b": "second"}}
SYNCHRONIZED = {"replay.sampling": "synchronized"}
QUICK = {"algo.lr": 5e-3, "learner.batch_size": 32, "replay.samples_per_insert": 4, "eval.episodes": 32}
RECURRENT = {"algo.name": "r2d2", "algo.lstm": 16, "algo.length": 4, "algo.burn_in": 2, "algo.n_step": 2}
# One agent stays, one leaves and returns, one joins late, one joins already finished, and one never does.
LIVES = {"a": [[0, 9]], "b": [[0, 2], [3, 8]], "c": [[5, 6]], "d": [[4, 4]], "e": []}
TEAMS = {"agents.policies": {"[ab]": "early", "c": "late", "[de]": "idle"}}


@pytest.fixture
def play(train):
    """`train`, on a game of toy_games.py."""

    def play(game, steps, settings=None, **kwargs):
        return train(game, steps, {"env.id": f"toy_games:{game}"} | (settings or {}), **kwargs)

    return play


def command(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def agent_returns(run):
    return json.loads(command("eval", run, "--json").stdout)["agents"]


def test_agents_that_must_differ_are_learnt_by_separate_policies_and_not_by_a_shared_one(play):
    shared, separate = (play("Cues", 600, QUICK | given, contrary=["b"]).out for given in ({}, SEPARATE))
    assert agent_returns(separate) == {"a": 1, "b": 1}
    cues, agent = np.eye(2), apex.load_agent(shared)
    assert sum(agent_returns(shared).values()) < 1.5
    assert (apex.load_agent(shared, policy="b").act(cues) == agent.act(cues)).all()

    assert apex.load_agent(separate, policy="first").act(cues).tolist() == [0, 1]
    assert apex.load_agent(separate, policy="second").act(cues).tolist() == [1, 0]
    assert apex.load_agent(separate, policy="b").act(cues).tolist() == [1, 0]
    with pytest.raises(apex.ConfigError, match="name a policy; this run has 'first', 'second'"):
        apex.load_agent(separate)
    with pytest.raises(apex.ConfigError, match="there is no policy 'third'"):
        apex.load_agent(separate, policy="third")

    swapped = {"a": apex.load_agent(separate, policy="first"), "b": apex.load_agent(separate, policy="first")}
    stats = apex.Collector(Cues(contrary=["b"]), swapped).collect(n_episode=20)
    assert (stats.agent_return_means, stats.return_mean) == ({"a": 1, "b": 0}, 0.5)


@pytest.mark.parametrize(
    "settings",
    [
        {"replay.shards": 2},
        {"replay.prioritized": False},
        SYNCHRONIZED | {"replay.shards": 2},
        SYNCHRONIZED | {"replay.prioritized": False},
    ],
    ids=["independent", "independent-uniform", "synchronized", "synchronized-uniform"],
)
def test_agents_with_unequal_spaces_each_learn_from_their_own_rewards(play, settings):
    run = play("Cues", 800, QUICK | settings, agents=["a_0", "a_1", "b"], sizes={"b": 3}).out
    assert agent_returns(run) == {"a_0": 1, "a_1": 1, "b": 1}


@pytest.mark.parametrize("sampling", ["independent", "synchronized"])
def test_sac_learns_a_policy_for_each_agent(play, sampling):
    settings = QUICK | SEPARATE | {"algo.name": "sac", "replay.sampling": sampling}
    assert agent_returns(play("Cues", 400, settings, contrary=["b"], box=True).out) == {"a": 1, "b": 1}


@pytest.mark.parametrize("box", [False, True])
def test_ppo_learns_a_policy_for_each_agent(play, box):
    settings = SEPARATE | {"algo.name": "ppo", "algo.lr": 1e-2, "eval.episodes": 32}
    assert agent_returns(play("Cues", 640, settings, contrary=["b"], box=box).out) == {"a": 1, "b": 1}


@pytest.mark.parametrize("sampling", ["independent", "synchronized"])
def test_r2d2_keeps_a_memory_for_each_agent_of_each_policy(play, sampling):
    """The cue is gone when it must be named, and two agents share a policy but not their cues."""
    settings = QUICK | RECURRENT | {"replay.sampling": sampling, "algo.target_every": 10, "algo.lr": 1e-2}
    settings |= {"agents.policies": {"c": "contrary"}}
    run = play("Cues", 2000, settings, agents=["a", "b", "c"], contrary=["c"], length=3).out
    assert agent_returns(run) == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize(
    ("settings", "mask"),
    [
        (QUICK | {"algo.n_step": 1, "algo.target_every": 10, "algo.epsilon_spread": 2}, "obs"),
        ({"algo.name": "ppo", "algo.lr": 1e-2}, "mover"),
    ],
    ids=["default", "ppo"],
)
def test_self_play_finds_every_winning_move_of_nim(play, settings, mask):
    """Nothing is paid but the loss, which the opponent's move brings. An illegal move would fail the run."""
    agent = apex.load_agent(play("Nim", 3000, settings, mask=mask).out)
    piles = np.array([1, 2, 4, 5, 7, 8])
    taken = agent.act({"observation": piles, "action_mask": np.stack([piles >= 1, piles >= 2], axis=1)}) + 1
    assert taken.tolist() == (piles % 3).tolist()


def test_synchronized_sampling_of_a_turn_based_game_is_refused(play):
    with pytest.raises(apex.ConfigError, match=r"replay\.sampling=synchronized .* is turn-based"):
        play("Nim", 100, SYNCHRONIZED)


def test_the_command_refuses_a_shared_policy_over_unequal_spaces_by_name(tmp_path):
    words = ["env.id=toy_games:Cues", "env.kwargs={sizes: {b: 3}}", "agents.policies={'*': team}"]
    done = command("train", *words, "--local", "--out", tmp_path / "run")
    assert done.exit_code == 2
    assert "'a' and 'b' have unequal spaces, so they cannot share the policy 'team'" in done.stderr
    assert not (tmp_path / "run").exists()


def test_an_unlisted_agent_is_trained_under_independent_sampling_and_has_no_synchronized_slot(play):
    lives = {"a": [[0, 4]], "guest": [[1, 3]]}
    last = reports(play("Gatecrashed", 320, lives=lives).out)[-1]
    assert last["replay_steps_added"] == last["agent_steps"] > 320
    with pytest.raises(apex.RunError, match="has no slot for it"):
        play("Gatecrashed", 320, SYNCHRONIZED, lives=lives)


@pytest.mark.parametrize(
    "settings",
    [
        {"algo.name": "dqn"},
        RECURRENT,
        {"algo.name": "sac", "algo.priority": "la3p"},
        SYNCHRONIZED | {"algo.name": "sac", "algo.priority": "la3p"},
        SYNCHRONIZED | {"algo.name": "dqn", "algo.normalize_obs": True, "views": {"last_rewards": 2}},
        {"algo.name": "ppo", "algo.lstm": 8},
        {"algo.name": "mdqn"},
        SYNCHRONIZED | {"algo.name": "xqc", "replay.prioritized": True},
    ],
    ids=["dqn", "r2d2", "sac", "sac-synchronized", "dqn-synchronized", "ppo", "mdqn", "xqc-synchronized"],
)
def test_policies_that_act_rarely_or_never_hold_up_no_other(play, settings):
    small = {} if settings.get("algo.name") == "ppo" else {"replay.samples_per_insert": 1}
    small |= {"learner.batch_size": 8} if small else {}
    box = settings.get("algo.name") in ("sac", "xqc")
    run = play("Stage", 720, TEAMS | small | settings | {"actors.envs": 4}, lives=LIVES, box=box).out
    last = reports(run)[-1]
    added = {agent: last[f"replay_steps_added/{policy}/{agent}"] for agent, policy in policy_of(run).items()}
    assert added == {"a": 720, "b": 80 * 7, "c": 80, "d": 0, "e": 0}
    assert [f"learner_loss/{policy}" in last for policy in ("early", "late", "idle")] == [True, True, False]
    assert all(map(math.isfinite, last.values()))


def policy_of(run):
    return {agent: policy for policy, agents in load(run)[0].roster.agents.items() for agent in agents}


def trained_on(monkeypatch, algorithm, settings):
    """Ten episodes of `LIVES` in a shard, and its first batches. A step's reward becomes its priority."""
    seen = []

    def update(self, batch):
        seen.append(batch)
        return batch.reward.reshape(len(batch.reward), -1)[:, 0], {}

    monkeypatch.setattr(algorithm, "update", update)
    given = {"env.id": "toy_games:Stage", "env.kwargs": {"lives": LIVES}, "algo.gamma": 0.5, "actors.envs": 2}
    given |= {"algo.normalize_obs": False, "learner.batch_size": 64, "learner.prefetch": 4}
    shard, worker, learner = cores(planned(given | TEAMS | settings))
    worker.collect(CollectRequest(90, np.ones(2), flush=True), None)
    learner.train(60, 0.0)
    return shard, seen


def expected_return(number, time, n_step):
    """What `Stage` pays an agent from `time` on, discounted by a half; and the steps that this spans."""
    ends = [last for first, last in list(LIVES.values())[number] if first <= time < last]
    times = range(time + 1, min(time + n_step, *ends) + 1) if ends else ()
    return sum((time + 100 * number) / 2**power for power, time in enumerate(times)), len(times)


@pytest.mark.parametrize("prioritized", [True, False])
def test_a_synchronized_item_holds_every_agent_at_one_step_each_with_its_own_n_step_return(
    monkeypatch, prioritized
):
    _, seen = trained_on(monkeypatch, DQN, SYNCHRONIZED | {"replay.prioritized": prioritized})
    assert {batch.joint.policy for batch in seen} == {"early", "late"}
    times_seen = set()
    for batch in seen:
        teams = batch.joint.batches
        assert list(teams) == ["early", "late", "idle"]
        obs = torch.cat([team.obs["obs"] for team in teams.values()], dim=1)
        reward, n_step, weight = (
            torch.cat([getattr(team, name) for team in teams.values()], dim=1)
            for name in ("reward", "n_step", "weight")
        )
        times = obs[:, 0, 1].int().tolist()
        times_seen |= set(times)
        expected = torch.tensor([[expected_return(number, time, 3) for number in range(5)] for time in times])
        assert torch.equal(reward, expected[..., 0])
        assert torch.equal(n_step.float(), expected[..., 1])
        assert torch.equal(weight, weight[:, :1] * (n_step > 0))
        assert torch.equal(obs[..., 1], obs[:, :1, 1] * (n_step > 0))

        own = teams[batch.joint.policy]
        assert len(batch.reward) == (own.n_step > 0).sum()
        assert torch.equal(batch.obs["obs"], own.obs["obs"][batch.joint.item, batch.joint.agent])
    assert times_seen == set(range(9))


def test_a_synchronized_items_priority_is_the_largest_of_its_agents(monkeypatch):
    shard, _ = trained_on(monkeypatch, DQN, SYNCHRONIZED | {"algo.n_step": 1, "replay.alpha": 0.1})
    priorities = shard.export(0, shard.keys()[0]).priorities
    # Nine steps: `b` earns the most when it acts, but for the step of `c`.
    assert np.sort(priorities) == pytest.approx(np.repeat([3, 9, 101, 102, 104, 105, 107, 108, 206], 10))


def test_synchronized_sequences_start_together_and_end_with_each_life(monkeypatch):
    _, seen = trained_on(monkeypatch, R2D2, SYNCHRONIZED | RECURRENT | {"replay.prioritized": False})
    found = set()
    for batch in seen:
        teams = batch.joint.batches.values()
        first = torch.cat([team.obs["obs"][:, :, 2, 1] for team in teams], dim=1).int().tolist()
        steps = torch.cat([(team.n_step > 0).sum(dim=2) for team in teams], dim=1).tolist()
        for times, counts in zip(first, steps, strict=True):
            (time,) = {time for time, count in zip(times, counts, strict=True) if count}
            found.add((time, *counts[:3]))
    # By time, the steps of a, b and c. Sequences start at even times, and where a life starts.
    assert sorted(found) == [
        (0, 4, 2, 0),
        (2, 4, 0, 0),
        (3, 0, 4, 0),
        (4, 4, 4, 0),
        (5, 0, 0, 1),
        (6, 3, 2, 0),
        (8, 1, 0, 0),
    ]


def test_independent_batches_hold_a_policys_own_agents_and_no_joint(monkeypatch):
    _, seen = trained_on(monkeypatch, DQN, {})
    assert {(len(batch.reward), batch.joint) for batch in seen} == {(64, None)}
    assert {frozenset(batch.obs["obs"][:, 0].tolist()) for batch in seen} == {
        frozenset({0, 1}),
        frozenset({2}),
    }


@pytest.mark.parametrize(
    "settings",
    [{}, SYNCHRONIZED, SYNCHRONIZED | RECURRENT | {"replay.prioritized": False}],
    ids=["independent", "synchronized", "synchronized-r2d2"],
)
def test_a_resume_brings_back_every_policy_and_its_replay_into_more_shards(play, settings):
    given = {"checkpoint.replay": True, "replay.capacity": 1500, "replay.shards": 2, "actors.envs": 4}
    given |= {"replay.samples_per_insert": 1, "learner.batch_size": 16}
    run = play("Stage", 1080, TEAMS | given | settings, lives=LIVES).out
    weights, before = saved_arrays(run), reports(run)[-1]
    assert before["replay_steps_evicted"] > 0

    apex.resume(run, {"replay.shards": 3, "replay.capacity": 30_000}, local=True, quiet=True)
    after = reports(run)[-1]
    counts = [name for name in before if any(word in name for word in ("_stored", "_added", "_evicted"))]
    assert {name: after[name] for name in counts} == {name: before[name] for name in counts}
    assert saved_arrays(run) == weights

    apex.resume(run, {"stop.env_steps": 1440}, local=True, quiet=True)
    last = reports(run)[-1]
    assert last["replay_steps_stored/late/c"] == before["replay_steps_stored/late/c"] + 40
    assert last["replay_steps_sampled/late/c"] > before["replay_steps_sampled/late/c"]
    assert saved_arrays(run) != weights


def test_odd_names_stay_text_in_labels_files_and_the_display(tmp_path, monkeypatch):
    agents = ['x"} 1\napex_forged{a="', "[red]\x1b[2J{0}%s\\", "../ü é"]
    policies = ["../../out", '[/bold]"\n', "$(x)/y"]
    settings = {
        "env": {"id": "toy_games:Cues", "kwargs": {"agents": agents}},
        "agents": {"policies": dict(zip(agents, policies, strict=True))},
        "replay": {"warmup": 64, "samples_per_insert": 2},
        "checkpoint": {"replay": True},
        "stop": {"env_steps": 160},
    }
    (home := tmp_path / "a" / "b").mkdir(parents=True)
    (home / "odd.yaml").write_text(json.dumps(settings))
    monkeypatch.chdir(home)
    trained = command("train", "odd.yaml", "--local", "--out", "run")
    shown, resumed = command("eval", "run"), command("resume", "run", "stop.env_steps=192", "--local")
    assert (trained.exit_code, shown.exit_code, resumed.exit_code) == (0, 0, 0)
    assert "\x1b[2J" not in trained.stderr + shown.stdout

    series, last = scrape("run"), reports("run")[-1]
    tags = EventAccumulator("run/tensorboard").Reload().Tags()["scalars"]
    assert not any(name == "apex_forged" for name, *_ in series)
    for agent, policy in zip(agents, policies, strict=True):
        assert f"{policy!r}: {agent!r}" in trained.stderr
        assert repr(agent) in shown.stdout
        assert series["apex_replay_agent_steps_added_total", agent, policy, "0"] == 192
        assert last[f"replay_steps_added/{policy}/{agent}"] == 192
        assert f"replay/steps_added/{policy}/{agent}" in tags
        assert apex.load_agent("run", policy=policy).act([1, 0]) in (0, 1)
    written = {path.relative_to(tmp_path) for path in tmp_path.rglob("*")}
    assert {str(path) for path in written if "run" not in path.parts} == {"a", "a/b", "a/b/odd.yaml"}
    assert not any(set(path.name) & set('$["\n') for path in written)


@pytest.mark.slow
def test_simple_spread_beats_standing_still(tmp_path):
    """In under half of the preset's steps."""
    settings = {"replay.sampling": "synchronized", "stop.env_steps": 40_000, "eval.every_steps": None}
    apex.train("simple-spread", settings, out=tmp_path, local=True, quiet=True)
    assert apex.evaluate(tmp_path, episodes=200, seed=1)["return_mean"] > -22  # Standing still earns -25.4.
