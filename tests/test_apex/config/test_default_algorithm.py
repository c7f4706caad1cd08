"""What a config with no `algo.name` gets."""

import shutil

import pytest
from gymnasium import spaces

import apex
from apex.checkpoint.resumption import stored_config
from apex.config.layers import parse_assignments
from apex_plumbing.schedule import Schedule
from building import ROOT, reports, saved_arrays
from toy_datasets import one_step, write

RELEASE = ROOT / "tests/released/0.1.0"
FALLING = Schedule({0: 2e-3, "100%": 0})
BOX = "env.id=Pendulum-v1"
DISCRETE = "env.id=CartPole-v1"
BRIEF = "stop.env_steps=1040 eval.episodes=1 eval.max_steps=5"

# Each row is laid over `BRIEF`, and names the algorithm that it gets.
DISCRETE_CONFIGS = [
    ("algo.double=false", "mdqn"),
    ("algo.dueling=false algo.target_every=1 algo.layer_norm=false algo.hidden=[]", "mdqn"),
    ("algo.epsilon=0.1 actors.envs=1", "mdqn"),
    ("algo.epsilon_spread=0 algo.gamma=1 algo.n_step=1", "mdqn"),
    ("algo.lr=0.01 algo.max_grad_norm=1 algo.reward_clip=0.5", "mdqn"),
    ("algo.normalize_obs=raw views.frames=2 connectors=[toys:flipped]", "mdqn"),
    ("replay.prioritized=false replay.capacity=1000 learner.batch_size=1", "mdqn"),
    ("replay.alpha=1 replay.beta=1 replay.shards=2 actors.count=2", "mdqn"),
    ("stop.env_steps=null stop.seconds=0.5 replay.warmup=0", "mdqn"),
    ("stop.env_steps=null stop.eval_return=1 eval.every_steps=1200", "mdqn"),
]
BOX_CONFIGS = [
    ("", "xqc"),
    ("algo.gamma=1 algo.n_step=5 algo.tau=1 algo.target_entropy=-3 algo.hidden=[]", "xqc"),
    ("algo.gamma=0 algo.lr=0.01 algo.max_grad_norm=1 algo.reward_clip=0.5", "xqc"),
    ("algo.normalize_obs=raw algo.encoder=toys:Blind views.last_actions=1", "xqc"),
    ("learner.batch_size=1 replay.samples_per_insert=0.5 learner.prefetch=1", "xqc"),
    ("replay.prioritized=true replay.alpha=1 replay.shards=2 actors.count=2", "xqc"),
    ("replay.capacity=1000 stop.env_steps=null stop.eval_return=-1e6 eval.every_steps=1040", "xqc"),
    ("replay.warmup=0 stop.env_steps=40 actors.envs=1", "xqc"),
    ("algo.initial_temperature=1 algo.layer_norm=false", "xqc"),
]
CONFIGS = [*((DISCRETE, *row) for row in DISCRETE_CONFIGS), *((BOX, *row) for row in BOX_CONFIGS)]


def settings(*lines):
    return {key: value for line in lines for key, value in parse_assignments(line.split()).items()}


def load(*lines):
    return apex.load_config(None, settings(*lines))


def run(out, *lines):
    return apex.train(None, settings(BRIEF, *lines), out=out, local=True, quiet=True)


def algorithm_of(result):
    return apex.load_config(result.out / "config.yaml").algo.name


@pytest.mark.slow
@pytest.mark.parametrize(("env", "words", "expected"), CONFIGS)
def test_the_default_algorithm_trains_under_other_settings(tmp_path, env, words, expected):
    result = run(tmp_path, env, words)
    assert (result.status, algorithm_of(result)) == ("finished", expected)
    assert result.updates > 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "words", ["algo.layer_norm=true", "algo.scale_rewards=true", "algo.initial_temperature=1"]
)
def test_no_key_chooses_the_algorithm(words):
    assert load(BOX, words).algo.name == "xqc"


@pytest.mark.parametrize(
    "words", ["algo.priority=td", "algo.priority_floor=2", "algo.temperature=0.1", "algo.scale_rewards=false"]
)
def test_what_only_sac_takes_leads_to_its_name(words):
    with pytest.raises(apex.ConfigError, match=r"algo\.name=sac"):
        load(BOX, words)
    assert load(BOX, words, "algo.name=sac replay.prioritized=true").algo.name == "sac"


@pytest.mark.parametrize(("words", "warmup"), [
    ("", 5000),
    ("stop.env_steps=20000 replay.capacity=auto", 5000),
    ("stop.env_steps=10000", 2500),
    ("stop.env_steps=9996", 2499),
    ("replay.capacity='2e3'", 1000),
    ("stop.env_steps=3000 replay.warmup=2000", 2000),
])  # fmt: skip
def test_xqc_warms_up_briefly_in_a_short_run_or_a_small_replay(words, warmup):
    assert load(BOX, words).replay.warmup == warmup


