"""Tasks that need wide exploration, or steady learning, are solved with no setting. Seeded, in local mode."""

import pytest

import apex


@pytest.mark.slow
@pytest.mark.parametrize(("env", "solved"), [
    ("Taxi-v4", 7),
    ("MountainCarContinuous-v0", 90),
    ("LunarLander-v3", 200),
])  # fmt: skip
def test_the_defaults_solve(tmp_path, env, solved):
    settings = {"env.id": env, "stop.eval_return": solved}
    assert apex.train(None, settings, out=tmp_path, local=True, quiet=True).reason == "stop.eval_return"
