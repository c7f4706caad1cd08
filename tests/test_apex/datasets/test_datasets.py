"""Reading a dataset: what replay gets from it, and what is refused."""

import json
import re
import sys
import warnings

import gymnasium as gym
import h5py
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from typer.testing import CliRunner

import apex
from actors.envs.reading.spaces import describe
from actors.recording.recorder import Recorder
from apex.checkpoint.resumption import stored_config
from apex.cli.main import app
from apex.config import yaml_text
from apex.datasets.rows import recorded_rows
from building import ROOT, planned
from learner.networks.actions import ActionDecoder
from replay_service.data.views import Views
from toy_datasets import counted, one_step, write
from toy_spaces import SPACES

OFFLINE = {"actors.count": 0, "algo.hidden": [4], "algo.gamma": 0.5, "algo.n_step": 2}
ONLINE = {"env.id": "toys:Counting", "algo.hidden": [4]}
UNIT = spaces.Box(-1, 1, (1,))


def layouts(plan):
    return plan.cores.shards[0].tables[-1].layouts


def windows(plan, chunks):
    layout = layouts(plan)["default"]
    read = [layout.read(*chunk.pieces["default"]) for chunk in chunks]
    return {name: np.concatenate([part[name] for part in read]) for name in read[0]}


def all_chunks(plan, items):
    return [chunk for shard in range(len(plan.capacities)) for chunk in plan.recordings.chunks(shard, items)]


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_episodes_become_n_step_transitions_that_bootstrap_unless_terminated(tmp_path, data_format):
    if data_format == "arrow":
        pytest.importorskip("pyarrow")
    path = write(tmp_path / "set", [counted(0), counted(1, 2, terminates=False)], data_format=data_format)
    plan = planned(OFFLINE | {"data.path": path, "replay.shards": 2})
    found = windows(plan, all_chunks(plan, 2))
    assert found["now:obs"][:, 1:].tolist() == [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1]]
    assert found["next:obs"][:, 2].tolist() == [2, 3, 3, 2, 2]
    assert found["action"].tolist() == [0, 1, 0, 0, 1]
    assert found["reward"].tolist() == [1 + 2 / 2, 2 + 4 / 2, 4, 1 + 2 / 2, 2]
    assert found["discount"].tolist() == [0.25, 0, 0, 0.25, 0.5]
    assert [plan.recordings.steps(shard) for shard in (0, 1)] == [2, 3]
    assert plan.recordings.mean_return == (7 + 3) / 2


@pytest.mark.parametrize("settings", [
    {"views": {"frames": 3, "last_actions": 2, "last_rewards": 2}},
    {"algo.name": "r2d2", "algo.length": 4, "algo.burn_in": 2, "algo.overlap": 1, "views.frames": 2},
], ids=["views", "sequences"])  # fmt: skip
def test_however_it_is_cut_a_dataset_gives_the_windows_that_a_worker_would(tmp_path, settings):
    episodes = [counted(0, 23), counted(1, 1), counted(2, 7, terminates=False)]
    plan = planned(OFFLINE | settings | {"data.path": write(tmp_path / "set", episodes), "replay.shards": 3})
    live = []
    recorder = Recorder(layouts(plan), live.append, 1000)
    for number, episode in enumerate(episodes):
        recorder.add({"default": recorded_rows(layouts(plan)["default"].views, episode, number)})
    recorder.cut(flush=True)
    found = windows(plan, all_chunks(plan, 2))
    assert not found.pop("state", np.zeros(1)).any()
    np.testing.assert_equal(found, windows(plan, live))
    for shard in range(3):
        sizes = [(chunk.items, chunk.steps) for chunk in plan.recordings.chunks(shard, 2)]
        assert max(items for items, _ in sizes) == 2
        assert sum(steps for _, steps in sizes) == plan.recordings.steps(shard)


@pytest.mark.parametrize(("space", "taken", "stored"), [
    ("offset", 1, 2),
    ("pair", [2, 1], 5),
    ("uneven", [0.1, 200, 3], [1, -0.5, 0]),
    ("whole", [-2, 2], [-1, 0.6]),
])  # fmt: skip
def test_an_environments_action_is_stored_as_the_policys(space, taken, stored):
    rows = recorded_rows(Views(describe(UNIT, SPACES[space])), one_step([0], taken), 0)
    np.testing.assert_allclose(rows["action"][0], stored, atol=1e-6)


@pytest.mark.parametrize("space", ["grid", "switches", "scalar", "nested choices", "mixed"])
def test_the_stored_action_decodes_to_the_one_that_was_taken(space):
    spec = describe(UNIT, SPACES[space])
    batched = gym.vector.utils.batch_space(SPACES[space], 20)
    batched.seed(0)
    taken = batched.sample()
    episode = counted(0, 20, observations=np.zeros((21, 1)), actions=taken)
    decoded = ActionDecoder(spec).on_arrays(recorded_rows(Views(spec), episode, 0)["action"][:-1])
    np.testing.assert_allclose(
        spec.flatten_action(spec.nest_action(decoded)), spec.flatten_action(taken), atol=1e-5
    )


