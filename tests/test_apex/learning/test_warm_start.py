"""`init.run`. Seeded, and in local mode unless Ray is the point."""

import copy
import re
import shutil
import sys
import types

import numpy as np
import pytest

import apex
from actors.worker import Worker
from apex.checkpoint.folder import Saved
from building import ROOT
from replay_service.data.spec import group

SAC = {
    "env": {"id": "toys:Aim", "kwargs": {"low": [-1, 0], "high": [1, 4], "goal": [0, 3]}},
    "algo.name": "sac",
    "algo.hidden": [8],
    "replay.warmup": 64,
    "replay.samples_per_insert": 16,
    "eval.episodes": 1,
    "eval.every_steps": 80,
}
NO_UPDATE = {"stop.env_steps": 16}


def run(out, settings, quiet=True):
    return apex.train(None, settings, out=out, local=True, quiet=quiet).out


def arrays(run, which, name):
    return Saved(run / "checkpoints" / which).by_policy(name)["default"]


def assert_takes_over(new, source, which):
    """All of the agent. Its unit of reward becomes the inherited one, and statistics start anew."""
    agent = arrays(source, which, "agent")
    anew = {"reward_scale.moments": np.zeros(3), "reward_scale.inherited": agent["reward_scale.unit"]}
    anew |= {"reward_scale.level.awaits_centre": 1, "reward_scale.level.size": 0}
    for name in agent:
        if name.startswith("preprocess") and name.endswith("moments"):
            anew[name] = agent[name] * [[0], [1], [1]]
    np.testing.assert_equal(arrays(new, "latest", "agent"), agent | anew)


