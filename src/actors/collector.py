"""Runs an agent in a vector environment for an exact number of steps or episodes."""

import math
import time
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from actors.agent import Agent, Decision
from actors.collect_stats import CollectStats
from actors.policy import Policy
from actors.recorder import Recorder
from actors.stepper import Stepper
from replay_service.spec import Columns, select
from replay_service.window import NOTE

_NO_EPISODES = {
    "returns": np.zeros(0),
    "lengths": np.zeros(0, np.int64),
    "envs": np.zeros(0, np.int64),
    "episodes": np.zeros(0, np.int64),
}


class Collector:
    """The one collection loop, behind workers, evaluation and `apex.Collector`.

    A vector environment steps all its members at once, so an exact count leaves some steps over.
    Those are *held*: the recorder and the statistics see them first thing in the next call.

    Args:
        first_episode: episode ids count up from here.
        notes: record the policy's notes. A call then ends by choosing the next actions, so that
            its newest rows have notes too.
    """

    def __init__(
        self,
        envs: VectorEnv[Any, Any, Any],
        policy: Policy,
        recorder: Recorder | None = None,
        *,
        first_episode: int = 0,
        notes: bool = False,
    ) -> None:
        self._stepper = Stepper(envs)
        self._agent = Agent(policy)
        self._recorder, self._notes = recorder, notes
        self._next_episode = first_episode
        count = self._stepper.count
        self._cut_every = max(recorder.chunk_steps // count, 1) if recorder else math.inf
        self._versions = np.zeros(count, np.int32)
        self._returns, self._episodes = np.zeros(count), np.zeros(count, np.int64)
        self._latest: list[Columns] = []  # Rows that have arrived, and are not yet logged.
        self._decision: Decision | None = None  # The choice on them, once made.
        self._held = np.zeros(count, bool)
        self._ended: list[Columns] = []  # The episodes that held steps finished.
        self._recorded: np.ndarray | None = None  # The lanes of `_latest` that count; None is all.

    def reset(self, seed: int | None = None) -> None:
        """Start new episodes everywhere. Unfinished ones are cut: their last steps bootstrap."""
        self._stop()
        if seed is not None:
            self._agent = Agent(self._agent.policy, [seed, 1])  # `seed` alone is environment 0's stream.
        self._arrive([self._stepper.reset(seed)])

    def set_version(self, version: int) -> None:
        """Label the coming actions with the version of the weights that choose them."""
        self._versions = np.full_like(self._versions, version)

    def steps(
        self, count: int, exploration: tuple[bool, Any], *, seconds: float = math.inf, flush: bool = False
    ) -> CollectStats:
        """Take exactly `count` steps, or fewer if `seconds` run out. `flush` then cuts all episodes."""
        start, taken, turns = time.perf_counter(), 0, 0
        finished: list[Columns] = []
        if not self._latest:
            self.reset()
        while True:
            taken += self._release(finished, count - taken)
            if taken == count or (taken and time.perf_counter() - start > seconds):
                break
            if (turns := turns + 1) % self._cut_every == 0:
                self._cut(exploration)
            self._advance(exploration)
        self._cut(exploration, flush)
        return _stats(taken, finished, start)

    def episodes(
        self, count: int, exploration: tuple[bool, Any], max_steps: int | None = None
    ) -> CollectStats:
        """Finish exactly `count` episodes, of at most `max_steps` steps each.

        Each environment has a fixed share of them; taking the first to end would favour short ones.
        What an environment does beyond its share is discarded, and the next call then resets.
        """
        start, taken, turns = time.perf_counter(), 0, 0
        finished: list[Columns] = []
        lanes, cap = self._stepper.count, max_steps or math.inf
        owed = (count - np.arange(lanes) + lanes - 1) // lanes
        while owed.any():
            if not self._latest:
                self.reset()
            running = owed > 0
            discarded = bool((self._held & ~running).any())
            self._recorded = running | ~self._held if discarded else None
            while True:
                seen = len(finished)
                self._keep_held(running)
                taken += self._release(finished, lanes)
                for ended in finished[seen:]:
                    owed[ended["envs"]] -= 1
                    running[ended["envs"]] = (owed[ended["envs"]] > 0) & (ended["lengths"] < cap)
                if not running.any():
                    break
                discarded |= not running.all()
                if (turns := turns + 1) % self._cut_every == 0:
                    self._cut(exploration)
                self._advance(exploration, running.copy(), max_steps)
            if discarded or any((ended["lengths"] >= cap).any() for ended in finished):
                self._stop()
        self._cut(exploration)
        return _stats(taken, finished, start)

    def _decide(self, exploration: tuple[bool, Any]) -> Decision:
        if self._decision is None:
            rows = self._latest[-1]
            self._decision = decision = self._agent.decide(rows, *exploration)
            rows["action"], rows["version"] = decision.action, self._versions
            if decision.state.size:
                rows["state"] = decision.state
            if self._notes:
                rows |= {NOTE + name: values for name, values in decision.notes.items()}
        return self._decision

    def _advance(
        self, exploration: tuple[bool, Any], recorded: np.ndarray | None = None, max_steps: int | None = None
    ) -> None:
        action = self._decide(exploration).env_action
        arrived = self._stepper.step(action)
        if self._recorder is not None:
            for rows in self._visible(self._recorded):
                self._recorder.add(rows)
        if max_steps is not None:
            rows = arrived[-1]
            rows["truncated"] |= (rows["step"] >= max_steps) & ~rows["terminated"]
        self._arrive(arrived)
        self._recorded = recorded

    def _arrive(self, arrived: list[Columns]) -> None:
        *finals, rows = self._latest = arrived
        self._decision = self._recorded = None
        self._held = rows["step"] > 0
        self._returns += rows["reward"]
        first = ~self._held
        for final in finals:
            self._held[final["env"]] = True
            self._returns[final["env"]] += final["reward"]
            final["episode"] = self._episodes[final["env"]]
            self._end(final["env"], final["step"])
        if (ended := rows["terminated"] | rows["truncated"]).any():
            self._end(rows["env"][ended], rows["step"][ended])
        if started := int(np.count_nonzero(first)):
            self._episodes = self._episodes.copy()  # Logged rows hold the old array.
            self._episodes[first] = np.arange(started) + self._next_episode
            self._next_episode += started
            self._returns[first] = rows["reward"][first] = 0
            self._agent.reset(first)
        rows["episode"] = self._episodes

    def _end(self, envs: np.ndarray, lengths: np.ndarray) -> None:
        self._ended.append(
            {
                "returns": self._returns[envs],
                "lengths": lengths,
                "envs": envs,
                "episodes": self._episodes[envs],
            }
        )

    def _release(self, finished: list[Columns], most: int) -> int:
        """Count up to `most` held steps, and move the episodes that they end to `finished`."""
        count = int(np.count_nonzero(self._held))
        if count <= most:
            finished += self._ended
            self._ended = []
            self._held[:] = False
            return count
        released = self._held & (np.cumsum(self._held) <= most)
        finished += [select(ended, released[ended["envs"]]) for ended in self._ended]
        self._keep_held(~released)
        return most

    def _keep_held(self, lanes: np.ndarray) -> None:
        self._held &= lanes
        self._ended = [select(ended, lanes[ended["envs"]]) for ended in self._ended]

    def _visible(self, lanes: np.ndarray | None) -> list[Columns]:
        return self._latest if lanes is None else [select(rows, lanes[rows["env"]]) for rows in self._latest]

    def _cut(self, exploration: tuple[bool, Any] | None, flush: bool = False) -> None:
        if self._recorder is None or not self._latest:
            return
        if self._notes and exploration:
            self._decide(exploration)
        counted = ~self._held if self._recorded is None else ~self._held & self._recorded
        self._recorder.cut(self._visible(counted), flush=flush)
        if flush:
            self._forget()

    def _stop(self) -> None:
        self._cut(None, flush=True)
        self._forget()

    def _forget(self) -> None:
        self._latest, self._ended = [], []
        self._held[:] = False


def _stats(steps: int, finished: list[Columns], start: float) -> CollectStats:
    episodes = {
        name: np.concatenate([none, *(one[name] for one in finished)]) for name, none in _NO_EPISODES.items()
    }
    return CollectStats(n_steps=steps, seconds=time.perf_counter() - start, **episodes)
