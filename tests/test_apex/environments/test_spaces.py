"""Every space is learnt from, or refused by name."""

import math
import re
import tempfile

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import apex
from building import planned, reports
from toy_spaces import SPACES, Strict, is_legal, leaves, tiny

ALGORITHMS = ["dqn", "sac", "r2d2", "ppo"]
DISCRETE = ["offset", "no choice", "pair", "grid", "switches", "nested choices", "numbered"]
CONTINUOUS = ["scalar", "uneven", "matrix", "whole", "mixed"]
LEARNING = {
    "dqn": {"algo.lr": 5e-3, "replay.samples_per_insert": 4},
    "r2d2": {"algo.lr": 5e-3, "replay.samples_per_insert": 2},
    "sac": {"algo.lr": 3e-3, "replay.samples_per_insert": 4, "algo.initial_temperature": 0.05},
    "ppo": {"algo.lr": 1e-2, "algo.epochs": 2},
}


def run(settings, out):
    return apex.train(None, settings, out=out, local=True, quiet=True)


def is_solved(settings, out):
    until = {"stop.env_steps": 10_000, "stop.eval_return": 1, "eval.every_steps": 100, "eval.episodes": 32}
    sizes = {"algo.hidden": [32], "actors.envs": 8, "learner.batch_size": 32}
    sizes |= {} if settings["algo.name"] == "ppo" else {"learner.prefetch": 4}
    result = run(settings | LEARNING[settings["algo.name"]] | until | sizes, out)
    return result.reason == "stop.eval_return" and result.updates > 0


def simplest_action(algo):
    return "unit" if algo == "sac" else "bit"


def assert_trains_and_acts_legally(settings, out):
    assert run(settings, out).updates > 0
    assert math.isfinite(reports(out)[-1]["learner_loss"])
    agent, env = apex.load_agent(out), Strict(**settings["env.kwargs"])
    obs, _ = env.reset()
    for explore in (False, True, 1.0):
        assert is_legal(env.action_space, agent.act(obs, reward=0, explore=explore))


@pytest.mark.parametrize(("algo", "action"), [
    *((algo, action) for algo in ("dqn", "r2d2", "ppo") for action in DISCRETE),
    *((algo, action) for algo in ("sac", "ppo") for action in CONTINUOUS),
    ("ppo", "many switches"),
])  # fmt: skip
def test_actions_are_legal_and_of_the_declared_shape_and_dtype(tmp_path, algo, action):
    assert_trains_and_acts_legally(tiny(algo, "Strict", action=action), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "obs", "action"), [
    *((algo, obs, simplest_action(algo)) for algo in ALGORITHMS for obs in ("tuple", "nested", "camera")),
    ("dqn", "offset", "nested choices"),
    ("dqn", "far", "switches"),
    ("dqn", "far grid", "bit"),
    ("r2d2", "booleans", "pair"),
    ("sac", "offset", "mixed"),
    ("ppo", "far", "scalar"),
    ("ppo", "tiny picture", "grid"),
])  # fmt: skip
def test_one_leaf_of_the_observation_is_learnt_from(tmp_path, algo, obs, action):
    assert is_solved(tiny(algo, "Telling", obs=obs, action=action), tmp_path)


@pytest.mark.parametrize(("algo", "obs", "planes"), [
    *((algo, "grey", (1, 40, 40)) for algo in ALGORITHMS),
    *((algo, "planes", (3, 64, 64)) for algo in ALGORITHMS),
    ("dqn", "flat picture", (1, 9, 50)),
    ("dqn", "depth map", (1, 40, 36)),
    ("sac", "tiny picture", (3, 2, 2)),
    ("r2d2", "stacked pictures", (12, 8, 9)),
    ("ppo", "booleans", (4, 10, 10)),
])  # fmt: skip
def test_images_of_any_size_and_layout_are_convolved(tmp_path, algo, obs, planes):
    assert_trains_and_acts_legally(tiny(algo, "Strict", 32, obs=obs, action=simplest_action(algo)), tmp_path)
    policy = apex.load_agent(tmp_path).policy
    assert policy.preprocess.shapes["obs"] == planes
    assert next(weight.shape[1] for weight in policy.parameters() if weight.ndim == 4) == planes[0]


