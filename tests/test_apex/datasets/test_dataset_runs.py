"""Runs that learn from a dataset: beside live steps, and offline."""

import shutil
import signal
import warnings
from concurrent.futures import Future

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from matplotlib.figure import Figure
from typer.testing import CliRunner

import apex
from apex.cli.main import app
from apex.datasets.rows import recorded_rows
from apex.metrics.counters import Counters
from apex.runtime.inline import InlineCore, InlineRuntime
from apex_plumbing.links import Lost
from building import reports, saved_arrays, scrape, summary
from processes import APEX, eventually, hosts, started
from replay_service.storage.shard import Shard
from toy_datasets import MARK, counted, one_step, write
from toy_goals import Walk
from toy_spaces import Strict

SMALL = {"algo.hidden": [8], "learner.batch_size": 12, "learner.prefetch": 2, "learner.compile": False}
ONLINE = SMALL | {"env.id": "toys:Counting", "actors.envs": 4, "eval.episodes": 0, "stop.env_steps": 200}
ONLINE |= {"replay.warmup": 40, "replay.capacity": 60, "replay.samples_per_insert": 3}
OFFLINE = SMALL | {"actors.count": 0, "stop.updates": 41}
UNIT = spaces.Box(-1, 1, (1,))


@pytest.fixture
def path(tmp_path):
    """Ten steps."""
    return write(tmp_path / "set", [counted(0, 7), counted(1, 3, terminates=False)])


def train(path, settings, name="run", **options):
    given = settings | {"data.path": path}
    return apex.train(None, given, out=path.with_name(name), local=True, quiet=True, **options)


def spy_on(monkeypatch, algorithm):
    batches = []
    update = algorithm.update
    monkeypatch.setattr(algorithm, "update", lambda self, batch: batches.append(batch) or update(self, batch))
    return batches


