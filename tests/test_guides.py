"""The guides' snippets run as a reader would run them: in order, in an empty folder.

A block whose title is a file's name is saved under it. One with another title is another library's code.
"""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

import apex
from apex.cli.main import app
from apex.config.descriptions import all_settings
from apex.config.layers import SECTIONS
from apex.metrics.definitions import DEFINITIONS, LIFETIME_MEANS, MEANS
from building import ROOT, reports, summary

GUIDES = ["tutorial.md", "switching.md", "not-learning.md", "slow.md", "sweeps.md"]
GUIDES += ["evaluation.md", "callbacks.md", "python-objects.md", "changing.md", "goals.md"]
GUIDES += ["datasets.md", "algorithms.md", "opponents.md", "learners.md"]
GUIDES += ["many-parts.md", "sets.md", "privileged.md", "limits.md", "teams.md"]
GUIDES += ["exploration.md", "memory.md", "batched.md", "outside.md", "protocol.md"]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.M | re.S)


def page(name):
    return (ROOT / "docs" / name).read_text()


def follow(name, run_command):
    """Do what the guide says from its first section on. What comes before that is the installation."""
    printed = ""
    for language, title, text in BLOCK.findall(page(name).partition("\n## ")[2]):
        if Path(title).suffix:
            Path(title).write_text(text)
        elif language == "python" and not title:
            Path("snippet.py").write_text(text)
            printed += run_command("python snippet.py")
        elif language == "sh":
            printed += "".join(map(run_command, text.replace("\\\n", "").splitlines()))
        elif language == "console":
            command, _, shown = text.removeprefix("$ ").partition("\n")
            assert run_command(command) == shown
    return printed


@pytest.fixture
def in_this_process(capsys, monkeypatch, tmp_path):
    """Quick, since it imports nothing twice and starts no Ray."""
    monkeypatch.syspath_prepend(tmp_path)

    def run(command):
        program, *words = shlex.split(command)
        if program == "python":
            runpy.run_path(*words, run_name="__main__")
        else:
            assert program == "apex"
            local = ["--local"] if words[0] in ("train", "resume", "sweep") else []
            assert not app([*words, *local], standalone_mode=False), command
        return capsys.readouterr().out

    yield run
    for module in "room", "corridor", "depot", "shops", "gusts", "boat":
        sys.modules.pop(module, None)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_tutorial_ends_with_a_deployed_agent_as_good_as_it_promises(in_this_process):
    printed = follow("tutorial.md", in_this_process)
    assert float(re.search(r"return (\S+) .* over 100 episodes", printed)[1]) > 55
    assert int(re.search(r"comfortable for (\d+) of", printed)[1]) > 50
    assert summary("runs/room")["env_steps"] == 12_000
    assert summary("runs/winter")["reason"] == "stop.eval_return"


def test_the_snippets_for_people_who_switch_train(in_this_process):
    follow("switching.md", in_this_process)
    assert summary("runs/dqn")["env_steps"] == 3000
    [ppo] = Path("runs").glob("CartPole-*")
    assert (summary(ppo)["env_steps"], reports(ppo)[-1]["replay_sample_lag"]) == (4096, 0)


def test_the_snippets_for_a_run_that_does_not_learn_show_a_finding(in_this_process):
    follow("not-learning.md", in_this_process)
    assert [finding["kind"] for finding in summary("runs/a")["findings"]] == ["no_reward"]


def test_the_snippets_for_changing_a_run_follow_schedules_start_warm_and_change_a_loss(in_this_process):
    follow("changing.md", in_this_process)
    last = reports("runs/first")[-1]
    assert last["learner_lr"] == pytest.approx(1e-3 - 0.75 * 9e-4, rel=0.05)
    assert (last["actors_epsilon"], last["replay_beta"]) == (0.2, pytest.approx(0.7, abs=0.01))
    assert summary("runs/second")["env_steps"] == 1100
    assert "penalty: 0.01" in Path("runs/modest/config.yaml").read_text()
    assert summary("runs/modest")["updates"] > 0


@pytest.mark.slow
def test_the_snippets_for_a_slow_run_show_how_the_learner_ran(in_this_process):
    assert re.search(r"^compiled (True|False)$", follow("slow.md", in_this_process), re.M)


def test_the_snippets_on_evaluation_report_info_and_a_held_out_level(in_this_process):
    printed = follow("evaluation.md", in_this_process)
    pole = summary("runs/pole")["baselines"]
    assert pole["rules:lean"] > pole["random"]
    assert "baseline rules:lean: return" in printed
    assert summary("runs/corridor")["reason"] == "stop.eval_metric"
    assert "info['is_success'] 1\n" in printed
    assert printed.endswith("8.0 {'bumps': 0.0, 'is_success': 1.0}\n")


