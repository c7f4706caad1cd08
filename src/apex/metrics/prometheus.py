"""Serves the last report to Prometheus. A scrape reads a snapshot and never waits for the run."""

from collections.abc import Iterator
from typing import Self

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from apex.metrics.definitions import Reading
from replay_service.settings import ConfigError


class Exporter(Collector):
    """Without a port it serves nothing, and still renders `text`."""

    def __init__(self, host: str, port: int | None) -> None:
        self._readings: list[Reading] = []
        self._registry = CollectorRegistry()
        self._registry.register(self)
        self._server = None
        if port is not None:
            try:
                self._server, _ = start_http_server(port, host, self._registry)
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

    def show(self, readings: list[Reading]) -> None:
        self._readings = readings

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for reading in self._readings:
            if reading.name not in families:
                family = reading.name.removesuffix("_total")
                families[reading.name] = Metric(
                    family, reading.help, "gauge" if family == reading.name else "counter"
                )
            families[reading.name].add_sample(reading.name, reading.labels, reading.value)
        yield from families.values()
