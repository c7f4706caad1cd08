"""Runs on goal environments: when hindsight is on, what is refused, what is counted, and what is learnt."""

import re
import warnings
from collections import Counter

import pytest

import apex
import simulation
from apex.checkpoint.migration import migrate_sections
from apex.checkpoint.resumption import stored_config
from apex.config import yaml_text
from building import ROOT, planned, reports, scrape, summary
from processes import APEX, eventually, hosts, started

WALK = {"env.id": "toy_goals:Ending", "algo.hidden": [8]}


def share(settings):
    hindsight = planned(WALK | settings).cores.worker.hindsight
    return hindsight.share if hindsight else 0


@pytest.mark.parametrize(("settings", "expected"), [
    ({}, 0.8),
    ({"algo.name": "dqn"}, 0.8),
    ({"env.id": "toy_goals:Steering"}, 0.8),
    ({"env.id": "toy_goals:Steering", "algo.name": "sac"}, 0.8),
    ({"env.wrappers": [{"toy_goals:doubled": {"part": "observation"}}]}, 0.8),
    ({"replay.hindsight": 0}, 0),
    ({"algo.name": "ppo", "replay.hindsight": "auto"}, 0),
    ({"algo.name": "r2d2"}, 0),
    ({"algo.name": "own_algorithm:SoftQ"}, 0),
    ({"algo.name": "own_algorithm:SoftQ", "replay.hindsight": 0.5}, 0.5),
    ({"env.id": "toys:Counting"}, 0),
])  # fmt: skip
def test_auto_relabels_only_where_there_are_goals_and_the_algorithm_can_use_them(
    monkeypatch, settings, expected
):
    monkeypatch.syspath_prepend(ROOT / "examples")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert share(settings) == expected


@pytest.mark.parametrize(("settings", "said"), [
    ({"algo.name": "ppo"}, "no effect with algo.name=ppo"),
    ({"algo.name": "r2d2"}, "algo.name=r2d2 trains on sequences"),
    ({"env.id": "toys:Counting"}, "toys:Counting cannot be relabelled: its observation is no Dict with"),
    ({"env.id": "toy_games:Nim"}, "it is a game"),
    ({"replay.hindsight": 1}, "0.95"),
    ({"replay.hindsight": -0.1}, "from 0 to 0.95, or auto"),
    ({"replay.hindsight": True}, "is not a switch"),
])  # fmt: skip
def test_hindsight_that_cannot_be_had_is_refused_by_name(settings, said):
    with pytest.raises(apex.ConfigError, match=f"^replay.hindsight.*{said}"):
        share({"replay.hindsight": 0.5} | settings)


@pytest.mark.parametrize(("settings", "said"), [
    ({"env.id": "toy_goals:Unjudged"}, "no method compute_reward"),
    ({"env.id": "toy_goals:Broken"}, "failed on one goal (KeyError('missing')) and on a batch"),
    ({"env.id": "toy_goals:Told"}, "failed on one goal (KeyError('is_success'))"),
    ({"env.id": "toy_goals:Endless"}, "compute_reward gave inf"),
    ({"env.id": "toy_goals:Misshapen"}, "differ in shape"),
    ({"env.leave_out": ["achieved_goal"]}, "env.leave_out hides"),
    ({"env.wrappers": ["gymnasium.wrappers:FlattenObservation"]}, "a wrapper or env.leave_out hides"),
    ({"env.wrappers": ["gymnasium.wrappers:NormalizeReward"]}, "NormalizeReward changes its rewards"),
    ({"env.wrappers": [{"toy_goals:doubled": {"part": "achieved_goal"}}]}, "changes obs/achieved_goal"),
    ({"env.wrappers": ["toy_goals:Bonus"]}, "disagrees with what a step gave"),
])  # fmt: skip
def test_goals_that_would_be_relabelled_wrongly_are_refused_or_under_auto_warned_of(settings, said):
    with pytest.raises(apex.ConfigError, match=f"^replay.hindsight: .*{re.escape(said)}"):
        share(settings | {"replay.hindsight": 0.8})
    with pytest.warns(UserWarning, match=f"^hindsight is off, since .*{re.escape(said)}"):
        assert share(settings) == 0


def test_a_reward_that_disagrees_only_later_is_said_once(tmp_path, capsys):
    settings = {"env.wrappers": [{"toy_goals:Bonus": {"start": 3}}], "stop.env_steps": 200, "actors.count": 2}
    apex.train(None, WALK | settings, out=tmp_path, local=True)
    said = " ".join(capsys.readouterr().err.split())
    assert "hindsight: 80% of replay has relabelled goals" in said
    assert said.count("live and relabelled steps teach different things") == 1


def test_a_run_that_was_stored_without_the_key_goes_on_without_hindsight():
    stored = yaml_text.parse(yaml_text.dump(apex.load_config(None, WALK).to_dict()), "it")
    assert stored_config(stored).replay.hindsight == "auto"
    del stored["replay"]["hindsight"], stored["env"]["true_scores"]
    stored["algo"]["scale_obs"] = True  # As release 0.1.0 wrote it.
    assert stored_config(migrate_sections(stored)).replay.hindsight == 0


