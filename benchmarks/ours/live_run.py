"""A run on Ray, watched from outside while it goes on."""

import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from apex.folder.report_file import newest_report
from ours.runs import command

STARTING_SECONDS = STOPPING_SECONDS = 300


def holds_role(process, role):
    return " ".join(process.cmdline()).startswith(f"ray::Hosted{role.title()}")


class LiveRun:
    def __init__(self, process, folder):
        self._process, self.folder = process, folder
        self.driver = psutil.Process(process.pid)

    def scrape(self):
        """The latest report's series, as {(name, sorted labels): value}, and which of them are counters."""
        values, counters = {}, set()
        with suppress(FileNotFoundError):
            for family in text_string_to_metric_families((self.folder / "metrics.prom").read_text()):
                found = {(s.name, tuple(sorted(s.labels.items()))): s.value for s in family.samples}
                values |= found
                counters |= found.keys() if family.type in ("counter", "histogram") else set()
        return values, counters

    def newest(self):
        """`metrics.jsonl` takes ever fewer reports, so its last line may be old, or hold only headlines."""
        return newest_report(self.folder)

    def processes(self, role=None):
        """The driver and its descendants, or those of them that hold a `role`."""
        found = []
        for process in [self.driver, *self.driver.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                if role is None or holds_role(process, role):
                    found.append(process)
        return found

    def sleep(self, seconds):
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
            raise SystemExit(f"the run ended early:\n{(self.folder.parent / 'log').read_text()[-3000:]}")

    def wait_until(self, holds, seconds=STARTING_SECONDS):
        """`holds` gets the latest report."""
        deadline = time.monotonic() + seconds
        while not ((report := self.newest()) and holds(report)):
            if time.monotonic() > deadline:
                raise SystemExit(f"the run did not get there in {seconds:g} s")
            self.sleep(1)


@contextmanager
def live_run(preset, settings, *flags, start=subprocess.Popen):
    """Run `apex train` with no stop of its own, until the block ends."""
    endless = {"stop.eval_return": None, "stop.env_steps": None, "stop.seconds": 10**6}
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        words = [*command("train", preset, settings | endless), *flags, "--out", Path(folder, "run")]
        with start(words, stderr=log) as process:
            try:
                yield LiveRun(process, Path(folder, "run"))
            finally:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(STOPPING_SECONDS)
                process.kill()