@pytest.mark.parametrize(("env", "pixels"), [
    ({"env.kwargs": {"obs": "grey", "length": 100}}, 40 * 40),
    ({"env.id": "MinAtar/Breakout-v1"}, 10 * 10 * 4),
])  # fmt: skip
def test_replay_takes_little_more_than_a_byte_a_pixel(tmp_path, env, pixels):
    run(tiny("dqn", "Strict", 400) | env | {"replay.capacity": 400, "replay.warmup": 380}, tmp_path)
    assert pixels < reports(tmp_path)[-1]["replay_bytes"] / 400 < 2 * pixels


@pytest.mark.parametrize("algo", ["dqn", "r2d2", "ppo"])
def test_a_mask_that_ends_empty_is_obeyed_and_learnt_under(tmp_path, algo):
    assert is_solved(tiny(algo, "") | {"env.id": "toys:Masked", "algo.gamma": 0.5}, tmp_path)


@pytest.mark.parametrize(
    ("algo", "by_part"), [("dqn", False), ("r2d2", False), ("ppo", False), ("ppo", True)]
)
def test_a_mask_covers_combinations_or_each_part(tmp_path, algo, by_part):
    assert run(tiny(algo, "MaskedPair", by_part=by_part), tmp_path).updates > 0
    assert math.isfinite(reports(tmp_path)[-1]["learner_loss"])


@pytest.mark.parametrize(("algo", "obs", "action", "message"), [
    ("sac", "unit", "unbounded", "infinite bounds; give its Box finite ones"),
    ("ppo", "unit", "half bounded", "infinite bounds"),
    ("auto", "unit", "largest floats", "infinite bounds"),
    ("auto", "unit", "sequence", "action is a Sequence space; wrap it"),
    ("r2d2", "graph", "bit", "obs is a Graph space; wrap it"),
    ("ppo", "mission", "bit", "obs/goal/0 is a Text space; wrap it"),
    ("dqn", "unit", "one of", "action is a OneOf space; wrap it"),
    ("dqn", "unit", "hollow", "action/1 is Dict(), which leaves nothing to choose"),
    ("dqn", "odd keys", "bit", "obs has the key (0, 1)"),
    ("dqn", "clashing keys", "bit", "distinctly named"),
    ("dqn", "vast", "bit", "obs would be 1,000,000 one-hot inputs"),
    ("dqn", "unit", "mixed", "dqn cannot take box actions; use xqc or ppo"),
    ("r2d2", "unit", "unit", "r2d2 cannot take box actions"),
    ("sac", "unit", "switches", "sac cannot take discrete actions; use mdqn or ppo"),
    ("dqn", "unit", "many switches", "1,048,576 outputs; the limit is 65,536: set algo.by_part=true"),
    ("ppo", "unit", "too many switches", "the limit is 2**53"),
    ("dqn", "short mask", "offset", "it needs one entry an action: (3,)"),
    ("ppo", "split mask", "pair", "obs/action_mask should be one flat array"),
    ("dqn", "mask by part", "pair", "not for each combination: set algo.by_part=true"),
    ("ppo", "short mask", "mixed", "cannot apply to actions that mix"),
])  # fmt: skip
def test_a_space_that_cannot_be_taken_is_refused_with_what_to_do(algo, obs, action, message):
    with pytest.raises(apex.ConfigError, match=re.escape(message)):
        planned(
            {"env.id": "toy_spaces:Strict", "env.kwargs": {"obs": obs, "action": action}, "algo.name": algo}
        )


