"""apex-rl's cores, one at a time, in this process."""

import cProfile
import itertools
import pstats
import tempfile
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from statistics import median

import gymnasium as gym
import torch
from work import rate

import apex
import learner.learner
from actors.opponents.pool import PastVersion
from actors.worker import CollectRequest, Worker
from apex.checkpoint.opponents import with_opponents
from apex.config.layers import parse_assignments
from apex.plan.checks import check_config
from apex.plan.plan import make_plan
from apex.reporting.records import Records
from apex.runtime.inline import InlineCore
from learner.compiling import rule
from learner.learner import Learner
from replay_service.stats.ledger import Ledger
from replay_service.storage.shard import Shard

METRICS_CODE = [
    (Ledger, "count"),
    (Ledger, "drawn"),
    (Ledger, "report"),
    (learner.learner.Learner, "_measure"),
    (learner.learner, "measure_priorities"),
    (Records, "report"),
]
HOOK_FILES = ("callbacks.py", "env_calls.py", "info_values.py", "schedule.py")


def _cores(preset, words):
    """A plan, its shard, and a worker and a learner on that, all in this process."""
    torch.set_num_threads(1)
    plan = make_plan(
        with_opponents(check_config(apex.load_config(preset, parse_assignments(words)))), local=True
    )
    (shard := InlineCore()).build(partial(Shard, plan.cores.shards[0], 0)).result()
    return plan, shard, Worker(plan.cores.worker, 0, [shard]), Learner(plan.cores.learner, 0, [shard])


def _request(plan, steps):
    return CollectRequest(steps, plan.config.algo.epsilons(plan.config.actors.envs, warming_up=False))


def compiling(preset, words, seconds):
    """The learner's own time, eager and compiled in turns, beside what the rule of `auto` expects."""
    costs, cost_of = [], rule.cost_of
    rule.cost_of = lambda tape: costs.append(cost_of(tape)) or costs[-1]
    turns = {
        name: _learner_turn(preset, [*words, f"learner.compile={switch}"])
        for name, switch in (("eager", False), ("compiled", True))
    }
    ready = {name: sum(turn()[0] for _ in range(5)) for name, turn in turns.items()}
    spent = {name: [] for name in turns}
    start = time.perf_counter()
    while time.perf_counter() - start < 2 * seconds:
        for name, turn in turns.items():
            took, updates = turn()
            spent[name].append(1e6 * took / updates)
    eager, compiled, price = rule.expected_seconds(costs[0])
    return {name: median(times) for name, times in spent.items()} | {
        "seconds to compile": ready["compiled"] - ready["eager"],
        "rule: eager": 1e6 * eager,
        "rule: compiled": 1e6 * compiled,
        "rule: seconds to compile": price,
    }


def _learner_turn(preset, words):
    """A function that makes one call of the learner, and returns its seconds and its updates."""
    plan, _, worker, learner = _cores(preset, words)
    on_policy, (_, weights) = plan.config.algo.on_policy(), learner.train(0, 0)
    if not on_policy:
        worker.collect(_request(plan, 3000), weights)

    def turn():
        nonlocal weights
        if on_policy:
            worker.collect(_request(plan, plan.config.learner.batch_size), weights)
        progress, weights = learner.train(1 if on_policy else plan.calls.updates, 0)
        return progress.seconds, progress.updates

    return turn


