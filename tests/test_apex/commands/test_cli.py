import json
import re
import shutil
import subprocess
import sys
import tomllib

import imageio.v3 as imageio
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from typer.testing import CliRunner

from apex.cli.main import app
from apex.config import yaml_text
from building import ROOT, summary

WITHOUT_GPU = pytest.mark.skipif(torch.cuda.is_available(), reason="has a GPU")


def apex(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "_[red]$a$"
    done = apex("train", "cartpole", "stop.env_steps=1500", "--local", "--out", folder)
    assert (done.exit_code, done.stdout) == (0, "")
    assert "_[red]$a$" in done.stderr
    assert "bottleneck" in done.stderr
    return folder


def test_config_prints_yaml_alone():
    done = apex("config", "cartpole", "algo.lr=1e-4", "replay.prioritized=no")
    data = yaml_text.parse(done.stdout, "stdout")
    assert (data["algo"]["lr"], data["replay"]["prioritized"], data["stop"]["eval_return"]) == (
        1e-4,
        False,
        475,
    )


def test_an_environment_may_take_the_place_of_a_preset_unless_a_file_has_its_name(tmp_path, monkeypatch):
    def env_of(word):
        return yaml_text.parse(apex("config", word, "seed=1").stdout, "stdout")["env"]["id"]

    monkeypatch.chdir(tmp_path)
    assert [env_of("CartPole-v1"), env_of("toys:Counting")] == ["CartPole-v1", "toys:Counting"]
    (tmp_path / "CartPole-v1").write_text("env: {id: Acrobot-v1}")
    assert env_of("CartPole-v1") == "Acrobot-v1"


def test_presets_are_listed_with_what_they_do():
    assert "cartpole                DQN on CartPole-v1" in apex("presets").stdout


def test_eval_repeats_the_summarys_score_unless_given_a_seed(run):
    same, other = (
        json.loads(apex("eval", run, "--json", *words).stdout)
        for words in ([], ["--seed", 5, "--episodes", 23])
    )
    assert same["return_mean"] == summary(run)["eval_return"]
    assert (other["episodes"], len(other["returns"])) == (23, 23)
    assert set(same) == {"episodes", "return_mean", "return_std", "returns", "length_mean", "info"}


@pytest.mark.parametrize("name", ["episode.mp4", "episode.gif"])
def test_eval_records_a_video(run, tmp_path, monkeypatch, name):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert apex("eval", run, "--episodes", 1, "--video", tmp_path / name).exit_code == 0
    frames = imageio.imread(tmp_path / name, index=None)
    assert frames.shape[1:3] == (400, 600)
    assert (frames[0] != frames[-1]).any()


def test_a_video_that_fails_leaves_the_earlier_one(run, tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    (video := tmp_path / "episode.gif").write_bytes(b"earlier")
    frames = [np.zeros((8, 8, 3), np.uint8)]
    monkeypatch.setattr(CartPoleEnv, "render", lambda env: frames.pop())
    with pytest.raises(IndexError):
        apex("eval", run, "--episodes", 1, "--video", video)
    assert (list(tmp_path.iterdir()), video.read_bytes()) == ([video], b"earlier")


def test_plot_draws_runs_whatever_they_are_called(run, tmp_path):
    assert apex("plot", run, run, "--out", tmp_path / "curves.png").exit_code == 0
    assert imageio.imread(tmp_path / "curves.png").std() > 10


def test_status_shows_how_a_run_ended(run):
    lines = dict(re.split(r"  +", line, maxsplit=1) for line in apex("status", run).stdout.splitlines())
    assert (lines["run"], lines["status"]) == (str(run), "finished (stop.env_steps)")
    assert (lines["steps"], lines["workers"]) == (f"{summary(run)['env_steps']:,}", "1 of 1, 0 restarts")
    assert re.fullmatch(r"[\d :-]+ \([\d,]+ s ago\)", lines["checkpoint"])


def test_a_finished_run_cannot_be_scaled_but_resumed(run, tmp_path):
    run = shutil.copytree(run, tmp_path / "moved")
    refused = apex("scale", run, "actors.count=2")
    assert (refused.exit_code, f"apex resume {run} actors.count=2" in refused.stderr) == (2, True)
    done = apex("resume", run, "actors.count=2", "stop.env_steps=1600", "--local")
    assert (done.exit_code, done.stdout, summary(run)["env_steps"] >= 1600) == (0, "", True)
    assert "workers: 2 x" in done.stderr


@pytest.mark.parametrize(("words", "message"), [
    ("train cartpol", "Did you mean cartpole?"),
    ("train CartPol-v1", "Did you mean: `CartPole`?"),
    ("train Taxi", "Did you mean Taxi-v"),
    ("train absent.yaml", "no preset and no file"),
    ("compare .", "not a run folder"),
    ("train", "env.id is missing"),
    ("train cartpole replay.alpa=1", "replay.alpha"),
    ("config cartpole views.frames=x", "views.frames"),
    ("eval nowhere", "does not exist"),
    ("export . --out a.onnx", "holds no best checkpoint"),
    ("plot . --out a.png", "not a run folder"),
    ("status nowhere", "not a run folder"),
    ("resume nowhere", "not a run folder"),
    ("scale . actors.count=2", "not a run folder"),
    ("scale . actors.count=0", "with N above 0"),
    ("scale . replay.shards=2", "takes actors.count=N"),
    ("train cartpole --local --address auto", "takes no --address"),
    pytest.param("train cartpole learner.device=cuda", "no CUDA device", marks=WITHOUT_GPU),
])  # fmt: skip
def test_bad_usage_exits_2_with_a_message_and_writes_nothing(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    done = apex(*words.split())
    assert (done.exit_code, done.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert message in done.stderr


@pytest.mark.parametrize(("words", "absent"), [
    ("--help", {"ray", "torch"}),
    ("train cartpole --local stop.env_steps=1100 replay.prioritized=false", {"ray", "torch._dynamo"}),
])  # fmt: skip
def test_a_command_imports_only_what_it_needs(tmp_path, words, absent):
    command = [sys.executable, "-X", "importtime", "-m", "apex", *words.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "typer" in imported, imported & absent) == (0, True, set())


def test_export_overwrites_no_file_of_another_kind(run):
    before = (run / "config.yaml").read_bytes()
    done = apex("export", run, "--out", run / "config.yaml")
    assert (done.exit_code, (run / "config.yaml").read_bytes()) == (2, before)
    assert "is no .onnx file" in done.stderr


def test_version_is_the_projects():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert apex("--version").stdout == f"apex-rl {version}\n"