def test_pictures_that_minari_stored_as_jpeg_are_decoded(tmp_path):
    episode = counted(0, observations=np.full((4, 40, 40), 100, np.uint8))
    path = write(tmp_path / "set", [episode], spaces.Box(0, 255, (40, 40), np.uint8), jpeg_encoding=True)
    plan = planned(OFFLINE | {"data.path": path})
    np.testing.assert_allclose(
        windows(plan, all_chunks(plan, 9))["now:obs"], np.full((3, 40, 40), 100), atol=1
    )


def refusal(path, settings=ONLINE):
    with pytest.raises(apex.ConfigError) as caught:
        planned(settings | {"data.path": path})
    assert str(caught.value).startswith("data.path")
    return str(caught.value)


@pytest.mark.parametrize(("change", "said"), [
    ({"rewards": np.array([0, np.nan, 0])}, "rewards is nan at step 1"),
    ({"observations": np.full((4, 3), 1e39)}, "observations is 1e+39 at step 0"),
    ({"observations": np.zeros((3, 3))}, "observations should have shape (4, 3), not (3, 3)"),
    ({"actions": np.array([0, 0, 2])}, "actions holds 2 at step 2, outside its bounds, 0 to 1"),
    ({"actions": np.array([0, 0.5, 1])}, "actions holds 0.5 at step 1, which is no whole number"),
    ({"actions": ["a", "b", "c"]}, "actions should hold numbers"),
    ({"terminations": np.array([False, True, False])}, "terminations is set at step 1"),
    ({"truncations": np.array([True, False, False])}, "truncations is set at step 0"),
])  # fmt: skip
def test_a_bad_episode_is_refused_by_its_number_and_field(tmp_path, change, said):
    path = write(tmp_path / "set", [counted(0), counted(1, **change)])
    assert f"in episode 1, {said}" in refusal(path)


def test_a_continuous_action_may_pass_its_bound_only_by_rounding(tmp_path):
    episodes = [one_step([0], [1 + 1e-7]), one_step([0], [1.001])]
    said = refusal(write(tmp_path / "set", episodes, UNIT, UNIT), OFFLINE)
    assert "in episode 1, actions holds 1.001 at step 0, outside its bounds, -1 to 1" in said


def test_masks_come_from_infos_and_an_action_that_one_forbids_is_refused(tmp_path):
    def masked(mask):
        return counted(0, 1, infos={"action_mask": np.array([mask, [0, 1]], np.int8)})

    plan = planned(OFFLINE | {"data.path": write(tmp_path / "good", [masked([1, 0])])})
    assert windows(plan, all_chunks(plan, 9))["next:obs/action_mask"].tolist() == [[0, 1]]
    said = refusal(write(tmp_path / "bad", [masked([0, 1])]), OFFLINE)
    assert "episode 0, actions holds one that the action mask forbids, at step 0" in said
    assert said.endswith("set env.action_masks=false")
    assert (
        planned(OFFLINE | {"data.path": tmp_path / "bad", "env.action_masks": False}).recordings.steps(0) == 1
    )


def test_a_dataset_without_the_environments_masks_gets_a_warning(tmp_path):
    path = write(tmp_path / "set", [one_step([0], 3)], UNIT, spaces.Discrete(4))
    with pytest.warns(UserWarning, match="has no infos/action_mask"):
        plan = planned({"env.id": "toy_habits:MaskInInfo", "data.path": path})
    assert windows(plan, all_chunks(plan, 9))["now:obs/action_mask"].tolist() == [[1, 1, 1, 1]]


def test_other_spaces_are_refused(tmp_path):
    said = refusal(write(tmp_path / "obs", [one_step([0], 0)], UNIT))
    assert (
        "observations is box float32 of shape (1,), and in the environment box float32 of shape (3,)" in said
    )
    said = refusal(write(tmp_path / "actions", [counted(0)], action_space=spaces.Discrete(3)))
    assert "actions is discrete int64 of shape () from [0.0] to [2.0]" in said


def test_minari_forgets_the_type_of_a_discrete_space_and_that_is_no_other_space(tmp_path, monkeypatch):
    narrow = spaces.Discrete(3, start=1, dtype=np.int32)
    monkeypatch.setitem(SPACES, "narrow", narrow)
    path = write(tmp_path / "set", [one_step(2, 3)], narrow, narrow)
    strict = {"env.id": "toy_spaces:Strict", "env.kwargs": {"obs": "narrow", "action": "narrow"}}
    plan = planned(ONLINE | strict | {"data.path": path})
    found = windows(plan, all_chunks(plan, 9))
    assert (found["now:obs"].tolist(), found["now:obs"].dtype, found["action"].tolist()) == (
        [2],
        "int32",
        [2],
    )