@pytest.mark.parametrize("name", ["auto", "xqc"])
@pytest.mark.parametrize(("words", "expected"), [
    (BOX, (2, FALLING)),  # One dimension.
    ("env.id=Walker2d-v5", (2, FALLING)),  # Six.
    (f"{BOX} algo.lr=0.01", (2, 0.01)),
    (f"{BOX} stop.env_steps=5000", (2, Schedule({0: 2e-3, "100%": 1.5e-3}))),
    (f"{BOX} stop.seconds=60", (2, 2e-3)),
    (f"{BOX} algo.n_step=5", (5, FALLING)),
])  # fmt: skip
def test_xqc_has_one_set_of_defaults_for_any_body(name, words, expected):
    algo = load(f"algo.name={name}", words).algo
    assert (algo.n_step, algo.lr) == expected


@pytest.mark.parametrize("given", [{}, {"algo.lr": {0: 1e-3, 500: 1e-4}}])
def test_a_stored_xqc_config_opens_without_its_environment(given):
    stored = apex.load_config(None, {"env.id": "Walker2d-v5"} | given).to_dict()
    stored["env"]["id"] = "NotInstalled-v0"
    assert stored_config(stored).algo.n_step == 2


@pytest.mark.parametrize(("words", "lr"), [
    ("", FALLING),
    ("stop.env_steps=20000", FALLING),
    ("stop.env_steps=5000", Schedule({0: 2e-3, "100%": 1.5e-3})),
    ("stop.seconds=9", 2e-3),
    ("algo.lr=0.01", 0.01),
])  # fmt: skip
def test_mdqns_falling_rate_gives_way(words, lr):
    assert load(DISCRETE, words).algo.lr == lr


def test_a_resume_with_more_steps_learns_on_after_the_rate_has_fallen_to_zero(tmp_path):
    given = settings(BRIEF, DISCRETE, "checkpoint.replay=true") | {"algo.lr": {0: 2e-3, "100%": 0}}
    apex.train(None, given, out=tmp_path, local=True, quiet=True)
    before = saved_arrays(tmp_path)
    apex.resume(tmp_path, {"stop.env_steps": 1400}, local=True, quiet=True)
    assert saved_arrays(tmp_path) != before
    assert reports(tmp_path)[-1]["env_steps"] == 1400


@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_a_stored_run_keeps_its_algorithm_even_under_auto(tmp_path, name):
    stored = shutil.copytree(RELEASE / "stored" / name, tmp_path / name)
    assert algorithm_of(apex.resume(stored, {"algo.name": "auto"}, local=True, quiet=True)) == name


class OwnSAC(apex.SAC):
    pass


@pytest.mark.parametrize(("env", "name", "expected"), [
    (DISCRETE, "dqn", "dqn"),
    (DISCRETE, "mdqn", "mdqn"),
    (BOX, "sac", "sac"),
    (BOX, "xqc", "xqc"),
    (BOX, OwnSAC, "sac"),
])  # fmt: skip
def test_a_warm_start_takes_the_algorithm_of_its_source(tmp_path, env, name, expected):
    given = settings(BRIEF, env, "stop.env_steps=16 replay.capacity=1000")
    source = apex.train(None, given | {"algo.name": name}, out=tmp_path / "old", local=True, quiet=True)
    new = apex.train(None, given | {"init.run": source.out}, out=tmp_path / "new", local=True, quiet=True)
    assert algorithm_of(new) == expected


@pytest.mark.parametrize(("space", "action", "offline", "online"), [
    (spaces.Discrete(2), 1, "dqn", "mdqn"),
    (spaces.Box(-1, 1, (1,)), [0.5], "sac", "xqc"),
])  # fmt: skip
def test_only_an_offline_run_keeps_the_classic_algorithm_with_a_dataset(
    tmp_path, space, action, offline, online
):
    path = write(tmp_path / "set", [one_step([0], action)], spaces.Box(-1, 1, (1,)), space)
    assert load(f"data.path={path} actors.count=0").algo.name == offline
    env = {"id": "toys:Steady", "kwargs": {"truncates": True, "continuous": online == "xqc"}}
    assert apex.load_config("demonstrations", {"data.path": path, "env": env}).algo.name == online


def test_a_source_that_cannot_be_read_chooses_nothing(tmp_path):
    with pytest.raises(apex.ConfigError, match=r"^init\.run: .*absent does not exist"):
        load(BOX, f"init.run={tmp_path / 'absent'}")
    (tmp_path / "manifest.json").write_text("[]")
    with pytest.raises(apex.ConfigError, match=r"^init\.run: .*manifest\.json is damaged"):
        load(BOX, f"init.run={tmp_path}")
