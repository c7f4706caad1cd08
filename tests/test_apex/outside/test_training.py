"""Runs that learn from simulators which connect to them, in local mode."""

import json
import random
import socket
import threading
from contextlib import suppress

import numpy as np
import onnxruntime
import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

import apex
from apex.checkpoint.folder import Saved
from apex.cli.main import app
from building import reports
from simulators import SPACES, Simulator, connected, listening
from toy_datasets import played_at_random
from toys import Bit

SMALL = SPACES | {"algo.hidden": [16], "replay.warmup": 64, "learner.batch_size": 32}
ONLY_STORING = SPACES | {"algo.hidden": [16], "eval.episodes": 0, "algo.n_step": 1, "checkpoint.replay": True}


def stored_rows(run):
    saved = Saved(run / "checkpoints/latest")
    parts = [saved.read(chunk.file) for chunk in saved.manifest.training.replay.chunks]
    joined = {key: np.concatenate([part[key] for part in parts]) for key in parts[0] if "/rows/" in key}
    return {key.rpartition("/rows/")[2]: values for key, values in joined.items()}


def name_signs(port, run, info=lambda action: {}):
    """Episodes of four steps, until the run ends."""
    simulator, rng = connected(port), random.Random(0)
    with suppress(ConnectionClosed):
        while not (run.is_over or run.stops):
            sign = rng.choice([-1, 1])
            reply = simulator.ask(obs=[sign])
            for step in range(4):
                action = float(np.ravel(reply["action"])[0])
                reward, sign = float((action > 0) == (sign > 0)), rng.choice([-1, 1])
                echo = {"action": reply["action"], "info": info(action)}  # That is no correction.
                reply = simulator.ask(obs=[sign], reward=reward, terminated=step == 3, **echo)
            assert reply == {}
    simulator.close()


def in_threads(count, *arguments, **options):
    for _ in range(count):
        threading.Thread(target=name_signs, args=arguments, kwargs=options, daemon=True).start()


def test_it_learns_evaluates_itself_resumes_and_exports(tmp_path, capsys):
    settings = SMALL | {"stop.eval_return": 4, "eval.every_steps": 200, "outside.wait": True, "algo.gamma": 0}
    with listening(tmp_path, settings | {"replay.samples_per_insert": 8}) as (run, port):
        in_threads(3, port, run, info=lambda action: {"is_success": True})
        assert run.result().reason == "stop.eval_return"
    last = reports(tmp_path)[-1]
    assert (last["eval_info_is_success"], last["outside_connections"], run.result().steps_lost) == (1, 3, 0)
    assert last["replay_steps_added"] == last["env_steps"]
    assert apex.load_agent(tmp_path).act([[-1], [1]]).tolist() == [0, 1]

    steps = run.result().env_steps + 100
    with listening(tmp_path, {"stop.eval_return": None, "stop.env_steps": steps}, port, resumes=True) as (
        run,
        _,
    ):
        in_threads(1, port, run)
        assert run.result().env_steps == steps

    app(["export", str(tmp_path), "--out", str(tmp_path / "agent.onnx")], standalone_mode=False)
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    obs = {"obs": np.float32([[-1], [1]])}
    assert session.run(None, obs)[0].tolist() == [0, 1]
    assert session.run(None, obs | {"obs.action_mask": np.int8([[0, 1], [1, 0]])})[0].tolist() == [1, 0]
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert about["action_space"] == {"type": "Discrete", "n": 2, "start": 0}
    assert (about["score"]["eval_return"], about["run"]["name"]) == (4, tmp_path.name)


def test_corrections_are_stored_and_a_drop_or_nonsense_cuts_only_its_own_episode(tmp_path):
    with listening(tmp_path, ONLY_STORING) as (run, port):
        steady, confused, leaving = (connected(port) for _ in range(3))
        assert steady.ask(obs=[0.1], mask=[1, 0]) == {"action": 0}
        confused.ask(obs=[0.5])
        confused.ask(obs=[0.6], reward=6)
        assert "only numbers" in confused.ask(obs=["x"], reward=7)["error"]
        assert "action" in confused.ask(obs=[0.7])
        leaving.ask(obs=[0.8])
        leaving.ask(obs=[0.9], reward=9)
        leaving.close()
        assert steady.ask(obs=[0.2], reward=2, action=1, mask=[1, 0]) == {"action": 0}
        assert steady.ask(obs=[0.3], reward=3, action=0, terminated=True) == {}
        run.until(lambda report: report["env_steps"] == 4)
    rows = stored_rows(tmp_path)
    order = np.argsort(rows["obs"][:, 0])
    assert rows["obs"][order, 0] == pytest.approx([0.1, 0.2, 0.3, 0.5, 0.6, 0.8, 0.9])
    assert rows["reward"][order].tolist() == [0, 2, 3, 0, 6, 0, 9]
    assert rows["action"][order[:2]].tolist() == [1, 0]
    assert rows["terminated"][order].tolist() == [0, 0, 1, 0, 0, 0, 0]
    assert rows["truncated"][order].tolist() == [0, 0, 0, 0, 1, 0, 1]
    last = reports(tmp_path)[-1]
    counted = [last[f"outside_{name}"] for name in ("bad_messages", "episodes_cut", "steps_corrected")]
    assert (counted, last["episodes"], last["episode_return"]) == ([1, 2, 1], 1, 5)


