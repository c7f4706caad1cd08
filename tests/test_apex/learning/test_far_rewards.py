"""Tiny tasks that need deep exploration or a memory, on the defaults. Seeded, in local mode."""

import shutil

import pytest

import apex
from apex.export import export
from building import ROOT, reports, saved_arrays
from toy_datasets import played_at_random
from toy_far import Recall

DEEP = {"algo.exploration": "deep", "replay.samples_per_insert": 4, "eval.episodes": 1}


def trained(out, env, settings, **kwargs):
    given = {"env.id": f"toy_far:{env}", "env.kwargs": kwargs, "eval.every_steps": 1000} | settings
    return apex.train(None, given, out=out, local=True, quiet=True)


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "kwargs"), [
    ({}, {"depth": 16, "noise": 4}),
    ({"algo.exploration": "deep"}, {"depth": 12, "continuous": True}),
], ids=["auto, beside a noisy screen", "continuous"])  # fmt: skip
def test_a_lock_that_random_play_does_not_open_is_opened(tmp_path, settings, kwargs):
    given = settings | {"stop.env_steps": 60_000, "stop.eval_return": 0.9, "learner.compile": True}
    result = trained(tmp_path, "Lock", given, **kwargs)
    assert (result.reason, result.fallbacks) == ("stop.eval_return", ())


@pytest.mark.slow
@pytest.mark.parametrize("continuous", [False, True])
def test_a_sign_is_remembered_by_the_agent_and_by_its_export(tmp_path, continuous):
    given = {"algo.lstm": 16, "stop.env_steps": 12_000, "stop.eval_return": 0.8, "eval.episodes": 32}
    result = trained(tmp_path, "Recall", given | {"learner.compile": True}, continuous=continuous)
    assert (result.reason, result.compiled, result.fallbacks) == ("stop.eval_return", True, ())
    assert apex.load_config(tmp_path / "config.yaml").algo.name == ("xqc" if continuous else "mdqn")
    assert "next_state" in export(apex.load_agent(tmp_path).policy, tmp_path / "agent.onnx")


def test_deep_exploration_repeats_and_keeps_its_members_out_of_the_agent_and_through_a_resume(train):
    first, second = (train("Bit", 400, DEEP, delay=3) for _ in range(2))
    assert saved_arrays(first.out, "learner") == saved_arrays(second.out, "learner")
    assert reports(first.out)[-1]["actors_share_deep"] == 0.5
    assert not any("members" in name for name in saved_arrays(first.out))

    def members(kind):
        return {name: values for name, values in saved_arrays(first.out, "learner").items() if kind in name}

    priors, learnt = members("members/priors"), members("members/learnt")
    apex.resume(first.out, {"stop.env_steps": 800}, local=True, quiet=True)
    assert priors and members("members/priors") == priors
    assert members("members/learnt") != learnt


def test_a_stall_turns_deep_exploration_on_and_a_resume_remembers_it(train):
    result = train("Unpaid", 7000, {"replay.samples_per_insert": 0.5, "eval.episodes": 0})
    assert reports(result.out)[-1]["actors_stalled"] == 1
    apex.resume(result.out, {"stop.env_steps": 7100}, local=True, quiet=True)
    assert reports(result.out)[-1]["actors_share_deep"] > 0


@pytest.mark.parametrize("settings", [
    {"env.id": "toys:Zoo", "algo.lstm": 4},
    {"env.id": "toys:Masked", "replay.shards": 2, "views.frames": 2},
    {"env.id": "toy_industry:Throttle", "constraints.fuel": 1, "algo.lstm": 4},
    {"env.id": "toy_industry:Switches"},
    {"env.id": "toy_industry:Nearest", "env.picks": "shops", "env.max_entities": 12, "algo.lstm": 4},
    {"env.id": "toy_industry:Relay", "agents.cooperative": True, "algo.name": "mdqn"},
    {"env.id": "ALE/Pong-v5", "env.kwargs.stack_num": 1, "views.frames": 2, "replay.compress": True},
], ids=lambda settings: settings["env.id"])  # fmt: skip
def test_the_members_train_on_every_kind_of_problem(train, settings):
    result = train(
        "",
        200,
        DEEP | {"eval.episodes": 0, "learner.batch_size": 4, "replay.samples_per_insert": 1} | settings,
    )
    assert any(name.startswith("learner_members_loss") for name in reports(result.out)[-1])


def test_a_memory_learns_from_a_dataset(tmp_path):
    settings = {"data.path": played_at_random(tmp_path / "data", Recall(), episodes=20), "algo.lstm": 4}
    settings |= {"actors.count": 0, "stop.updates": 3}
    assert trained(tmp_path / "run", "Recall", settings).updates == 3


@pytest.mark.parametrize("run", ["mdqn", "xqc"])
def test_a_released_run_goes_on_exploring_as_it_did(tmp_path, run):
    folder = shutil.copytree(ROOT / "tests/released/0.2.0/stored" / run, tmp_path / run)
    assert apex.load_config(folder / "config.yaml").algo.exploration == "random"


def test_a_discrete_team_gets_ppo_and_a_mixer_with_a_memory_is_refused(train):
    team = {"env.id": "toy_industry:Relay", "agents.cooperative": True}
    assert apex.load_config(None, team).algo.name == "ppo"
    assert apex.load_config(None, team | {"algo.lstm": 4}).algo.name == "ppo"
    with pytest.raises(apex.ConfigError, match=r"cannot go with algo\.lstm"):
        train("", 100, team | {"algo.name": "mdqn", "algo.lstm": 4})
