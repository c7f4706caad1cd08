"""Each example runs as its first lines say, and reaches what it promises."""

import itertools
import runpy

import pytest

import apex
from building import ROOT


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    return lambda name: runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


@pytest.mark.parametrize("name", ["own_environment.py", "own_view.py", "own_algorithm.py"])
def test_training_examples_reach_their_target(example, name):
    assert example(name)["result"].reason == "stop.eval_return"


def test_the_hand_made_loop_learns(example):
    assert example("own_loop.py")["final"].return_mean > 100


def test_the_csv_example_learns_to_heat_a_cold_room_from_a_log(example, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "")  # The example sets it.
    assert example("csv_log.py")["heating"] == {17: 1, 25: 0}


def test_the_inference_example_plays_an_episode(example):
    assert example("inference.py")["total"] > 100


def test_a_person_plays_connect_four_to_its_end(example, monkeypatch, capsys):
    apex.train("connect-four", {"stop.env_steps": 64, "eval.episodes": 0}, out="four", local=True, quiet=True)
    answers = itertools.cycle(["8", "one", *"1234567"])
    monkeypatch.setattr("builtins.input", lambda question: next(answers))
    monkeypatch.setattr("sys.argv", ["play_connect_four.py", "four", "--second"])
    example("play_connect_four.py")
    lines = capsys.readouterr().out.splitlines()
    assert "".join(lines[:6]).count("O") == 1
    assert lines[7] == "Choose one of 1, 2, 3, 4, 5, 6, 7."
    assert lines[-1] in ("You won.", "It is a draw.", "The agent won.")
