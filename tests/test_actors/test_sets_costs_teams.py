"""What steppers make of sets, of costs, and of a team's rewards."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import create_empty_array

from actors.envs.making.factory import EnvFactory, stepper_for
from actors.envs.reading.spaces import LeafRules, describe
from actors.envs.stepping.stepper import Reading
from actors.function_policy import FunctionPolicy
from actors.recording.recorder import Recorder
from actors.rollout import Rollout
from actors.settings import EnvSettings
from apex_plumbing.sections import ConfigError
from replay_service.data.layout import Layout
from replay_service.data.window import Window
from toy_industry import Balance, Nearest, Relay, Throttle

ENTITY = spaces.Dict(kind=spaces.Discrete(3, start=-1), place=spaces.Box(-1, 1, (2,)))
FEATURES = [spaces.Box(-1, 1, ()), spaces.Box(0, 1e9, (2, 2), np.float64), spaces.Discrete(4), ENTITY]
FEATURES += [spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])])]


def sets_of(feature, stack=False, most=30):
    space = spaces.Sequence(feature, stack=stack, seed=0)
    return space, describe(space, spaces.Discrete(2), LeafRules(max_entities=most))


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize("feature", FEATURES, ids=str)
def test_a_set_comes_back_as_it_was_given_alone_or_in_a_batch(feature, stack):
    space, spec = sets_of(feature, stack)
    empty = create_empty_array(feature, 0) if stack else ()
    sets = tuple(space.sample(mask=(count, None)) if count else empty for count in (2, 0, 1, 2, 30))
    rows = spec.flatten(sets)["obs"]
    assert rows[:, :, 0].sum(axis=1).tolist() == [2, 0, 1, 2, 30]
    for one, expected in zip(sets, rows, strict=True):
        assert np.array_equal(spec.flatten(one)["obs"], expected)
    np.testing.assert_equal(spec.nest({"obs": rows}), sets)


def test_an_entitys_row_is_a_one_and_then_its_numbers():
    _, spec = sets_of(ENTITY, most=2)
    assert spec.flatten([{"place": [0.5, 0.25], "kind": -1}])["obs"].tolist() == [[1, -1, 0.5, 0.25], [0] * 4]


@pytest.mark.parametrize(("given", "cause"), [
    ([{"kind": 0, "place": [0, 0]}] * 3, "it holds 3, so raise env.max_entities"),
    ([{"kind": 2, "place": [0, 0]}], "an entity holds 2"),
    ([{"kind": 0, "place": [0, 0, 0]}], r"an entity has int64 of shape \(3,\)"),
    ([{"kind": 0}], "there is no key 'place'"),
    (None, "not iterable"),
])  # fmt: skip
@pytest.mark.parametrize("single", [True, False])
def test_a_bad_set_is_refused_with_its_cause(given, cause, single):
    with pytest.raises(ValueError, match=f"^obs should be a set of up to 2 entities.*{cause}"):
        sets_of(ENTITY, most=2)[1].flatten(given, single)


@pytest.mark.parametrize("feature", [spaces.Text(3), spaces.Sequence(spaces.Discrete(2)), spaces.Tuple(())])
def test_entities_that_are_not_arrays_are_refused(feature):
    with pytest.raises(ConfigError, match=r"^obs(\[i\])? is a "):
        sets_of(feature)


def at_random(stepper, recorders=()):
    policies = {name: FunctionPolicy(None, spec) for name, spec in stepper.roster.specs.items()}
    return Rollout(stepper, policies, recorders), dict.fromkeys(policies, (True, 1.0))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(("stack", "masked"), [(False, False), (True, False), (True, True)])
def test_random_picks_in_a_vector_environment_are_of_entities_that_are_there_and_allowed(mode, stack, masked):
    envs = SyncVectorEnv(
        [lambda: Nearest(3, 3, stack, masked=True) if masked else Nearest(stack=stack)] * 3,
        autoreset_mode=mode,
    )
    stepper = stepper_for(envs, {}, Reading(action_masks=True, leaves=LeafRules(picks="shops")))
    stepper.reset(0)
    rollout, exploration = at_random(stepper)
    assert rollout.steps(150, exploration).n_episodes == 30  # The environment asserts the rest.


class Counted(Throttle):
    """Its fuel is the number of the step, in an `info` that it reuses and that a reset spoils."""

    def reset(self, **kwargs):
        obs, _ = super().reset(**kwargs)
        self.kept = getattr(self, "kept", {})
        self.kept.update(fuel=1000, engine={"heat": 1000})
        return obs, self.kept

    def step(self, action):
        *outcome, _ = super().step(action)
        self.kept.update(fuel=self.time, engine={"heat": True} if self.time == 2 else {})
        return *outcome, self.kept


class Copied(gym.Wrapper):
    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, dict(info)


KEYS = ("engine.heat", "fuel", "never")
STEPPERS = {
    f"{mode.name} vector": lambda mode=mode: stepper_for(
        SyncVectorEnv([lambda: Copied(Counted())] * 2, autoreset_mode=mode), {}, Reading(cost_keys=KEYS)
    )
    for mode in AutoresetMode
} | {
    f"singles, at once: {at_once}": lambda at_once=at_once: EnvFactory(
        EnvSettings(id=Counted), cost_keys=KEYS
    ).stepper(2, {}, at_once)
    for at_once in (False, True)
}


@pytest.mark.parametrize("name", STEPPERS)
def test_costs_are_summed_over_an_episode_and_over_the_same_window_as_rewards(name):
    with closing(STEPPERS[name]()) as stepper:
        stepper.reset(0)
        layout = Layout(
            FunctionPolicy(None, stepper.roster.specs["default"]).views, Window(0.5, 2, reward_clip=0.1)
        )
        chunks = []
        rollout, exploration = at_random(stepper, [Recorder({"default": layout}, chunks.append, 1000)])
        stats = rollout.steps(20, exploration, flush=True)
    assert stats.cost_means == {"engine.heat": 1, "fuel": 15, "never": 0}
    assert np.isnan(stats.costs["never"]).all()
    [chunk] = chunks
    steps = layout.read(*chunk.pieces["default"])
    assert steps["cost:fuel"].tolist() == [1 + 1, 2 + 1.5, 3 + 2, 4 + 2.5, 5] * 4
    assert steps["cost:engine.heat"].tolist() == [0.5, 1, 0, 0, 0] * 4


def test_a_team_shares_the_mean_reward_and_cost_and_its_returns_stay_its_agents_own():
    stepper = stepper_for(Relay(), {}, Reading(cooperative=True, cost_keys=["calls"]))
    first = stepper.reset(0).acting
    door = first["scout"]["obs"]
    assert [first["runner"][f"team/{agent}/obs"] for agent in ("scout", "runner")] == [door, 4]
    stepper.step({"scout": [1], "runner": [0]})
    last = stepper.step({"scout": [2], "runner": door})
    assert [(rows["reward"], rows["cost:calls"]) for rows in last.final.values()] == [(1, 0.5)] * 2
    assert last.ended["agent_returns"].tolist() == [[0, 2]]
    assert (last.ended["returns"], last.ended["cost:calls"]) == (1, 1)
    assert [rows["reward"] for rows in last.acting.values()] == [0, 0]


def test_a_games_state_takes_the_place_of_all_observations():
    rows = stepper_for(Balance(has_state=True), {}, Reading(cooperative=True)).reset(0).acting["default"]
    assert [name for name in rows if name.startswith("team/")] == ["team/state"]
    assert rows["team/state"].tolist() == [[rows["obs"].sum()]] * 2
