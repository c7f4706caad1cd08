"""apex-rl's cores, one at a time, in this process."""

import cProfile
import itertools
import pstats
import tempfile
import time
from dataclasses import replace
from functools import partial
from statistics import median
from typing import NamedTuple

import gymnasium as gym
import torch

import apex
from actors.opponents.pool import PastVersion
from actors.worker import CollectRequest, Worker
from apex.checkpoint.opponents import with_opponents
from apex.configure import configure
from apex.plan.plan import Plan, make_plan
from apex.runtime.inline import InlineCore
from apex.task.checks import check_task
from apex.task.look import Look
from learner.compiling import rule
from learner.exploration import Stage
from learner.learner import Learner
from replay_service.storage.shard import Shard

HOOK_FILES = ("callbacks.py", "env_calls.py", "info_values.py", "schedule.py")


class Cores(NamedTuple):
    plan: Plan
    shard: Shard
    worker: Worker
    learner: Learner

    def request(self, steps):
        config = self.plan.config
        trained = Stage(env_steps=0, warming_up=False, has_no_reward=False)
        return CollectRequest(steps, config.algo.explorer().assign(config.actors.envs, trained).epsilons)


def make_cores(preset, settings):
    """The cores of a run in local mode. No other function here turns a config into a plan."""
    torch.set_num_threads(1)
    with Look() as look:
        config, task = check_task(configure(preset, settings, look), look)
    plan = make_plan(config, with_opponents(config, task), local=True)
    shard = InlineCore()
    shard.build(partial(Shard, plan.cores.shards[0], 0)).result()
    return Cores(
        plan, shard.core, Worker(plan.cores.worker, 0, [shard]), Learner(plan.cores.learner, 0, [shard])
    )


def calls_a_second(work, seconds):
    """After a tenth of the time spent warming up."""
    for duration in (seconds / 10, seconds):
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < duration:
            work()
            calls += 1
    return calls / elapsed


def compiling(seed, preset, settings, seconds=2):
    """The learner's own time, eager and compiled in turns, beside what the rule of `auto` expects."""
    costs, cost_of = [], rule.cost_of
    rule.cost_of = lambda tape: costs.append(cost_of(tape)) or costs[-1]
    turns = {
        name: _learner_turn(make_cores(preset, settings | {"seed": seed, "learner.compile": switch}))
        for name, switch in (("eager", False), ("compiled", True))
    }
    ready = {name: sum(turn().seconds for _ in range(5)) for name, turn in turns.items()}
    spent = {name: [] for name in turns}
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        for name, turn in turns.items():
            progress = turn()
            spent[name].append(1e6 * progress.seconds / progress.updates)
    eager, compiled, price = rule.expected_seconds(costs[0])
    return {f"{name} µs": median(times) for name, times in spent.items()} | {
        "seconds to compile": ready["compiled"] - ready["eager"],
        "rule: eager µs": 1e6 * eager,
        "rule: compiled µs": 1e6 * compiled,
        "rule: seconds to compile": price,
    }


def _learner_turn(cores):
    """A function that makes one call of the learner, and returns its progress."""
    _, weights = cores.learner.train(0, 0)
    cores.worker.collect(cores.request(3000), weights)
    return lambda: cores.learner.train(cores.plan.calls.updates, 0)[0]


def worker(seed, preset, settings, seconds=1.5):
    """Steps per second of a worker, up to the hand-over to a shard; and of its bare parts, in a loop."""
    cores = make_cores(preset, settings | {"seed": seed})
    cores.shard.add = lambda table, chunk: None  # A shard's work is another process's.
    request = cores.request(cores.plan.calls.steps)
    _, weights = cores.learner.train(0, 0)

    config = cores.plan.config
    policy = cores.plan.cores.worker.policies()["default"]
    policy.load(weights["default"])
    more = {"num_threads": 1} if config.env.id.startswith("ALE/") else {}
    envs = gym.make_vec(config.env.id, config.actors.envs, **config.env.kwargs, **more)
    envs.reset(seed=0)
    inputs = {name: torch.from_numpy(blank) for name, blank in policy.views.blank(envs.num_envs).items()}
    encoded = policy.preprocess(inputs)
    actions = itertools.cycle([envs.action_space.sample() for _ in range(999)])

    def bare():
        with torch.inference_mode():
            policy.network(encoded)
        envs.step(next(actions))

    def rate(work, steps):
        return steps * calls_a_second(work, seconds / 3)

    collect = partial(cores.worker.collect, request, weights)
    return _in_turns(
        {"worker": partial(rate, collect, request.steps), "bare": partial(rate, bare, envs.num_envs)}
    )


def pool(seed, steps=10_000):
    """A worker's moves per second in connect four: with 16 past versions in half the games, and with none."""

    def turn_of(share, versions):
        cores = make_cores("connect-four", {"agents.past": share, "seed": seed})
        cores.shard.add = lambda table, chunk: None
        _, weights = cores.learner.train(0, 0)
        past = [PastVersion(number, weights) for number in range(1, versions + 1)]
        request = replace(cores.request(steps), pool={version.number: 1 / versions for version in past})
        cores.worker.collect(request, weights, *past)

        def turn():
            stats = cores.worker.collect(request, weights).collected
            return stats.lengths.sum() / stats.seconds

        return turn

    return _in_turns({"pool": turn_of(0.5, 16), "plain": turn_of(0, 0)})


def _in_turns(sides):
    """Each side's median of three turns."""
    turns = [{name: measure() for name, measure in sides.items()} for _ in range(3)]
    return {name: median(turn[name] for turn in turns) for name in sides}


def hooks(seed, steps=10_000):
    """The share of a profile of `cartpole` that is in or below the code of the hooks."""
    settings = {"seed": seed, "stop.eval_return": None, "stop.env_steps": steps, "learner.compile": False}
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
    return {"% of the run": 100 * seconds / stats.total_tt}
