"""Secrets among the arguments of environments and wrappers reach them, and no file or output."""

import json
import pickle
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import apex
from actors.env_calls import EnvCall
from apex.checkpoint.callback_state import saved_calls
from apex.cli.main import app
from apex.config import yaml_text
from apex_plumbing.objects import restored
from apex_plumbing.secret_arguments import as_plain_text, names_a_secret
from toy_secrets import KEYS

KEY, OTHER_KEY = KEYS
TINY = (
    "toy_secrets:locked algo.name=dqn algo.hidden=[8] replay.warmup=64 replay.prioritized=false "
    "actors.envs=2 eval.episodes=2 stop.env_steps=100"
)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(line, status=0):
    """Every command of these tests is checked for a key in what it prints."""
    done = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert done.exit_code == status, done.output
    assert "sk-" not in done.output
    return done


def leaks(folder="."):
    paths = Path(folder).rglob("*")
    texts = {path: str(path).encode() + (path.read_bytes() if path.is_file() else b"") for path in paths}
    return [path for path, text in texts.items() if any(key.encode() in text for key in KEYS)]


def passed_on(kwargs):
    config = apex.load_config(None, {"env.id": "toys:Counting", "algo.name": "dqn", "env.kwargs": kwargs})
    return {name: restored(value, f"env.kwargs.{name}") for name, value in config.env.kwargs.items()}, config


@pytest.mark.parametrize(
    "key",
    [
        *("api_key", "apiKey", "APIKey", "OPENAI_API_KEY", "x-api-key", "apikey", "api_keys", "private_key"),
        *("token", "hf_token", "authtoken", "token_2", "password", "dbPassword", "passwd", "Authorization"),
        *("secret", "client_secret", "aws_secret_access_key"),
    ],
)
def test_these_keys_name_a_secret(key):
    assert names_a_secret(key)


@pytest.mark.parametrize(
    "key", ["max_tokens", "tokens", "tokenizer", "eos_token", "token_file", "secretary", "key", "monkey"]
)
def test_these_keys_name_no_secret(key):
    assert not names_a_secret(key)


def test_a_secret_is_passed_on_from_any_depth_and_no_dump_of_the_config_has_it():
    kwargs = {
        "api_key": KEY,
        "servers": [{"host": "a", "password": KEY}],
        "secrets": {"first": KEY},
        "mixed": {"token": KEY, "function": lambda: 0},
        "token": 5,
        "tokenizer": "bert",
    }
    given, config = passed_on(kwargs)
    assert given == kwargs
    assert type(given["api_key"]) is str
    data = config.to_dict()
    assert KEY not in f"{config!r} {config.model_dump_json()} {json.dumps(data)} {yaml_text.dump(data)}"
    assert (data["env"]["kwargs"]["token"], data["env"]["kwargs"]["tokenizer"]) == (5, "bert")
    for copy in apex.load_config(config), config.model_copy(deep=True):
        assert restored(copy.env.kwargs["servers"], "") == kwargs["servers"]
    assert restored(pickle.loads(pickle.dumps(config.env.kwargs["secrets"])), "") == {"first": KEY}


def test_an_objects_checksum_does_not_depend_on_a_secret_in_it():
    first, second = (passed_on({"client": {"token": key, "retries": range(3)}})[1] for key in KEYS)
    assert first.to_dict() == second.to_dict()


def test_a_run_stores_no_secret_and_says_how_to_give_each_again():
    given = [
        f"env.kwargs.login.password={KEY}",
        f"'env.wrappers=[{{toy_secrets:Billed: {{token: {KEY}}}}}]'",
        f"eval.env.kwargs.api_key={KEY}",
    ]
    assert "password: <secret>" in command(f"config {TINY} {' '.join(given)}").stdout
    command(f"train {TINY} {' '.join(given)} --local --out run")
    assert "as env.kwargs.login.password=VALUE" in command("resume run --local", 2).stderr
    assert "Give all of env.wrappers again" in command(f"resume run {given[0]} --local", 2).stderr
    assert "as eval.env.kwargs.api_key=VALUE" in command(f"eval run {given[0]} {given[1]}", 2).stderr

    again = " ".join(given).replace(KEY, OTHER_KEY)
    command(f"eval run {again}")
    resumed = command(f"resume run {again} stop.env_steps=200 --local")
    assert "becomes the best" not in resumed.stderr
    command(f"record run {given[0]} {given[1]} --episodes 1 --out ./dataset")
    command("status run")
    assert leaks() == []


