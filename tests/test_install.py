import json
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

import apex
from apex import presets
from apex_plumbing.packages import PACKAGES
from building import ROOT, planned, summary
from processes import started

# Each process that builds this environment says which packages it runs.
WITNESS = """
import json, os, actors, gymnasium

def make(folder):
    with open(f"{folder}/seen-{os.getpid()}.json", "w") as file:
        json.dump([actors.__file__, gymnasium.__file__, gymnasium.__version__], file)
    return gymnasium.make("CartPole-v1")
"""


def call(*words, cwd=None):
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return str(next(folder.glob("*.whl")))


def git_url(folder):
    """Of a repository that holds the working tree, and so leaves out what git ignores."""
    for package in PACKAGES:
        shutil.copytree(ROOT / package, folder / package)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        call("git", *words, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize(("source", "gymnasium"), [(wheel, "oldest"), (git_url, "newest")])
def test_the_installed_package_trains_on_ray_outside_the_checkout(tmp_path, source, gymnasium):
    declared = " ".join(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    requirement, oldest = re.search(r"gymnasium>=([\d.]+)\S*", declared).group(0, 1)
    requirement = f"gymnasium=={oldest}" if gymnasium == "oldest" else requirement
    venv.create(home := tmp_path / "venv", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    call(*pip, "install", "--no-deps", source(tmp_path / "source"), requirement)
    # The other dependencies are lent. Their own .pth files, which lead to the checkout, are not read.
    (packages / "lent.pth").write_text("\n".join(site.getsitepackages()))

    command = home / "bin/apex"
    assert re.findall(r"^\S+", call(command, "presets", cwd=tmp_path), re.M) == list(presets.paths())
    (tmp_path / "witness.py").write_text(WITNESS)
    own = ["env.id=witness:make", f"env.kwargs.folder={tmp_path}"]
    for run, words in (("own", own), ("native", ["--local"])):
        words = [command, "train", "cartpole", "stop.env_steps=1200", *words, "--out", run]
        with started(words, tmp_path) as process:
            assert process.wait(200) == 0, (tmp_path / "apex.err").read_text()
        assert summary(tmp_path / run)["updates"] > 0

    seen = [json.loads(path.read_text()) for path in tmp_path.glob("seen-*")]
    assert len(seen) >= 3  # The driver, a worker and the evaluator.
    for ours, theirs, version in seen:
        assert Path(ours).parents[1] == Path(theirs).parents[1] == packages
        assert (version == oldest) == (gymnasium == "oldest")


@pytest.mark.slow
@pytest.mark.parametrize("preset", sorted(set(presets.paths()) - {"demonstrations"}))  # That needs a dataset.
def test_every_preset_trains(tmp_path, preset):
    settings = {"stop.env_steps": 2500, "eval.episodes": 1, "eval.max_steps": 20}
    algo = apex.load_config(preset).algo
    if not algo.on_policy():
        settings |= {"replay.warmup": 2000, "replay.capacity": 4000, "learner.batch_size": 8}
        settings["replay.samples_per_insert"] = 8 * algo.window().steps / 100  # An update every 100 steps.
    assert apex.train(preset, settings, out=tmp_path, local=True, quiet=True).updates > 0


@pytest.mark.slow
@pytest.mark.parametrize("task", ["FetchReach-v4", "HandReach-v3", "FrankaKitchen-v1", "AntMaze_UMaze-v5"])
def test_the_robotics_extra_runs_its_tasks(task):
    assert planned({"env.id": f"gymnasium_robotics:{task}"}).roster.specs["default"].action.kind != "discrete"


@pytest.mark.slow
def test_the_data_extra_has_what_minari_needs_to_download_and_to_read_each_format():
    from minari.dataset._storages import get_minari_storage, get_storage_keys
    from minari.storage.remotes import DEFAULT_REMOTE, get_hfs

    assert DEFAULT_REMOTE.startswith("hf://")
    assert hasattr(get_hfs(), "download_dataset")
    assert [get_minari_storage(name).FORMAT for name in get_storage_keys()] == ["arrow", "hdf5", "parquet"]
