"""What a simulator may send, the spaces as plain data, and the rows that wait in a worker."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import apex
from actors.envs.reading.spaces import describe
from actors.outside.backlog import Backlog
from actors.outside.messages import BadMessage, MessageReader
from actors.outside.spaces import space_from, spec_of, written_spaces
from actors.settings import EnvSettings, OutsideSettings
from building import planned, row
from simulators import SPACES

BOX = {"type": "Box", "shape": [2]}
MIXED = {
    "type": "Dict",
    "spaces": {
        "place": BOX,
        "pair": {
            "type": "Tuple",
            "spaces": [{"type": "Discrete", "n": 3, "start": 1}, {"type": "MultiBinary", "n": 2}],
        },
        "boxes": {
            "type": "Sequence",
            "space": {"type": "Box", "shape": [1], "low": 0, "high": 255, "dtype": "uint8"},
        },
    },
}
GOOD = {"obs": {"place": [0.5, 1], "pair": [3, [0, 1]], "boxes": [[7], [9]]}, "reward": 1, "action": [1, 2]}


def reader(observation=BOX, action={"type": "Discrete", "n": 3}):  # noqa: B006
    return MessageReader(
        spec_of(OutsideSettings(observation=observation, action=action), EnvSettings(id=None)), True
    )


@pytest.mark.parametrize(("text", "error"), [
    ("{", "no JSON"),
    ("[1]", "is an object"),
    (b"{}", "binary"),
    ('{"reward": 1}', "obs is missing"),
    ('{"obs": [0, 0]}', "reward is missing"),
    ('{"obs": [0, 0], "reward": 0, "done": true}', "unknown key 'done'"),
    ('{"obs": [0], "reward": 0}', r"shape \(2,\)"),
    ('{"obs": ["0", "1"], "reward": 0}', "only numbers"),
    ('{"obs": [0, null], "reward": 0}', "only numbers"),
    ('{"obs": [0, NaN], "reward": 0}', "not finite"),
    ('{"obs": [0, 1e39], "reward": 0}', "not finite"),
    ('{"obs": [0, 0], "reward": 1e999}', "reward should be one finite number"),
    ('{"obs": [0, 0], "reward": 0, "terminated": "false"}', "true or false"),
    ('{"obs": [0, 0], "reward": 0, "info": 3}', "info should be an object"),
    ('{"obs": [0, 0], "reward": 0, "mask": [1, 0]}', "should have 3"),
    ('{"obs": [0, 0], "reward": 0, "action": 3}', "outside its space"),
    ('{"obs": [0, 0], "reward": 0, "action": 0.5}', "outside its space"),
    pytest.param('{"obs": ' + "[" * 100_000, "nested over the limit of 32", id="deep"),
])  # fmt: skip
def test_a_bad_message_is_refused_with_its_cause(text, error):
    with pytest.raises(BadMessage, match=error):
        reader().read(text, is_first=False)


def test_brackets_in_text_are_no_nesting():
    message = {"obs": [0, 0], "info": {"note": '"' + "[" * 99}}
    assert reader().read(json.dumps(message), is_first=True).info == message["info"]


def test_nested_spaces_masks_by_part_and_corrections_are_read():
    text = json.dumps(GOOD | {"mask": [[0, 1], [1, 0, 1]], "terminated": True, "truncated": True})
    message = reader(MIXED, {"type": "MultiDiscrete", "nvec": [2, 3]}).read(text, is_first=False)
    assert (message.action, message.terminated, message.truncated) == (5, True, False)
    assert message.obs["obs/action_mask"].tolist() == [[0, 0, 0, 1, 0, 1]]
    assert message.obs["obs/boxes"][0, :3].tolist() == [[1, 7], [1, 9], [0, 0]]
    throttle = reader(action={"type": "Box", "low": [0], "high": [4]})
    assert throttle.read('{"obs": [0, 0], "reward": 0, "action": [3]}', False).action.tolist() == [0.5]


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.just(10**400)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=6,
)
PLACES = ["obs", "reward", "terminated", "truncated", "info", "mask", "action", "place", "pair", "boxes"]
FUZZED = reader(MIXED, {"type": "MultiDiscrete", "nvec": [2, 3]})


@settings(max_examples=500)
@given(st.sampled_from(PLACES), VALUES)
def test_whatever_is_sent_is_refused_or_fit_for_replay(place, value):
    sent = GOOD | ({"obs": GOOD["obs"] | {place: value}} if place in GOOD["obs"] else {place: value})
    try:
        message = FUZZED.read(json.dumps(sent), is_first=False)
    except BadMessage:
        return
    assert all(np.isfinite(values).all() for values in (*message.obs.values(), message.reward))
    assert [values.shape for values in message.obs.values()] == [(1, 64, 2), (1,), (1, 2), (1, 2), (1, 6)]
    assert message.action in (None, *range(6))


def test_written_spaces_read_back_as_the_same_spaces():
    observation = spaces.Dict(
        a=spaces.Box(np.float32([0, -np.inf]), np.float32([1, np.inf])),
        b=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 5])]),
        c=spaces.Sequence(spaces.Box(0, 255, (2,), np.uint8)),
    )
    text = json.dumps(written_spaces(describe(observation, spaces.Discrete(4))), allow_nan=False)
    assert [space_from(written, "") for written in json.loads(text).values()] == [
        observation,
        spaces.Discrete(4),
    ]


@pytest.mark.parametrize(("change", "message"), [
    ({"outside.address": "8765"}, "should be HOST:PORT"),
    ({"outside.address": None}, "env.id is missing"),
    ({"outside.action": None}, "needs the spaces"),
    ({"outside.action": {"type": "discrete", "n": 2}}, "Its type is one of Box, Discrete"),
    ({"outside.action": {"type": "Discrete", "size": 2}}, "outside.action is no Discrete space"),
    ({"outside.observation": {"type": "Box", "shape": [10**6, 10**6]}}, "the limit is 4,194,304"),
    ({"env.id": "CartPole-v1"}, "outside.observation has no effect with env.id"),
    ({"actors.envs": 64}, "actors.envs has no effect with outside.address"),
    ({"eval.seed": 1}, "eval.seed has no effect"),
    ({"algo.name": "ppo", "algo.max_lag": 0}, "cannot go with outside.address"),
])  # fmt: skip
def test_settings_that_cannot_work_are_refused_by_name(change, message):
    with pytest.raises(apex.ConfigError, match=message):
        planned({"outside.address": "127.0.0.1:8765"} | SPACES | change)


def test_a_full_backlog_counts_what_it_drops_and_no_episode_spans_the_gap():
    backlog, dropped, rows = Backlog(limit=2), 0, []
    for step in range(9):
        dropped += backlog.add(row(step, step, reward=1, end="terminated" if step == 8 else None))
        if step in (5, 8):
            rows += backlog.take(100)[0]
    seen = [(each["obs"].item(), each["step"].item(), each["truncated"].item()) for each in rows]
    assert seen == [(0, 0, 0), (1, 1, 0), (2, 2, 0), (3, 3, 1), (6, 0, 0), (7, 1, 0), (8, 2, 0)]
    assert (dropped, backlog.steps) == (3, 0)
