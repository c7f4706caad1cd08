"""A default follows values and the task, and never which keys were typed."""

import random
import re
from operator import attrgetter

import pytest
from gymnasium import spaces

import apex
from actors.envs.making.factory import EnvFactory
from apex.config.layers import flatten, parse_assignments
from apex.config.load import load
from apex.configure import configure
from apex.datasets.dataset import Dataset
from apex.sweeps import sweep as sweeps
from apex.task.look import Look
from learner.registry import BUILT_IN
from toy_datasets import one_step, write

CASES = [
    *(
        {"env.id": "Pendulum-v1" if name in ("sac", "xqc") else "CartPole-v1", "algo.name": name}
        for name in BUILT_IN
    ),
    {"env.id": "CartPole-v1"},
    {"env.id": "Pendulum-v1", "stop.env_steps": 3000},
    {"env.id": "Pendulum-v1", "algo.name": "sac", "replay.prioritized": True},
    {"env.id": "CartPole-v1", "algo.name": "dqn", "algo.epsilon": 0.1, "eval.episodes": 0},
]
# Here the word is text, or a value that is not the default.
AUTO_MEANS_MORE = {
    *("env.id", "eval.env.id", "eval.metric", "eval.opponent", "data.path", "init.run", "metrics.host"),
    *("algo.encoder", "algo.center_images", "algo.by_part", "env.picks"),
}
CHANGES = [
    {"stop.env_steps": 3000},
    {"stop.env_steps": 50_000},
    {"stop.seconds": 9},
    {"replay.capacity": 6000},
    {"replay.prioritized": True},
    {"algo.hidden": [8]},
    {"env.id": "Pendulum-v1"},
    {"env.id": "CartPole-v1"},
    {"views.frames": 2},
    {"algo.lr": {0: 0.1, 9: 0}},
]


@pytest.fixture
def built(monkeypatch):
    """The environments that have been built."""
    found = []
    real = EnvFactory.stepper
    monkeypatch.setattr(
        EnvFactory, "stepper", lambda envs, *a, **k: found.append(envs.id) or real(envs, *a, **k)
    )
    return found


@pytest.mark.parametrize("given", CASES, ids=str)
def test_typing_a_default_or_auto_changes_nothing(given):
    with Look() as look:
        usual = configure(None, given, look)
        for key, value in flatten(usual.model_dump()).items():
            assert configure(None, given | {key: value}, look) == usual, key
            if key not in given.keys() | AUTO_MEANS_MORE:
                assert configure(None, given | {key: "auto"}, look) == usual, key


def test_typing_a_default_changes_nothing_offline(tmp_path):
    path = write(tmp_path / "set", [one_step([0], 1)], spaces.Box(-1, 1, (1,)), spaces.Discrete(2))
    given = {"data.path": path, "actors.count": 0}
    with Look() as look:
        usual = configure(None, given, look)
        for key, value in flatten(usual.model_dump()).items():
            assert configure(None, given | {key: value}, look) == usual, key


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (1, 96)),
        ({"algo.name": "mdqn", "algo.n_step": 2}, (2, 96)),
        ({"algo.target_every": 5}, (1, 5)),
        ({"algo.by_part": False}, (3, 16)),
    ],
)
def test_an_action_of_three_parts_gets_returns_of_one_step_and_a_slower_target(given, expected):
    algo = apex.load_config(None, {"env.id": "toy_industry:Dials"} | given).algo
    assert (algo.n_step, algo.target_every) == expected


def test_auto_takes_a_presets_value_back():
    assert apex.load_config("cartpole", {"algo.n_step": "auto"}).algo.n_step == 3


def test_a_config_that_is_loaded_again_is_as_if_all_were_given_together():
    rng = random.Random(0)
    for _ in range(40):
        first = {"env.id": rng.choice(["CartPole-v1", "Pendulum-v1"])} | rng.choice(CHANGES)
        second = rng.choice(CHANGES) | rng.choice(CHANGES)
        again = apex.load_config(apex.load_config(None, first), second)
        assert again == apex.load_config(None, first | second), (first, second)


def test_a_shorter_budget_shortens_a_loaded_configs_warm_up():
    config = apex.load_config(None, {"env.id": "Pendulum-v1"})
    assert config.replay.warmup == 5000
    assert apex.load_config(config, {"stop.env_steps": 3000}).replay.warmup == 1000


def test_a_value_that_was_changed_in_a_copy_is_kept():
    config = apex.load_config(None, {"env.id": "Pendulum-v1"})
    changed = config.model_copy(update={"replay": config.replay.model_copy(update={"warmup": 7})})
    assert apex.load_config(changed).replay.warmup == 7


def test_a_users_defaults_see_the_keys_that_were_set():
    class Mine(apex.DQN):
        @classmethod
        def defaults(cls, given):
            return {"learner.batch_size": 7 if "seed" in given else 9}

    given = {"env.id": "CartPole-v1", "algo.name": Mine}
    assert [apex.load_config(None, given | more).learner.batch_size for more in ({"seed": 0}, {})] == [7, 9]


def test_loading_builds_no_environment_and_opens_no_dataset(built, monkeypatch):
    monkeypatch.setattr(Dataset, "__init__", lambda *_: pytest.fail("a dataset was opened"))
    assert load({"env.id": "Pendulum-v1"}, {"data.path": "absent"}).config.algo.name == "auto"
    assert built == []


def test_a_run_builds_its_environment_once_before_it_starts(built, tmp_path, monkeypatch):
    monkeypatch.setattr("apex.run.train.make_plan", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        apex.train(None, {"env.id": "Pendulum-v1"}, out=tmp_path, local=True)
    assert built == ["Pendulum-v1"]


def test_a_sweep_builds_its_environment_once_before_it_starts(built, tmp_path, monkeypatch):
    monkeypatch.setattr(sweeps, "_train_in_turn", lambda jobs, *_: pytest.fail(f"{len(jobs)} jobs"))
    axes = {"algo.gamma": [0.9, 0.99], "seed": list(range(10))}
    with pytest.raises(pytest.fail.Exception, match="20 jobs"):
        sweeps.sweep(None, {"env.id": "Pendulum-v1"}, axes, tmp_path, local=True, address=None)
    assert built == ["Pendulum-v1"]


@pytest.mark.parametrize(("words", "key", "replacement"), [
    ("algo.lr_schedule=linear", "algo.lr", "'algo.lr={0: 0.004, 100%: 0}'"),
    ("algo.lr_schedule=constant", "algo.lr", "algo.lr=0.004"),
    ("algo.scale_obs=false", "algo.normalize_obs", "algo.normalize_obs=raw"),
    ("algo.scale_obs=true algo.normalize_obs=auto", "algo.normalize_obs", "algo.normalize_obs=image_bounds"),
    ("learner.tf32=true", "learner.precision", "learner.precision=tf32"),
    ("learner.cuda_graph=false", "learner.compile", "learner.compile=false"),
])  # fmt: skip
def test_a_retired_key_gets_its_replacement_which_works(words, key, replacement):
    with pytest.raises(
        apex.ConfigError, match=f"no longer a key: remove it, and write {re.escape(replacement)}$"
    ):
        apex.load_config("cartpole", parse_assignments(words.split()))
    given = parse_assignments([replacement.strip("'")])
    value = attrgetter(key)(apex.load_config("cartpole", given))
    assert getattr(value, "points", value) == given[key]
