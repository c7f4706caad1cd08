"""A setting or a run's name is shown as text: no terminal and no shell acts on it."""

import re
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from apex.cli.main import app
from apex.cli.plain_warnings import PlainWarnings
from apex.config import yaml_text
from apex_plumbing.printable import shell_word

ODD = "a\x1b]0;title\x07\nb\x9b2J\u202e"
SHOWN = r"a\x1b]0;title\x07\nb\x9b2J\u202e"
SHORT = ["algo.name=dqn", "algo.hidden=[8]", "stop.env_steps=32", "eval.episodes=1", "--local"]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shown(*words):
    text = CliRunner().invoke(app, words, catch_exceptions=False).output
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", text)
    return text


def test_the_display_status_and_compare_escape_control_characters():
    assert f"run folder: runs/{SHOWN}\n" in shown("train", "toys:Counting", *SHORT, "--out", f"runs/{ODD}")
    assert f"runs/{SHOWN}\n" in shown("status", f"runs/{ODD}")
    shown("train", "toys:Counting", *SHORT, "--out", "runs/plain")
    path = Path("runs/plain/config.yaml")
    config = yaml_text.read_file(path)
    config["env"]["kwargs"] = {ODD: ODD, "list": [ODD]}
    path.write_text(yaml_text.dump(config))
    assert len(shown("compare", "runs").splitlines()) == 3


def test_errors_and_warnings_escape_control_characters():
    assert r"\x1b]0;title\x07" in shown("config", "cartpole", f"{ODD}=1")
    assert PlainWarnings()("a\x1b[2Jb") == "warning: a\\x1b[2Jb\n"


@pytest.mark.parametrize("name", ["it's $(echo run) `echo` *", f"{ODD}'\\é"])
def test_a_shell_reads_a_suggested_command_back_as_it_was_meant(name):
    Path(name).mkdir()
    Path(name, "summary.json").write_text('{"format": 1}')
    assert f"`apex resume {shell_word(name)} actors.count=2`" in shown("scale", name, "actors.count=2")
    printed = subprocess.run(["bash", "-c", f"printf %s {shell_word(name)}"], capture_output=True, check=True)
    assert printed.stdout == name.encode()
