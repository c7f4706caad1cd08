"""Actions of many parts, sets, privileged parts, limits and teams, together with the rest of a run."""

import numpy as np
import onnxruntime
import pytest
from gymnasium.vector import SyncVectorEnv

import apex
from actors.collect_stats import CollectStats
from apex.checkpoint.agents import load
from apex.config.layers import parse_assignments
from apex.export import export
from apex.metrics.limits import Limits
from apex.outcome import Score, excess_over
from apex.plots.plot import plot
from apex.record import record
from apex.reporting.fields import fields
from apex.reporting.trend import Trend
from building import checked, reports, saved_arrays, scrape, summary
from replay_service.data.costs import is_greedy
from toy_industry import Nearest, Windy

BRIEF = "stop.env_steps=400 eval.episodes=2 algo.hidden=[8] actors.envs=4 learner.compile=false"
REPLAY = "replay.warmup=200 replay.samples_per_insert=4 learner.batch_size=32 replay.capacity=1000"
PPO = "algo.name=ppo learner.batch_size=64 algo.rollout=8"
SHOPS = "Nearest env.picks=shops env.max_entities=6"
CASES = {
    "parts": f"Switches env.kwargs.masked=true views.last_actions=2 {REPLAY}",
    "parts, recurrent": f"Dials algo.name=r2d2 algo.by_part=true {REPLAY}",
    "parts, on-policy": f"Switches views.last_actions=1 {PPO}",
    "picks": f"{SHOPS} env.kwargs.masked=true env.kwargs.stack=true views.frames=2 {REPLAY}",
    "picks, recurrent": f"{SHOPS} algo.lstm=4 {PPO}",
    "a set": f"Highest {REPLAY}",
    "privileged": f"Windy env.privileged=[wind] env.kwargs.continuous=true views.frames=2 {REPLAY}",
    "limits": f"Throttle constraints={{fuel: 1, noise: 2}} algo.name=sac {REPLAY}",
    "limits, recurrent": f"Throttle constraints.fuel=1 env.kwargs.continuous=false algo.name=r2d2 {REPLAY}",
    "limits, in lockstep": f"Throttle constraints.fuel=1 algo.max_lag=0 {PPO}",
    "a mixer": f"Relay agents.cooperative=true algo.name=mdqn constraints.calls=0 {REPLAY}",
    "a central critic": f"Relay agents.cooperative=true views.frames=2 {PPO}",
    "a state": f"Balance agents.cooperative=true env.kwargs.has_state=true {REPLAY}",
}


def settings(line):
    words = f"env.id=toy_industry:{line}".replace(": ", ":\0").replace(", ", ",\0").split()
    return parse_assignments(BRIEF.split()) | parse_assignments(word.replace("\0", " ") for word in words)


def train(out, line, local=True):
    return apex.train(None, settings(line), out=out, local=local, quiet=True)


@pytest.mark.parametrize("case", CASES)
def test_it_trains_on_shards_resumes_and_repeats_its_evaluation(tmp_path, case):
    first = train(tmp_path, f"{CASES[case]} replay.shards=2")
    result = apex.resume(tmp_path, {"stop.env_steps": 600}, local=True, quiet=True)
    assert result.updates > first.updates > 0
    assert (result.steps_lost, apex.evaluate(tmp_path)["return_mean"]) == (0, result.eval_return)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_it_compiles_and_exports(tmp_path, case):
    result = train(tmp_path, f"{CASES[case]} learner.compile=true")
    assert result.compiled and not result.fallbacks
    policy = next(iter(load(tmp_path)[1].values()))
    assert "matches the agent" in export(policy, tmp_path / "agent.onnx")
    inputs = [given.name for given in onnxruntime.InferenceSession(tmp_path / "agent.onnx").get_inputs()]
    assert not [name for name in inputs if "wind" in name or "team" in name]


@pytest.mark.slow
@pytest.mark.parametrize("case", ["picks", "a mixer", "a central critic", "limits, in lockstep"])
def test_it_trains_on_ray(tmp_path, case):
    result = train(tmp_path, f"{CASES[case]} actors.count=2 replay.shards=2", local=False)
    assert (result.status, result.steps_lost, reports(tmp_path)[-1]["restarts"]) == ("finished", 0, 0)
    assert result.updates > 0


