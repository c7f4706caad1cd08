"""`apex sweep`, `apex compare`, and the bands of `apex plot`."""

import json
import shutil
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import apex
from apex.cli.main import app
from apex.config import yaml_text
from apex.plan.machine import Capacity
from apex.plots.bootstrap import mean_and_interval, paired_difference
from apex.sweeps import transfer
from apex.sweeps.grid import combinations
from apex.sweeps.job import Job
from apex.sweeps.shares import shares
from apex.task.look import Look
from building import reports, saved_arrays, scrape, summary
from processes import APEX, eventually, family, gone, started

TINY = "algo.name=dqn algo.hidden=[8] replay.warmup=64 replay.prioritized=false actors.envs=2 eval.episodes=2"
SHORT = f"{TINY} stop.env_steps=100"
GIB = 2**30


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def figures(monkeypatch):
    """Those that have been saved."""
    saved = []
    save = Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *args, **how: (saved.append(args[0]), save(*args, **how)))
    return saved


def command(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def written(name, seed, returns, status="finished", info=None, **sections):
    """A run folder by hand, with an evaluation every 100 steps."""
    run = Path("made", name)
    run.mkdir(parents=True)
    (run / "config.yaml").write_text(yaml_text.dump({"seed": seed, **sections}))
    (run / "summary.json").write_text(json.dumps({"format": 1, "status": status}))
    lines = [
        {"env_steps": 100 * n, "train_seconds": n, "eval_env_steps": 100 * n, "eval_return": value}
        | (info or {})
        for n, value in enumerate(returns, 1)
    ]
    (run / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def compared(paths="made"):
    return json.loads(command(f"compare {paths} --json").stdout)


def test_a_sweep_trains_every_combination_as_train_would_and_only_once():
    line = f"sweep toys:Counting {SHORT} --over seed=[0,1] env.kwargs.length=[3,4] --out s --local"
    done = command(line)
    assert done.exit_code == 0
    assert done.stdout.splitlines()[1].split() == ["env.kwargs.length=4", "2", "10", "10", "to", "10"]
    assert compared("s") == [  # An episode pays 1 + 2 + ... + length.
        {"settings": {"env.kwargs.length": 4}, "seeds": 2, "mean": 10, "low": 10, "high": 10},
        {"settings": {"env.kwargs.length": 3}, "seeds": 2, "mean": 6, "low": 6, "high": 6},
    ]
    command(f"train toys:Counting {SHORT} seed=1 env.kwargs.length=4 --local --out alone")
    assert saved_arrays("alone") == saved_arrays("s/env.kwargs.length=4,seed=1")

    before = {run.name: summary(run) for run in Path("s").glob("env*")}
    assert "6 runs in" in (wider := command(line.replace("[0,1]", "[0,1,2]"))).stderr
    assert wider.stderr.count("starting") == 2
    assert {name: summary(f"s/{name}") for name in before} == before
    changed = command(line.replace("steps=100", "steps=200"))
    assert changed.exit_code == 2
    assert "started with stop.env_steps=100, and not stop.env_steps=200" in changed.stderr


def test_a_failed_run_ends_no_other_and_is_named_last():
    faults = "env.kwargs.at=40 faults.restarts=0 --over env.kwargs.fault=[raise,null]"
    done = command(f"sweep toys:Faulty {SHORT} {faults} --out s --local")
    assert done.exit_code == 1
    assert summary("s/env.kwargs.fault=null")["status"] == "finished"
    count, cause = done.stderr.splitlines()[-2:]
    assert count.startswith("error: 1 of 2 runs failed")
    assert cause.startswith("  env.kwargs.fault=raise: ")
    assert "the simulator broke" in cause


def test_the_same_command_resumes_an_interrupted_run_and_restarts_one_without_a_checkpoint():
    stop = "env.kwargs.name=SIGTERM env.kwargs.at=200 stop.env_steps=300 eval.every_steps=null"
    tiny = TINY.replace("envs=2", "envs=1")  # A second environment would send a second signal.
    line = f"sweep toy_faults:Signalling {tiny} {stop} --over seed=[0] --out s --local"
    assert command(line).exit_code == 128 + signal.SIGTERM
    interrupted = reports("s/seed=0")
    shutil.copytree("s", "bare", ignore=shutil.ignore_patterns("checkpoints"))
    assert command(line).exit_code == 0  # Too few steps are left for another signal.
    assert reports("s/seed=0")[: len(interrupted)] == interrupted
    assert summary("s/seed=0")["env_steps"] == 300
    assert "resumed at" in Path("s/seed=0/run.log").read_text()
    assert command(line.replace("--out s", "--out bare")).exit_code == 128 + signal.SIGTERM
    assert reports("bare/seed=0")[0]["time"] > interrupted[-1]["time"]


@pytest.mark.parametrize(("words", "message"), [
    ("--over algo.gamma=[0.9,7]", "for the run algo.gamma=7"),
    ("--over env.id=[CartPole-v1,Pendulum-v1]", "for the run env.id=Pendulum-v1"),
    ("--over algo.lrr=[1]", "Did you mean algo.lr?"),
    ("--over init.run=[null,absent]", "for the run init.run=absent"),
    ("--over seed=3", "a list of values"),
    ("--over seed=[]", "a list of values"),
    ("--over seed=[0] --over seed=[1]", "names seed twice"),
    ("--over algo.lr=[1e-3,0.001]", "the same run twice"),
    ("seed=1 --over seed=[0]", "both set and swept"),
    ("metrics.port=9464 --over seed=[0,1]", "cannot serve 2 runs"),
    ("--over seed=[0] --local --address auto", "takes no --address"),
    (f"--over seed=[{'1,' * 40}] algo.lr=[{'1,' * 40}]", "1,600 runs, over the limit of 1,000"),
])  # fmt: skip
def test_a_bad_grid_starts_nothing(tmp_path, words, message):
    done = command(f"sweep cartpole {words} --out s")
    assert (done.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert message in done.stderr


def test_a_sweep_leaves_a_folder_that_is_not_its_own():
    Path("s/seed=0").mkdir(parents=True)
    done = command("sweep cartpole --over seed=[0] --out s --local")
    assert (done.exit_code, "holds no sweep" in done.stderr) == (2, True)
    assert list(Path("s").rglob("*")) == [Path("s/seed=0")]


def test_any_values_give_plain_folder_names_of_their_own():
    values = ["../a", "..:a", "é" * 300, "é" * 301, [1, 2], [[1], 2]]
    names = list(combinations("cartpole", {}, {"env.kwargs.x": values}, Look()))
    assert len(set(names)) == 6
    assert all(name.isascii() and len(name) < 130 and "/" not in name for name in names)


@pytest.mark.parametrize(("device", "workers", "cpus", "gib", "count"), [
    ("cpu", 0, 1, 1, 4 + 8),  # Cores hold the first node, and memory the second.
    ("cpu", 0, 4, 1, 1 + 4),
    ("cpu", 0, 1, 100, 1),
    ("auto", 0, 1, 1, 2),
    ("cpu", 5, 6, 1, 3),
    ("cuda", 2, 3, 1, 2),
])  # fmt: skip
def test_as_many_run_at_once_as_cores_memory_and_gpus_allow(device, workers, cpus, gib, count):
    capacity = Capacity(cpus=(4, 16), gpus=(2, 0), memory=(32 * GIB, 8 * GIB), autoscaled=False)
    config = apex.load_config("cartpole", {"learner.device": device})
    [share] = shares([Job("a", config, workers, cpus, gib * GIB, None)] * 50, capacity)
    assert share.count == count


def test_a_run_folder_travels_in_pieces_and_keeps_the_users_files(monkeypatch):
    monkeypatch.setattr(transfer, "PIECE_BYTES", 10)
    written("a", 0, [1])
    written("b", 1, [2])
    Path("made/b/stale").touch()
    Path("made/b/plan.txt").write_text("first thoughts")
    sent = {path.name: zlib.crc32(path.read_bytes()) for path in Path("made/b").iterdir()}
    Path("made/a/empty").touch()
    Path("made/a/plan.txt").write_text("first thoughts")
    users = {Path("made/b/plan.txt"): "second thoughts", Path("made/b/notes.txt"): "mine"}
    for path, text in users.items():
        path.write_text(text)
    pieces = list(transfer.pieces(Path("made/a")))
    assert max(len(piece.content) for piece in pieces) == 10
    transfer.replace_folder(Path("made/b"), pieces, sent)
    assert {path: path.read_text() for path in users} == users
    assert (reports("made/b"), Path("made/b/stale").exists()) == (reports("made/a"), False)
    assert Path("made/b/empty").exists()


def test_a_transfer_that_breaks_off_leaves_the_earlier_folder():
    written("a", 0, [1])
    before = list(transfer.pieces(Path("made/a")))

    def incoming():
        yield transfer.Piece("config.yaml", b"half")
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        transfer.replace_folder(Path("made/a"), incoming(), {})
    assert (list(transfer.pieces(Path("made/a"))), list(Path("made").iterdir())) == (before, [Path("made/a")])


@pytest.mark.slow
def test_a_run_on_a_node_without_the_sweeps_disk_is_resumed_there_and_comes_back_whole(tmp_path):
    stop = "env.kwargs.name=SIGTERM env.kwargs.at=200 stop.env_steps=300 eval.every_steps=null"
    line = f"sweep toy_faults:Signalling {TINY.replace('envs=2', 'envs=1')} {stop} --over seed=[0] --out s"
    assert command(f"{line} --local").exit_code == 128 + signal.SIGTERM
    large = np.random.default_rng(0).bytes(2 * transfer.PIECE_BYTES + 1)
    Path("s/seed=0/large").write_bytes(large)
    # Without the mark, the pool's process takes its disk for another.
    script = "from apex.sweeps import folder; folder._MARK = '.other'; from apex.cli.main import app; app()"
    with started([sys.executable, "-c", script, *line.split()], tmp_path) as process:
        status = process.wait(200)
    said = next(tmp_path.glob("*.err")).read_text()
    assert (status, "going on with seed=0, on a node without" in said) == (0, True), said
    assert (summary("s/seed=0")["env_steps"], Path("s/seed=0/large").read_bytes() == large) == (300, True)
    assert "resumed at" in Path("s/seed=0/run.log").read_text()
    assert [path.name for path in Path("s").glob("*seed*")] == ["seed=0"]


CURRICULUM = """
import gymnasium, apex, levels, toys

class Rising(toys.Counting):
    def __init__(self):
        levels.made.append(self)
        super().__init__(length=2 + len(levels.made))

class Own(apex.DQN):
    class Settings(apex.DQN.Settings):
        extra: int = 1

gymnasium.register("Rising-v0", Rising)
"""


def test_no_run_of_a_sweep_inherits_the_variables_of_the_users_modules(tmp_path, monkeypatch):
    Path("curriculum.py").write_text(CURRICULUM)
    Path("levels.py").write_text("made = []")
    monkeypatch.syspath_prepend(tmp_path)
    words = SHORT.replace("algo.name=dqn", "algo.name=curriculum:Own")
    done = command(f"sweep curriculum:Rising-v0 {words} --over seed=[0,1] --out s --local")
    assert done.exit_code == 0, done.stderr
    assert summary("s/seed=0")["eval_return"] == summary("s/seed=1")["eval_return"]
    assert "Overriding" not in Path("s/seed=1/run.log").read_text()


def test_the_interval_is_the_percentile_bootstraps():
    # The mean of four draws from (0, 0, 0, 4) is binomial: 0 in 32% of resamples, 3 in 4.7% and 4 in 0.4%.
    assert mean_and_interval(np.array([0.0, 0, 0, 4])) == (1, 0, 3)
    values = np.random.default_rng(1).normal(size=30)
    assert mean_and_interval(values) == mean_and_interval(values)


def test_a_paired_difference_is_free_of_what_an_episode_gives_to_all():
    weather = np.array([[0.0, 100, 500, 900]])
    assert paired_difference(weather + 2, weather) == (2, 2, 2)
    # As above, whether the one lead of 4 is in an episode or in a seed.
    lead = np.array([[0.0, 0, 0, 4]])
    assert paired_difference(weather + lead, weather) == (1, 0, 3)
    assert paired_difference(weather, weather + lead.T) == (-1, -3, 0)


def test_a_sweep_gives_its_runs_the_same_episodes_and_compare_pairs_them():
    rule = "eval.baselines=[toy_judging:never]"
    grid = "--over seed=[0,1] algo.lr=[0.001,0.01] --out s --local"
    done = command(f"sweep toy_judging:Weather {SHORT} {rule} {grid}")
    heading, first, second = done.stdout.splitlines()
    assert heading.split()[-4:] == ["vs", "best", "vs", "toy_judging:never"]
    assert (first.count("("), second.count("("), "on the same episodes" in done.stderr) == (1, 2, True)
    assert {apex.load_config(path).eval.seed for path in Path("s").glob("*/config.yaml")} == {0}
    best, other = compared("s")
    assert other["versus"]["best"]["mean"] == pytest.approx(other["mean"] - best["mean"])
    # The actions are worth 3 at most, and the weather up to 300.
    assert -3 <= other["versus"]["best"]["low"] <= other["versus"]["best"]["high"] <= 3


def test_a_sweep_of_a_release_goes_on_without_shared_episodes():
    line = f"sweep toys:Counting {SHORT} --out s --local --over"
    command(f"{line} seed=[0] eval.seed=null")
    record = json.loads(Path("s/sweep.json").read_text())
    config = yaml_text.read_file(Path("s/seed=0/config.yaml"))
    assert config["eval"]["seed"] is None
    for key in "seed", "baselines":
        del record["runs"]["seed=0"][f"eval.{key}"], config["eval"][key]
    Path("s/sweep.json").write_text(json.dumps(record))
    Path("s/seed=0/config.yaml").write_text(yaml_text.dump(config))
    assert (
        "started with eval.seed=null, and not eval.seed=3" in command(f"{line} seed=[0] eval.seed=3").stderr
    )
    assert "1 of them still to train" in command(f"{line} seed=[0,1] eval.confirm=[true]").stderr
    assert [row["seeds"] for row in compared("s")] == [2]


def test_compare_groups_by_all_but_the_seed_and_takes_last_evaluations():
    for seed, last in enumerate([0, 0, 0, 4]):
        written(f"a{seed}", seed, [99, last], algo={"name": "dqn", "lr": 1, "n_step": 3})
    written("b", 0, [7], info={"eval_info_cost": 2}, algo={"name": "ppo", "lr": 1})
    written("c", 1, [50], "failed", algo={"name": "ppo", "lr": 1})
    cost = {"cost": {"mean": 2, "low": 2, "high": 2}}
    with pytest.warns(UserWarning, match="c is left out, since it failed"):
        assert compared("made made/a0") == [
            {"settings": {"algo.name": "ppo"}, "seeds": 1, "mean": 7, "low": 7, "high": 7, "info": cost},
            {"settings": {"algo.name": "dqn"}, "seeds": 4, "mean": 1, "low": 0, "high": 3},
        ]
    assert "none from one seed" in command("compare made/b").stdout


def test_plot_draws_a_band_for_seeds_and_a_row_for_each_info_name(figures):
    written("a0", 0, [0, 2], env={"id": "$a$"})
    written("a1", 1, [2, 4, 8], env={"id": "$a$"})
    written("b", 0, [5, 5], info={"eval_info_cost": 3, "episode_info_$^$": 1}, env={"id": "b"})
    assert command("plot made --out curves.png").exit_code == 0
    [figure] = figures
    returns, odd, cost = figure.axes[::2]
    assert [axes.get_ylabel() for axes in (returns, odd, cost)] == ["mean return", "$^$", "cost"]
    assert [line.get_ydata().tolist() for line in returns.lines] == [[1, 3, 5], [5, 5]]
    [band] = returns.collections
    corners = {(100, 0), (100, 2), (200, 2), (200, 4), (300, 2), (300, 8)}
    assert set(map(tuple, band.get_paths()[0].vertices)) == corners
    assert [line.get_ydata().tolist() for line in cost.lines] == [[3, 3]]
    assert figure.legends[0].get_texts()[0].get_text() == "env.id=$a$ (2 seeds)"


def test_plot_draws_the_named_figures_and_a_line_for_each_baseline(figures):
    for name, rule in ("a", 6), ("b", 7):
        written(name, 0, [1, 2], info={"learner_loss": rule / 2, "eval_shared_return": 4}, env={"id": name})
        scores = {"format": 2, "status": "finished", "baselines": {"random": 0, "my:rule": rule}}
        Path("made", name, "summary.json").write_text(json.dumps(scores))
    assert command("plot --metric learner_loss eval_return made --out curves.png").exit_code == 0
    loss, returns = figures[0].axes[::2]
    assert (loss.get_ylabel(), returns.get_ylabel()) == ("learner_loss", "eval_return")
    assert [list(line.get_ydata()) for line in loss.lines] == [[3, 3], [3.5, 3.5]]
    assert [list(line.get_ydata()) for line in returns.lines] == [[1, 2], [1, 2], [0, 0], [6, 6], [7, 7]]
    assert [line.get_color() for line in returns.lines[2:]] == ["black", "C0", "C1"]
    assert figures[0].legends[0].get_texts()[-1].get_text() == "baseline my:rule"

    command("plot made/a --out curves.png")
    assert [list(line.get_ydata()) for line in figures[1].axes[0].lines] == [[4, 4], [0, 0], [6, 6]]


@pytest.mark.parametrize(("name", "advice"), [
    ("loss", "Did you mean learner_loss?"),
    ("evl_return", "Did you mean eval_return"),
    ("xyz", "keys in made/a/"),
])  # fmt: skip
def test_plot_refuses_an_unknown_figure_with_the_near_ones(name, advice):
    written("a", 0, [1], info={"learner_loss": 1})
    done = command(f"plot made --metric {name} --out curves.png")
    assert (done.exit_code, advice in done.stderr, Path("curves.png").exists()) == (2, True, False)


@pytest.mark.slow
def test_a_killed_sweep_on_ray_goes_on_and_a_signal_saves_its_runs(tmp_path):
    slow = "env.kwargs.seconds=0.01 stop.env_steps=1000 learner.prefetch=2 metrics.every_seconds=0.1"
    line = [APEX, *f"sweep toys:Faulty {TINY} {slow} --over seed=[0] --out s".split()]
    run = tmp_path / "s" / "seed=0"
    with started(line, tmp_path) as process:
        eventually(lambda: reports(run)[-1]["env_steps"] > 50)
        members = family(process)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 128 + signal.SIGTERM
        gone(members)
    assert summary(run)["status"] == "interrupted"
    first = reports(run)
    with started(line, tmp_path) as process:
        eventually(lambda: len(reports(run)) > len(first))
        members = [member for member in family(process) if "HostedRun" in " ".join(member.cmdline())]
        process.kill()
        gone(members)
    assert members
    assert command(" ".join([*line[1:], "--local"])).exit_code == 0
    assert reports(run)[: len(first)] == first
    assert summary(run)["env_steps"] == 1000


@pytest.mark.slow
def test_on_ray_runs_get_their_workers_and_one_that_ends_its_process_is_given_up(tmp_path):
    grid = "env.kwargs.at=30 faults.restarts=0 --over env.kwargs.fault=[exit,null] actors.count=[1,3]"
    line = f"sweep toys:Faulty {TINY} stop.env_steps=400 {grid} --out s"
    with started([APEX, *line.split()], tmp_path, stdout=subprocess.DEVNULL) as process:
        status = process.wait(280)
    said = (tmp_path / "apex.err").read_text()
    assert (status, "2 of 4 runs failed" in said) == (1, True), said
    assert "actors.count=1,env.kwargs.fault=exit: its process died, in each of 3 attempts" in said
    several = "s/actors.count=3,env.kwargs.fault=null"
    assert (summary(several)["status"], scrape(several)["apex_actors_wanted",]) == ("finished", 3)
    assert said.count("actors.count=3,env.kwargs.fault=exit failed") == 1
    assert summary("s/actors.count=1,env.kwargs.fault=null")["status"] == "finished"


def test_a_run_with_no_latest_checkpoint_is_moved_aside_with_all_that_it_holds():
    line = f"sweep toys:Counting {SHORT} --over seed=[0] --out s --local"
    command(line)
    run = Path("s/seed=0")
    for number in 1, 2:
        shutil.rmtree(run / "checkpoints/latest")
        (run / "summary.json").unlink()
        (run / "notes.txt").write_text(f"attempt {number}")
        held = {path.relative_to(run): path.read_bytes() for path in run.rglob("*") if path.is_file()}
        assert Path("checkpoints/best/manifest.json") in held
        done = command(line)
        assert f"set-aside/seed=0.{number}\nstarting seed=0" in done.stderr
        assert {name: Path(f"s/set-aside/seed=0.{number}", name).read_bytes() for name in held} == held
    assert (summary(run)["status"], compared("s")[0]["seeds"]) == ("finished", 1)


def test_a_sweep_that_gains_an_axis_trains_no_run_twice():
    line = f"sweep toys:Counting {SHORT} --out s --local --over seed=[0,1]"
    command(f"{line} env.kwargs.length=3")
    assert "2 of them still to train" in command(f"{line} env.kwargs.length=[3,4]").stderr
    assert "0 of them still to train" in command(f"{line} env.kwargs.length=[3,4]").stderr
    assert [row["seeds"] for row in compared("s")] == [2, 2]


def test_a_seed_counts_once_and_by_a_run_that_has_finished():
    written("a", 0, [9], status="interrupted")
    for name, seed, score in ("b", 0, 1), ("c", 0, 1), ("d", 1, 3):
        written(name, seed, [score])
    with pytest.warns(UserWarning, match="same settings and seed, so only made/b counts"):
        [row] = compared()
    assert (row["seeds"], row["mean"]) == (2, 2)


def test_a_plot_that_fails_leaves_the_earlier_picture(monkeypatch):
    written("a", 0, [1, 2])
    assert command("plot made --out curves").stdout == "wrote curves.png\n"
    picture = Path("curves.png").read_bytes()

    def fill_the_disk(figure, path, **options):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(Figure, "savefig", fill_the_disk)
    assert command("plot made --out curves.png").exit_code == 2
    assert Path("curves.png").read_bytes() == picture
    assert {path.name for path in Path().iterdir()} == {"made", "curves.png"}
