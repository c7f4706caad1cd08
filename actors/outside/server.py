"""Takes connections, holds them to their limits, and passes their messages to an `Answerer`."""

import asyncio
import hmac
import math
import socket
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from aiohttp import WSCloseCode, WSMsgType, web

from actors.outside.access import Access
from actors.outside.answerer import MOST_CONNECTIONS, Answerer
from actors.outside.messages import as_json
from apex_plumbing.open_files import allow_many_open_files

Route = Callable[[web.BaseRequest], Awaitable[web.Response]]

_REQUEST_SECONDS = 10.0  # For a connection to send a whole HTTP request.
_CLOSING_SECONDS = 2.0
_DATA = (WSMsgType.TEXT, WSMsgType.BINARY)
_TOO_MANY = f"the limit of {MOST_CONNECTIONS} connections is reached"
_FULL = (
    f"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\n\r\n{as_json({'error': _TOO_MANY})}".encode()
)


def json_response(status: HTTPStatus, body: dict[str, Any]) -> web.Response:
    headers = {"WWW-Authenticate": "Bearer"} if status is HTTPStatus.UNAUTHORIZED else {}
    return web.Response(status=status, text=as_json(body), content_type="application/json", headers=headers)


class Server:
    """It is made, and used, in one event loop.

    Args:
        idle_seconds: a WebSocket that sends nothing for so long, or takes no reply, is closed.
        routes: those of plain HTTP, by method and path.
        password: what a connection must send before any HTTP. A run's relay does, so nobody can go round it.
    """

    def __init__(
        self,
        answerer: Answerer,
        access: Access,
        idle_seconds: float,
        routes: Mapping[tuple[str, str], Route] = {},
        password: bytes = b"",
    ) -> None:
        self._answerer = answerer
        self._access = access
        self._idle_seconds = idle_seconds
        self._routes = routes
        self._password = password
        self._http = web.Server(self._respond, access_log=None, auto_decompress=False)
        self._deadlines: dict[Any, float] = {}  # By transport.
        self._sockets: dict[Any, web.WebSocketResponse] = {}

    async def run(self, listening: socket.socket, stop: asyncio.Event) -> None:
        allow_many_open_files()
        server = await asyncio.get_running_loop().create_server(
            lambda: _Gate(self._admit, self._password, self._http), sock=listening, backlog=MOST_CONNECTIONS
        )
        while not stop.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), min(1.0, self._idle_seconds / 4))
            self._close_late_ones()
        server.close()
        goodbyes = [
            each.close(code=WSCloseCode.GOING_AWAY, message=b"ending") for each in self._sockets.values()
        ]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*goodbyes, return_exceptions=True), _CLOSING_SECONDS)
        for transport in self._deadlines:
            transport.close()
        await asyncio.sleep(0)

    def _admit(self, transport: Any) -> bool:
        if len(self._deadlines) >= MOST_CONNECTIONS:
            self._close_late_ones()
        if len(self._deadlines) >= MOST_CONNECTIONS:
            self._answerer.count("refused")
            return False
        self._deadlines[transport] = time.monotonic() + _REQUEST_SECONDS
        return True

    def _allow(self, transport: Any, seconds: float) -> None:
        if transport in self._deadlines:
            self._deadlines[transport] = time.monotonic() + seconds

    def _close_late_ones(self) -> None:
        now = time.monotonic()
        for transport, deadline in list(self._deadlines.items()):
            if now > deadline:
                transport.abort()
            if now > deadline or (transport.is_closing() and not transport.get_write_buffer_size()):
                del self._deadlines[transport]

    async def _respond(self, request: web.BaseRequest) -> web.StreamResponse:
        transport = request.transport  # It is None once the client has left.
        if refusal := self._access.refusal(request.headers):
            self._answerer.count("refused")
            return json_response(refusal[0], {"error": refusal[1]})
        if route := self._routes.get((request.method, request.path)):
            self._allow(transport, _REQUEST_SECONDS)
            response = await route(request)
            self._allow(transport, self._idle_seconds)
            return response
        offered = ["a WebSocket at /", *(" ".join(route) for route in self._routes)]
        error = {"error": f"this server takes {', '.join(offered)}"}
        if request.path != "/":
            is_known = any(path == request.path for _, path in self._routes)
            return json_response(HTTPStatus.METHOD_NOT_ALLOWED if is_known else HTTPStatus.NOT_FOUND, error)
        most = self._answerer.reader.most_bytes
        websocket = web.WebSocketResponse(max_msg_size=most + 1, compress=False, timeout=_CLOSING_SECONDS)
        if not websocket.can_prepare(request).ok:
            return json_response(HTTPStatus.BAD_REQUEST, error)
        if (lane := self._answerer.connect()) is None:
            return json_response(HTTPStatus.SERVICE_UNAVAILABLE, {"error": _TOO_MANY})
        try:
            with suppress(ConnectionError):
                await websocket.prepare(request)
                self._sockets[transport] = websocket
                self._answerer.count("connections")
                await self._converse(websocket, transport, lane)
        finally:
            self._sockets.pop(transport, None)
            self._answerer.disconnect(lane)
        return websocket

    async def _converse(self, websocket: web.WebSocketResponse, transport: Any, lane: int) -> None:
        following: asyncio.Task[Any] | None = None
        self._allow(transport, self._idle_seconds)
        try:
            while (message := await (following or websocket.receive())).type in _DATA:
                if self._answerer.may_hold_replies:  # Only a read that is under way answers a ping.
                    following = asyncio.create_task(websocket.receive())
                self._allow(transport, math.inf)  # It is we who keep it waiting.
                reply = await self._answerer.answer(lane, message.data)
                self._allow(transport, self._idle_seconds)
                await websocket.send_str(reply.text)
        finally:
            if following:
                following.cancel()
        if message.type is WSMsgType.ERROR:  # It was too large, or no valid frame. aiohttp has said so.
            self._answerer.count("bad_messages")


class _Gate(asyncio.Protocol):
    """Hands a connection over to aiohttp, if there is room for it and it knows the password."""

    def __init__(self, admit: Callable[[Any], bool], password: bytes, http: web.Server) -> None:
        self._admit = admit
        self._password = password
        self._http = http
        self._received = b""

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._is_admitted = self._admit(transport)
        if not self._is_admitted:
            asyncio.get_running_loop().call_later(_CLOSING_SECONDS, transport.abort)

    def data_received(self, data: bytes) -> None:
        self._received += data
        given, rest = self._received[: len(self._password)], self._received[len(self._password) :]
        if not rest:
            return
        if not hmac.compare_digest(given, self._password):
            self._transport.abort()
        elif not self._is_admitted:
            self._transport.write(_FULL)
            self._transport.close()
        else:
            handler = self._http()
            self._transport.set_protocol(handler)
            handler.connection_made(self._transport)
            handler.data_received(rest)