@pytest.mark.parametrize(("line", "message"), [
    ("Switches algo.name=dqn", "needs 1,048,576 outputs; the limit is 65,536: set algo.by_part=true"),
    ("Relay algo.by_part=true", "algo.by_part has no effect"),
    ("Nearest env.picks=customer", r"env.picks: 'customer' is none of the Sequences .*\['shops'\]"),
    ("Highest env.picks=obs", "env.picks needs a Discrete action space"),
    ("Nearest env.picks=shops env.max_entities=1", "it holds ., so raise env.max_entities"),
    ("Dials env.max_entities=5", "env.max_entities has no effect"),
    ("Windy env.privileged=[rain]", r"has no 'rain'; its parts are \['seen', 'wind'\]"),
    ("Windy env.privileged=[wind,seen]", "leaves the agent nothing to act on"),
    ("Windy env.privileged=[wind] algo.name=mdqn", "env.privileged needs a critic, and algo.name=mdqn"),
    ("Throttle constraints.fuel=1 env.kwargs.value=high", r"one finite number, and info\['fuel'\] is 'high'"),
    ("Throttle constraints.fuel=1 env.kwargs.value=.nan", r"info\['fuel'\] is nan"),
    ("Throttle constraints.fuel=low", "constraints.fuel: "),
    ("Throttle constraints={a-b: 1, a_b: 1}", "would both be reported as cost_a_b"),
    ("Dials agents.cooperative=true", "agents.cooperative needs several agents that learn"),
    ("Relay agents.cooperative=true algo.name=r2d2", "algo.name=r2d2 has neither"),
    ("Relay agents.cooperative=true algo.name=mdqn replay.sampling=independent",
     "needs replay.sampling=synchronized"),
    ("Relay agents.cooperative=true agents.past=0.5", "cannot go with agents.past"),
])  # fmt: skip
def test_what_cannot_work_is_refused_by_name(line, message):
    with pytest.raises(apex.ConfigError, match=message):
        checked(settings(line))


def test_a_turn_based_game_is_no_team():
    with pytest.raises(apex.ConfigError, match="needs agents that act at once"):
        checked({"agents.cooperative": True, "agents.past": 0, "eval.opponent": None}, "tictactoe")


class OwnTarget(apex.MDQN):
    def td_target(self, batch):
        return batch.reward + batch.discount * self.target.network(batch.next_obs).amax(dim=1)


@pytest.mark.parametrize(
    ("count", "name", "outputs"), [(6, "auto", 64), (7, "auto", 14), (7, OwnTarget, 128)]
)
def test_few_combinations_and_a_subclasss_own_target_keep_an_output_for_each_action(count, name, outputs):
    _, task = checked(settings(f"Switches env.kwargs.count={count}") | {"algo.name": name})
    assert sum(task.policies["default"].parts.sizes) == outputs


def test_a_run_from_before_heads_for_parts_keeps_its_network(tmp_path):
    train(tmp_path, f"Dials algo.by_part=false {REPLAY}")
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("  by_part: false\n", ""))
    assert apex.resume(tmp_path, {"stop.env_steps": 500}, local=True, quiet=True).status == "finished"
    with pytest.raises(apex.ConfigError, match=r"may need algo\.by_part=false"):
        train(tmp_path / "warm", f"Dials init.run={tmp_path} {REPLAY}")


def test_an_agent_needs_no_privileged_part_to_act_or_to_be_evaluated(tmp_path):
    train(
        tmp_path,
        f"Windy env.privileged=[wind] eval.env.kwargs.shows_wind=false eval.baselines=[random] {PPO}",
    )
    agent = apex.load_agent(tmp_path)
    assert agent.act({"seen": [0.5]}) == agent.act({"seen": [0.5], "wind": [np.nan]})
    for shows_wind in True, False:
        envs = SyncVectorEnv([lambda shows_wind=shows_wind: Windy(shows_wind=shows_wind)])
        assert apex.Collector(envs, agent).collect(n_episode=1).n_steps == 5


def test_a_recording_has_the_privileged_part_for_the_next_runs_critic(tmp_path):
    train(tmp_path / "a", CASES["privileged"])
    record(tmp_path / "a", str(tmp_path / "set"), {}, 3, None, "best")
    assert train(tmp_path / "b", f"{CASES['privileged']} data.path={tmp_path / 'set'}").updates > 0
    with pytest.raises(apex.ConfigError, match=r"constraints cannot go with data\.path"):
        train(tmp_path / "c", f"{CASES['privileged']} data.path={tmp_path / 'set'} constraints.fuel=1")


