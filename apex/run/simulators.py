"""What the driver knows of the simulators that connect from outside: how many each worker has."""

from actors.outside.spec import OutsideReport
from apex.metrics.counters import Counters
from apex.metrics.definitions import OUTSIDE_COUNTS
from apex.outside.relay import Relay
from apex.runtime.calls import Process


class Simulators:
    """A worker gets connections once it has answered a request, since only then has it weights."""

    def __init__(self, relay: Relay, counters: Counters) -> None:
        self._relay = relay
        self._counters = counters
        self._reports: dict[Process, OutsideReport] = {}

    def heard(self, worker: Process, report: OutsideReport) -> None:
        for name in OUTSIDE_COUNTS:
            self._counters.add(f"outside_{name}_total", report.counts[name])
        is_new = worker not in self._reports
        self._reports[worker] = report
        if is_new:
            self._follow_workers()

    def look(self) -> str | None:
        """A line for the user, if the relay had to be replaced."""
        self._follow_workers()
        if self._relay.restart_if_lost():
            return "the process that holds outside.address ended, and has been replaced"
        return None

    def busiest(self) -> list[Process]:
        """The workers that have connections, those with the most first."""
        connected = [worker for worker, report in self._reports.items() if report.connections]
        ready = [worker for worker in connected if worker.state == "ready"]
        return sorted(ready, key=lambda worker: -self._reports[worker].connections)

    def _follow_workers(self) -> None:
        self._reports = {
            worker: report for worker, report in self._reports.items() if worker.state == "ready"
        }
        self._relay.hand_to(report.address for report in self._reports.values())
        self._counters.set("outside_simulators", sum(report.connections for report in self._reports.values()))
