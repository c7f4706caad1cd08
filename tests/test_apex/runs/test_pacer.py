import heapq
from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from apex.flows.replay import RatioPacer
from learner.learner import Progress


def simulate(ratio, workers, step_seconds, budget, held_back=0, warmup=500, batch=64, seed=0):
    """Drives a pacer as the loop does, against a clock. Returns it, and (collected, trained) over time."""
    sizes = {"envs": 4, "agents": 1, "largest_request": 512, "block": 4, "update_steps": batch}
    pacer, inserted = RatioPacer(budget, 0, ratio=ratio, warmup=warmup, **sizes), 0
    pacer.workers = workers
    rng, events, now, trace = np.random.default_rng(seed), [], 0.0, []
    free, training = 2 * workers, 0
    while True:
        while free and (steps := pacer.grant_steps()):
            free -= 1
            heapq.heappush(events, (now + steps * step_seconds * rng.uniform(0.1, 3), steps, 0))
        while training < 2 and (ratio or pacer.collected < budget) and (updates := pacer.grant_updates()):
            training += 1
            heapq.heappush(events, (now + updates * 1e-3, 0, updates))
        if not events:
            return pacer, np.array(trace)
        now, steps, updates = heapq.heappop(events)
        if steps:
            free += 1
            new = max(pacer.collected + steps - held_back, 0) - inserted
            pacer.collected_steps(steps, steps, steps, Counter(default=new))
            inserted += new
        else:
            training -= 1
            pacer.made_updates(updates, Progress(updates, Counter(default=updates * batch)))
        trace.append((pacer.collected, pacer.trained))


@given(st.sampled_from([1, 8, 32]), st.integers(1, 64), st.sampled_from([1e-6, 1e-3, 1.0]), st.integers(0, 9))
@example(0.25, 3, 1e-6, 0)
def test_the_ratio_holds_whatever_the_number_and_speed_of_the_workers(ratio, workers, step_seconds, seed):
    settled = max(20 * 4 * workers, 20 * 3 * 4 * 64 / ratio)  # Twenty times the smallest lead.
    budget = int(500 + 1.5 * settled) + 1
    pacer, trace = simulate(ratio, workers, step_seconds, budget, seed=seed)
    assert pacer.collected == budget
    assert 0 <= ratio * (budget - 500) - pacer.trained < 64
    collected, trained = trace[trace[:, 0] > 500 + settled].T
    achieved = trained / (ratio * (collected - 500))
    assert 0.95 <= achieved.min() <= achieved.max() <= 1


@pytest.mark.parametrize(("warmup", "held_back", "batch"), [(0, 0, 64), (10, 0, 4096), (500, 3000, 64)])
def test_it_never_deadlocks(warmup, held_back, batch):
    pacer, _ = simulate(8, 2, 1e-3, 5000, held_back, warmup, batch)
    assert pacer.trained == 8 * (5000 - warmup) // batch * batch


def test_without_a_ratio_each_side_runs_at_its_own_speed():
    slow, fast = (simulate(None, 1, seconds, 5000)[0].trained for seconds in (1e-3, 1e-5))
    assert slow > 20 * fast > 0


def test_after_a_lost_shard_there_is_no_burst_of_updates():
    pacer, _ = simulate(8, 2, 1e-3, 5000)
    pacer.collected_steps(0, 4000, 4000, Counter(default=4000))
    pacer.restart(stored=2000)
    assert pacer.grant_updates() == 0
