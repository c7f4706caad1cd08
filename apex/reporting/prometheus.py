"""Serves the last report to Prometheus. A scrape reads a snapshot and never waits for the run."""

import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any, Self

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from apex.metrics.definitions import description_of, family_of
from apex_plumbing.sections import ConfigError
from replay_service.stats.series import Stats

_LAST_SCRAPE_SECONDS = 20.0

_servers: weakref.WeakSet[Any] = weakref.WeakSet()


def _close_in_child() -> None:
    """A child that an environment forks would keep the port from a resumed run."""
    for server in _servers:
        server.socket.close()


os.register_at_fork(after_in_child=_close_in_child)


class Exporter(Collector):
    """Without a port it serves nothing, and still renders `text`."""

    def __init__(self, host: str, port: int | None) -> None:
        self._stats: Stats = {}
        self._is_watched = False
        self._scraped = threading.Event()
        self._server = None
        if port is not None:
            registry = CollectorRegistry()
            registry.register(self)
            try:
                self._server, _ = start_http_server(port, host, registry)
                _servers.add(self._server)
            except (OSError, UnicodeError) as error:
                raise ConfigError(
                    f"cannot serve metrics on metrics.host={host} and metrics.port={port}: {error}"
                ) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._server is not None:
            self._server.shutdown()
            self._server.server_close()

    def show(self, stats: Stats) -> None:
        self._stats = stats

    def linger(self) -> None:
        """If Prometheus has been scraping, wait for one more scrape, so that an alert can see the failure."""
        if self._is_watched:
            self._scraped.clear()
            self._scraped.wait(_LAST_SCRAPE_SECONDS)

    def text(self) -> bytes:
        return generate_latest(_Snapshot(self._stats))

    def collect(self) -> Iterator[Metric]:
        self._is_watched = True
        stats = self._stats
        yield from _Snapshot(stats).collect()
        if stats is self._stats:  # A scrape that began before the newest report does not count.
            self._scraped.set()


class _Snapshot(Collector):
    def __init__(self, stats: Stats) -> None:
        self._stats = stats

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for series, value in self._stats.items():
            family, kind = family_of(series.name)
            if family not in families:
                text = description_of(family)
                families[family] = Metric(f"apex_{family.removesuffix('_total')}", text, kind)
            labels = {
                name: label
                for name, label in series._asdict().items()
                if label is not None and name != "name"
            }
            families[family].add_sample(f"apex_{series.name}", labels, value)
        for family in sorted(families):
            yield families[family]
