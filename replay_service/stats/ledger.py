"""Exact counts of what one policy's store has taken in, given out and dropped."""

from collections.abc import Callable

import numba
import numpy as np

from replay_service.data.origin import Origin
from replay_service.data.rows import BUFFER_EPISODE, BUFFER_STEP, POLICY_EPISODE, POLICY_STEP, step_rows
from replay_service.data.spec import Columns
from replay_service.stats.series import Series, Stats, add_to, agent_labels, by_agent

# A step's kind is its row's `counted_as`, with two more bits.
_FIRST = 64  # The step is the first of a live episode.
_UNSEEN = 128  # The step has never been drawn.
_KINDS = 256
# The bits that a step needs to count in each figure of its agent, of its policy, and of the whole buffer.
_AGENT = {"steps": 0, "episodes": _FIRST}
_POLICY = {"steps": 0, "env_steps": POLICY_STEP, "episodes": POLICY_EPISODE | _FIRST}
_BUFFER = {"env_steps": BUFFER_STEP, "episodes": BUFFER_EPISODE | _FIRST}


class Ledger:
    """A store's counters of steps, by agent and kind. Counting costs the same however large the store is."""

    def __init__(self, policy: str, agents: tuple[str, ...]) -> None:
        self._policy = policy
        self._labels = agent_labels(agents)
        self.added, self.evicted = np.zeros((2, len(self._labels), _KINDS), np.int64)
        self._sampled = np.zeros(len(self._labels), np.int64)

    def count(
        self, totals: np.ndarray, read: Callable[[str, np.ndarray], np.ndarray], anchors: Columns
    ) -> None:
        """Add the steps of `anchors` to `totals`, which is `added` or `evicted`."""
        steps = anchors["steps"]
        at = step_rows(anchors)
        counted_as, step, agent = (read(name, at) for name in ("counted_as", "step", "agent"))
        is_first = (step == 0) & Origin.LIVE.is_in(counted_as)
        kind = counted_as + _FIRST * is_first + _UNSEEN * np.repeat(anchors["draws"] == 0, steps)
        cells = np.minimum(agent, len(totals) - 1) * _KINDS + kind
        totals += np.bincount(cells, minlength=totals.size).reshape(totals.shape)

    def drawn(self, draws: np.ndarray, places: np.ndarray, batch: Columns) -> np.ndarray:
        """Count a draw of each anchor in its `draws` column, and return how many came before it."""
        n_step, agent = (batch[name].reshape(len(places), -1) for name in ("n_step", "agent"))
        return _drawn(draws, places, n_step, agent, self._sampled)

    def report(self, stats: Stats) -> None:
        def having(totals: np.ndarray, bits: int) -> np.ndarray:
            return totals[:, np.arange(_KINDS) & bits == bits].sum(axis=1)

        def of_agents(name: str, values: np.ndarray) -> None:
            stats.update(by_agent(name, self._policy, self._labels, values, bool(self.added[-1].any())))

        stored = self.added - self.evicted
        for state, totals in ("added_total", self.added), ("evicted_total", self.evicted), ("stored", stored):
            for name, bits in _AGENT.items():
                of_agents(f"{name}_{state}", having(totals, bits))
            for name, bits in _POLICY.items():
                stats[Series(f"replay_{name}_{state}", self._policy)] = int(having(totals, bits).sum())
            for name, bits in _BUFFER.items():
                add_to(stats, {Series(f"replay_buffer_{name}_{state}"): int(having(totals, bits).sum())})
            for origin in Origin:
                steps = int(totals[:, origin.is_in(np.arange(_KINDS))].sum())
                stats[Series(f"replay_{origin.label}_steps_{state}", self._policy)] = steps
        for name, values in ("sampled", self._sampled), ("evicted_unseen", having(self.evicted, _UNSEEN)):
            of_agents(f"steps_{name}_total", values)
            stats[Series(f"replay_steps_{name}_total", self._policy)] = int(values.sum())


@numba.njit(cache=True, nogil=True)
def _drawn(
    draws: np.ndarray, places: np.ndarray, n_step: np.ndarray, agent: np.ndarray, sampled: np.ndarray
) -> np.ndarray:
    before = np.empty(len(places), np.int32)
    for i in range(len(places)):
        before[i] = draws[places[i]]
        draws[places[i]] += 1
        for t in range(n_step.shape[1]):
            sampled[min(agent[i, t], len(sampled) - 1)] += n_step[i, t] > 0
    return before
