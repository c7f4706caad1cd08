"""Fixed seats, past versions and scores against an opponent. Seeded, in local mode unless slow."""

import json
import time
from contextlib import closing

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from typer.testing import CliRunner

import apex
from actors.envs.stepping.seats import Lineup
from actors.evaluator import GREEDY
from actors.opponents.matchmakers import FixedMatchmaker, PastMatchmaker
from actors.opponents.pool import Pool, Result
from actors.opponents.teams import find_teams
from actors.rollout import Rollout
from actors.worker import Worker
from apex.checkpoint.folder import Saved
from apex.cli.main import app
from apex.plots.groups import group_runs
from building import planned, reports, saved_arrays, summary
from learner.algorithms.dqn import DQN
from replay_service.data.roster import Roster

QUICK = {"algo.lr": 5e-3, "learner.batch_size": 32, "replay.samples_per_insert": 8, "eval.episodes": 32}
QUICK |= {"learner.prefetch": 4}  # Short calls, since a version can join only between two.
PAST = {"agents.past": 0.5, "agents.past_every": 200, "agents.past_versions": 3}
ALGORITHMS = {
    "dqn": {},
    "mdqn": {},
    "r2d2": {"algo.lstm": 8, "algo.length": 2, "algo.burn_in": 1, "algo.n_step": 1},
    "ppo": {},
    "sac": {"env.kwargs.box": True},
    "xqc": {"env.kwargs.box": True},
}


class Duel(ParallelEnv):
    """Each agent sees its own place, and bids 0, 1 or 2 twice. The team with the higher sum wins 1 each."""

    metadata = {"name": "duel"}

    def __init__(self, agents=("left", "right"), box=False):
        self.possible_agents, self.box = list(agents), box

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Box(0, 2, ()) if self.box else spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.lead = list(self.possible_agents), 0, 0.0
        return self._observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.time += 1
        signs = {agent: 1 if agent.startswith("left") else -1 for agent in actions}
        self.lead += sum(signs[agent] * float(bid) for agent, bid in actions.items())
        over = self.time == 2
        rewards = {agent: over * sign * float(np.sign(self.lead)) for agent, sign in signs.items()}
        self.agents = [] if over else self.agents
        flags = (dict.fromkeys(actions, flag) for flag in (over, False))
        return self._observe(), rewards, *flags, {agent: {} for agent in actions}

    def _observe(self):
        return {agent: np.float32([place]) for place, agent in enumerate(self.possible_agents)}


def bids_one(observation):
    return 1


def takes_one(observation):
    return 0


def takes_two(observation):
    return 1


@pytest.fixture
def play(train):
    def play(game, steps, settings=None, **kwargs):
        module = __name__ if game == "Duel" else "toy_games"
        return train(game, steps, {"env.id": f"{module}:{game}"} | (settings or {}), **kwargs)

    return play


def outcomes(run, settings=None, **arguments):
    info = apex.evaluate(run, settings, **arguments)["info"]
    return info["won"], info["drawn"], info["lost"]


def test_a_fixed_seats_steps_never_reach_a_loss(play, monkeypatch):
    places = set()
    update = DQN.update

    def watched(self, batch):
        places.update(batch.obs["obs"].flatten().tolist())
        return update(self, batch)

    monkeypatch.setattr(DQN, "update", watched)
    raw = {"algo.normalize_obs": "raw", "learner.compile": False}
    result = play("Duel", 600, QUICK | raw | {"agents.fixed": {"left": bids_one}})
    assert places == {1}
    last = reports(result.out)[-1]
    assert last["agent_steps"] == last["replay_steps_added"] == 600
    assert (result.eval_return, last["eval_info_won"]) == (1, 1)


def test_a_learner_finds_the_reply_to_a_fixed_players_weakness_in_a_turn_based_game(play):
    """From 6, a perfect first player loses whatever it takes. The reward comes on the opponent's move."""
    result = play("Nim", 1200, QUICK | {"agents.fixed.x": "random", "algo.n_step": 1}, pile=6)
    assert outcomes(result.out, episodes=64) == (1, 0, 0)
    assert reports(result.out)[-1]["agent_steps"] == 1200