def test_a_variable_is_stored_by_its_name_and_read_again(monkeypatch):
    monkeypatch.setenv("SERVICE", KEY)
    command(f"train {TINY} 'env.kwargs.api_key=${{env:SERVICE}}' --local --out run")
    assert yaml_text.read_file(Path("run/config.yaml"))["env"]["kwargs"] == {"api_key": "${env:SERVICE}"}
    command("resume run stop.env_steps=200 --local")
    monkeypatch.delenv("SERVICE")
    assert "the environment variable SERVICE, which is not set" in command("eval run", 2).stderr
    command(f"eval run env.kwargs.api_key={KEY}")
    assert leaks() == []


def test_a_variable_in_someone_elses_arguments_stays_text_also_once_stored(monkeypatch):
    monkeypatch.setenv("SERVICE", KEY)
    kwargs = {"name": "${env:SERVICE}", "more": ["$${env:SERVICE}"]}
    given, config = passed_on(as_plain_text(kwargs))
    stored = yaml_text.parse(yaml_text.dump(config.env.kwargs), "kwargs")
    assert given == passed_on(stored)[0] == kwargs


@pytest.mark.parametrize(
    "words",
    [
        "Pendulum-v1 env.kwargs.api_key=sk-unwanted",  # Gymnasium repeats the arguments.
        "toy_secrets:locked env.kwargs.api_key=sk-wrong",
        "toy_secrets:locked 'env.kwargs.api_key=*sk-no-yaml'",
        "toy_secrets:locked 'env.kwargs=[{api_key: sk-in-a-list}]'",
        "toy_secrets:locked 'env=[{api_key: sk-in-a-section}]'",
        "toy_secrets:locked 'env.wrappers={a:B: {token: sk-not-in-a-list}}'",
        "toy_secrets:locked 'env.kwargs={api_key: sk-once, api_key: sk-twice}'",
    ],
)
def test_no_refusal_repeats_a_secret(words):
    assert "error: " in command(f"config {words}", 2).stderr


def test_a_run_that_stored_a_plain_secret_resumes_and_then_lacks_it():
    command(f"train {TINY} env.kwargs.api_key={KEY} --local --out runs/old")
    command(f"train {TINY} env.kwargs.login.password={KEY} --local --out runs/other")
    for path in Path("runs/old/config.yaml"), *Path("runs/old").glob("checkpoints/*/manifest.json"):
        path.write_text(path.read_text().replace("<secret>", KEY))
    command("compare runs")
    command("eval runs/old")
    assert "becomes the best" not in command("resume runs/old stop.env_steps=200 --local").stderr
    assert set(leaks()) <= {Path("runs/old/checkpoints/best/manifest.json")}  # Which was not written again.


def test_a_sweep_stores_no_secret_and_goes_on_with_another():
    line = f"sweep {TINY} --over 'env.kwargs=[{{api_key: {KEY}, length: 3}}]' seed=[0] --out s --local"
    command(line)
    [summary] = Path("s").glob("*/summary.json")
    summary.write_text(summary.read_text().replace("finished", "interrupted"))
    assert "going on with" in command(line.replace(KEY, OTHER_KEY)).stderr
    assert leaks() == []


def test_secrets_alone_tell_no_runs_of_a_sweep_apart():
    done = command(f"sweep {TINY} --over env.kwargs.api_key=[{KEY},{OTHER_KEY}] --out s --local", 2)
    assert "${env:NAME}" in done.stderr


@pytest.mark.parametrize("words", [f"train {TINY}", "resume /runs/one"])
def test_a_detached_job_is_given_no_secret(words):
    done = command(f"{words} env.kwargs.api_key={KEY} --detach --address http://127.0.0.1:9", 2)
    assert "Write '${env:NAME}' in its place" in done.stderr


def test_a_secret_that_moves_to_a_variable_keeps_the_best_score(monkeypatch):
    monkeypatch.setenv("SERVICE", OTHER_KEY)
    command(f"train {TINY} env.kwargs.api_key={KEY} --local --out run")
    resumed = command("resume run 'env.kwargs.api_key=${env:SERVICE}' stop.env_steps=200 --local")
    assert "becomes the best" not in resumed.stderr


def test_a_call_of_the_environments_that_holds_a_secret_is_not_stored():
    calls = [EnvCall("log_in", (), {"token": KEY}), EnvCall("set_level", (), {"name": "hard"})]
    assert [call.arguments for call in saved_calls(calls)] == [None, '[[], {"name": "hard"}]']
