"""`apex serve`, the example clients, and the whole way across two machines."""

import http.client
import json
import re
import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from websockets.exceptions import ConnectionClosedOK

import apex
from building import ROOT, reports, summary
from processes import APEX, eventually, free_port, needs, started
from simulators import connected
from two_nodes import ADDRESS, HEAD, NoNamespaces, paused, two_nodes

PYTHON_CLIENT = [sys.executable, ROOT / "examples/outside_client.py"]
NODE_CLIENT = ["node", "--experimental-websocket", "--no-warnings", ROOT / "examples/outside_client.mjs"]


@contextmanager
def serving(run, cwd):
    with started([APEX, "serve", run, "--port", "0"], cwd, stdout=subprocess.PIPE, text=True) as process:
        yield process, int(re.search(r":(\d+)/act", process.stdout.readline())[1])


def request(port, method, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def guide_with_its_config_saved(folder, port):
    guide = (ROOT / "docs/outside.md").read_text().replace("8765", str(port))
    (folder / "tank.yaml").write_text(re.search(r'title="tank.yaml"\n(.*?)```', guide, re.S)[1])
    return guide


def returns_of(command):
    printed = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    return [float(value) for value in re.findall(r"^return (\S+)$", printed, re.M)]


@needs("node")
def test_it_answers_as_the_agent_does_refuses_strangers_and_ends_cleanly(train, tmp_path):
    run = train("Bit", 600).out
    with serving(run, tmp_path) as (process, port):
        for bit in 0, 1:
            assert request(port, "POST", "/act", json.dumps({"obs": [bit]})) == (200, f'{{"action": {bit}}}')
        for body in "{", '{"obs": [1, 2]}', b"\xff", '{"obs": [0], "mask": [1, 1]}':
            assert request(port, "POST", "/act", body)[0] == 400
        with socket.create_connection(("127.0.0.1", port)) as hasty:
            hasty.sendall(b"POST /act HTTP/1.1\r\nHost: localhost\r\nContent-Length: 20\r\n\r\n{")
            assert request(port, "GET", "/health")[0] == 200
        assert request(port, "GET", "/health") == (200, '{"status": "ok"}')
        assert [request(port, "GET", path)[0] for path in ("/act", "/other", "/")] == [405, 404, 400]
        assert request(port, "GET", "/health", Host="rebound.example")[0] == 403
        assert request(port, "GET", "/health", Origin="https://page.example")[0] == 403
        assert request(port, "GET", "/health", Origin=f"http://127.0.0.1:{port}")[0] == 200
        metrics = request(port, "GET", "/metrics")[1]
        assert "apex_serve_bad_messages_total 5.0" in metrics and "apex_serve_refused_total 2.0" in metrics

        url = f"ws://127.0.0.1:{port}/"
        assert (
            len(returns_of([*PYTHON_CLIENT, url, "--episodes", "2"]))
            == len(returns_of([*NODE_CLIENT, url, "2"]))
            == 2
        )
        status, text = request(port, "POST", "/act", " " * (2**20 + 1))
        assert status == 400 and "over the limit of 1,048,576 bytes" in text
        assert not any("_raylet" in part.path for part in psutil.Process(process.pid).memory_maps())
        simulator = connected(port)
        assert simulator.ask(obs=[1]) == {"action": 1}
        process.terminate()
        with pytest.raises(ConnectionClosedOK):
            simulator.socket.recv(10)
        assert process.wait(10) == 0
    assert (tmp_path / "apex.err").read_text() == ""


def test_the_python_client_says_so_when_it_gives_up():
    url = f"ws://127.0.0.1:{free_port()}/"
    command = [*PYTHON_CLIENT, url, "--patience", "0.1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and done.stderr.startswith(f"no answer from {url}")


@pytest.mark.slow
@needs("node")
def test_the_guides_run_reaches_its_stop_and_its_agent_is_served(tmp_path):
    port = free_port()
    guide = guide_with_its_config_saved(tmp_path, port)
    train, simulate, serve, curl = map(shlex.split, re.findall(r"```sh\n(.*)\n```", guide))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    with started([APEX, *train[1:]], tmp_path) as training, started(simulate, tmp_path):
        assert training.wait(300) == 0
    assert summary(tmp_path / "runs/tank")["reason"] == "stop.eval_return"
    with started([APEX, *serve[1:]], tmp_path):
        assert eventually(lambda: request(port, "POST", "/act", curl[-1])) == (200, '{"action": 1}')


def test_each_connection_has_a_memory_of_its_own(train, tmp_path):
    run = train("Aim", 100, {"algo.lstm": 4, "algo.length": 4}, low=[-1], high=[1], goal=[0]).out
    with serving(run, tmp_path) as (_, port):
        assert "has a memory" in request(port, "POST", "/act", '{"obs": [0]}')[1]
        pairs = [(connected(port), apex.load_agent(run)) for _ in range(2)]
        for place, obs in [(0, 0.5), (1, -0.5), (0, 0.1), (0, 0.9), (1, 0.1)]:
            simulator, agent = pairs[place]
            assert simulator.ask(obs=[obs])["action"] == pytest.approx(agent.act([obs]).tolist(), abs=1e-5)


@contextmanager
def at_rest(run, clients):
    """After a kill or a signal, the steps of an open request may be stored and yet never be reported."""
    with paused([psutil.Process(client.pid) for client in clients]):
        since = len(reports(run))
        eventually(
            lambda: (
                len(latest := reports(run)[since:][-3:]) == 3
                and len({row["env_steps"] for row in latest}) == 1
            )
        )
        yield


@pytest.mark.slow
@needs("node", "ip")
def test_simulators_on_another_machine_train_through_a_lost_worker_and_are_then_served(tmp_path):
    guide_with_its_config_saved(tmp_path, 8765)
    url, run = f"ws://{HEAD}:8765/", tmp_path / "run"
    words = ["tank.yaml", f"outside.address={HEAD}:8765", "actors.count=2", "stop.env_steps=100000"]
    try:
        with two_nodes(tmp_path, APEX_TOKEN="sesame") as (head, second):
            training = head.start(
                ["apex", "train", *words, "stop.eval_return=null", "--address", ADDRESS, "--out", run]
            )
            clients = [
                second.start([*client, url], stdout=subprocess.DEVNULL)
                for client in (PYTHON_CLIENT, NODE_CLIENT)
            ]
            eventually(lambda: reports(run)[-1]["outside_simulators"] == 2 and reports(run)[-1]["updates"])
            with at_rest(run, clients):
                for worker in head.processes("worker") + second.processes("worker"):
                    worker.kill()
            eventually(
                lambda: (
                    reports(run)[-1]["outside_connections"] >= 4 and reports(run)[-1]["eval_best_return"] > -2
                )
            )
            with at_rest(run, clients):
                training.terminate()
                assert training.wait(100) == 143
            assert (
                reports(run)[-1]["replay_steps_added"] + summary(run)["steps_lost"]
                == summary(run)["env_steps"]
            )
            for client in clients:
                client.kill()
            head.start(["apex", "serve", run, "--host", HEAD])
            printed = second.run(" ".join(map(str, [*NODE_CLIENT, url, 20])))
    except NoNamespaces as error:
        pytest.skip(str(error))
    assert sum(map(float, re.findall(r"return (\S+)", printed))) / 20 > -2.5  # Random play has -8.
