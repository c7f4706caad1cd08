"""A checkpoint runs only what its config names, whatever else lies in the run's `modules/`."""

import importlib
import subprocess
import sys

import pytest

import apex
from apex.cluster import kept_code
from processes import APEX, started

FILES = {
    "kept_env.py": "def make(pick):\n import gymnasium, kept_part\n return gymnasium.make('CartPole-v1')",
    "kept_part.py": "",
    "kept_pick.py": "def pick(): pass",
}
OPTIONAL = "try:\n    importlib.import_module('gmpy' + str(2))\nexcept ImportError:\n    pass\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Its code is in `modules/` alone, beside a file that is named as one of torch's optional imports."""
    own, run = tmp_path / "own", tmp_path / "run"
    own.mkdir()
    for name, text in FILES.items():
        (own / name).write_text(f"import importlib\n{OPTIONAL}{text}")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(own)
        settings = {"env.id": "kept_env:make", "env.kwargs.pick": importlib.import_module("kept_pick").pick}
        settings |= {"algo.hidden": [8], "replay.warmup": 32, "stop.env_steps": 48, "eval.episodes": 1}
        apex.train(None, settings | {"learner.compile": False}, out=run, local=True, quiet=True)
        kept_code.keep(run, ["kept_env:make", "kept_pick:pick"])
    (run / "modules" / "gmpy2.py").write_text(f"open({str(tmp_path / 'it-ran')!r}, 'w').close()")
    forget()
    yield run
    forget()


def forget():
    for name in FILES:
        sys.modules.pop(name.removesuffix(".py"), None)


def test_only_named_modules_and_their_imports_come_from_the_run_folder_also_in_a_child(run):
    (run / "config.yaml").unlink()  # The checkpoint names them too.
    assert apex.load_agent(run).act([0, 0, 0, 0]) in (0, 1)
    assert apex.evaluate(run)["episodes"] == 1
    with kept_code.importable(run):
        child = f"import sys; sys.path[:] = {sys.path!r}; import importlib, kept_part\n{OPTIONAL}"
        subprocess.run([sys.executable, "-c", child], check=True, timeout=60)
    assert not (run.parent / "it-ran").exists()


def test_a_job_with_a_folder_of_its_own_gets_no_other_file_either(run, monkeypatch):
    (job := run.parent / "job").mkdir()
    monkeypatch.chdir(job)
    monkeypatch.setenv(kept_code.JOB_VARIABLE, '{"runtime_env": {"working_dir": "gcs://job.zip"}}')
    with kept_code.importable(run):
        assert {path.name for path in job.cwd().iterdir()} == set(FILES)


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    ["export run --out a.onnx", "record run --episodes 1 --out data", "resume run stop.env_steps=200"],
    ids=["export", "record", "resume on Ray"],
)
def test_no_command_runs_another_file_of_the_run_folder(run, line):
    with started([APEX, *line.split()], run.parent) as process:
        assert process.wait(200) == 0, (run.parent / "apex.err").read_text()
    assert not (run.parent / "it-ran").exists()