@pytest.mark.parametrize(("obs", "action", "algo"), [
    ("unit", "nested choices", "mdqn"),
    ("unit", "mixed", "xqc"),
    ("unit", "many switches", "mdqn"),
    ("mask by part", "pair", "mdqn"),
])  # fmt: skip
def test_the_default_algorithm_is_one_that_takes_the_spaces(obs, action, algo):
    env = {"id": "toy_spaces:Strict", "kwargs": {"obs": obs, "action": action}}
    assert apex.load_config(None, {"env": env}).algo.name == algo


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "env", "kwargs", "goal"), [
    *[(algo, "Blackjack-v1", {}, -0.15) for algo in ("dqn", "ppo")],  # Random play gets -0.39.
    *[(algo, "FrozenLake-v1", {"is_slippery": False}, 1) for algo in ("dqn", "r2d2", "ppo")],
])  # fmt: skip
def test_toy_text_is_learnt(tmp_path, algo, env, kwargs, goal):
    settings = {"env.id": env, "env.kwargs": kwargs, "algo.name": algo, "stop.eval_return": goal}
    settings |= {"stop.env_steps": 60_000, "eval.episodes": 1000 if goal < 0 else 1}
    assert run(settings, tmp_path).reason == "stop.eval_return"


@st.composite
def boxes(draw, bounded):
    shapes = [(), (1,), (3,), (2, 2)] + ([] if bounded else [(5, 6), (6, 5, 2), (1, 7, 7), (2, 5, 5, 1)])
    dtypes = ["float16", "float32", "float64", "int8", "int64", "uint8", "uint16", "uint64", "bool"]
    shape, dtype = draw(st.sampled_from(shapes)), np.dtype(draw(st.sampled_from(dtypes)))
    low = draw(st.sampled_from({"b": [0], "u": [0, 100]}.get(dtype.kind, [-100, 0, 100])))
    high = low + (1 if dtype.kind == "b" else draw(st.sampled_from([0, 1, 20])))
    if dtype.kind == "f" and not bounded:
        low, high = draw(st.sampled_from([(low, high), (low, np.inf), (-np.inf, np.inf)]))
    return spaces.Box(low, high, shape, dtype.type)


def nested(arrays, most):
    keys = st.sampled_from(["a", "b.c", "é f", "0", "reward", "obs", "note:q"])
    return st.recursive(
        arrays,
        lambda parts: (
            st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
            | st.dictionaries(keys, parts, min_size=1, max_size=3).map(spaces.Dict)
            | st.dictionaries(st.integers(0, 2), parts, min_size=1).map(spaces.Dict)
        ),
        max_leaves=most,
    )


counts, starts = st.integers(1, 3), st.integers(-9, 9)
choices = (
    st.builds(spaces.Discrete, counts, start=starts)
    | st.builds(lambda a, b, start: spaces.MultiDiscrete([a, b], start=[start, 0]), counts, counts, starts)
    | st.sampled_from([1, 2, [1, 2]]).map(spaces.MultiBinary)
)
with_a_box = st.tuples(nested(choices | boxes(True), 2), boxes(True)).map(spaces.Tuple) | nested(
    boxes(True), 3
)
ACTIONS = {"dqn": nested(choices, 3), "r2d2": nested(choices, 3), "sac": with_a_box}


@pytest.mark.parametrize("algo", ALGORITHMS)
@given(data=st.data())
@settings(max_examples=15)
@pytest.mark.slow
def test_random_nested_spaces_pass_through_collection_replay_an_update_and_a_checkpoint(algo, data):
    SPACES["drawn obs"] = observations = data.draw(nested(choices | boxes(False), 5))
    SPACES["drawn action"] = data.draw(ACTIONS.get(algo, ACTIONS["dqn"] | with_a_box))
    views = data.draw(st.sampled_from([{}, {"frames": 2, "last_actions": 1}]))
    names = {"obs": "drawn obs", "action": "drawn action"}
    with tempfile.TemporaryDirectory() as out:
        assert_trains_and_acts_legally(tiny(algo, "Strict", 32, **names) | {"views": views}, out)
        agent = apex.load_agent(out)

    for player in (agent, None):
        env, buffer = Strict(**names), apex.ReplayBuffer(10)
        apex.Collector(gym.vector.SyncVectorEnv([lambda env=env: env]), player, buffer).collect(n_episode=1)
        episode = buffer.episode(0)
        for stored, first in ((episode.obs, 0), (episode.next_obs, 1)):
            for step, shown in enumerate(env.shown[first : first + 3]):
                pairs = zip(leaves(observations, stored), leaves(observations, shown), strict=True)
                for (leaf, column), (_, value) in pairs:
                    assert column.dtype == leaf.dtype
                    assert np.array_equal(column[step], value)
