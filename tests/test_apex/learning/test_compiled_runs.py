"""Whole runs, compiled and eager, through a checkpoint and a resume. Seeded, in local mode."""

import numpy as np
import pytest

import apex
from apex.checkpoint.folder import Saved
from building import ROOT, saved_arrays, summary
from replay_service.storage.table import Table

# With alpha 0, priorities are written and change no draw, so rounding cannot lead two runs apart.
REPLAY = {"replay.prioritized": True, "replay.alpha": 0, "replay.samples_per_insert": 2}
REPLAY |= {"learner.batch_size": 18, "learner.prefetch": 4}
AIM = {"env.id": "toys:Aim", "env.kwargs": {"low": [-1, 0], "high": [1, 4], "goal": [0, 3]}}
BIT = {"env.id": "toys:Bit", "env.kwargs": {"delay": 5}}
SEQUENCES = {"algo.lstm": 8, "algo.length": 4, "algo.burn_in": 2, "replay.samples_per_insert": 8}
CASES = {
    "dqn": REPLAY | {"algo.name": "dqn", "algo.target_every": 5, "algo.lr": {0: 1e-3, "100%": 0}},
    "r2d2": REPLAY | BIT | SEQUENCES | {"algo.name": "r2d2"},
    "sac": REPLAY | AIM | {"algo.name": "sac"},
    "mdqn": REPLAY | {"algo.name": "mdqn", "algo.target_every": 5},
    "xqc": REPLAY | AIM | {"algo.name": "xqc"},
    "ppo": BIT | {"algo.name": "ppo", "algo.minibatch_size": 32},
    "own": REPLAY | BIT | {"algo.name": "own_algorithm:SoftQ"},
}


def weights_of(run):
    arrays = Saved(run / "checkpoints/latest").read("agent")
    return np.concatenate([arrays[name].ravel() for name in sorted(arrays) if _is_learnt(name)])


def _is_learnt(name):
    return "preprocess" not in name and "reward_scale" not in name


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_compiled_and_eager_runs_agree_on_weights_and_priorities_through_a_resume(train, monkeypatch, case):
    monkeypatch.syspath_prepend(ROOT / "examples")
    written, update = [], Table.update

    def spy(table, keys, priorities, **options):
        written.extend(priorities)
        update(table, keys, priorities, **options)

    def run(is_compiled):
        written.clear()
        settings = CASES[case] | {"learner.compile": is_compiled, "eval.episodes": 1}
        first = train("Zoo", 448, settings | ({} if case == "ppo" else {"checkpoint.replay": True}))
        halfway = weights_of(first.out)
        last = apex.resume(first.out, {"stop.env_steps": 896}, local=True, quiet=True)
        assert (first.compiled, last.compiled, last.fallbacks) == (is_compiled, is_compiled, ())
        assert (summary(last.out)["compiled"], summary(last.out)["device"]) == (is_compiled, "cpu")
        return halfway, weights_of(last.out), np.array(written)

    monkeypatch.setattr(Table, "update", spy)
    _, weights, priorities = run(True)
    halfway, eager_weights, eager_priorities = run(False)
    size = np.linalg.norm
    assert size(weights - eager_weights) < 0.01 * size(eager_weights - halfway)
    assert (len(priorities) > 500) == (case != "ppo")
    assert size(priorities - eager_priorities) <= 0.01 * size(eager_priorities)


@pytest.mark.slow
def test_a_compiled_run_repeats_to_the_bit(train):
    first, second = (train("Aim", 200, AIM | {"learner.compile": True}) for _ in range(2))
    assert first.compiled
    assert saved_arrays(first.out) == saved_arrays(second.out)


@pytest.mark.parametrize("sampling", ["independent", "synchronized"])
def test_each_policy_of_a_game_is_compiled(tmp_path, sampling):
    settings = {
        "env": {"id": "toy_games:Cues", "kwargs": {"contrary": ["b"]}},
        "replay.sampling": sampling,
        "agents.policies": {"a": "a", "b": "b"},
        "algo.hidden": [32],
        "learner.compile": True,
        "replay.warmup": 64,
        "stop.env_steps": 800,
    }
    result = apex.train(None, settings, out=tmp_path, local=True, quiet=True)
    assert (result.compiled, result.fallbacks, result.eval_return) == (True, (), 1)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["LunarLander-v3", "Pendulum-v1"])
def test_on_ray_the_defaults_run_compiled(tmp_path, env):
    apex.train(None, {"env.id": env, "stop.seconds": 40}, out=tmp_path, quiet=True)
    assert (summary(tmp_path)["compiled"], summary(tmp_path)["fallbacks"]) == (True, [])
