"""Joins each connection to the worker that has the fewest, and passes their bytes on unread.

It is a process of its own, so that no reply waits for the driver. Its argument is the listening socket's
descriptor. Each line on its input is JSON, with the `workers` and their `password`. It ends with its input.
"""

import asyncio
import json
import socket
import sys
from contextlib import suppress
from typing import Any

_WAIT_SECONDS = 60.0  # For a worker to be there.
_CONNECT_SECONDS = 3.0
_RETRY_SECONDS = 0.1
_MOST_WAITING = 4096
_CLOSING_SECONDS = 2.0
_NO_WORKER = b'HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\n\r\n{"error": "no worker is ready"}'

Address = tuple[str, int]


class _End(asyncio.Protocol):
    """One of the two connections of a pair. It is read only while the other takes what it gives."""

    other: Any = None  # The other's transport.

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        transport.pause_reading()

    def data_received(self, data: bytes) -> None:
        self.other.write(data)

    def pause_writing(self) -> None:
        self.other.pause_reading()

    def resume_writing(self) -> None:
        self.other.resume_reading()

    def connection_lost(self, error: Exception | None) -> None:
        if self.other is not None:
            _close(self.other)


class _Simulator(_End):
    def __init__(self, relay: "_Relay") -> None:
        self._relay = relay
        self.joined: set[_Simulator] = set()  # Its worker's.

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._relay.place(self)

    def connection_lost(self, error: Exception | None) -> None:
        self.joined.discard(self)
        super().connection_lost(error)


class _Relay:
    def __init__(self) -> None:
        self._workers: dict[Address, set[_Simulator]] = {}
        self._password = b""
        self._waiting: set[asyncio.Task[None]] = set()

    def hear(self, news: dict[str, Any]) -> None:
        self._password = news["password"].encode()
        known = self._workers
        self._workers = {address: known.pop(address, set()) for address in map(tuple, news["workers"])}
        for simulators in known.values():  # A worker on a silent machine closes nothing itself.
            for simulator in list(simulators):
                _close(simulator.transport)

    def place(self, simulator: _Simulator) -> None:
        seconds = _WAIT_SECONDS if len(self._waiting) < _MOST_WAITING else 0
        self._waiting.add(task := asyncio.create_task(self._join_or_refuse(simulator, seconds)))
        task.add_done_callback(self._waiting.discard)

    async def _join_or_refuse(self, simulator: _Simulator, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not await self._join(simulator):
                    await asyncio.sleep(_RETRY_SECONDS)
                return
        simulator.transport.write(_NO_WORKER)
        _close(simulator.transport)

    async def _join(self, simulator: _Simulator) -> bool:
        for address, joined in sorted(self._workers.items(), key=lambda worker: len(worker[1])):
            simulator.joined = joined
            joined.add(simulator)  # At once, so that a crowd that comes together is spread.
            try:
                connecting = asyncio.get_running_loop().create_connection(_End, *address)
                _, worker = await asyncio.wait_for(connecting, _CONNECT_SECONDS)
            except OSError:
                joined.discard(simulator)
                continue
            simulator.other, worker.other = worker.transport, simulator.transport
            if simulator.transport.is_closing() or worker.transport.is_closing():
                _close(simulator.transport)
                _close(worker.transport)
                return True
            worker.transport.write(self._password)
            worker.transport.resume_reading()
            simulator.transport.resume_reading()
            return True
        return False


def _close(transport: Any) -> None:
    """What is left to send gets a moment, and no more."""
    transport.close()
    asyncio.get_running_loop().call_later(_CLOSING_SECONDS, transport.abort)


async def _main(descriptor: int) -> None:
    loop = asyncio.get_running_loop()
    relay = _Relay()
    await loop.create_server(lambda: _Simulator(relay), sock=socket.socket(fileno=descriptor), backlog=1024)
    news = asyncio.StreamReader(limit=2**24)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(news), sys.stdin)
    async for line in news:
        relay.hear(json.loads(line))
    await asyncio.sleep(_RETRY_SECONDS)  # For the workers' last words.


if __name__ == "__main__":
    asyncio.run(_main(int(sys.argv[1])))