def first_shop(obs):
    assert 2 <= len(obs["shops"]) <= 4 and obs["shops"][0].keys() == {"place", "is_open"}
    return 0


def test_rules_and_collectors_get_sets_as_the_environment_gives_them(tmp_path):
    given = settings(f"{SHOPS} {REPLAY}") | {"eval.baselines": ["random", first_shop]}
    assert len(apex.train(None, given, out=tmp_path, local=True, quiet=True).baselines) == 2
    buffer = apex.ReplayBuffer()
    apex.Collector(SyncVectorEnv([Nearest] * 2), apex.load_agent(tmp_path), buffer).collect(
        n_step=20, explore=0.5
    )
    steps = buffer.sample(50)
    assert all(action < len(shops) for action, shops in zip(steps.action, steps.obs["shops"], strict=True))
    with pytest.raises(apex.ConfigError, match="a Minari dataset cannot hold"):
        record(tmp_path, str(tmp_path / "set"), {}, 1, None, "best")


def test_the_best_agent_is_the_best_within_its_limits():
    limits = {"fuel": 2, "crashes": 0, "debt": -10}
    assert excess_over(limits, {"fuel": 2, "crashes": 0, "debt": -11}) == 0
    assert excess_over(limits, {"fuel": 3, "crashes": 0.25, "debt": -9}) == 0.5 + 0.25 + 0.1
    assert excess_over({"fuel": 0.5}, {"fuel": 5 * float(np.float32(0.1))}) == 0
    ranked = [Score(9, excess=0.5), Score(1, excess=0.1), Score(-5), Score(0)]
    assert [[one.is_as_good_as(other) for other in ranked].count(True) for one in ranked] == [1, 2, 3, 4]


@pytest.mark.parametrize(("limit", "reason"), [(2, "stop.env_steps"), (3, "stop.eval_return")])
def test_a_return_stops_a_run_only_within_its_limits(tmp_path, limit, reason):
    line = f"Throttle env.kwargs.value=0.5 constraints.fuel={limit} {REPLAY}"
    assert (
        train(tmp_path, f"{line} stop.eval_return=-1 eval.every_steps=250 stop.env_steps=1500").reason
        == reason
    )


def test_costs_multipliers_and_limits_are_reported_shown_and_drawn(tmp_path):
    train(tmp_path, f"Throttle env.kwargs.value=0.5 constraints.fuel=2 {REPLAY}")
    last = reports(tmp_path)[-1]
    names = ["cost_fuel", "eval_cost_fuel", "limit_fuel", "eval_best_excess"]
    assert [last[name] for name in names] == pytest.approx([2.5, 2.5, 2, 0.25])
    assert scrape(tmp_path)["apex_learner_multiplier_fuel", "default"] == last["learner_multiplier_fuel"] > 0
    shown = fields(last, Trend(), "cpu", None)
    assert shown["limit fuel"].startswith("2.5 of 2 (eval 2.5), multiplier ")
    assert shown["eval"].endswith("never within limits")
    assert apex.evaluate(tmp_path)["costs"] == {"fuel": 2.5}
    plot([tmp_path], tmp_path / "curves.svg")
    assert all(
        f"<!-- {text} -->" in (tmp_path / "curves.svg").read_text() for text in ("limit", "its multiplier")
    )


@pytest.mark.parametrize("steps", [400, 5000])
def test_a_cost_that_never_comes_is_an_error(tmp_path, steps):
    with pytest.raises(apex.RunError, match=r"constraints: no step of \d+ episodes had 'feul' in its info"):
        train(tmp_path, f"Throttle constraints.feul=1 {REPLAY} stop.env_steps={steps}")
    assert summary(tmp_path)["env_steps"] < 3000