@pytest.mark.parametrize("mask", ["obs", "info", "mover"])
def test_a_game_that_ends_before_a_learners_turn_counts(play, mask):
    """An eighth of the piles are of one, which the first player takes."""
    result = play("Nim", 200, {"agents.fixed.x": takes_one, "eval.episodes": 1}, mask=mask)
    plan = planned({"env.id": "toy_games:Nim", "env.kwargs.mask": mask, "agents.fixed.x": takes_one})
    with closing(plan.cores.worker.envs.stepper(16, plan.roster)) as stepper:
        rollout = Rollout(stepper, plan.cores.worker.policies())
        rollout.reset(0)
        stats = rollout.episodes(803, {"default": GREEDY})
    at_once = stats.lengths == 1
    assert np.bincount(stats.envs).tolist() == [51] * 3 + [50] * 13
    assert at_once.mean() == pytest.approx(1 / 8, abs=0.03)
    assert set(stats.returns[at_once]) == {-1}
    assert set(stats.info["lost"][at_once]) == {1}
    assert reports(result.out)[-1]["replay_steps_lost"] == 0


@pytest.mark.parametrize("agents", [("left", "right"), ("left_0", "left_1", "right_0", "right_1")])
def test_evaluation_plays_every_team_against_the_opponent(play, agents):
    result = play("Duel", 1000, QUICK | {"eval.opponent": bids_one}, agents=agents)
    played = apex.evaluate(result.out)
    assert played["agents"] == dict.fromkeys(agents, 1)
    assert (result.eval_return, played["info"]) == (1, {"won": 1, "drawn": 0, "lost": 0})
    assert outcomes(result.out, {"eval.opponent": lambda observation: 2}) == (0, 1, 0)


@pytest.mark.parametrize("players", ["xo", "xoz"])
def test_the_seats_alternate(play, players):
    """The first player takes the only one, and wins. Nobody else has a turn."""
    run = play("Nim", 16, {"eval.opponent": "random", "eval.episodes": 1}, pile=1, players=list(players)).out
    for episodes in 6, 18, 96:
        found = apex.evaluate(run, episodes=episodes)
        assert found["agents"] == dict.fromkeys(players, -1) | {"x": 0}
        assert found["info"]["won"] == pytest.approx(1 / len(players))
        assert found["episodes"] == episodes


def test_games_that_are_cut_off_keep_the_order_of_seats(play):
    """Seats earn 1 and 101 in the one step. Each of 16 environments plays twice, and one a third time."""
    lives = {"a": [[0, 5]], "b": [[0, 5]]}
    run = play("Stage", 16, {"eval.opponent": "random", "eval.episodes": 1}, lives=lives).out
    returns = apex.evaluate(run, {"eval.max_steps": 1}, episodes=33)["returns"]
    assert returns == [1, 101] * 8 + [101, 1] * 8 + [1]


def test_a_team_that_never_joins_is_not_judged():
    matchmaker = FixedMatchmaker([("a",), ("b",), ("c",)], {})
    lineup = Lineup(dict.fromkeys("bc"))
    assert matchmaker.judge(lineup, {"a": -1, "b": -2}) == {"won": 1, "drawn": 0, "lost": 0}
    assert matchmaker.judge(lineup, {"a": -1}) == {}


def test_equals_score_a_half_among_three_and_a_fixed_seat_does_not_move_the_rating():
    matchmaker = PastMatchmaker([("a",), ("b",), ("c",), ("d",)], {"d": object}, 1.0, Roster(specs={}), dict)
    for winner in "abc":
        returns = dict.fromkeys("abc", 0.0) | {winner: 1.0, "d": 9.0}
        assert matchmaker.judge(Lineup(dict.fromkeys("bcd"), 1), returns)["lost"] == 1
    assert [result.score for result in matchmaker.take_results()] == [1, 0.25, 0.25]


@pytest.mark.parametrize("key", ["agents.fixed.left", "eval.opponent"])
def test_deadlines_allow_for_a_slow_opponent(key):
    def slow(observation):
        time.sleep(0.05)
        return 0

    settings = {"env.id": Duel, key: slow, "actors.envs": 100, "faults.deadline_seconds": 5}
    assert planned(settings).deadlines.call("worker") >= 100 * 0.05 * 3