def with_metadata(path, **changes):
    file = path / "data/metadata.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return path


def test_missing_empty_and_cut_off_datasets_are_refused(tmp_path, monkeypatch):
    def two(name):
        return write(tmp_path / name, [counted(0), counted(1)])

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert "it does not exist" in refusal(tmp_path / "nothing")
    assert "it has no data/metadata.json" in refusal(tmp_path)
    assert "minari download group/absent-v0" in refusal("group/absent-v0")
    assert "is empty" in refusal(write(tmp_path / "empty", []))
    assert "total_steps=7, and up to episode 1 there are 6" in refusal(with_metadata(two("a"), total_steps=7))
    assert "episode 2 cannot be read" in refusal(with_metadata(two("b"), total_episodes=3))
    file = two("c") / "data/main_data.hdf5"
    file.write_bytes(file.read_bytes()[:3000])
    assert "cut off: episode 0 cannot be read" in refusal(tmp_path / "c")
    (two("d") / "data/metadata.json").write_text('{"total')
    assert "cannot be opened" in refusal(tmp_path / "d")
    with h5py.File(two("e") / "data/main_data.hdf5", "a") as opened:
        del opened["episode_1/rewards"]
    assert re.search("episode 1 cannot be read.*rewards", refusal(tmp_path / "e"))


def test_more_than_fits_in_memory_is_refused_from_the_metadata(tmp_path):
    path = with_metadata(write(tmp_path / "set", [counted(0)]), total_steps=10**13)
    assert re.search(r"needs [\d,.]+ GiB.*is over 90%", refusal(path))


def test_without_minari_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    assert "needs the `data` extra" in refusal(tmp_path)


@pytest.mark.parametrize("command", [["train", "--out", "run"], ["config"]])
def test_the_command_exits_with_2_and_leaves_no_run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "set", [counted(0, rewards=np.full(3, np.inf))])
    done = CliRunner().invoke(app, [*command, "toys:Counting", "data.path=set"])
    assert (done.exit_code, "episode 0, rewards is inf" in done.output) == (2, True)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("settings", "said"), [
    (ONLINE | {"algo.name": "ppo"}, "data.path cannot go with algo.name=ppo"),
    (ONLINE | {"env.id": "toy_games:Cues"}, "data.path cannot go with toy_games:Cues, which is a game"),
    (ONLINE | {"connectors": ["numpy:abs"]}, "data.path cannot go with connectors"),
    (ONLINE | {"data.share": 1}, "data.share=1 leaves no live step"),
    (ONLINE | {"data.share": 0.001}, "data.share=0.001 leaves no recorded step"),
    (ONLINE | {"data.path": None, "data.share": 0.2}, "data.share has no effect with data.path=null"),
    (ONLINE | {"data.path": None, "algo.imitation": 1}, "algo.imitation has no effect with data.path=null"),
    (ONLINE | {"data.path": None, "actors.count": 0}, "0 needs data.path"),
    ({}, "env.id is missing, and the dataset"),
    (OFFLINE | {"eval.episodes": 3}, "eval.episodes=3 needs an environment"),
    (OFFLINE | {"stop.eval_return": 3}, "stop.eval_return has no effect with eval.episodes=0"),
    (OFFLINE | {"env.kwargs.length": 3}, "env.kwargs has no effect with env.id=null"),
    (OFFLINE | {"stop.env_steps": 9}, "stop.env_steps has no effect with actors.count=0"),
    (OFFLINE | {"replay.capacity": 9}, "replay.capacity has no effect with actors.count=0"),
    (OFFLINE | {"data.share": 0.5}, "data.share has no effect with actors.count=0"),
    (OFFLINE | {"replay.hindsight": 0.5}, "replay.hindsight has no effect with actors.count=0"),
    (OFFLINE | {"algo.epsilon": 0.1}, "algo.epsilon has no effect with actors.count=0"),
])  # fmt: skip
def test_settings_that_cannot_apply_are_refused_by_name(tmp_path, settings, said):
    with pytest.raises(apex.ConfigError, match=re.escape(said)):
        planned({"data.path": write(tmp_path / "set", [counted(0)])} | settings)


def test_an_offline_run_whose_environment_is_not_installed_is_told_how_to_do_without(tmp_path):
    path = write(tmp_path / "set", [counted(0)], env_spec=EnvSpec("Absent-v0", "absent:Simulator"))
    with pytest.raises(apex.ConfigError, match=r"(?s)No module named 'absent'.*set eval\.episodes=0"):
        planned(OFFLINE | {"data.path": path, "env.id": "absent:Simulator"})
    with pytest.raises(apex.ConfigError, match=r"(?s)first step.*'absent'.*set eval\.episodes=0"):
        planned(OFFLINE | {"data.path": path, "env.id": lambda: __import__("absent")})
    assert planned(OFFLINE | {"data.path": path, "eval.episodes": 0}).cores.evaluator is None


