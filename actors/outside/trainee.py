"""Answers simulators for a run: it explores, keeps their steps, and plays some episodes as evaluations."""

import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from actors.agent import Agent, Decision, TrainedPolicy
from actors.envs.reading.costs import added, episode_columns, step_columns
from actors.envs.reading.info_values import as_columns, read_values
from actors.outside.answerer import MOST_CONNECTIONS, Answerer
from actors.outside.backlog import Backlog
from actors.outside.messages import Message, MessageReader
from actors.outside.spec import OutsideSpec
from actors.worker_agent import WorkerAgent
from replay_service.data.rows import COUNTED_AS_ALL
from replay_service.data.spec import Columns, select
from replay_service.data.window import NOTE

# The version of an action that the policy did not choose. An on-policy learner drops it as too old.
_NOT_THE_POLICYS = -(2**30)
_GREEDY_EVERY = 4  # While an evaluation is due, one in so many new episodes is played for it.
_ROUNDING = 1e-5  # Of an action in [-1, 1] that has been to a simulator and back.
_STALL = 10  # A lane has stalled once it is silent for so many times its slowest step.
_MOST_ENDED = 100_000  # The figures of so many episodes wait for a request.


@dataclass
class Evaluation:
    """The first so many episodes to start count. Taking the first to end would favour short ones."""

    episodes: int
    lanes: set[int] = field(default_factory=set)  # Those that play one now.
    ended: list[Columns] = field(default_factory=list)

    @property
    def wants_another(self) -> bool:
        return len(self.lanes) + len(self.ended) < self.episodes