def test_a_fixed_player_that_the_opponent_replaces_is_neither_needed_nor_changed_in_vain(play):
    settings = {"agents.fixed.left": lambda observation: 0, "eval.opponent": bids_one, "eval.episodes": 1}
    run = play("Duel", 16, settings).out
    assert apex.evaluate(run) == apex.evaluate(run, {"agents.fixed.left": lambda observation: 0})
    with pytest.raises(apex.ConfigError, match=r"agents\.fixed\.left has no effect, since eval\.opponent="):
        apex.evaluate(run, {"agents.fixed.left": "random"})


def test_a_warm_start_leaves_out_the_policies_whose_seats_are_now_fixed(play):
    both = play("Cues", 200, QUICK, sizes={"b": 3}).out
    one = play("Cues", 16, QUICK | {"init.run": both, "agents.fixed.a": both}, sizes={"b": 3})
    before, after = (apex.load_agent(run, policy="b").policy.parameters() for run in (both, one.out))
    assert [part.tolist() for part in before] == [part.tolist() for part in after]
    with pytest.raises(apex.ConfigError, match=r"agents\.fixed: it takes the seats \['a'\], and in training"):
        apex.evaluate(both, {"agents.fixed.a": "random"})
    with pytest.raises(apex.ConfigError, match=r"it has the policies \['b'\], and this run \['a', 'b'\]"):
        play("Cues", 16, {"init.run": one.out}, sizes={"b": 3})


@pytest.mark.slow
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_algorithm_plays_past_versions_and_another_runs_agent(play, algo):
    settings = {"algo.name": algo, "eval.episodes": 4, "views.last_actions": 1} | ALGORITHMS[algo]
    if algo != "ppo":
        settings |= {"learner.batch_size": 16, "replay.samples_per_insert": 1}
    league = play("Duel", 1024, settings | PAST)
    last = reports(league.out)[-1]
    assert last["pool_versions"] == 3
    assert 1024 < last["agent_steps"] < 2 * 1024
    pupil = play("Duel", 256, settings | {"agents.fixed.right": league.out})
    assert sum(outcomes(pupil.out)) == 1
    assert (
        outcomes(league.out, {"eval.opponent": league.out})[0]
        == outcomes(league.out, {"eval.opponent": league.out})[2]
    )


def test_only_the_learning_seat_is_stored_and_each_version_reaches_a_worker_once(play, monkeypatch):
    sent = []
    collect = Worker.collect

    def watched(self, request, weights, *past):
        sent.extend(version.number for version in past)
        return collect(self, request, weights, *past)

    monkeypatch.setattr(Worker, "collect", watched)
    settings = {"algo.name": "dqn", "agents.past": 1, "replay.sampling": "synchronized"}
    settings["replay.warmup"] = 380  # The first version is then still weak, and can be beaten.
    result = play("Duel", 1600, QUICK | PAST | settings)
    assert sent == list(range(1, len(sent) + 1))
    assert len(sent) > 3
    last = reports(result.out)[-1]
    assert (
        last["agent_steps"] == last["replay_steps_added"] < 1600 + 400
    )  # Two a step until the first version.
    assert last["pool_rating"] > 0


def test_a_run_with_a_pool_repeats_and_resumes_with_it(play, capsys):
    run, again = (play("Nim", 900, QUICK | PAST).out for _ in range(2))
    assert saved_arrays(run) == saved_arrays(again)
    pool = Saved(run / "checkpoints/latest").manifest.training.pool
    names = [f"past-{version.number}" for version in pool.versions]
    weights = [saved_arrays(run, name) for name in names]
    assert len(pool.versions) == 3
    assert weights[0] != weights[1]

    apex.resume(run, {"agents.past": 0, "stop.env_steps": 916}, local=True)
    assert "3 past versions, and the rating" in capsys.readouterr().err
    assert Saved(run / "checkpoints/latest").manifest.training.pool == pool
    assert [saved_arrays(run, name) for name in names] == weights

    apex.resume(again, {"stop.env_steps": 1100}, local=True, quiet=True)
    newest = Saved(again / "checkpoints/latest").manifest.training.pool.versions[-1]
    assert newest.number == pool.versions[-1].number + 1


