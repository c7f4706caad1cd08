import json
import re
from collections import OrderedDict

import pytest
from ruamel.yaml import YAML

import apex
from apex import presets
from apex.config import yaml_text
from apex.config.decide import DEFAULT_STEPS
from apex.config.layers import parse_assignments
from building import planned

CLEAN = "env:\n  id: CartPole-v1\nalgo:\n  lr: 0.0001\nreplay:\n  capacity: 1000000\n  prioritized: false\n"


def load(source, *words):
    return apex.load_config(source, parse_assignments(words))


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        (tmp_path / "c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "c.yaml"

    return saved


@pytest.mark.parametrize("content", [
    CLEAN.replace("0.0001", "1e-4").replace("1000000", "1e6"),
    *(CLEAN.replace("1000000", word) for word in ("1_000_000", '"1e6"', "1.0E+6", "1000000.0")),
    CLEAN.replace("algo:", "  wrappers:\n  kwargs:\n  # - none\nconnectors:\nalgo:"),
    CLEAN.replace("  lr: 0.0001", "  <<: &shared {lr: 0.0001}"),
    json.dumps(yaml_text.parse(CLEAN, "text")),
    *(CLEAN.replace("false", word) for word in ("False", "no", "off", '"false"')),
    CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    CLEAN.encode("utf-16"),
    "---\n" + CLEAN.replace("algo:\n  lr", "algo.lr") + "stop:\n",
])  # fmt: skip
def test_a_file_as_people_save_it_gives_the_clean_files_config(saved, content):
    assert load(saved(content)) == load(saved(CLEAN))


@pytest.mark.parametrize(("content", "message"), [
    (CLEAN + "  capacity: 5\n", "line 8: .*duplicate key \"capacity\""),
    (CLEAN + "algo.lr: 0.1\n", "algo.lr is given twice"),
    (CLEAN.replace("  lr", "\tlr"), "line 4: .*tabs"),
    ("", "env.id is missing"),
    ("- a\n", "key: value"),
    (CLEAN.encode() + "# caf\xe9\n".encode("cp1252"), "UTF-8, near line 8"),
    ("env.kwargs" + ".a" * 30 + ": 1", "nested over the limit"),
    ("seed: !!python/object/apply:os.getcwd []", "line 1: .*python/object"),
    ("seed: " + "[" * 5000, "line 1: .*depth"),
    ("#" * 70_000, "64 KiB"),
    ("0: &0 [x]\n" + "".join(f"{i + 1}: &{i + 1} [*{i}, *{i}, *{i}]\n" for i in range(15)), "aliases"),
    ("0: &0 {x: 1}\n" + "".join(f"{i + 1}: &{i + 1} {{<<: [*{i}, *{i}]}}\n" for i in range(40)), "aliases"),
    (f"a: &a {'x' * 30_000}\nb: [{'*a,' * 10_000}]", "64 KiB, aliases included"),
    ("seed: &a [*a]", "nested"),
    ("seed:\xa01\n" + CLEAN, "line 2: .*non-breaking space"),
    ("seed: !!bool maybe", "cannot build: 'maybe'"),
    (CLEAN + "---\nseed: 1\n", "line 8: expected a single document"),
    (CLEAN.replace("lr", "rate"), "c.yaml, line 4: unknown key algo.rate"),
    (CLEAN.replace("0.0001", "1,5"), "c.yaml, line 4: algo.lr: should be a valid number"),
    (CLEAN.replace("1000000", "1M").replace("\n", "\r\n"), "c.yaml, line 6: replay.capacity: should be"),
    (CLEAN + "  alpha: 0.5\n", "c.yaml, line 8: replay.alpha has no effect"),
    (CLEAN + "alpha: 0.5\n", "c.yaml, line 8: unknown key alpha. Did you mean replay.alpha"),
    (CLEAN.replace("CartPole", "Cartpole"), "c.yaml, line 2: env.id: "),
], ids=lambda value: str(value)[-20:])  # fmt: skip
def test_a_bad_file_is_refused_with_its_cause(saved, content, message):
    with pytest.raises(apex.ConfigError, match=message):
        load(saved(content))


@pytest.mark.parametrize(("words", "message"), [
    ("replay.prioritised=false", "Did you mean replay.prioritized?"),
    ("algo.gama=0.9", "Did you mean algo.gamma?"),
    ("lr=0.1", "Did you mean algo.lr?"),
    ("algo.batch_size=8", "Did you mean learner.batch_size?"),
    ("views.frame=2", "Did you mean views.frames?"),
    ("replay=3", "is a section"),
    ("seed", "KEY=VALUE"),
    ("algo.gamma=2", "algo.gamma: should be less than or equal to 1"),
    ("algo.lr=.nan", "algo.lr"),
    ("algo.hidden=64", "algo.hidden: should be a list"),
    ("algo.hidden=[64,0]", "algo.hidden: should be greater than 0"),
    ("actors.count=0", "actors.count: should be a whole number above 0, or auto"),
    ("actors.count=true", "actors.count: is not a switch"),
    ("views.frames=0", "views.frames: the number of rows"),
    ("views.own=toys:flipped", "decorate toys:flipped"),
    ("connectors=[toys:absent]", "connectors: cannot import"),
    ("algo.encoder=toys:flipped", "algo.encoder: toys:flipped should be a torch module"),
    ("algo.name=ddpg", "algo.name: should be dqn"),
    ("algo.name=sac", "sac cannot take discrete actions"),
    ("algo.tau=0.1", "it belongs to sac"),
    ("algo.name=r2d2 algo.overlap=99", "algo.overlap (99) should be below"),
    ("replay.prioritized=false replay.alpha=0.5", "replay.alpha has no effect with replay.prioritized=false"),
    ("metrics.host=localhost", "metrics.host has no effect with metrics.port=null"),
    ("eval.episodes=0 stop.eval_return=5", "stop.eval_return has no effect with eval.episodes=0"),
    ("env.id=Pendulum-v1 algo.name=sac algo.priority=lap replay.beta=0.5", "with algo.priority=lap"),
    ("env.id=Pendulum-v1 algo.name=sac algo.priority=td replay.prioritized=no", "priority has no effect"),
    ("env.wrappers=[gymnasium.wrappers]", "is not a wrapper"),
    ("connectors=[toys:stacked_text]", "connectors: toys:stacked_text failed"),
    ("env.id=FrozenLake-v1 algo.normalize_obs=true", "algo.normalize_obs has no effect"),
    ("env.id=CartPol-v1", "CartPole"),
    ("env.id=nowhere:Env", "No module named 'nowhere'"),
    ("env.kwargs.colour=red", "colour"),
    ("env.id=toys:stacked_text", "obs is a Text space"),
    ("algo.name=ppo replay.prioritized=true", "replay.prioritized has no effect with algo.name=ppo"),
    ("algo.name=ppo replay.capacity=5000", "replay.capacity has no effect with algo.name=ppo"),
    ("algo.name=ppo replay.samples_per_insert=4", "replay.samples_per_insert has no effect"),
    ("algo.name=ppo replay.sampling=synchronized", "replay.sampling has no effect"),
    ("algo.name=ppo algo.n_step=2", "algo.n_step has no effect"),
    ("algo.name=ppo algo.length=4", "algo.length has no effect with algo.lstm=null"),
    ("algo.name=ppo algo.initial_std=1", "algo.initial_std has no effect"),
    ("algo.name=ppo learner.batch_size=8", "only 24 may be queued"),
    ("learner.device=cpu learner.precision=tf32", "learner.precision has no effect"),
    ("agents.policies.agent=mine", "agents.policies has no effect"),
    ("replay.capacity=1e13", "steps would fit"),
    ("replay.warmup=1e5 replay.capacity=10", "could never start"),
])  # fmt: skip
def test_a_bad_setting_is_refused_by_name_before_anything_starts(words, message):
    with pytest.raises(apex.ConfigError, match=re.escape(message)):
        planned(parse_assignments(words.split()), "cartpole")


def test_quoted_numbers_and_any_text_come_back_from_a_saved_config(saved):
    more = "views: {frames: '2', last_rewards: 1e1}\nenv.kwargs: {é: Даге 害, n: '2'}"
    config = load(saved(CLEAN + more), "algo.name=dqn")
    assert (config.views, config.env.kwargs) == (
        {"frames": 2, "last_rewards": 10},
        {"é": "Даге 害", "n": "2"},
    )
    assert load(saved(yaml_text.dump(config.to_dict()))) == config


def test_the_file_is_blamed_only_for_what_it_set(saved, tmp_path):
    path = saved(CLEAN + "views:\n  frames: 0\n")
    with pytest.raises(apex.ConfigError, match=r"^algo\.lr: should be greater than 0"):
        load(path, "algo.lr=0")
    with pytest.raises(apex.ConfigError, match=r"c\.yaml, line 9: views\.frames: the number of rows"):
        apex.train(path, out=tmp_path / "run", local=True)


def test_a_later_switch_drops_an_earlier_layers_dependent_keys(saved):
    path = saved("env.id: CartPole-v1\nalgo: {name: r2d2, burn_in: 2, lr: 0.5}\nreplay.alpha: 0.3\n")
    data = load(path, "replay.prioritized=off", "algo.name=dqn").to_dict()
    assert not {"alpha", "beta"} & set(data["replay"])
    assert ("burn_in" in data["algo"], data["algo"]["lr"], data["views"]) == (False, 0.5, {})


def test_the_algorithm_follows_the_action_space_and_brings_its_defaults():
    assert load(None, "env.id=CartPole-v1").algo.name == "mdqn"
    assert load(None, "env.id=Pendulum-v1").algo.name == "xqc"
    assert load("pendulum", "algo.priority=td").replay.prioritized
    assert load("cartpole-memory", "views.last_actions=null", "views.frames=2").views == {"frames": 2}


def test_the_default_budget_applies_only_without_any_stop():
    assert load("cartpole", "stop.env_steps=null").stop.env_steps is None
    assert load("cartpole", "stop.env_steps=null", "stop.eval_return=null").stop.env_steps == DEFAULT_STEPS


@pytest.mark.parametrize("preset", presets.paths())
def test_a_resolved_preset_is_accepted_back_unchanged(saved, preset):
    needed = ["data.path=lessons-v0", "env.id=CartPole-v1"] if preset == "demonstrations" else []
    config = load(preset, *needed)
    text = yaml_text.dump(config.to_dict())
    assert "count: auto" in text
    assert load(saved(text)) == load(config) == config


def test_a_config_made_by_hand_and_nested_overrides():
    config = apex.load_config(apex.Config(env={"id": "Pendulum-v1"}, seed=3), {"algo": {"tau": 0.5}})
    assert (config.seed, config.algo.name, config.algo.tau) == (3, "xqc", 0.5)


def test_yes_and_no_under_env_kwargs_get_a_warning():
    with pytest.warns(UserWarning, match="env.kwargs.is_slippery is the text 'no'"):
        load("cartpole", "env.kwargs.is_slippery=no")


def test_a_tuple_among_arguments_comes_back_as_one_and_is_a_list_to_other_programs(tmp_path):
    arguments = {"goal": (3, 3), "walls": [(0, 1), [2, (3,)]], "none": (), "sizes": [4, 4]}
    env = {"id": "toys:Counting", "kwargs": arguments, "wrappers": [{"a:B": arguments}]}
    config = apex.load_config(None, {"env": env, "algo.name": "dqn"})
    (path := tmp_path / "config.yaml").write_text(yaml_text.dump(config.to_dict()))
    assert apex.load_config(path).env == config.env
    assert YAML(typ="safe").load(path)["env"]["kwargs"]["goal"] == [3, 3]


def test_what_a_saved_config_would_not_give_back_is_said_before_training():
    def with_maze(maze):
        return planned({"env.id": "toy_spaces:Configured", "env.kwargs.config": {"length": 3, "maze": maze}})

    assert with_maze([[0] * 90] * 90)
    with pytest.warns(UserWarning, match=r"env.kwargs.config is saved as YAML.*ordereddict"):
        with_maze(OrderedDict(rows=1))
    with pytest.raises(apex.ConfigError, match="as it would be saved, is over the limit"):
        with_maze([[0] * 143] * 143)
    assert with_maze([[0] * 200] * 200)  # So large a value is kept as a Python object.