class Trainee(Answerer):
    """Connections come and go, so each episode, and not each connection, takes one of `actors.envs` places.

    Args:
        policy: it explores.
        evaluated: another, which holds the weights of the evaluation.

    Attributes:
        epsilons, is_deep: how each place explores.
        version: that of the policy's weights.
        is_collecting: False once the run wants no more steps.
        ended: the training episodes that have finished, as in `Arrival.ended`.
        wanted: once so many steps wait, `has_steps` is set.
    """

    def __init__(
        self,
        spec: OutsideSpec,
        policy: TrainedPolicy,
        evaluated: TrainedPolicy,
        places: int,
        first_episode: int,
        seed: int,
    ) -> None:
        spaces = policy.views.spec
        self.epsilons = np.zeros(places)
        self.is_deep = np.zeros(places, bool)
        agent = WorkerAgent(policy, [seed], self.is_deep, has_limits=bool(spaces.costs))
        super().__init__(agent, MessageReader(spaces, needs_rewards=True))
        self.version = 0
        self.is_collecting = True
        self.backlog = Backlog(math.inf if spec.waits else spec.backlog_steps)
        self.ended: deque[Columns] = deque(maxlen=_MOST_ENDED)
        self.evaluation: Evaluation | None = None
        self.wanted = 1
        self.has_steps = threading.Event()
        self.may_hold_replies = spec.waits
        self._spec = spec
        self._cost_keys = spaces.costs
        self._is_on_policy = bool(policy.stored_notes) or spec.is_on_policy
        self._greedy_agent = Agent(evaluated)
        self._rng = np.random.default_rng(seed)
        self._next_episode = first_episode
        self._episodes = np.zeros(MOST_CONNECTIONS, np.int64)
        self._places = np.zeros(MOST_CONNECTIONS, np.int32)
        self._is_greedy = np.zeros(MOST_CONNECTIONS, bool)
        self._replied = np.zeros((MOST_CONNECTIONS, *spaces.policy_action.shape), spaces.policy_action.dtype)
        self._heard = np.full(MOST_CONNECTIONS, np.nan)  # When each lane was last answered.
        self._slowest = np.zeros(MOST_CONNECTIONS)  # The most seconds between two such times.
        self._returns = np.zeros(MOST_CONNECTIONS)
        self._cost_sums = np.zeros((MOST_CONNECTIONS, len(spaces.costs)))

    def answer_waiting(self) -> None:
        """Under `outside.wait`, the replies wait while the backlog is long. The worker then calls again."""
        if not (self._spec.waits and self.is_collecting and self.backlog.steps >= self._spec.backlog_steps):
            super().answer_waiting()

    def disconnect(self, lane: int) -> None:
        super().disconnect(lane)
        self._heard[lane], self._slowest[lane] = np.nan, 0

    def playing(self) -> set[int]:
        """The lanes that have spoken, and have not stalled since."""
        patience = np.maximum(self._spec.grace, _STALL * self._slowest)
        return set(np.flatnonzero(time.monotonic() - self._heard <= patience).tolist())

    def cut_off(self, lane: int) -> None:
        with self.lock:
            super().cut_off(lane)
            self.backlog.cut_off(np.array([lane]))
            if self.evaluation:
                self.evaluation.lanes.discard(lane)

    def _decide(self, rows: Columns, messages: Sequence[Message]) -> list[Any]:
        lanes = rows["lane"]
        now = time.monotonic()
        self._slowest[lanes] = np.fmax(self._slowest[lanes], now - self._heard[lanes])
        self._heard[lanes] = now
        for lane, step, message in zip(lanes.tolist(), rows["step"].tolist(), messages, strict=True):
            if not step:
                self._start(lane)
            elif message.action is not None:
                self._correct(lane, message.action)
        rows |= self._labels(rows, messages)
        actions: list[Any] = [None] * len(lanes)
        is_greedy = self._is_greedy[lanes]
        for greedily in False, True:
            if len(places := np.flatnonzero(is_greedy == greedily)):
                own = rows if len(places) == len(lanes) else select(rows, places)
                decision = self._decide_and_keep(own, greedily)
                for index, place in enumerate(places.tolist()):
                    actions[place] = self._agent.spec.action_at(decision.env_action, index)
        for lane, step, message in zip(lanes.tolist(), rows["step"].tolist(), messages, strict=True):
            if message.is_last or (self._is_greedy[lane] and step == self._spec.most_eval_steps):
                self._finish(lane, step, message)
        if self.backlog.steps >= self.wanted:
            self.has_steps.set()
        return actions

    def _start(self, lane: int) -> None:
        self._episodes[lane] = self._next_episode
        self._next_episode += 1
        self._places[lane] = self._rng.integers(len(self.epsilons))
        self._returns[lane] = 0
        self._cost_sums[lane] = np.nan
        self._is_greedy[lane] = False
        has_its_turn = not self.is_collecting or self._next_episode % _GREEDY_EVERY == 0
        if self.evaluation and self.evaluation.wants_another and has_its_turn:
            self.evaluation.lanes.add(lane)
            self._is_greedy[lane] = True

    def _correct(self, lane: int, action: np.ndarray) -> None:
        """Some simulators always say what was done, so only another action than the reply's counts."""
        if np.allclose(self._replied[lane], action, 0, _ROUNDING):
            return
        self.count("steps_corrected")
        (self._greedy_agent if self._is_greedy[lane] else self._agent).correct(lane, action)
        self.backlog.correct(
            lane, {"action": action} | ({"version": _NOT_THE_POLICYS} if self._is_on_policy else {})
        )
        if self.evaluation:  # Its return would not be the agent's own.
            self.evaluation.lanes.discard(lane)

    def _labels(self, rows: Columns, messages: Sequence[Message]) -> Columns:
        lanes = rows["lane"]
        self._returns[lanes] += rows["reward"]
        labels = {
            "tick": rows["step"],
            "episode": self._episodes[lanes],
            "env": self._places[lanes],
            "agent": np.zeros(len(lanes), np.int16),
            "counted_as": np.full(len(lanes), COUNTED_AS_ALL, np.uint8),
        }
        if not self._cost_keys:
            return labels
        costs = np.array([message.costs for message in messages])
        self._cost_sums[lanes] = added(self._cost_sums[lanes], costs)
        return labels | step_columns(self._cost_keys, costs)

    def _decide_and_keep(self, rows: Columns, greedily: bool) -> Decision:
        """A last row is decided on too, since first priorities bootstrap from its notes."""
        if greedily:
            decision = self._greedy_agent.decide_in_lanes(rows, False, 0.0)
        else:
            decision = self._agent.decide_in_lanes(rows, True, self.epsilons[rows["env"]])
        self._replied[rows["lane"]] = decision.action
        if self.is_collecting:
            version = _NOT_THE_POLICYS if greedily and self._is_on_policy else self.version
            chosen = {"action": decision.action, "version": np.full(len(decision.action), version, np.int32)}
            chosen |= {"state": decision.state} if decision.state.size else {}
            chosen |= {NOTE + name: values for name, values in decision.notes.items()}
            self.count("steps_dropped", self.backlog.add(rows | chosen))
        return decision

    def _finish(self, lane: int, length: int, message: Message) -> None:
        at = [lane]
        episode = {
            "returns": self._returns[at],
            "agent_returns": self._returns[at, None],
            "lengths": np.array([length]),
            "envs": self._places[at],
            "episodes": self._episodes[at],
        }
        episode |= as_columns([read_values(message.info, self._spec.info_keys)])
        episode |= episode_columns(self._cost_keys, self._cost_sums[at])
        if not self._is_greedy[lane]:
            self.ended.append(episode)
        elif self.evaluation and lane in self.evaluation.lanes:
            self.evaluation.lanes.remove(lane)
            self.evaluation.ended.append(episode)