def files(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return run(tmp_path_factory.mktemp("source"), SAC | {"stop.env_steps": 240})


def test_sac_starts_with_the_best_agent_its_own_critics_and_no_random_steps(
    source, tmp_path, monkeypatch, capsys
):
    chances = []
    collect = Worker.collect
    monkeypatch.setattr(Worker, "collect", lambda *args: chances.extend(args[1].epsilons) or collect(*args))
    before = files(source)
    new = run(tmp_path, SAC | NO_UPDATE | {"init.run": source, "seed": 1}, quiet=False)

    assert_takes_over(new, source, "best")
    state = arrays(new, "latest", "learner")
    old = arrays(source, "best", "learner")
    assert len(group(old, "critics/")) == 4
    np.testing.assert_equal(group(state, "critics/"), group(old, "critics/"))
    np.testing.assert_equal(group(state, "target/"), group(old, "critics/"))
    assert state["log_temperature/value"] == old["log_temperature/value"] != np.float32(np.log(0.2))
    assert state["critic_optimizer/step"] == 0 < old["critic_optimizer/step"]
    assert set(chances) == {0}
    assert files(source) == before
    said = r"warm start: weights and normalisers from \S+best .*; critics, log_temperature.* from \S+best"
    assert re.search(said, capsys.readouterr().err)


def test_a_best_agent_that_was_stored_alone_gets_the_critics_of_the_latest(tmp_path):
    stored = ROOT / "tests/released/0.2.0/stored/xqc"
    settings = {"env.id": "Pendulum-v1", "algo.hidden": [8], "init.run": stored, "eval.episodes": 0}
    new = apex.train(None, settings | {"stop.env_steps": 16}, out=tmp_path, local=True, quiet=True).out
    critics = group(arrays(stored, "latest", "learner"), "critics/")
    assert critics
    np.testing.assert_equal(group(arrays(new, "latest", "learner"), "critics/"), critics)


def test_a_temperature_that_is_set_is_obeyed_and_a_resume_needs_no_source(source, tmp_path):
    checkpoint = shutil.copytree(source / "checkpoints/latest", tmp_path / "checkpoint")
    new = run(tmp_path / "new", SAC | NO_UPDATE | {"init.run": checkpoint, "algo.temperature": 0.5})
    assert_takes_over(new, source, "latest")
    assert arrays(new, "latest", "learner")["log_temperature/value"] == pytest.approx(np.log(0.5))
    shutil.rmtree(checkpoint)
    assert apex.resume(new, {"stop.env_steps": 120}, local=True, quiet=True).updates > 0
    with pytest.raises(apex.ConfigError, match=r"init\.run cannot change in a resume"):
        apex.resume(new, {"init.run": source}, local=True, quiet=True)


class OwnTarget(apex.DQN):
    def __init__(self, *args):
        super().__init__(*args)
        self.trailing = copy.deepcopy(self.online)


def test_a_subclass_starts_from_a_released_run_with_every_target_equal_to_the_agent(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", types.SimpleNamespace(OwnTarget=OwnTarget))
    old = ROOT / "tests/released/0.1.0/stored/dqn"
    settings = NO_UPDATE | {"init.run": old, "algo.name": "mine:OwnTarget", "eval.episodes": 1}
    with pytest.raises(apex.ConfigError, match=r"would need algo\.scale_rewards=false"):
        apex.train(old / "config.yaml", settings | {"algo.scale_rewards": True}, out=tmp_path, local=True)
    new = apex.train(old / "config.yaml", settings, out=tmp_path, local=True, quiet=True).out
    agent = arrays(old, "best", "agent")
    anew = {"preprocess.coders.0.longest_tail": 0}
    anew["preprocess.coders.0.moments"] = agent["preprocess.coders.0.moments"] * [[0], [1], [1]]
    np.testing.assert_equal(arrays(new, "latest", "agent"), agent | anew)
    for target in "target/", "trailing/":
        np.testing.assert_equal(group(arrays(new, "latest", "learner"), target), group(agent, "network."))


@pytest.mark.parametrize(("change", "message"), [
    ({"init.run": "nowhere"}, "nowhere does not exist"),
    ({"algo.hidden": [9]}, r"would need algo\.hidden=\[8\]"),
    ({"views.frames": 2}, "views={}, and this run views={'frames': 2}"),
    ({"env.kwargs.high": [1, 5]}, r"action space is .* to \[1, 4\], and this run's is .* to \[1, 5\]"),
    ({"env.id": "Pendulum-v1", "env.kwargs": {}}, r"observation space has obs as .* shape \(3,\)"),
    ({"algo.name": "ppo"}, r"of algo\.name=sac, is not this run's: \S+ is missing there"),
    (
        {"env.id": "toy_games:Cues", "env.kwargs": {}, "algo.name": "dqn", "agents.policies": {"*": "x"}},
        r"policies \['default'\], and this run \['x'\]",
    ),
])  # fmt: skip
def test_what_does_not_fit_is_refused_by_name_before_anything_starts(source, tmp_path, change, message):
    with pytest.raises(apex.ConfigError, match=rf"^init\.run: .*{message}"):
        apex.train(source / "config.yaml", {"init.run": source} | change, out=tmp_path / "new", local=True)
    assert not (tmp_path / "new").exists()


def test_a_source_with_a_memory_asks_for_its_key(tmp_path):
    settings = {"env.id": "CartPole-v1", "algo.hidden": [8], "eval.episodes": 1} | NO_UPDATE
    source = run(tmp_path / "source", settings | {"algo.lstm": 4})
    with pytest.raises(apex.ConfigError, match=r"would need algo\.lstm=4"):
        run(tmp_path / "new", settings | {"init.run": source})


@pytest.mark.slow
def test_on_ray_the_learner_starts_from_the_source(source, tmp_path):
    settings = SAC | NO_UPDATE | {"init.run": source, "actors.count": 1}
    new = apex.train(None, settings | {"algo.lr": {0: 1e-3, 99: 0}}, out=tmp_path, quiet=True).out
    assert_takes_over(new, source, "best")


def seeing(observation, settings):
    env = {"id": "toy_spaces:Strict", "kwargs": {"obs": observation}}
    return NO_UPDATE | {"env": env, "algo.hidden": [8], "eval.episodes": 1} | settings


@pytest.mark.parametrize(("observation", "first", "second"), [
    ("tuple", {"algo.name": "dqn"}, {"algo.name": "mdqn"}),
    ("grey", {"algo.name": "mdqn"}, {"algo.name": "dqn", "algo.center_images": True}),
])  # fmt: skip
def test_other_words_for_the_same_centring_are_no_obstacle(tmp_path, observation, first, second):
    source = run(tmp_path / "source", seeing(observation, first))
    new = run(tmp_path / "new", seeing(observation, second | {"init.run": source}))
    ours, theirs = (group(arrays(one, "latest", "agent"), "network.") for one in (new, source))
    assert ours
    np.testing.assert_equal(ours, theirs)


def test_a_source_with_plain_pixels_is_refused_by_the_key_that_mends_it(tmp_path):
    source = run(tmp_path / "source", seeing("grey", {"algo.name": "dqn"}))
    settings = seeing("grey", {"algo.name": "mdqn", "init.run": source})
    with pytest.raises(apex.ConfigError, match=r"would need algo\.center_images=false"):
        run(tmp_path / "new", settings)
    run(tmp_path / "new", settings | {"algo.center_images": False})
