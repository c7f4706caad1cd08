"""The names of Stable-Baselines3 and RLlib lead to ours."""

import re

import pytest

import apex
from apex.config.descriptions import all_settings, describe
from apex.config.other_names import OURS
from building import ROOT


@pytest.mark.parametrize(("algorithm", "key", "hint"), [
    ("dqn", "algo.learning_rate", "algo.lr?"),
    ("dqn", "learning_rate", "algo.lr?"),
    ("dqn", "algo.buffer_size", "replay.capacity?"),
    ("dqn", "replay.buffer_size", "replay.capacity?"),
    ("dqn", "algo.policy_kwargs.net_arch", "algo.hidden?"),
    ("dqn", "algo.n_steps", "algo.n_step?"),
    ("ppo", "algo.n_steps", "algo.rollout?"),
    ("ppo", "algo.ent_coef", "algo.entropy_weight?"),
    ("sac", "algo.ent_coef", "algo.temperature?"),
    ("sac", "ent_coef", "algo.entropy_weight or algo.temperature?"),
    ("dqn", "algo.clip_range", "algo.clip? That needs another algo.name."),
    ("dqn", "train_freq", "replay.samples_per_insert? Its value has another form: see docs/switching.md."),
])  # fmt: skip
def test_their_name_leads_to_ours(algorithm, key, hint):
    with pytest.raises(apex.ConfigError) as refusal:
        apex.load_config(None, {"env.id": "CartPole-v1", "algo.name": algorithm, key: 1})
    assert str(refusal.value) == f"unknown key {key}. Did you mean {hint}"


def test_help_knows_their_names_too():
    with pytest.raises(apex.ConfigError, match=r"Did you mean algo\.lr\?"):
        describe(["learning_rate"])


def test_the_table_agrees_with_the_manual_and_names_keys_that_exist():
    keys = {setting.key for setting in all_settings()}
    assert {key for ours in OURS.values() for key in ours} <= keys
    page = (ROOT / "docs/switching.md").read_text().partition("\n## Settings")[2].partition("\n## ")[0]
    rows = re.findall(r"^\|(.*)\|([^|]*`[^|]*)\|$", page, re.M)
    assert len(rows) > 25
    for theirs, ours in rows:
        named = set(re.findall(r"`([\w.]+)`", ours))
        if " times " in theirs:
            theirs = theirs.partition("|")[2]
        for name in re.findall(r"`(\w+)`", re.sub(r", in `\w+`", "", theirs)):
            same_name = {key for key in keys if key.rpartition(".")[2] == name}
            assert named & set(OURS.get(name, same_name)), name


def test_a_name_that_has_no_key_here_is_not_led_to_one_that_looks_alike():
    with pytest.raises(apex.ConfigError, match=r"^unknown key algo.target_kl. apex-rl has nothing like it"):
        apex.load_config("cartpole", {"algo.target_kl": 0.1})


@pytest.mark.parametrize("value", [[1e-3, 1e-4], [[0, 1e-3], [1000, 1e-4]], lambda left: left, "lin_0.001"])
@pytest.mark.parametrize("key", ["algo.lr", "algo.epsilon", "replay.beta"])
def test_their_forms_of_a_schedule_lead_to_ours(key, value):
    with pytest.raises(apex.ConfigError, match=rf"{key}: .*as in {{0: 0.5, .*changing.md#schedules"):
        apex.load_config("cartpole", {"replay.prioritized": True, key: value})


@pytest.mark.parametrize(("text", "library", "pair"), [
    ("Maze-v0:\n  n_timesteps: !!float 7e4\n", "the RL Zoo", "n_timesteps: stop.env_steps"),
    ("default:\n  policy: CnnPolicy\n  n_envs: 3\n", "the RL Zoo", "n_envs: actors.envs"),
    ("policy: MlpPolicy\nbuffer_size: 900\n", "the RL Zoo", "buffer_size: replay.capacity"),
    ("a:\n  env: A-v0\n  run: PPO\n  config: {grad_clip: 3}\n", "RLlib", "grad_clip: algo.max_grad_norm"),
    ("env: Maze-v0\nframework: torch\nnum_workers: 3\n", "RLlib", "num_workers: actors.count"),
])  # fmt: skip
def test_their_files_lead_to_the_guide(tmp_path, text, library, pair):
    (path := tmp_path / "theirs.yml").write_text(text)
    with pytest.raises(apex.ConfigError, match=rf"(?s)a config of {library}.*docs/switching.md.*{pair}"):
        apex.load_config(path)