def test_ppo_drops_and_counts_corrected_steps(tmp_path):
    settings = SPACES | {"algo.name": "ppo", "learner.batch_size": 16, "algo.rollout": 1, "eval.episodes": 0}
    with listening(tmp_path, settings | {"outside.wait": True, "algo.max_lag": 100}) as (run, port):
        simulator = connected(port)
        for episode in range(64):
            action = simulator.ask(obs=[0])["action"]
            simulator.ask(obs=[0], reward=1, terminated=True, action=1 - action if episode < 16 else action)
        run.until(lambda report: report["updates"] == 3)
    last = reports(tmp_path)[-1]
    assert (last["learner_steps_dropped"], last["learner_steps_trained"]) == (16, 48)


@pytest.mark.parametrize("settings", [
    {"algo.lstm": 4, "algo.length": 4, "algo.exploration": "deep", "constraints.push": 1},
    {"algo.name": "r2d2", "views": {"frames": 2, "last_rewards": 1}},
    {"outside.action": {"type": "Box", "shape": [1], "low": -1, "high": 1}},
    {"env.id": "toys:Bit", "outside.observation": None, "outside.action": None, "data.path": True},
    {"eval.env.id": "toys:Bit", "algo.name": "dqn"},
    {"outside.action": {"type": "Box", "shape": [1], "low": -1, "high": 1}, "algo.name": "sac"},
], ids=["memory and limits", "r2d2", "xqc", "env and dataset", "eval.env and dqn", "sac"])  # fmt: skip
def test_it_trains_with(tmp_path, settings):
    if "data.path" in settings:
        settings = settings | {"data.path": played_at_random(tmp_path / "data", Bit(), episodes=20)}
    given = SMALL | {"stop.env_steps": 300, "eval.episodes": 2, "replay.samples_per_insert": 4} | settings
    with listening(tmp_path / "run", given) as (run, port):
        in_threads(2, port, run, info=lambda action: {"push": abs(action)})
        result = run.result()
    assert (result.env_steps, result.steps_lost) == (300, 0)
    assert result.updates and 0 <= result.eval_return <= 4


def test_stalled_simulators_hold_up_neither_an_evaluation_nor_the_stop(tmp_path, monkeypatch):
    monkeypatch.setattr("apex.plan.deadlines.Deadlines.grace", 0.5)
    settings = SMALL | {"eval.every_steps": 100, "eval.episodes": 1, "replay.samples_per_insert": 1}
    with listening(tmp_path, settings) as (run, port):
        steady = connected(port)
        steady.ask(obs=[0])
        for _ in range(150):  # One long episode, so that an evaluation is due and none of its own begins.
            steady.ask(obs=[0], reward=0)
        run.until(lambda report: report["env_steps"] > 140 and report["updates"])
        stalled = [connected(port) for _ in range(4)]
        assert all("action" in simulator.ask(obs=[0]) for simulator in stalled)
        steady.ask(obs=[0], reward=0, truncated=True)
        run.until(
            lambda report: (
                steady.ask(obs=[0]) | steady.ask(obs=[0], reward=7, terminated=True)
                and "eval_return" in report
            )
        )
        for _ in range(200):
            steady.ask(obs=[0], reward=0)
    assert run.result().eval_return == 7


def test_a_simulator_that_is_kept_waiting_still_gets_its_pongs(tmp_path, monkeypatch):
    monkeypatch.setattr("apex.plan.outside._BACKLOG_WHEN_WAITING", 0)
    with listening(tmp_path, ONLY_STORING | {"outside.wait": True}) as (_, port):
        waiting = connected(port).socket
        waiting.send('{"obs": [0]}')
        with pytest.raises(TimeoutError):
            waiting.recv(0.3)
        assert waiting.ping().wait(10)


