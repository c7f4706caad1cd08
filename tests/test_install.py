import subprocess
import sys

import pytest

import apex
from apex import presets
from building import ROOT, summary


@pytest.mark.slow
def test_the_wheel_holds_the_presets_and_trains_outside_the_checkout(tmp_path):
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--target",
        tmp_path / "site",
        ROOT,
    ]
    subprocess.run(install, check=True, timeout=200)
    assert {path.stem for path in (tmp_path / "site/apex/presets").glob("*.yaml")} == set(presets.paths())
    script = (
        "import apex; print(apex.__file__); apex.train('cartpole', {'stop.env_steps': 1200}, out='../run')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path / "site", capture_output=True, text=True, timeout=200
    )
    assert done.stdout.startswith(str(tmp_path / "site")), done.stderr
    assert summary(tmp_path / "run")["updates"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("preset", presets.paths())
def test_every_preset_trains(tmp_path, preset):
    settings = {"stop.env_steps": 2100, "eval.episodes": 1, "eval.max_steps": 20}
    if not apex.load_config(preset).algo.on_policy():
        settings |= {"replay.warmup": 2000, "replay.capacity": 4000, "learner.batch_size": 8}
    assert apex.train(preset, settings, out=tmp_path, local=True, quiet=True).updates > 0