def test_offline_runs_imitate_and_stop_on_updates_unless_told_otherwise(tmp_path):
    path = write(tmp_path / "set", [counted(0)])
    offline = {"data.path": path, "actors.count": 0}
    config = apex.load_config("cartpole", offline)
    assert (config.algo.imitation, config.stop.updates, config.stop.env_steps) == (1, 50_000, None)
    assert apex.load_config(None, config.to_dict()) == config
    config = apex.load_config(None, offline | {"algo.imitation": 0, "stop.seconds": 5})
    assert (config.algo.imitation, config.stop.updates, config.eval.episodes) == (0, None, 0)
    assert apex.load_config("cartpole", {"data.path": path}).algo.imitation == 0


def test_imitation_that_was_turned_off_stays_off_when_an_override_goes_offline(tmp_path):
    given = ONLINE | {"data.path": str(write(tmp_path / "set", [counted(0)])), "algo.imitation": 0}
    (tmp_path / "mine.yaml").write_text(yaml_text.dump(given))
    for source in apex.load_config(None, given), tmp_path / "mine.yaml":
        assert apex.load_config(source, {"actors.count": 0}).algo.imitation == 0


def test_a_saved_config_that_is_taken_offline_imitates_unless_told_otherwise(tmp_path):
    path = write(tmp_path / "set", [counted(0)])
    saved = apex.load_config(None, ONLINE | {"data.path": path}).to_dict()
    assert saved["algo"]["imitation"] == 0
    assert stored_config(saved, {"actors.count": 0}).algo.imitation == 1
    without = stored_config(saved, {"actors.count": 0, "algo.imitation": 0})
    assert stored_config(without.to_dict(), {"actors.count": 0}).algo.imitation == 0
    saved["algo"]["imitation"] = 0.3
    assert stored_config(saved, {"actors.count": 0}).algo.imitation == 0.3


@pytest.mark.parametrize("episodes", [0, 1])
@pytest.mark.parametrize("name", ["dqn", "mdqn", "r2d2", "sac", "xqc"])
def test_any_saved_config_can_be_taken_offline_and_back(name, episodes):
    given = ONLINE | {"algo.name": name, "eval.episodes": episodes, "data.path": "set"}
    given |= {"stop.env_steps": 200_000, "stop.eval_return": 9 if episodes else None}
    online = apex.load_config(None, given)
    offline = stored_config(online.to_dict(), {"actors.count": 0})
    assert (offline.stop.updates, offline.stop.env_steps) == (50_000, None)
    assert stored_config(offline.to_dict()) == offline
    back = {"actors.count": "auto", "stop.env_steps": 200_000, "stop.updates": None, "algo.imitation": 0}
    assert stored_config(offline.to_dict(), back).to_dict() == online.to_dict()


class Replacing(apex.DQN):
    def update(self, batch):
        return None, {}


class Extending(apex.DQN):
    def update(self, batch):
        return super().update(batch)


def test_an_update_that_leaves_out_the_inherited_pull_gets_a_warning(tmp_path):
    offline = OFFLINE | {"data.path": write(tmp_path / "set", [counted(0)])}
    with pytest.warns(UserWarning, match="algo.imitation=1 seems to have no effect"):
        planned(offline | {"algo.name": Replacing})
    with warnings.catch_warnings(action="error", category=UserWarning):
        planned(offline | {"algo.name": Replacing, "algo.imitation": 0})
        planned(offline | {"algo.name": Extending})


def test_a_users_algorithm_without_a_pull_gets_a_warning_offline(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    path = write(tmp_path / "set", [counted(0)])
    with pytest.warns(UserWarning, match="has no algo.imitation"):
        planned(OFFLINE | {"data.path": path, "algo.name": "own_algorithm:SoftQ"})


def test_a_dataset_is_found_by_its_id_and_names_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = gym.wrappers.ClipReward(gym.make("Pendulum-v1", g=5.0, max_episode_steps=7), -1, 0)
    episodes = [one_step([1, 0, 0], [2.0])]
    write(tmp_path / "group/swing-v0", episodes, env.observation_space, env.action_space, env_spec=env.spec)
    config = planned({"data.path": "group/swing-v0", "env.kwargs.g": 6.0}, "demonstrations").config
    assert (config.env.id, config.env.kwargs) == ("Pendulum-v1", {"g": 6.0, "max_episode_steps": 7})
    assert [path.rpartition(":")[2] for entry in config.env.wrappers for path in entry] == ["ClipReward"]
    assert config.data.path == "group/swing-v0"
