"""What batches hold, measured once the shards' samples are merged. The cost follows the batch."""

from collections.abc import Mapping

import numpy as np

from replay_service.data.origin import Origin
from replay_service.data.spec import Columns
from replay_service.stats.series import Series, Stats, agent_labels, by_agent, histogram

MEASURED = ("n_step", "episode", "tick", "lane", "agent", "draws", "age", "counted_as")
# Odd multipliers that mix an identity into 64 bits, whose lowest six are then given to the agent.
_EPISODE = 0x2545F4914F6CDD1D
_TICK = 0x369DEA0F31A53F85
_LANE = 0x27BB2EE687B0B0FD
_AGENT_BITS = 6
_PADDING = -1


def measure(drawn: Mapping[str, Columns], agents: Mapping[str, tuple[str, ...]]) -> Stats:
    """What some updates' batches add to the counters.

    Args:
        drawn: each policy's `MEASURED` columns as [updates, samples, ...]; and, if there are such,
            `lag` for each step, and the importance `weight` of each sample.
    """
    stats: Stats = {}
    shared: dict[str, list[np.ndarray]] = {"env_steps": [], "episodes": []}
    effective = []
    present = []
    for policy, columns in drawn.items():
        labels = agent_labels(agents[policy])
        updates = len(columns["n_step"])
        n_step, episode, tick, lane, agent = (columns[name].reshape(updates, -1) for name in MEASURED[:5])
        valid = n_step > 0
        agent = np.minimum(agent, len(labels) - 1).astype(np.int64)
        by_sample = valid.reshape(*columns["draws"].shape, -1)
        again = (by_sample & (columns["draws"][..., None] > 0)).reshape(valid.shape)
        episodes = episode * _EPISODE
        env_steps = episodes + tick.astype(np.int64) * _TICK
        steps = env_steps + lane.astype(np.int64) * _LANE

        of_agents = {
            name: np.bincount(agent.ravel(), weights.ravel(), len(labels))
            for name, weights in (("steps", valid), ("n_step", n_step), ("resampled_steps", again))
        }
        of_agents["distinct_steps"] = _distinct(_keys(steps, agent, valid))
        of_policy = {name: values.sum() for name, values in of_agents.items()}
        of_agents["distinct_episodes"] = _distinct(_keys(episodes, agent, valid))
        for name, identity in ("env_steps", env_steps), ("episodes", episodes):
            shared[name].append(_keys(identity, 0, valid))
            of_policy[f"distinct_{name}"] = _distinct(shared[name][-1]).sum()
        for origin in Origin:
            is_its = origin.is_in(columns["counted_as"]).reshape(valid.shape)
            of_policy[f"{origin.label}_steps"] = np.count_nonzero(valid & is_its)
        filled = by_sample[..., 0]
        if "weight" in columns:
            weight = columns["weight"] * filled.astype(np.float64)
            spread = np.square(weight).sum(axis=1) * filled.sum(axis=1)
            effective.append(weight.sum(axis=1) ** 2 / np.maximum(spread, 1e-300))
            present.append(filled.any(axis=1))
            of_policy["effective_share"] = effective[-1].sum()

        stats[Series("replay_batches_total", policy)] = int(filled.any(axis=1).sum())
        for name, values in of_agents.items():
            stats |= by_agent(f"batch_{name}_total", policy, labels, values, bool(of_agents["steps"][-1]))
        stats |= {Series(f"replay_batch_{name}_total", policy): float(n) for name, n in of_policy.items()}
        # A recorded step has no age, and no version of the weights chose it.
        timed = valid & ~Origin.RECORDED.is_in(columns["counted_as"]).reshape(valid.shape)
        stats |= histogram(
            "replay_sample_age", policy, columns["age"][timed.reshape(by_sample.shape)[..., 0]]
        )
        stats |= histogram("replay_sample_draws", policy, columns["draws"][filled])
        if "lag" in columns:
            stats |= histogram("replay_sample_lag", policy, columns["lag"].reshape(valid.shape)[timed])
    for name, keys in shared.items():
        stats[Series(f"replay_buffer_batch_distinct_{name}_total")] = int(_distinct(np.hstack(keys)).sum())
    if effective:
        mean = np.sum(effective, axis=0) / np.sum(present, axis=0)
        stats[Series("replay_buffer_batch_effective_share_total")] = float(mean.sum())
    return stats | {Series("replay_buffer_batches_total"): updates}


def measure_priorities(policy: str, priorities: np.ndarray) -> Stats:
    squares = float(np.square(priorities, dtype=np.float64).sum())
    return histogram("replay_priority", policy, priorities) | {
        Series("replay_priority_squares_total", policy): squares
    }


def _keys(identity: np.ndarray, agent: np.ndarray | int, valid: np.ndarray) -> np.ndarray:
    return np.where(valid, identity >> _AGENT_BITS << _AGENT_BITS | agent, _PADDING)


def _distinct(keys: np.ndarray) -> np.ndarray:
    """For each agent, its distinct keys in each row of [updates, steps], summed over the rows."""
    keys = np.sort(keys, axis=1)
    new = np.ones(keys.shape, bool)
    np.not_equal(keys[:, 1:], keys[:, :-1], out=new[:, 1:])
    return np.bincount(keys[new] & (2**_AGENT_BITS - 1), minlength=2**_AGENT_BITS)[:-1]
