"""An action mask whose length fits both the action's combinations and its elements."""

import json

import gymnasium as gym
import numpy as np
import pytest

import apex
import toy_habits
from building import checked
from toy_spaces import tiny


class Joint(toy_habits.Plain):
    """Over the combinations, its mask allows [0, 1] and [1, 0]. By element, it would allow [1, 0] alone."""

    action_space = gym.spaces.MultiDiscrete([2, 2])
    mask = np.array([0, 1, 1, 0], np.int8)

    def info(self):
        return {"action_mask": self.mask}


class OnlyTheFirst(Joint):
    """By element, the second would have no legal value."""

    mask = np.array([1, 0, 0, 0], np.int8)

    def take(self, action):
        assert action.tolist() == [0, 0], "an illegal action"


class Tweaked(apex.PPO):
    pass


def in_processes(num_envs):
    return gym.vector.AsyncVectorEnv([toy_habits.MaskByMethod] * num_envs)


def settings(env, algo):
    return tiny(algo, "") | {"env.id": env, "faults.restarts": 0}


def train(out, given):
    return apex.train(None, given, out=out, local=True, quiet=True)


def actions(agent):
    chosen = agent.act(np.zeros((64, 1)), explore=1.0, mask=np.tile(Joint.mask, (64, 1)))
    return {tuple(action) for action in chosen.tolist()}


def without_the_reading(run):
    for path in run.glob("checkpoints/*/manifest.json"):
        manifest = json.loads(path.read_text())
        del manifest["roster"]["specs"]["default"]["joint_mask"]
        path.write_text(json.dumps(manifest))


@pytest.mark.parametrize("typed", [{}, {"algo.name": "auto"}, {"algo.name": "mdqn"}])
def test_the_default_algorithm_reads_it_over_the_combinations(typed):
    with pytest.warns(UserWarning, match="is read over the action's combinations"):
        config, task = checked({"env.id": Joint} | typed)
    assert (config.algo.name, task.roster.specs["default"].factors) == ("mdqn", (4,))


def test_the_reading_holds_in_workers_in_a_resume_and_in_the_loaded_agent(tmp_path):
    with pytest.warns(UserWarning, match="over the action's combinations"):
        train(tmp_path, settings(OnlyTheFirst, "dqn"))
    assert apex.resume(tmp_path, {"stop.env_steps": 60}, local=True, quiet=True).eval_return == 10
    assert apex.evaluate(tmp_path)["return_mean"] == 10
    assert actions(apex.load_agent(tmp_path)) == {(0, 1), (1, 0)}


@pytest.mark.parametrize("name", ["ppo", Tweaked])
def test_ppo_reads_it_by_element_and_so_does_a_checkpoint_that_names_no_reading(tmp_path, name):
    with pytest.warns(UserWarning, match="is read as one mask for each element"):
        train(tmp_path, settings(Joint, "ppo") | {"algo.name": name})
    without_the_reading(tmp_path)
    assert apex.resume(tmp_path, {"stop.env_steps": 80}, local=True, quiet=True).env_steps == 80
    assert apex.evaluate(tmp_path)["return_mean"] == 10
    assert actions(apex.load_agent(tmp_path)) == {(1, 0)}
    if name == "ppo":
        assert apex.load_config(None, {"env.id": Joint, "init.run": str(tmp_path)}).algo.name == "ppo"


def test_a_checkpoints_reading_counts_before_the_algorithms():
    learnt = checked(settings(Joint, "dqn"))[1].roster
    _, task = checked(settings(Joint, "ppo"), learnt=learnt)
    assert task.roster.specs["default"].factors == (4,)


@pytest.mark.filterwarnings("error:.*fits two readings")
def test_a_tuple_of_masks_is_one_for_each_element():
    config, task = checked({"env.id": "toy_habits:MaskForEachElement"})
    assert config.algo.name == "mdqn"
    assert task.roster.specs["default"].factors == task.policies["default"].parts.sizes == (2, 2)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_masks_of_environments_in_other_processes_are_obeyed(tmp_path):
    assert train(tmp_path, settings(in_processes, "dqn")).eval_return == 10


def test_a_run_that_learnt_without_the_mask_goes_on_without_it(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Joint, "info", lambda self: {})
        train(tmp_path, settings(Joint, "dqn"))
    with pytest.warns(UserWarning, match="learnt without its environment's action mask"):
        assert apex.evaluate(tmp_path)["return_mean"] == 10
    with pytest.warns(UserWarning, match="learnt without its environment's action mask"):
        assert apex.resume(tmp_path, {"stop.env_steps": 60}, local=True, quiet=True).env_steps == 60