def test_the_snippets_on_callbacks_climb_a_curriculum(in_this_process):
    printed = follow("callbacks.md", in_this_process)
    assert printed == "level 2\nlevel 3\nthe last level is solved\n"


@pytest.mark.slow
def test_the_snippet_on_goals_learns_to_reach_them(in_this_process):
    assert follow("goals.md", in_this_process) == "stop.eval_metric\n"


@pytest.mark.slow
def test_the_snippets_on_algorithms_train_each(in_this_process):
    follow("algorithms.md", in_this_process)
    assert all(summary(f"runs/{name}")["updates"] > 0 for name in ("xqc", "mdqn"))


@pytest.mark.slow
def test_the_snippets_on_opponents_train_and_play_two_runs_against_each_other(in_this_process):
    printed = follow("opponents.md", in_this_process)
    assert len(re.findall(r"^won [\d.]+%, drawn [\d.]+%, lost [\d.]+%$", printed, re.M)) == 2
    assert reports("runs/second")[-1]["eval_info_won"] > 0.6  # A random second player wins 29%.
    assert reports("runs/league")[-1]["pool_versions"] > 1


def test_the_snippets_on_python_objects_train_and_evaluate(in_this_process):
    assert follow("python-objects.md", in_this_process) == "1.0\n1.0\n"


@pytest.mark.slow
def test_the_snippets_for_sweeps_compare_two_rates_over_more_and_more_seeds(in_this_process):
    printed = follow("sweeps.md", in_this_process)
    assert re.findall(r"^algo.lr=0.002 +(\d) ", printed, re.M) == ["2", "2", "3"]
    assert Path("curves.png").exists()


@pytest.mark.slow
def test_the_snippets_on_datasets_record_an_agent_and_learn_from_it(in_this_process):
    assert "10 episodes of CartPole-v1\n" in follow("datasets.md", in_this_process)
    assert reports("runs/pupil")[-1]["replay_recorded_share"] == 0.5
    offline = summary("runs/offline")
    assert (offline["env_steps"], offline["updates"]) == (0, 600)
    assert offline["eval_return"] > 100  # Random play gets 22.
    assert summary("runs/tuned")["status"] == "finished"


def test_the_snippet_on_actions_of_many_parts_has_an_output_for_each_choice(in_this_process):
    follow("many-parts.md", in_this_process)
    assert apex.load_agent("runs/depot").policy.parts.sizes == (5,) * 12


def test_the_snippets_on_sets_pick_well_among_more_shops(in_this_process):
    printed = follow("sets.md", in_this_process)
    assert (
        float(re.search(r"return (\S+) .* over 200 episodes", printed)[1]) > -0.22
    )  # Random play has -0.33.


def test_the_snippets_on_privileged_critics_act_without_the_wind(in_this_process):
    assert follow("privileged.md", in_this_process) == "[0 1]\n"


def test_the_snippets_on_limits_report_the_cost(in_this_process):
    assert re.search(r"^cost 'fuel' [\d.]+$", follow("limits.md", in_this_process), re.M)
    assert Path("boat.png").exists()


def test_the_snippets_on_teams_train_both_agents(in_this_process):
    follow("teams.md", in_this_process)
    assert {"learner_loss/speaker", "learner_loss/listener"} <= reports("runs/team")[-1].keys()


def test_the_snippets_on_exploration_and_memory_train(in_this_process):
    follow("exploration.md", in_this_process)
    follow("memory.md", in_this_process)
    assert reports("runs/deep")[-1]["actors_share_deep"] > 0
    assert apex.load_agent("runs/memory").policy.state_size


@pytest.mark.slow
def test_the_snippets_on_batched_simulators_train(in_this_process):
    follow("batched.md", in_this_process)
    assert all(summary(f"runs/{name}")["updates"] > 0 for name in ("jax", "pool"))


@pytest.mark.parametrize("name", GUIDES)
def test_the_keys_that_a_guide_names_exist(name):
    keys = {setting.key for setting in all_settings()}
    named = set(re.findall(rf"`((?:{'|'.join(SECTIONS)})\.\w+)[`=]", page(name)))
    others = {"metrics.jsonl", "algo.train", "algo.evaluate", "algo.get_module", "algo.save_to_path"}
    keys |= {"eval.env"}
    assert named
    assert named - others <= keys  # The others are a file, and RLlib's methods.


def test_the_metrics_that_the_guides_name_exist():
    defined = DEFINITIONS | MEANS | LIFETIME_MEANS
    named = set(re.findall(r"`((?:learner|replay|episode)_\w+)`", page("not-learning.md")))
    assert named
    assert named <= set(defined)
