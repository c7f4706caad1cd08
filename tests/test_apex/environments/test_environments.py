"""What environments really do, and the check before any worker starts."""

import json
import os
import pickle
import re
import signal
import sys
import time

import numpy as np
import pytest
from typer.testing import CliRunner

import apex
from actors.worker import CollectRequest
from apex.alarm import alarm
from apex.checkpoint.folder import Saved
from apex.cli.main import app
from building import cores, planned, reports, summary
from processes import APEX, finished, started
from toy_spaces import tiny

ALGORITHMS = ["dqn", "sac", "r2d2", "ppo"]
OLD_API = "follows the old Gym API. Under the Gymnasium API"


def run(settings, out):
    return apex.train(None, settings, out=out, local=True, quiet=True)


def giving(algo, field, value, at):
    return tiny(algo, "Giving", field=field, value=value, at=at, action="unit" if algo == "sac" else "bit")


def command(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


@pytest.mark.parametrize(("algo", "field", "value", "score"), [
    *((algo, "reward", "array", 6) for algo in ALGORITHMS),
    *(("dqn", "reward", value, 6) for value in ("matrix", "list", "no axes")),
    ("dqn", "terminated", "true in an array", 2),
    ("dqn", "truncated", "true in an array", 2),
    ("dqn", "obs", "loose types", 5),
])  # fmt: skip
def test_a_value_in_another_type_is_taken_for_what_it_means(tmp_path, algo, field, value, score):
    assert run(giving(algo, field, value, at=2), tmp_path).eval_return == score


@pytest.mark.parametrize(("algo", "field", "value", "cause"), [
    *((algo, "reward", "two", "a reward is one number, and the environment gave array([1., 2.])")
      for algo in ALGORITHMS),
    *((algo, "reward", "inf", "reward is inf") for algo in ALGORITHMS),
    *((algo, "obs", "nan speed", "obs/speed is nan") for algo in ALGORITHMS),
    ("dqn", "reward", "-inf in an array", "reward is -inf"),
    ("dqn", "reward", "vast", "reward is 1e+39"),
    ("dqn", "reward", "none", "the environment gave None"),
    ("dqn", "reward", "by name", "the environment gave {'progress': 1.0}"),
    ("dqn", "obs", "overflowing speed", "obs/speed is inf"),
    ("dqn", "obs", "long speed", "obs/speed should be float32 numbers of shape (2,): its shape is (3,)"),
    ("dqn", "obs", "half a gear", "obs/gear should be int64 numbers of shape (): it holds 0.5"),
])  # fmt: skip
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_bad_value_stops_at_the_worker_by_its_field_and_step(tmp_path, algo, field, value, cause):
    with pytest.raises(apex.RunError, match=re.escape(f"{cause} in environment 0 at step 5")):
        run(giving(algo, field, value, at=5) | {"faults.restarts": 0}, tmp_path)
    assert summary(tmp_path)["status"] == "failed"
    saved = Saved(tmp_path / "checkpoints/latest")
    arrays = [array for name in saved.manifest.files for array in saved.read(name).values()]
    assert arrays
    assert all(np.isfinite(array).all() for array in arrays)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_loss_that_is_not_finite_ends_the_run_and_spares_the_checkpoint(tmp_path, algo):
    settings = tiny(algo, "Strict", 2000, action="unit" if algo == "sac" else "bit")
    with pytest.raises(apex.RunError, match=r"try a lower algo\.lr"):
        run(settings | {"algo.lr": 1e30, "algo.layer_norm": False}, tmp_path)
    assert all(p.isfinite().all() for p in apex.load_agent(tmp_path, "latest").policy.parameters())


def test_environments_that_share_one_array_each_leave_their_own_values_in_replay():
    shard, worker, _ = cores(planned(tiny("dqn", "Shared") | {"algo.n_step": 1}))
    worker.collect(CollectRequest(40, np.ones(2), flush=True), None)
    batch = shard.sample([(500,)], {})[0].batches["default"]
    assert set(batch["now:obs"][:, 0]) == {3, 4}
    assert (batch["now:obs"][:, 2] == batch["step"]).all()
    assert (batch["next:obs"] - batch["now:obs"] == [0, 0, 1]).all()


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_episodes_may_be_one_step_long_or_outgrow_replay(tmp_path, algo):
    for length in (1, 10**6):
        settings = tiny(algo, "Strict", 120, length=length, action="unit" if algo == "sac" else "bit")
        settings |= {"eval.max_steps": 5} | (
            {} if algo == "ppo" else {"algo.n_step": 3, "replay.capacity": 20}
        )
        result = run(settings, tmp_path / str(length))
        last = reports(result.out)[-1]
        assert result.updates > 0
        assert (last["replay_steps_added"], last["episodes"]) == (120, 120 // length)
        assert last["replay_steps_stored"] <= 20


@pytest.mark.parametrize("name", ["Configured", "ToyConfigured-v0"])
def test_a_constructor_may_take_apart_a_config_dict_and_reset_may_ignore_its_seed(tmp_path, name):
    assert run(tiny("dqn", name, config={"length": 3}), tmp_path).eval_return == 1 + 2 + 3
    assert apex.load_config(tmp_path / "config.yaml").env.kwargs == {"config": {"length": 3}}


@pytest.mark.parametrize(("env", "message"), [
    ("CartPol-v1", "Did you mean: `CartPole`"),
    ("cartpole-v1", "Did you mean: `CartPole`"),
    ("CartPole", "Did you mean CartPole-v1?"),
    ("CartPole-v9", "`v1`"),
    ("LunarLander-v2", "LunarLander-v3"),
    ("ALE/Pnog-v5", "Did you mean: `Pong`"),
    ("MinAtar/Brekout-v1", "Did you mean: `Breakout`"),
    ("toy_spaces:Strikt", "Did you mean toy_spaces:Strict?"),
    ("toy_spaces.Strict", "Did you mean toy_spaces:Strict?"),
    ("toy_spaces.py:Strict", "Did you mean toy_spaces:Strict?"),
    ("toy_spaces:nothing", "got a NoneType, not a gymnasium.Env"),
    ("toy_spaces:NoSpaces", "sets no observation_space and no action_space"),
    *((f"toy_spaces:{name}", OLD_API) for name in ("FourValues", "NoInfo", "NoSeed", "NoSubclass")),
    *((f"toy_spaces:Toy{name}-v0", OLD_API) for name in ("FourValues", "NoInfo", "NoSeed")),
    ("toy_spaces:ToyNoSubclass-v0", "must inherit from the gymnasium.Env class"),
])  # fmt: skip
@pytest.mark.filterwarnings("ignore:.*WARN")
def test_an_environment_that_cannot_be_used_exits_2_before_anything_starts(tmp_path, env, message):
    done = command("train", f"env.id={env}", "--out", tmp_path / "run")
    assert (done.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert done.stderr.startswith("error: env.id: ")
    assert message in done.stderr


def test_an_argument_that_the_environment_trips_over_is_placed_in_its_file():
    with pytest.raises(apex.ConfigError, match=r"KeyError: 'length' \(.*toy_spaces.py, line \d+\)"):
        planned(tiny("dqn", "Configured", config={}))


def test_a_wrapper_of_the_old_api_is_named_too():
    with pytest.raises(apex.ConfigError, match=f"returns 4 values from step, so it {OLD_API}"):
        planned({"env.wrappers": ["toy_spaces:OldWrapper"]}, "cartpole")


@pytest.mark.parametrize(("env", "package", "extra"), [
    ("LunarLander-v3", "Box2D", "box2d"),
    ("HalfCheetah-v5", "mujoco", "mujoco"),
    ("ALE/Pong-v5", "ale_py", "atari"),
    ("MinAtar/Breakout-v1", "minatar", "minatar"),
    ("mpe2.simple_spread_v4:parallel_env", "mpe2", "multi-agent"),
    ("pettingzoo.classic.tictactoe_v3:env", "pygame", "multi-agent"),
])  # fmt: skip
def test_a_missing_package_is_named_by_its_extra(monkeypatch, env, package, extra):
    users = ("gymnasium.envs.box2d", "gymnasium.envs.mujoco", "pettingzoo.classic", package)
    for name in [name for name in sys.modules if name.startswith(users)]:
        monkeypatch.delitem(sys.modules, name)
    for name in [name for name in sys.modules["gymnasium"].registry if name.startswith("MinAtar/")]:
        monkeypatch.delitem(sys.modules["gymnasium"].registry, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(apex.ConfigError, match=re.escape(f"pip install -e '.[{extra}]'")):
        planned({"env.id": env})


@pytest.mark.parametrize("name", ["Giving", "ToyGiving-v0"])
@pytest.mark.parametrize("at", [0, 1])
@pytest.mark.parametrize(("value", "cause"), [
    ("long speed", r"obs/speed should be float32 numbers of shape \(2,\): its shape is \(3,\)"),
    ("scalar speed", r"obs/speed should be .* its shape is \(\)"),
    ("no gear", "obs/gear should be .* there is no key 'gear'"),
    ("none", "obs/gear should be"),
    ("nan speed", "obs/speed is nan"),
])  # fmt: skip
@pytest.mark.filterwarnings("ignore:.*WARN")
def test_a_first_observation_outside_its_space_is_refused_by_its_leaf(name, at, value, cause):
    with pytest.raises(apex.ConfigError, match=f"env.id: toy_spaces:{name} .*{cause}"):
        planned(tiny("dqn", name, field="obs", value=value, at=at))


@pytest.mark.parametrize("where", ["build", "reset", "step"])
@pytest.mark.parametrize(("how", "cause"), [
    ("raise", "OSError: the licence server is down"),
    ("exit", "SystemExit: 3"),
    pytest.param("block", "faults.deadline_seconds", marks=pytest.mark.slow),
])  # fmt: skip
def test_a_lasting_fault_in_the_check_exits_1_with_the_environments_traceback(tmp_path, how, where, cause):
    words = [f"env.kwargs={{how: {how}, where: {where}}}", "algo.name=dqn", "faults.restarts=0"]
    words += ["faults.deadline_seconds=0.5"] if how == "block" else []
    done = command("train", "env.id=toy_spaces:Unwilling", *words, "--out", tmp_path / "run")
    assert (done.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert cause in done.stderr
    assert re.search(r'toy_spaces.py", line \d+, in fail', done.stderr)


@pytest.mark.parametrize("where", ["build", "reset"])
def test_the_check_builds_an_environment_again_after_a_passing_fault(tmp_path, where):
    (token := tmp_path / "down").touch()
    with pytest.warns(UserWarning, match="is being built again: OSError"):
        result = run(tiny("dqn", "Unwilling", how="raise", where=where, token=str(token)), tmp_path / "run")
    assert result.eval_return == 15


def test_a_deadline_waits_for_progress_and_gives_back_the_callers_timer():
    handler, ticks = signal.getsignal(signal.SIGALRM), iter(range(4))
    with alarm(1000):
        before, _ = signal.getitimer(signal.ITIMER_REAL)
        with pytest.raises(TimeoutError), alarm(0.01, lambda: next(ticks, None)):
            time.sleep(60)
        assert 0.9 * before < signal.getitimer(signal.ITIMER_REAL)[0] < before
    assert (list(ticks), signal.getsignal(signal.SIGALRM)) == ([], handler)


def test_opening_a_checkpoint_unpickles_nothing(tmp_path):
    run(tiny("dqn", "Strict") | {"checkpoint.replay": True}, tmp_path)
    assert {path.suffix for path in tmp_path.glob("checkpoints/**/*.*")} == {".json", ".safetensors"}
    events, listening = [], [True]
    sys.addaudithook(lambda event, args: listening and event == "pickle.find_class" and events.append(args))
    try:
        assert apex.load_agent(tmp_path).act([0]) in (0, 1)
        assert command("eval", tmp_path).exit_code == 0
        assert apex.resume(tmp_path, local=True, quiet=True).env_steps == 48
        pickle.loads(pickle.dumps(os.getcwd))
    finally:
        listening.clear()
    assert [name for _, name in events] == ["getcwd"]


@pytest.mark.parametrize("name", ["[/bold]:smile:", "{0} %s $x^{$", 'a"b\\n é', "1e3", "a*[b]?"])
def test_a_runs_name_stays_text(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    words = [f"{key}={json.dumps(value)}" for key, value in tiny("dqn", "Strict").items()]
    assert f"saved in {name}\n" in command("train", *words, "--local", "--out", name).stderr
    assert f"saved in {name}\n" in command("resume", name, "stop.env_steps=60", "--local").stderr
    assert command("status", name).exit_code == command("eval", name).exit_code == 0
    assert command("plot", name, "--out", "curves.png").exit_code == 0
    assert summary(name)["env_steps"] == 60


OWN_MODULE = """
import gymnasium
from toys import Counting

class Own(Counting):
    pass

gymnasium.register("Inner-v0", "own_envs:Own", kwargs={"length": 3})
gymnasium.register("Own-v0", lambda: gymnasium.make("Inner-v0").unwrapped)
"""


@pytest.mark.slow
def test_an_environment_in_the_working_folder_is_found_by_workers_eval_and_resume(tmp_path):
    (tmp_path / "own_envs.py").write_text(OWN_MODULE)
    status, errors = finished(["env.id=own_envs:Own-v0", "stop.env_steps=1100"], tmp_path)
    assert status == 0, errors
    for words in (["resume", "run", "stop.env_steps=1200", "--local"], ["eval", "run", "--json"]):
        with (tmp_path / "out").open("w") as out, started([APEX, *words], tmp_path, stdout=out) as process:
            assert process.wait(200) == 0, (tmp_path / "apex.err").read_text()
    assert summary(tmp_path / "run")["env_steps"] == 1200
    assert json.loads((tmp_path / "out").read_text())["return_mean"] == 1 + 2 + 3
