"""Who may connect: anyone on this machine, or else those who have the token."""

import hmac
import ipaddress
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Self

from apex_plumbing.sections import ConfigError

TOKEN_VARIABLE = "APEX_TOKEN"
_BACKLOG = 1024


@dataclass(frozen=True)
class Access:
    """`host` is the name that the server was given to listen on."""

    host: str
    token: str | None = field(repr=False)

    @classmethod
    def from_environment(cls, host: str) -> Self:
        token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
        if token and not (token.isascii() and token.isprintable()):
            raise ConfigError(f"{TOKEN_VARIABLE} should be one line of ASCII text")
        return cls(host, token)

    def listen(self, port: int) -> socket.socket:
        try:
            family, *_, address = socket.getaddrinfo(self.host, port, type=socket.SOCK_STREAM)[0]
            if self.host == "localhost":  # Some systems put ::1 first, which clients of 127.0.0.1 would miss.
                family, address = socket.AF_INET, ("127.0.0.1", port)
            if self.token is None and not _is_loopback(str(address[0])):
                raise ConfigError(
                    f"other machines could reach {self.host}, so it needs a token: set {TOKEN_VARIABLE} to a "
                    "long random text, or listen on 127.0.0.1"
                )
            return socket.create_server(address, family=family, backlog=_BACKLOG)
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"cannot listen on {self.host}, port {port}: {error}") from None

    def refusal(self, headers: Mapping[str, str]) -> tuple[HTTPStatus, str] | None:
        """Any web page may open a WebSocket to loopback, and may point a name of its own there."""
        host = headers.get("Host", "").lower()
        if self.token is not None:
            scheme, _, given = headers.get("Authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode(errors="replace"), self.token.encode())
            if scheme.lower() != "bearer" or not is_right:
                return (
                    HTTPStatus.UNAUTHORIZED,
                    f"send the header Authorization: Bearer, with {TOKEN_VARIABLE}",
                )
        elif (name := _without_port(host)) not in ("localhost", self.host.lower()) and not _is_loopback(name):
            return HTTPStatus.FORBIDDEN, f"without {TOKEN_VARIABLE}, the Host header must name loopback"
        origin = headers.get("Origin")
        if origin is not None and origin.lower().partition("://")[2].rstrip("/") != host:
            return HTTPStatus.FORBIDDEN, "a web page of another Origin may not connect"
        return None


def _without_port(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