def test_with_none_connected_it_waits_says_so_and_obeys_its_stop(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
        with pytest.raises(apex.ConfigError, match="cannot listen on"):
            apex.train(None, SMALL | {"outside.address": address}, out=tmp_path, local=True, quiet=True)
    settings = SMALL | {"outside.address": address, "stop.seconds": 3, "faults.deadline_seconds": 1}
    assert apex.train(None, settings, out=tmp_path, local=True).reason == "stop.seconds"
    assert f"waiting for a simulator to connect to ws://{address}/" in capsys.readouterr().err


def test_a_stalled_or_oversized_connection_is_closed_and_counted(tmp_path, monkeypatch):
    monkeypatch.setattr("apex.plan.deadlines.Deadlines.idle", 1.0)
    with listening(tmp_path, ONLY_STORING) as (run, port):
        stalled, greedy = connected(port), connected(port)
        stalled.ask(obs=[0])
        with pytest.raises(ConnectionClosed):
            greedy.ask(obs=[0], info={"padding": "x" * 2**20})
        with pytest.raises(ConnectionClosed):
            stalled.socket.recv(30)
        run.until(lambda report: (report["outside_episodes_cut"], report["outside_bad_messages"]) == (1, 1))


def test_a_connection_that_asks_nothing_is_closed_and_one_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("actors.outside.server.MOST_CONNECTIONS", 2)
    with listening(tmp_path, ONLY_STORING) as (_, port):
        first = connected(port)
        with monkeypatch.context() as patch, socket.socket() as silent, suppress(ConnectionResetError):
            patch.setattr("actors.outside.server._REQUEST_SECONDS", 0.1)
            silent.settimeout(30)
            silent.connect(("127.0.0.1", port))
            assert silent.recv(1) == b""
        second = connected(port)
        with pytest.raises(InvalidStatus, match="503"):
            Simulator(port)
        assert "action" in first.ask(obs=[0]) and "action" in second.ask(obs=[0])


def test_a_lost_relay_is_replaced_and_nobody_can_go_round_it(tmp_path):
    with listening(tmp_path, ONLY_STORING) as (_, port):
        before = connected(port)
        (relay,) = (child for child in psutil.Process().children() if "relay_process" in str(child.cmdline()))
        (workers_port,) = {link.raddr.port for link in relay.net_connections() if link.laddr.port != port}
        with pytest.raises((WebSocketException, ConnectionError)):
            Simulator(workers_port)
        relay.kill()
        with pytest.raises(ConnectionClosed):
            before.ask(obs=[0])
        assert "action" in connected(port).ask(obs=[0])


def test_of_a_seeded_stream_of_damaged_messages_replay_gets_just_those_that_were_answered(tmp_path):
    rng, answered, errors = random.Random(0), [], 0
    nonsense = ["NaN", "1e999", "null", '"1"', "[]", "[[1], 2]", "{}", "[" * 99, "-", "\\", "1e31"]
    with listening(tmp_path, ONLY_STORING) as (run, port):
        simulator, goes_on = connected(port), False
        for number in range(600):
            fields = {"obs": f"[{number / 1000}]", "reward": str(number), "truncated": "false"}
            if rng.random() < 0.3:
                fields[rng.choice([*fields, "mask", "action", "info", "other"])] = rng.choice(nonsense)
            text = ", ".join(f'"{key}": {value}' for key, value in fields.items())
            is_good = "action" in simulator.send(f"{{{text}}}")
            answered += [number] * (is_good and goes_on)
            errors, goes_on = errors + (not is_good), is_good
        simulator.close()
        run.until(lambda report: report["env_steps"] == len(answered))
    rows = stored_rows(tmp_path)
    steps = rows["step"] > 0
    assert np.unique(rows["reward"][steps]).tolist() == answered  # Neighbouring pieces share a row.
    assert rows["obs"][steps, 0] == pytest.approx(rows["reward"][steps] / 1000)
    assert reports(tmp_path)[-1]["replay_steps_added"] == len(answered)
    assert reports(tmp_path)[-1]["outside_bad_messages"] == errors > 100


def test_beyond_loopback_it_needs_a_token_and_then_asks_for_it(tmp_path, monkeypatch):
    monkeypatch.delenv("APEX_TOKEN", raising=False)
    with pytest.raises(apex.ConfigError, match="so it needs a token"):
        apex.train(None, SMALL | {"outside.address": "0.0.0.0:8765"}, out=tmp_path, local=True, quiet=True)
    monkeypatch.setenv("APEX_TOKEN", "sesame")
    with listening(tmp_path, ONLY_STORING) as (_, port):
        with pytest.raises(InvalidStatus, match="401"):
            connected(port, additional_headers={"Authorization": "Bearer other"})
        assert "action" in connected(port, additional_headers={"Authorization": "Bearer sesame"}).ask(obs=[0])
    assert not any(b"sesame" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
