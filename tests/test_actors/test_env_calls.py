"""What a callback calls has its effect, whichever form of the environment is in use."""

import gymnasium as gym
import numpy as np
import pytest

import apex
from actors.env_calls import MOST_CALLS, EnvCall, EnvCalls
from actors.envs.making.factory import EnvFactory
from actors.function_policy import FunctionPolicy
from actors.rollout import Rollout
from actors.settings import EnvSettings
from toy_habits import Plain
from toy_spaces import tiny


class Paid(Plain):
    wage = 1.0
    bonus = 0.0

    def reward(self):
        return self.wage + self.bonus

    def set_wage(self, wage):
        self.wage = wage


class PaidVector(gym.vector.SyncVectorEnv):
    call = None  # Native vector environments pass nothing on.

    def __init__(self, num_envs):
        super().__init__([Paid] * num_envs)

    def set_wage(self, wage):
        self.set_attr("wage", wage)


gym.register("ToyPaid-v0", Paid, vector_entry_point=PaidVector)


def mean_return(stepper):
    rollout = Rollout(stepper, {"default": FunctionPolicy(None, stepper.roster.specs["default"])})
    return rollout.episodes(2, {"default": (True, 1.0)}).return_mean


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_an_attribute_of_cartpole_is_set_although_it_runs_in_its_vector_form(tmp_path, algo):
    returns = []

    def shorten(run):
        if run.evaluation and not returns:
            run.call_envs("set_wrapper_attr", "_max_episode_steps", 2)  # The vector form names it otherwise.
        if run.evaluation:
            returns.append(run.report.get("episode_return"))

    settings = tiny(algo, "", 1500 if algo == "dqn" else 400) | {
        "env.id": "CartPole-v1",
        "eval.every_steps": 80,
        "faults.restarts": 0,
    }
    result = apex.train(None, settings, out=tmp_path, local=True, quiet=True, callbacks=[shorten])
    assert returns[0] > 7
    assert returns[-1] == 2
    assert result.env_steps == settings["stop.env_steps"]
    assert result.eval_return > 7


def test_the_vector_form_stays_while_it_has_the_methods_and_its_calls_then_go_along():
    stepper = EnvFactory(EnvSettings(id="ToyPaid-v0")).stepper(2, {})
    stepper.reset(0)
    stepper.call("set_wage", 2.0)
    assert not stepper.is_closed
    assert mean_return(stepper) == 10
    stepper.call("set_wrapper_attr", "bonus", 1.0)
    assert mean_return(stepper) == 15
    with pytest.raises(apex.ConfigError, match="has no method 'fly'"):
        stepper.call("fly")


def test_a_simulator_that_is_built_again_gets_every_call_of_a_method():
    envs = EnvFactory(EnvSettings(id=f"{__name__}:Paid"))
    envs.one_per_process = True
    stepper = envs.stepper(1, {})
    stepper.call("set_wrapper_attr", "wage", 2.0)
    stepper.call("set_wrapper_attr", "bonus", 1.0)
    envs.stepper(1, {}).close()
    assert mean_return(stepper) == 15
    stepper.close()


def test_many_calls_about_one_attribute_do_not_push_out_the_call_about_another():
    calls = EnvCalls([EnvCall("set_wrapper_attr", ("gravity", 5), {})])
    for length in np.arange(MOST_CALLS + 5):
        calls.add(EnvCall("set_wrapper_attr", ("length", length), {}))
    kept = [call.args for call in calls.since(0)]
    assert (len(kept), kept[0], kept[-1]) == (MOST_CALLS, ("gravity", 5), ("length", MOST_CALLS + 4))
