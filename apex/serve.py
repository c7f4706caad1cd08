"""`apex serve`: a trained agent behind the protocol of training, and behind plain HTTP."""

import asyncio
import signal
import socket
import time
import traceback
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from actors.agent import Agent
from actors.outside.access import Access
from actors.outside.answerer import Answerer, Reply
from actors.outside.messages import MessageReader
from actors.outside.server import Server, json_response
from apex.checkpoint.agents import choose_policy, load
from learner.devices.process_state import tuned

_IDLE_SECONDS = 600.0
_REPLY_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2)
_COUNTS = {
    "connections": "WebSockets opened.",
    "refused": "Requests refused for their token, Host or Origin, or for the limit on connections.",
    "bad_messages": "Messages and requests that were not valid.",
    "agent_failures": "Messages on which the agent raised an error. The first one is printed.",
    "episodes_cut": "Episodes that a bad message or a lost connection ended.",
}


def serve(
    run: Path, host: str, port: int, which: str, policy: str | None, say: Callable[[str], None]
) -> None:
    """Return after SIGTERM or SIGINT."""
    access = Access.from_environment(host)
    with access.listen(port) as listening, tuned(1, False):
        manifest, policies = load(run, which)
        agent = Agent(policies[choose_policy(manifest.roster, policy)])
        place = f"{f'[{host}]' if ':' in host else host}:{listening.getsockname()[1]}"
        ready = f"serving the agent of update {manifest.updates:,} at ws://{place}/ and http://{place}/act"
        asyncio.run(_until_stopped(_Served(agent), access, listening, lambda: say(ready)))


async def _until_stopped(
    served: "_Served", access: Access, listening: socket.socket, announce: Callable[[], None]
) -> None:
    stop = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    routes = {
        ("POST", "/act"): served.act,
        ("GET", "/health"): served.health,
        ("GET", "/metrics"): served.metrics,
    }
    announce()
    await Server(served, access, _IDLE_SECONDS, routes).run(listening, stop)


class _Served(Answerer, Collector):
    def __init__(self, agent: Agent) -> None:
        super().__init__(
            agent, MessageReader(agent.spec.changed(costs=()), needs_rewards=agent.reads_rewards)
        )
        self._registry = CollectorRegistry()
        self._registry.register(self)
        self._reply_seconds = Histogram(
            "apex_serve_reply_seconds",
            "Time from a message's arrival to its reply.",
            buckets=_REPLY_BUCKETS,
            registry=self._registry,
        )

    async def answer(self, lane: int, text: str | bytes) -> Reply:
        start = time.perf_counter()
        reply = await super().answer(lane, text)
        self._reply_seconds.observe(time.perf_counter() - start)
        if self.failure and not self.counts["agent_failures"]:
            traceback.print_exception(self.failure)
        self.count("agent_failures", reply.status is HTTPStatus.INTERNAL_SERVER_ERROR)
        return reply

    async def act(self, request: web.BaseRequest) -> web.Response:
        """One request is an episode of one observation."""
        if self._agent.remembers:
            return self._bad("this agent has a memory, which only the WebSocket at / can keep")
        try:
            text = (await request.clone(client_max_size=self.reader.most_bytes).read()).decode("utf-8-sig")
        except web.HTTPRequestEntityTooLarge:
            return self._bad(f"the request is over the limit of {self.reader.most_bytes:,} bytes")
        except (UnicodeDecodeError, ConnectionError):
            return self._bad("the request is no JSON in UTF-8")
        if (lane := self.connect()) is None:
            return json_response(HTTPStatus.SERVICE_UNAVAILABLE, {"error": "too many requests are under way"})
        try:
            reply = await self.answer(lane, text)
        finally:
            self._steps[lane] = 0
            self.disconnect(lane)
        return web.Response(status=reply.status, text=reply.text, content_type="application/json")

    async def health(self, request: web.BaseRequest) -> web.Response:
        return json_response(HTTPStatus.OK, {"status": "ok"})

    async def metrics(self, request: web.BaseRequest) -> web.Response:
        return web.Response(
            body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("apex_serve_open_connections", "WebSockets that are open.", self.connections)
        for name, text in _COUNTS.items():
            yield CounterMetricFamily(f"apex_serve_{name}", text, self.counts[name])

    def _bad(self, error: str) -> web.Response:
        self.count("bad_messages")
        return json_response(HTTPStatus.BAD_REQUEST, {"error": error})
