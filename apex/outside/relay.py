"""Holds the run's address, and keeps the process that hands its connections to the workers."""

import json
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from actors.outside.spec import OutsideSpec
from apex_plumbing.open_files import allow_many_open_files

_PROGRAM = Path(__file__).with_name("relay_process.py")
_CLOSING_SECONDS = 3.0


class Relay:
    """Raises `ConfigError` if the address cannot be had, or is not safe to listen on."""

    def __init__(self, spec: OutsideSpec, port: int) -> None:
        self._socket = spec.access.listen(port)
        self._password = spec.password.decode()
        self._workers: list[tuple[str, int]] = []
        allow_many_open_files()  # The process inherits that.
        self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._socket.close()
        self._end()

    def hand_to(self, workers: Iterable[tuple[str, int]]) -> None:
        """The connections of any other worker are closed."""
        if (listed := sorted(workers)) != self._workers:
            self._workers = listed
            self._tell()

    def restart_if_lost(self) -> bool:
        if is_lost := self._process.poll() is not None:
            self._end()
            self._start()
        return is_lost

    def _start(self) -> None:
        descriptor = self._socket.fileno()
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", str(_PROGRAM), str(descriptor)],
            stdin=subprocess.PIPE,
            pass_fds=[descriptor],
            start_new_session=True,  # Ctrl-C is for the driver.
        )
        self._tell()

    def _tell(self) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # Its replacement is told anew.
            self._process.stdin.write(
                json.dumps({"workers": self._workers, "password": self._password}).encode() + b"\n"
            )
            self._process.stdin.flush()

    def _end(self) -> None:
        try:
            self._process.communicate(timeout=_CLOSING_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
