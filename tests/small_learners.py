"""A tiny learner on noise, which compiles its update almost at once."""

from learner.compiling import rule
from synthetic import DISCRETE, fed_learner


def learner_of(algorithm, monkeypatch, compile="auto", algo=None, **options):
    monkeypatch.setattr("synthetic.find_algorithm", lambda name: algorithm)
    monkeypatch.setattr(rule, "timing", lambda cost, budget: rule.Timing(0, 2))
    algo = {"name": "dqn", "hidden": [8], "target_every": 3} | (algo or {})
    options = {"batch_size": 8, "device": "cpu", "compile": compile} | options
    return fed_learner(DISCRETE, algo, steps=500, prefetch=4, **options)


def weights_after(learner, updates=16):
    progress, weights = learner.train(updates, 0)
    return progress.execution, weights["default"].arrays