def test_the_pool_by_hand():
    pool = Pool(2)
    pool.add({})
    pool.count([Result(1, 1.0), Result(7, 0.0)])  # The second has left the pool.
    assert (pool.rating, pool.members[1].score) == (0.5, 0.5 + 0.5 / 200)
    pool.rating = 400
    pool.count([Result(1, 0.5)])
    assert pool.rating == pytest.approx(400 + 0.5 - 10 / 11)
    pool.add({})
    pool.members[1].score, pool.members[2].score = 0.4, 0.8
    assert pool.chances() == pytest.approx({1: 0.9, 2: 0.1})
    pool.add({})
    assert list(pool.members) == [1, 3]
    assert pool.members[3].rating == pool.rating


@pytest.mark.parametrize(("agents", "given", "teams"), [
    ("p_1 p_2", (), "p_1, p_2"),
    ("red_0 blue_0 red_1", (), "red_0 red_1, blue_0"),
    ("n e s w", (("n", "s"), "e"), "n s, e, w"),
    ("a1 a2 a3", ("a[12]", "*"), "a1 a2, a3"),
])  # fmt: skip
def test_teams(agents, given, teams):
    assert ", ".join(map(" ".join, find_teams(agents.split(), given))) == teams


def test_a_random_opening_varies_the_games_of_two_greedy_runs(play):
    run = play("Duel", 1000, QUICK).out
    words = ["eval", str(run), f"eval.opponent={run}", "--episodes", "64"]
    assert "won 0.0%, drawn 100.0%, lost 0.0%\n" in CliRunner().invoke(app, words).stdout
    info = json.loads(CliRunner().invoke(app, [*words, "eval.random_opening=1", "--json"]).stdout)["info"]
    assert min(info.values()) > 0.1


@pytest.mark.parametrize(("game", "settings", "is_said"), [
    ("Duel", {}, True),
    ("Duel", PAST, True),
    ("Duel", {"eval.opponent": "random"}, False),
    ("Nim", {}, False),
])  # fmt: skip
def test_a_run_whose_returns_cancel_out_says_so_once(play, capsys, game, settings, is_said):
    run = play(game, 16, settings | {"eval.episodes": 1}).out
    apex.resume(run, {"stop.env_steps": 400}, local=True)
    log = capsys.readouterr().err
    assert log.count("cancel out") == log.count("set eval.opponent=random") == is_said


@pytest.mark.parametrize(("game", "settings", "message"), [
    ("Nim", {"agents.fixed.z": "random"}, r"'z' is the first match for none of \['x', 'o'\]"),
    ("Nim", {"agents.fixed.*": "random"}, "nobody is left to learn"),
    ("Nim", {"agents.fixed.x": "random", "agents.past": 0.5}, "agents.past needs learners in two teams"),
    ("Nim", {"agents.fixed.x": "rnadom"}, "agents.fixed.x: rnadom does not exist. An opponent is random"),
    ("Nim", {"eval.opponent": "no_such:player"}, "eval.opponent: cannot import 'no_such:player'"),
    ("Nim", {"eval.opponent": lambda observation: 1 / 0}, "eval.opponent: .* failed: ZeroDivisionError"),
    ("Nim", {"agents.fixed.x": takes_two, "env.kwargs.pile": 1}, "takes_two made the illegal move 1"),
    ("Duel", {"agents.fixed.left": lambda observation: 3}, "illegal move 3: an action is"),
    ("Duel", {"agents.fixed.left": lambda observation: 0.5}, "illegal move 0.5"),
    ("Duel", {"agents.fixed.left": lambda observation: None}, "illegal move None"),
    ("Duel", {"eval.opponent": "random", "agents.teams": ["*"]}, "eval.opponent needs two teams"),
    ("Duel", {"agents.teams": ["left"]}, "agents.teams has no effect"),
    ("Duel", {"agents.past_every": 5}, "agents.past_every has no effect with agents.past=0"),
    ("Duel", {"eval.random_opening": 1}, "eval.random_opening has no effect"),
    ("Duel", PAST | {"agents.past_versions": 1000, "algo.hidden": [512, 512]}, "at most 25. fit"),
    ("Duel", {"env.id": "CartPole-v1", "eval.opponent": "random"}, "needs a game of several agents"),
])  # fmt: skip
def test_what_cannot_work_is_named_before_anything_starts(play, game, settings, message):
    with pytest.raises(apex.ConfigError, match=message):
        play(game, 100, {"eval.episodes": 1} | settings)


