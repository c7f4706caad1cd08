"""Answers the messages of many connections, with one pass of the network for all that wait."""

import asyncio
import heapq
import threading
from collections import Counter
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

import numpy as np

from actors.agent import Agent
from actors.outside.messages import BadMessage, Message, MessageReader, as_json
from replay_service.data.spec import Columns

MOST_CONNECTIONS = 1024  # Of one process.


class Reply(NamedTuple):
    text: str
    status: HTTPStatus = HTTPStatus.OK  # For plain HTTP.


class _Question(NamedTuple):
    lane: int
    message: Message
    reply: asyncio.Future[Reply]


_NO_ACTION = Reply("{}")


class Answerer:
    """Each connection has a lane, under which the agent keeps its memory. It acts greedily.

    It runs in the server's event loop.

    Attributes:
        lock: is held while it decides or counts. Another thread takes it to read or change anything.
        counts: how often each thing has happened.
        first_error: the text of the first bad message's error.
        failure: what the agent raised, if it ever has.
    """

    may_hold_replies = False

    def __init__(self, agent: Agent, reader: MessageReader) -> None:
        self.reader = reader
        self.lock = threading.RLock()
        self.counts = Counter[str]()
        self.first_error: str | None = None
        self.failure: Exception | None = None
        self._agent = agent
        self._free = list(range(MOST_CONNECTIONS))  # A heap, so that the memory stays small.
        self._steps = np.zeros(MOST_CONNECTIONS, np.int32)  # Of each lane's next row. Zero starts an episode.
        self._waiting: list[_Question] = []

    @property
    def connections(self) -> int:
        return MOST_CONNECTIONS - len(self._free)

    def count(self, name: str, amount: int = 1) -> None:
        with self.lock:
            self.counts[name] += amount

    def connect(self) -> int | None:
        """A free lane, if there is one."""
        return heapq.heappop(self._free) if self._free else None

    def disconnect(self, lane: int) -> None:
        self._waiting = [question for question in self._waiting if question.lane != lane]
        self.cut_off(lane)
        heapq.heappush(self._free, lane)

    async def answer(self, lane: int, text: str | bytes) -> Reply:
        is_first = not self._steps[lane]
        try:
            message = self.reader.read(text, is_first)
        except BadMessage as error:
            self.first_error = self.first_error or str(error)
            self.count("bad_messages")
            return self._refuse(lane, str(error), HTTPStatus.BAD_REQUEST)
        if is_first and message.is_last:
            return _NO_ACTION
        loop = asyncio.get_running_loop()
        self._waiting.append(question := _Question(lane, message, loop.create_future()))
        if len(self._waiting) == 1:  # The other messages that have arrived are read before this runs.
            loop.call_soon(self.answer_waiting)
        return await question.reply

    def answer_waiting(self) -> None:
        questions, self._waiting = self._waiting, []
        if not questions:
            return
        lanes = np.array([question.lane for question in questions], np.int32)
        messages = [question.message for question in questions]
        try:
            with self.lock:
                actions = self._decide(_rows(lanes, self._steps[lanes], messages), messages)
            self._steps[lanes] = [
                0 if each.is_last else step + 1
                for each, step in zip(messages, self._steps[lanes], strict=True)
            ]
            pairs = zip(messages, actions, strict=True)
            replies = [
                _NO_ACTION if each.is_last else Reply(as_json({"action": action})) for each, action in pairs
            ]
        except Exception as error:  # A user's view or connector may raise anything.
            self.failure = error
            failed = f"the agent failed: {error!r:.300}"
            replies = [
                self._refuse(lane, failed, HTTPStatus.INTERNAL_SERVER_ERROR) for lane in lanes.tolist()
            ]
        for question, reply in zip(questions, replies, strict=True):
            if not question.reply.done():
                question.reply.set_result(reply)

    def cut_off(self, lane: int) -> None:
        """Give up the lane's episode, if one is under way."""
        if self._steps[lane]:
            self._steps[lane] = 0
            self.count("episodes_cut")

    def _refuse(self, lane: int, error: str, status: HTTPStatus) -> Reply:
        self.cut_off(lane)
        return Reply(as_json({"error": error}), status)

    def _decide(self, rows: Columns, messages: Sequence[Message]) -> list[Any]:
        """An action for each row, as its simulator takes it."""
        for lane, message in zip(rows["lane"].tolist(), messages, strict=True):
            if message.action is not None:
                self._agent.correct(lane, message.action)
        actions = self._agent.decide_in_lanes(rows, False, 0.0).env_action
        return [self._agent.spec.action_at(actions, place) for place in range(len(messages))]


def _rows(lanes: np.ndarray, steps: np.ndarray, messages: Sequence[Message]) -> Columns:
    observed = {name: np.concatenate([each.obs[name] for each in messages]) for name in messages[0].obs}
    return observed | {
        "reward": np.array([each.reward for each in messages]),
        "terminated": np.array([each.terminated for each in messages]),
        "truncated": np.array([each.truncated for each in messages]),
        "step": steps,
        "lane": lanes,
    }
