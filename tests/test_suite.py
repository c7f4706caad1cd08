"""The benchmark suite: our own tasks, the arithmetic of its scores, and what keeps its results honest."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import suite
from ours import cores
from tasks import operations, report, sides
from tasks.table import HALVES, TASKS
from tasks.task import Task, baselines, mean_return, score


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")  # They are untidy on purpose.
@pytest.mark.parametrize("problem", operations.RULES, ids=lambda problem: problem.__name__)
def test_an_operations_problem_is_sound_and_its_rule_beats_random_play(problem):
    env, task = problem(), TASKS[f"operations/{problem.__name__}"]
    check_env(env, skip_render_check=True)
    action = task.reference(env, env.reset(seed=0)[0])
    assert np.array(action, env.action_space.dtype) in env.action_space
    found = baselines(replace(task, episodes=10))
    assert found["rule"] > found["random"]


def test_the_planner_takes_the_shortest_way():
    # Two steps, a turn and two more, of the 100 allowed. MiniGrid pays 1 less 0.9 times that share.
    found = baselines(replace(TASKS["minigrid/Empty-5x5"], episodes=1))
    assert found["rule"] == pytest.approx(1 - 0.9 * 5 / 100)
    assert baselines(replace(TASKS["minigrid/DoorKey-6x6"], episodes=1))["rule"] > 0.9


def test_every_episode_counts_once_and_has_a_seed_of_its_own():
    seeds = []

    def new_player(envs):
        seeds.extend(env.unwrapped.np_random_seed for env in envs)
        return lambda observations, infos: [1] * len(envs)

    always_serviced = mean_return(replace(TASKS["operations/Pump"], episodes=23), new_player)
    assert always_serviced == -1500 * 200
    assert len(seeds) == len(set(seeds)) == 23


def test_a_score_is_the_share_of_the_way_from_random_play_to_the_reference():
    assert [score(value, -500, -100) for value in (-600, -500, -200, -100, 0)] == [-0.25, 0, 0.75, 1, 1.25]
    with pytest.raises(ValueError, match="no better than random play"):
        score(1, 2, 2)


def test_the_summary_compares_sides_on_the_tasks_that_both_ran():
    def line(name, **returns):
        def run(value):
            return {"return": value, "cpu seconds": 30, "findings": [{"kind": "stuck"}] * (value < 12)}

        runs = {side: list(map(run, values)) for side, values in returns.items()}
        return report.Line(name, Task("CartPole-v1", 1, 1, 20, "optimum"), 10, 20, runs)

    lines = [line("a", ours=[11, 13], old=[15]), line("b", ours=[23], old=[20]), line("c", ours=[16])]
    assert report.figures(lines, ["ours", "old"]).items() >= {
        ("ours: mean", "0.70, of 3 tasks"),  # Of 0.2, 1.3 and 0.6.
        ("ours: mean, with no score above 1", "0.60"),
        ("ours: lowest", "0.20, a"),
        ("ours: core-minutes a seed", "1.5"),
        ("ours: largest fall below old", "0.30, a"),
        ("ours: ahead of old", "1 of 2, 50%"),
        ("ours: runs under 0.5 with a finding", "1 of 2, 50%"),
        ("ours: runs over 0.9 with none", "1 of 1, 100%"),
    }
    row = "| a | 1 | 10 | 20, optimum | 0.20 (12) | 0.50 (15) | 0.10, 0.30 | 30, 30 | stuck (1) |"
    assert row in report.table({"tuning": lines}, ["ours", "old"]).splitlines()


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Empty packages that stand for our code, and an empty folder for results."""
    for package in sides.PACKAGES:
        (tmp_path / "code" / package).mkdir(parents=True)
    monkeypatch.setattr(sides, "HERE", tmp_path / "code" / "benchmarks")
    monkeypatch.setattr(sides, "OUT", tmp_path / "out")
    return tmp_path / "code"


def rows(*words):
    options = suite.options_of(["--tune", "Pump", *words])
    return {row for row, *_ in suite.Entry("operations/Pump", options).runs() if "/runs/" in row}


def test_results_are_shared_only_by_the_same_code_overrides_and_task(checkout, tmp_path):
    first = rows("--label", "first")
    assert first == rows("--sides", str(shutil.copytree(checkout, tmp_path / "same")))
    assert first.isdisjoint(rows("algo.n_step=2") | rows("--steps", "300"))
    (checkout / "apex" / "new.py").touch()
    assert first.isdisjoint(rows())
    assert first == rows("--sides", "first")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("held-out algo.n_step=2", "overrides need --tune"),
        ("held-out --sides tried", "overrides need --tune"),
        ("--tune held-out", "not for tuning"),
        ("--tune Bakery", "none of the tasks on offer"),
        ("--tune --seeds 0", "are for --tune"),
        ("--seeds 100", "are for --tune"),
        ("--tune stop.env_steps=5", "the suite's to set"),
        ("--tune --label tried algo.n_step=3", "stands for other code or overrides"),
    ],
)
def test_tuning_cannot_pass_for_a_report(checkout, capsys, words, message):
    tried = suite.options_of(["--tune", "--label", "tried", "algo.n_step=2"])
    assert list(tried.halves) == ["tuning"]
    with pytest.raises(SystemExit):
        suite.options_of(words.split())
    assert message in capsys.readouterr().err


def test_no_task_is_in_both_halves():
    tuning, held_out = (
        {(task.env, str(task.kwargs), str(task.scoring_kwargs)) for task in half.values()}
        for half in HALVES.values()
    )
    assert tuning.isdisjoint(held_out)
    assert len(tuning) + len(held_out) == len(TASKS)


def test_the_benchmark_of_a_worker_still_fits_the_cores():
    settings = {"env.id": "CartPole-v1", "algo.name": "dqn", "algo.hidden": [8]}
    made = cores.make_cores(None, settings)
    assert made.worker.collect(made.request(40), made.learner.train(0, 0)[1]).collected.n_steps == 40