def test_relabelled_steps_fill_replay_and_earn_no_updates_through_a_resume(train):
    settings = {"env.id": "toy_goals:Walk", "replay.shards": 2, "replay.capacity": 1500, "replay.warmup": 240}
    settings |= {"replay.samples_per_insert": 8, "learner.batch_size": 32, "actors.envs": 4}
    first = train("Walk", 400, settings | {"checkpoint.replay": True, "replay.prioritized": False})
    last = reports(first.out)[-1]
    assert first.updates == (400 - 240) * 8 / 32
    added = {"live_steps": 400, "env_steps": 400, "episodes": 100, "relabelled_steps": 1600, "steps": 2000}
    assert {name: last[f"replay_{name}_added"] for name in added} == added
    assert (last["replay_steps_stored"], last["replay_steps_lost"]) == (1500, 0)
    assert last["replay_live_steps_stored"] + last["replay_relabelled_steps_stored"] == 1500
    assert last["replay_live_share"] + last["replay_relabelled_share"] == pytest.approx(1)
    assert last["replay_relabelled_share"] == pytest.approx(0.8, abs=0.1)

    # What comes back is 1,500 steps, of which only the live ones count towards the warm-up.
    second = apex.resume(first.out, {"stop.env_steps": 800, "replay.warmup": 600}, local=True, quiet=True)
    assert second.updates - first.updates == (last["replay_live_steps_stored"] + 400 - 600) * 8 // 32
    last = reports(first.out)[-1]
    assert (last["replay_live_steps_added"], last["replay_relabelled_steps_added"]) == (800, 3200)


@pytest.mark.slow
def test_hindsight_learns_to_flip_bits_that_chance_seldom_gets_right(tmp_path):
    settings = {"env.kwargs.bits": 10, "algo.hidden": [128], "stop.env_steps": 8000, "eval.every_steps": 1000}
    learnt = apex.train("bitflip", settings, out=tmp_path / "on", local=True, quiet=True)
    assert learnt.reason == "stop.eval_metric"

    settings |= {
        "replay.hindsight": 0,
        "stop.env_steps": learnt.env_steps,
        "eval.every_steps": learnt.env_steps,
    }
    without = apex.train("bitflip", settings, out=tmp_path / "off", local=True, quiet=True)
    assert reports(without.out)[-1]["eval_info_is_success"] < 0.3


@pytest.mark.slow
def test_hindsight_solves_a_task_that_pays_on_arrival_and_has_no_compute_terminated(tmp_path):
    settings = {"env.id": "toy_goals:Grid", "eval.episodes": 200, "eval.metric": "is_success"}
    settings |= {"stop.eval_metric": 0.99, "stop.env_steps": 15_000, "eval.every_steps": 2500}
    assert apex.train(None, settings, out=tmp_path, local=True, quiet=True).reason == "stop.eval_metric"


@pytest.mark.slow
def test_under_any_schedule_of_faults_each_live_step_is_stored_or_counted_as_lost(tmp_path, monkeypatch):
    goals = simulation.ALGORITHMS["dqn"] | {"env.id": "toy_goals:Ending", "replay.capacity": 2000}
    monkeypatch.setattr(simulation, "ALGORITHMS", {"dqn": goals})
    seen = Counter()
    for seed in range(60):
        (folder := tmp_path / str(seed)).mkdir()
        seen += simulation.simulate(seed, folder)
    assert seen.keys() >= {*simulation.KINDS, "finished", "failed"}
    assert any('"replay_relabelled_share": 0.' in path.read_text() for path in tmp_path.glob("*/run/*.jsonl"))


@pytest.mark.slow
def test_the_maze_preset_relabels_what_the_maze_itself_would_pay(tmp_path, capsys):
    settings = {"stop.env_steps": 1200, "replay.hindsight": 0.8, "eval.episodes": 1}
    last = reports(apex.train("pointmaze", settings, out=tmp_path, local=True).out)[-1]
    assert (last["replay_live_steps_stored"], last["replay_relabelled_steps_stored"]) == (1200, 4800)
    assert "eval_info_success" in last
    assert "disagrees" not in capsys.readouterr().err


@pytest.mark.slow
def test_the_preset_learns_on_ray_though_it_loses_one_of_its_two_shards(tmp_path):
    run = tmp_path / "run"
    with started([APEX, "train", "bitflip", "metrics.every_seconds=0.25", "--out", run], tmp_path) as process:
        eventually(lambda: scrape(run)["apex_replay_relabelled_steps_stored", "default", "1"] > 4000)
        shards = hosts(process, "shard")
        assert len(shards) == 2
        shards[0].kill()
        assert process.wait(200) == 0, (tmp_path / "apex.err").read_text()

    last = reports(run)[-1]
    assert (summary(run)["reason"], last["restarts"]) == ("stop.eval_metric", 1)
    assert last["replay_steps_lost"] > 0
    assert last["replay_live_steps_added"] + last["replay_steps_lost"] >= last["env_steps"]
    series = scrape(run)
    for shard in "01":
        relabelled = series["apex_replay_relabelled_steps_stored", "default", shard]
        assert relabelled / series["apex_replay_steps_stored", "default", shard] == pytest.approx(
            0.8, abs=0.05
        )