def test_a_share_of_each_batch_is_recorded_and_the_dataset_lies_beside_replay(path, monkeypatch):
    batches = spy_on(monkeypatch, apex.DQN)
    result = train(path, ONLINE | {"data.share": 0.25, "replay.shards": 2, "algo.normalize_obs": False})
    assert (result.env_steps, result.updates, result.steps_lost) == (200, (200 - 40) * 3 // 12, 0)
    for batch in batches:
        assert batch.recorded.tolist() == (batch.obs["obs"][:, 0] == MARK).tolist()
        assert (batch.recorded.sum(), batch.parts) == (3, (12,))
    last = reports(result.out)[-1]
    assert (last["replay_live_steps_stored"], last["replay_steps_stored"]) == (60, 70)
    assert (last["replay_recorded_share"], last["replay_recorded_steps_evicted"]) == (0.25, 0)
    series = scrape(result.out)
    assert [series["apex_replay_recorded_steps_stored", "default", shard] for shard in "01"] == [5, 5]


def test_hindsight_starts_with_the_live_steps_and_leaves_the_dataset_alone(tmp_path):
    places = {name: np.zeros((4, 1), np.float32) for name in Walk.observation_space}
    path = write(
        tmp_path / "set", [counted(0, observations=places)], Walk.observation_space, Walk.action_space
    )
    run = train(path, OFFLINE | {"env.id": "toy_goals:Walk", "eval.episodes": 1, "stop.updates": 2}).out
    assert reports(run)[-1]["replay_steps_stored"] == 3
    online = {"actors.count": 1, "replay.capacity": 1000, "stop.env_steps": 80, "stop.updates": None}
    result = apex.resume(run, ONLINE | online | {"env.id": "toy_goals:Walk"}, local=True, quiet=True)
    last = reports(result.out)[-1]
    stored = [last[f"replay_{origin}_steps_stored"] for origin in ("live", "relabelled", "recorded")]
    assert (stored, last["replay_recorded_share"]) == ([80, 320, 3], 0.5)
    assert result.updates == 2 + (80 - 40) * 3 // 12


def test_a_run_without_a_dataset_marks_nothing_as_recorded(tmp_path, monkeypatch):
    batches = spy_on(monkeypatch, apex.DQN)
    apex.train(None, ONLINE | {"stop.env_steps": 60}, out=tmp_path, local=True, quiet=True)
    assert {batch.recorded for batch in batches} == {None}


def test_each_kind_of_draw_has_its_recorded_share(tmp_path, monkeypatch):
    batches = spy_on(monkeypatch, apex.SAC)
    env = {"env.id": "toys:Steady", "env.kwargs": {"truncates": True, "continuous": True}}
    path = write(tmp_path / "set", [one_step([0], [0.5])], UNIT, UNIT)
    train(path, ONLINE | env | {"algo.name": "sac", "algo.priority": "la3p", "replay.shards": 2})
    assert {batch.parts for batch in batches} == {(4, 4, 4)}
    assert {tuple(batch.recorded.tolist()) for batch in batches} == {(False, False, True, True) * 3}
    assert {action for batch in batches for action in batch.action[batch.recorded, 0].tolist()} == {0.5}


def test_sequences_take_a_dataset_too(path):
    sequences = {"algo.name": "r2d2", "algo.lstm": 2, "algo.length": 4, "algo.burn_in": 1}
    last = reports(train(path, ONLINE | sequences).out)[-1]
    assert last["replay_recorded_steps_stored"] == 10
    assert 0.3 < last["replay_recorded_share"] < 0.7


@pytest.mark.parametrize("settings", [{"algo.name": "dqn", "replay.warmup": 8}, {"algo.name": "ppo"}])
def test_a_run_with_workers_stops_after_exactly_so_many_updates(tmp_path, settings):
    given = {"env.id": "toys:Counting", "algo.hidden": [4], "eval.episodes": 1, "stop.updates": 3}
    given |= {"learner.batch_size": 64, "actors.envs": 1}
    result = apex.train(None, given | settings, out=tmp_path, local=True, quiet=True)
    assert (result.reason, result.updates, result.eval_return) == ("stop.updates", 3, 15)


def test_an_offline_run_needs_no_environment_repeats_and_resumes(path, monkeypatch):
    result = train(path, OFFLINE)
    assert (result.reason, result.env_steps, result.updates) == ("stop.updates", 0, 41)
    assert (result.eval_return, reports(result.out)[-1]["replay_recorded_share"]) == (None, 1)
    monkeypatch.chdir(path.parent)
    again = apex.train(None, OFFLINE | {"data.path": "set"}, out="again", local=True, quiet=True)
    assert saved_arrays(again.out) == saved_arrays(result.out)

    monkeypatch.chdir(path)
    assert apex.resume("../again", {"stop.updates": 50}, local=True, quiet=True).updates == 50
    last = reports("../again")[-1]
    assert (last["replay_recorded_steps_stored"], last["replay_recorded_steps_added"]) == (10, 10)
    with pytest.raises(apex.ConfigError, match=r"env\.id is missing"):
        apex.evaluate("../again")
    assert apex.evaluate("../again", {"env.id": "toys:Counting"})["return_mean"] == 15

    online = {"env.id": "toys:Counting", "actors.count": 1, "replay.warmup": 16, "stop.updates": 60}
    result = apex.resume("../again", online, local=True, quiet=True)
    assert (result.updates, result.env_steps > 16) == (60, True)


def test_an_offline_resume_misses_no_replay_and_blames_a_dataset_with_other_spaces(path, capsys):
    run = train(path, OFFLINE | {"stop.updates": 2}).out
    apex.resume(run, {"stop.updates": 4}, local=True)
    said = capsys.readouterr().err
    assert ("the dataset's 10 steps, read again" in said, "not restored" in said) == (True, False)
    other = write(path.with_name("other"), [one_step([0], 1)], UNIT)
    with pytest.raises(apex.ConfigError, match=r"^data\.path: the agents or spaces of .*other are not"):
        apex.resume(run, {"data.path": other}, local=True)


def test_an_agent_that_learnt_from_minaris_own_collector_goes_on_in_its_environment(tmp_path, monkeypatch):
    """The keys of both spaces are out of alphabetical order, at two depths."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "my sets"))
    kwargs = {"obs": "nested", "action": "nested choices"}
    with warnings.catch_warnings(action="ignore"):
        collector = minari.DataCollector(Strict(**kwargs))
        collector.reset(seed=0)
        for _ in range(3):
            collector.step(collector.action_space.sample())
        collector.create_dataset("strict-v0")
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = OFFLINE | {"data.path": "~/my sets/strict-v0", "stop.updates": 2}
    run = apex.train(None, settings, out=tmp_path / "run", local=True, quiet=True).out
    env = {"env.id": "toy_spaces:Strict", "env.kwargs": kwargs, "eval.episodes": 1}
    assert apex.evaluate(run, env)["return_mean"] == 3
    assert apex.resume(run, env | {"stop.updates": 3}, local=True, quiet=True).eval_return == 3


def test_offline_updates_count_as_steps_for_evaluations_and_schedules(path):
    settings = {"env.id": "toys:Counting", "eval.every_steps": 16, "eval.episodes": 1}
    lines = reports(train(path, OFFLINE | settings | {"algo.lr": {0: 0.041, "100%": 0}}).out)
    evaluated = sorted({line["eval_updates"] for line in lines if "eval_updates" in line})
    assert [updates // 16 for updates in evaluated[:2]] + evaluated[2:] == [1, 2, 41]
    assert lines[-1]["learner_lr"] == pytest.approx(0.002, abs=0.0021)


def test_a_sweep_the_status_and_the_plot_of_offline_runs_go_by_updates(path, monkeypatch):
    def said(*words):
        done = CliRunner().invoke(app, words)
        assert done.exit_code == 0, done.output
        return done.output

    monkeypatch.chdir(path.parent)
    words = ["toys:Counting", "data.path=set", "actors.count=0", "stop.updates=3", "eval.episodes=1"]
    assert "3 updates in" in said("sweep", *words, "--over", "seed=[0]", "--out", "runs", "--local")
    names = [line[:12].strip() for line in said("status", "runs/seed=0").splitlines()]
    assert names[2:9] == ["eval", "loss", "device", "time", "updates", "updates/s", "restarts"]
    figures, save = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda *args, **more: figures.append(args[0]) or save(*args, **more)
    )
    said("plot", "runs", "--out", "runs.png")
    axes = figures[0].axes[0]
    assert (axes.get_xlabel(), axes.lines[0].get_xydata().tolist()) == ("updates", [[3, 15]])


def test_an_offline_run_builds_no_environment_unless_it_evaluates(path):
    result = train(path, OFFLINE | {"env.id": "absent:Simulator", "eval.episodes": 0, "stop.updates": 1})
    assert result.updates == 1


@pytest.mark.parametrize("name", ["dqn", "mdqn", "r2d2", "sac", "xqc"])
def test_offline_learning_takes_the_recorded_actions_and_no_untried_one(tmp_path, name):
    """Both recorded actions lose, so an untried one, valued near zero, would look best."""
    settings = {"algo.name": name, "algo.hidden": [16], "algo.lr": 0.01, "stop.updates": 200}
    space, taken = spaces.Discrete(3, start=5), [6, 7]
    if name in ("sac", "xqc"):
        space, taken = spaces.Box(10, 20, (1,)), [[12.0], [18.0]]
        settings["algo.imitation"] = 10
    path = write(tmp_path / "set", [one_step([-1], taken[0], -1), one_step([1], taken[1], -1)], UNIT, space)
    result = train(path, OFFLINE | settings)
    chosen = apex.load_agent(result.out).act(np.array([[-1], [1]], np.float32))
    np.testing.assert_allclose(chosen, taken, atol=0.5)


def test_one_signal_stops_the_check_of_a_dataset_and_leaves_no_run(path, monkeypatch):
    read = []

    def interrupted(views, episode, number):
        read.append(number)
        signal.raise_signal(signal.SIGTERM)
        return recorded_rows(views, episode, number)

    monkeypatch.setattr("apex.datasets.recordings.recorded_rows", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(path, OFFLINE)
    assert (read, path.with_name("run").exists()) == ([0], False)


class Dead:
    def __getattr__(self, method):
        raise Lost("its process died")


@pytest.fixture
def shards(monkeypatch):
    """Every shard that is started."""
    cores = []
    spawn = InlineRuntime.spawn

    def spawning(runtime, role, index):
        core = spawn(runtime, role, index)
        cores.extend([core] * (role == "shard"))
        return core

    monkeypatch.setattr(InlineRuntime, "spawn", spawning)
    monkeypatch.setattr("apex.run.loop._POLL_SECONDS", 0)
    return cores


def after_ten_updates(monkeypatch, action):
    trained = Counters.trained
    waiting = [action]

    def training(counters, progress):
        trained(counters, progress)
        if counters.updates >= 10 and waiting:
            waiting.pop()()

    monkeypatch.setattr(Counters, "trained", training)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("settings", [ONLINE, OFFLINE], ids=["online", "offline"])
def test_a_lost_shards_part_comes_back_and_is_not_counted_as_lost(path, shards, monkeypatch, settings, count):
    after_ten_updates(monkeypatch, lambda: setattr(shards[0], "core", Dead()))
    result = train(path, settings | {"replay.shards": count})
    last = reports(result.out)[-1]
    assert (len(shards), result.updates > 20) == (count + 1, True)
    assert (last["replay_recorded_steps_stored"], last["replay_recorded_steps_evicted"]) == (10, 10 // count)
    assert result.steps_lost <= 60 // count * bool(result.env_steps)


def test_a_dataset_that_has_gone_when_a_shard_needs_it_ends_the_run_saved(path, shards, monkeypatch):
    after_ten_updates(monkeypatch, lambda: (setattr(shards[0], "core", Dead()), shutil.rmtree(path)))
    with pytest.raises(apex.RunError, match=r"shard 0 cannot be given its part of the dataset: data\.path"):
        train(path, OFFLINE)
    assert summary(path.with_name("run"))["updates"] >= 10
    assert saved_arrays(path.with_name("run"))


def test_a_chunk_whose_answer_is_lost_is_stored_once(path, monkeypatch):
    call = InlineCore.call
    sent = []

    def losing_answers(core, method, *args):
        answer = call(core, method, *args)
        if method == "add" and (sent.append(args) or len(sent) % 2):
            (answer := Future()).set_exception(Lost("no answer"))
        return answer

    monkeypatch.setattr(InlineCore, "call", losing_answers)
    monkeypatch.setattr("apex.run.loading._MOST_ITEMS", 4)
    last = reports(train(path, OFFLINE).out)[-1]
    assert (len(sent), last["replay_recorded_steps_added"], last["restarts"]) == (6, 10, 0)


def test_shards_that_keep_dying_of_the_dataset_end_the_run(path, monkeypatch):
    monkeypatch.setattr(Shard, "add", lambda shard, table, chunk: chunk.chunk_id.number > 1 and Dead().add)
    monkeypatch.setattr("apex.run.loading._MOST_ITEMS", 4)
    # Each has lived long enough to count anew.
    monkeypatch.setattr("apex.runtime.fleet._RECOVERY_SECONDS", 0)
    with pytest.raises(apex.RunError, match=r"shard 0 failed 3 times in a row .* data\.path"):
        train(path, OFFLINE | {"faults.restarts": 2})


def test_checkpoints_hold_live_steps_and_a_resume_reads_the_dataset_again(path):
    result = train(path, ONLINE | {"checkpoint.replay": True})
    other = write(path.with_name("other"), [counted(0, 4)])
    apex.resume(result.out, {"data.path": other, "replay.shards": 2}, local=True, quiet=True)
    last = reports(result.out)[-1]
    assert (last["replay_live_steps_stored"], last["replay_recorded_steps_stored"]) == (60, 4)
    assert last["replay_steps_added"] - last["replay_steps_evicted"] == 64


@pytest.mark.slow
def test_the_preset_on_ray_survives_a_lost_shard_and_resumes(tmp_path):
    env = gym.make("CartPole-v1")
    episodes = [counted(number, 50, observations=np.zeros((51, 4), np.float32)) for number in range(4)]
    write(tmp_path / "set", episodes, env.observation_space, env.action_space, env_spec=env.spec)
    folder = tmp_path / "run"
    words = ["demonstrations", "data.path=set", "replay.shards=2", "actors.count=1", "eval.episodes=0"]
    words += ["stop.env_steps=null", "stop.seconds=200", "learner.compile=false", "--out", "run"]

    def is_whole(updates, restarts):
        last = reports(folder)[-1]
        is_there = (last["replay_recorded_steps_stored"], last["restarts"]) == (200, restarts)
        return is_there and last["updates"] > updates

    with started([APEX, "train", *words], tmp_path) as run:
        eventually(lambda: is_whole(0, 0))
        hosts(run, "shard")[0].kill()
        eventually(lambda: is_whole(0, 1) and reports(folder)[-1]["replay_recorded_steps_evicted"] == 100)
        updates = reports(folder)[-1]["updates"]
        eventually(lambda: is_whole(updates + 100, 1))
        run.terminate()
        assert run.wait(120) == 143
    updates = summary(folder)["updates"] + 100
    with started([APEX, "resume", "run", "actors.count=0", f"stop.updates={updates}"], tmp_path) as run:
        assert run.wait(200) == 0
    assert is_whole(updates - 1, 1)
    assert summary(folder)["updates"] == updates