def test_a_run_with_other_spaces_is_named(play):
    run = play("Nim", 16).out
    with pytest.raises(apex.ConfigError, match=rf"agents\.fixed\.left: {run} has other spaces than the seat"):
        play("Duel", 16, {"agents.fixed.left": run})


def test_a_resume_may_change_a_fixed_seats_player_but_not_the_seats(play):
    run = play("Duel", 200, {"agents.fixed.left": "random", "eval.episodes": 1}).out
    with pytest.raises(apex.ConfigError, match=r"agents\.fixed must take the same seats"):
        apex.resume(run, {"agents.fixed": {"right": "random"}}, local=True, quiet=True)
    apex.resume(run, {"agents.fixed.left": bids_one, "stop.env_steps": 400}, local=True, quiet=True)
    assert Saved(run / "checkpoints/best").manifest.agents["fixed"] == {"left": f"{__name__}:bids_one"}


@pytest.mark.slow
def test_connect_four_wins_more_and_more_on_ray_and_resumes_with_its_pool(tmp_path, tmp_path_factory):
    settings = {"stop.env_steps": 60_000, "eval.every_steps": 5000, "actors.count": 2, "actors.envs": 32}
    settings |= {"agents.past": 0.5, "agents.past_every": 10_000, "eval.episodes": 128}
    apex.train("connect-four", settings, out=tmp_path, quiet=True)
    won = [report["eval_info_won"] for report in reports(tmp_path) if "eval_info_won" in report]
    assert max(won) > 0.7
    # Stacking one column already beats random play, so progress is judged against an early agent.
    early = tmp_path_factory.mktemp("early")
    apex.train("connect-four", settings | {"stop.env_steps": 5000}, out=early, local=True, quiet=True)
    match = {"eval.opponent": str(early), "eval.random_opening": 2}
    assert apex.evaluate(tmp_path, match, episodes=400, which="latest")["info"]["won"] > 0.65
    before = reports(tmp_path)[-1]["pool_versions"]
    apex.resume(tmp_path, {"stop.env_steps": 76_000}, quiet=True)
    assert summary(tmp_path)["env_steps"] == 76_000
    assert reports(tmp_path)[-1]["pool_versions"] > before >= 4


def test_a_run_keeps_its_own_copy_of_another_runs_agent(play, capsys):
    rival = play("Duel", 256, {"eval.episodes": 4}).out
    run = play("Duel", 256, {"eval.episodes": 4, "eval.opponent": rival}).out
    (copy,) = run.glob("checkpoints/opponent-*")
    agent, score = Saved(rival / "checkpoints/best").content("agent"), apex.evaluate(run)

    apex.resume(rival, {"stop.env_steps": 512, "eval.max_steps": 1}, local=True, quiet=True)
    moved = rival.rename(rival.with_name("moved"))
    assert apex.evaluate(run) == score
    apex.resume(run, {"stop.env_steps": 320}, local=True)
    assert "the best score" not in capsys.readouterr().err
    assert Saved(copy).content("agent") == agent != Saved(moved / "checkpoints/best").content("agent")

    moved.rename(rival)  # Given again, the same path means the agent that is there now.
    apex.resume(run, {"eval.opponent": rival}, local=True)
    assert "the best score (it was for another env, opponent" in capsys.readouterr().err
    assert len(list(run.glob("checkpoints/opponent-*"))) == 2
    assert apex.evaluate(run / "checkpoints/best-1")["episodes"] == 4


def test_seeds_that_met_different_agents_at_one_path_are_not_averaged(play):
    rival = play("Duel", 256, {"eval.episodes": 4}).out
    runs = [play("Duel", 128, {"eval.episodes": 4, "eval.opponent": rival, "seed": n}).out for n in (1, 2)]
    apex.resume(rival, {"stop.env_steps": 512, "eval.max_steps": 1}, local=True, quiet=True)
    runs.append(play("Duel", 128, {"eval.episodes": 4, "eval.opponent": rival, "seed": 3}).out)
    assert [len(group.runs) for group in group_runs(runs)] == [2, 1]