def test_a_resume_keeps_the_multipliers_and_may_change_a_limit_but_not_its_key(tmp_path):
    train(tmp_path, f"Throttle constraints.fuel=0.01 {REPLAY} stop.env_steps=1500")
    before = saved_arrays(tmp_path, "learner")["0/cost penalty/integral"]
    assert np.frombuffer(before, np.float32) > np.log(0.25) + 0.01  # It has left its start.
    with pytest.raises(apex.ConfigError, match="its keys stay"):
        apex.resume(tmp_path, {"constraints.noise": 1}, local=True, quiet=True)
    apex.resume(tmp_path, {"constraints.fuel": 100}, local=True, quiet=True)
    assert saved_arrays(tmp_path, "learner")["0/cost penalty/integral"] == before
    assert reports(tmp_path)[-1]["eval_best_excess"] == 0
    assert (tmp_path / "checkpoints/best-1").is_dir()


def test_a_run_under_limits_can_start_from_one_without(tmp_path):
    train(tmp_path / "free", f"Throttle {REPLAY}")
    assert train(
        tmp_path / "held", f"Throttle constraints.fuel=1 init.run={tmp_path / 'free'} {REPLAY}"
    ).updates


def test_only_greedy_episodes_steer_the_multipliers():
    given = {"constraints": {"fuel": 2, "rare": 0}, "stop.env_steps": 100_000}
    limits = Limits(apex.load_config(None, {"env.id": "Pendulum-v1"} | given))
    costs = {"fuel": np.array([9.0, 9, 9, 3]), "rare": np.array([1, 1, 1, np.nan])}
    assert limits.overrun(0) is None
    ids = np.arange(4)
    limits.trained_on(CollectStats(40, 40, np.zeros(4), {}, np.full(4, 10), ids, ids, 0, costs=costs), envs=4)
    assert limits.overrun(49_000) == ((0.5, -1), 0)
    assert limits.overrun(50_000) == ((0.5, -1), 0.5 * 0.5)  # XQC answers in 2,000 steps, and half are left.


@pytest.mark.parametrize("envs", [1, 4, 8, 16, 64])
def test_every_environment_plays_a_quarter_of_its_episodes_greedily(envs):
    ids = (7 << 40) + np.arange(400 * envs).reshape(400, envs)
    assert is_greedy(ids).mean(axis=0) == pytest.approx([0.25] * envs, abs=0.03)


def test_a_cost_that_the_evaluations_environment_lacks_is_an_error_and_not_zero(tmp_path):
    with pytest.raises(apex.RunError, match=r"no step of 2 episodes in eval\.env had 'fuel'"):
        train(tmp_path, f"Throttle constraints.fuel=1 eval.env.kwargs.key=other {REPLAY}")
    assert not (tmp_path / "checkpoints/best").exists()


def test_one_wild_cost_leaves_the_multiplier_as_it_would_be(tmp_path):
    line = f"constraints.fuel=1 env.kwargs.continuous=false {REPLAY}"
    tidy, wild = (
        reports(train(tmp_path / env, f"{env} {line}").out)[-1] for env in ("Throttle", "Glitching")
    )
    assert 0.4 < wild["learner_multiplier_fuel"] / tidy["learner_multiplier_fuel"] < 2.5


def test_a_nested_cost_is_named_with_dots():
    given = {"env.id": "Pendulum-v1", "constraints": {"engine.heat": 1}}
    stored = apex.load_config(None, given)
    assert apex.load_config(stored, {"constraints.engine.heat": 2}).constraints == {"engine.heat": 2}


def test_the_mixer_refuses_an_agent_that_joins_late(tmp_path):
    game = {"env.id": "toy_games:Stage", "env.kwargs.lives": {"a": [[0, 5]], "b": [[2, 5]]}}
    mixer = settings(f"Relay agents.cooperative=true algo.name=mdqn {REPLAY}")
    with pytest.raises(apex.ConfigError, match="joined in the middle of an episode"):
        apex.train(None, mixer | game, out=tmp_path, local=True)


def test_a_warm_start_may_allow_more_entities_but_not_other_privileged_parts(tmp_path):
    train(tmp_path / "few", f"{SHOPS} {REPLAY}")
    assert train(tmp_path / "many", f"Nearest env.picks=shops {REPLAY} init.run={tmp_path / 'few'}").updates
    train(tmp_path / "wind", f"Windy env.privileged=[wind] {PPO}")
    with pytest.raises(apex.ConfigError, match=r"env\.privileged names obs/seen in only one"):
        train(tmp_path / "seen", f"Windy env.privileged=[seen] {PPO} init.run={tmp_path / 'wind'}")