def worker(preset, words, seconds):
    """Steps per second of a worker, up to the hand-over to a shard; and of its bare parts, in a loop."""
    plan, shard, worker, learner = _cores(preset, words)
    shard.core.add = lambda table, chunk: None  # A shard's work is another process's.
    request, (_, weights) = _request(plan, plan.calls.steps), learner.train(0, 0)

    config, policy = plan.config, plan.cores.worker.policies()["default"]
    policy.load(weights["default"])
    more = {"num_threads": 1} if config.env.id.startswith("ALE/") else {}
    envs = gym.make_vec(config.env.id, config.actors.envs, **config.env.kwargs, **more)
    envs.reset(seed=0)
    inputs = {name: torch.from_numpy(blank) for name, blank in policy.views.blank(envs.num_envs).items()}
    encoded, actions = (
        policy.preprocess(inputs),
        itertools.cycle([envs.action_space.sample() for _ in range(999)]),
    )

    def bare():
        with torch.inference_mode():
            policy.network(encoded)
        envs.step(next(actions))

    sides = {
        "worker": (partial(worker.collect, request, weights), request.steps),
        "bare": (bare, envs.num_envs),
    }
    turns = [
        {name: steps * rate(work, seconds / 3) for name, (work, steps) in sides.items()} for _ in range(3)
    ]
    return {name: median(turn[name] for turn in turns) for name in sides}


def pool(seed):
    """A worker's moves per second in connect four: with 16 past versions in half the games, and with none."""

    def turn_of(share, versions):
        plan, shard, worker, learner = _cores("connect-four", [f"agents.past={share}", f"seed={seed}"])
        shard.core.add = lambda table, chunk: None
        _, weights = learner.train(0, 0)
        past = [PastVersion(number, weights) for number in range(1, versions + 1)]
        request = replace(_request(plan, 10_000), pool={version.number: 1 / versions for version in past})
        worker.collect(request, weights, *past)

        def turn():
            stats = worker.collect(request, weights).collected
            return stats.lengths.sum() / stats.seconds

        return turn

    turns = {"pool": turn_of(0.5, 16), "plain": turn_of(0, 0)}
    rates = [{name: turn() for name, turn in turns.items()} for _ in range(3)]
    return {name: median(rate[name] for rate in rates) for name in turns}


def metrics_cost(length, seed, seconds):
    """Microseconds an update, with the default DQN on a full replay: in all, and on metrics."""
    spent = Counter()

    def timed(function):
        def wrapper(*args):
            start = time.perf_counter()
            result = function(*args)
            spent["metrics"] += time.perf_counter() - start
            return result

        return wrapper

    for holder, name in METRICS_CODE:
        setattr(holder, name, timed(getattr(holder, name)))
    steps = 440_000  # Four environments each finish an episode of any length that is asked for.
    settings = {"seed": seed, "env.id": "ours:Noise-v0", "env.kwargs.length": length, "actors.envs": 4}
    settings |= {
        "algo.name": "dqn",
        "replay.capacity": steps,
        "replay.warmup": steps,
        "stop.env_steps": steps,
    }
    with tempfile.TemporaryDirectory() as run:
        apex.train(
            None, settings | {"checkpoint.replay": True, "eval.episodes": 0}, out=run, local=True, quiet=True
        )
        spent.clear()
        later = {"stop.env_steps": None, "stop.seconds": seconds, "checkpoint.every_seconds": None}
        updates = apex.resume(run, later, local=True, quiet=True).updates
    return {"training": 1e6 * seconds / updates, "metrics": 1e6 * spent["metrics"] / updates}


def hooks_cost(seed):
    """Milliseconds of a profile of `cartpole`: in all, and in or below the code of the hooks."""
    settings = {"seed": seed, "stop.eval_return": None, "stop.env_steps": 10_000, "learner.compile": False}
    with tempfile.TemporaryDirectory() as folder, cProfile.Profile() as profile:
        apex.train("cartpole", settings | {"stop.env_steps": 1100}, out=f"{folder}/a", local=True, quiet=True)
        profile.clear()  # Of the imports.
        apex.train("cartpole", settings, out=f"{folder}/b", local=True, quiet=True)
    stats = pstats.Stats(profile)
    seconds = sum(
        cumulative
        for (file, _, _), (*_, callers) in stats.stats.items()
        for (caller, _, _), (*_, cumulative) in callers.items()
        if file.endswith(HOOK_FILES) and not caller.endswith(HOOK_FILES)
    )
    return {"run": 1e3 * stats.total_tt, "hooks": 1e3 * seconds}
