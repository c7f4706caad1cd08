"""Network addresses: reading them, and knowing which are this machine's."""

import socket
from contextlib import suppress
from pathlib import Path

import psutil

from apex_plumbing.sections import ConfigError

DEFAULT_PORT = 6379
LOOPBACK = "127.0.0.1"


def split(address: str) -> tuple[str, int]:
    """The IP and the port of `HOST[:PORT]`."""
    host, colon, port = address.partition(":")
    if not host or (colon and not (port.isdecimal() and 0 < int(port) < 65536)):
        raise ConfigError(f"{address!r} should be the head's HOST:PORT, as `apex cluster up` prints it")
    return resolve(host), int(port or DEFAULT_PORT)


def resolve(host: str) -> str:
    try:
        return socket.gethostbyname(host)
    except (OSError, UnicodeError):
        raise ConfigError(f"{host!r} is no IPv4 address, and no name of one that is known here") from None


def is_local(ip: str) -> bool:
    return any(entry.address == ip for addresses in psutil.net_if_addrs().values() for entry in addresses)


def towards(ip: str) -> str:
    """This machine's address as `ip` sees it."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((ip, DEFAULT_PORT))  # Picks a route, and sends nothing.
        return str(probe.getsockname()[0])


def outward() -> str:
    """The address that other machines most likely reach: the default route's, or else the first."""
    default: list[str] = []
    with suppress(OSError):
        routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()]
        default = [name for name, destination, *_ in routes if destination == "00000000"]
    interfaces = psutil.net_if_addrs()
    states = psutil.net_if_stats()
    for name in [*default, *(name for name, state in states.items() if state.isup)]:
        for entry in interfaces.get(name, []):
            if entry.family == socket.AF_INET and not entry.address.startswith(("127.", "169.254.")):
                return entry.address
    return LOOPBACK


def free_port(ip: str, port: int = 0) -> int:
    """Return `port`, or any free port if that is 0. Raises OSError if Ray could not listen there."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((ip if ip == LOOPBACK else "", port))  # Off loopback, Ray takes every interface.
        return int(probe.getsockname()[1])
