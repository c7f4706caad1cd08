"""Simulators that connect from outside, and runs for them to connect to."""

import json
import threading
from concurrent.futures import Future
from contextlib import contextmanager

from websockets.sync.client import connect

import apex
from processes import eventually, free_port

SPACES = {
    "outside.observation": {"type": "Box", "shape": [1], "low": -1, "high": 1},
    "outside.action": {"type": "Discrete", "n": 2},
}


class Simulator:
    def __init__(self, port, **options):
        self.socket = connect(f"ws://127.0.0.1:{port}/", proxy=None, open_timeout=60, **options).__enter__()

    def send(self, text):
        self.socket.send(text)
        return json.loads(self.socket.recv(30))

    def ask(self, **message):
        return self.send(json.dumps(message))

    def close(self):
        self.socket.close()


def connected(port, **options):
    return eventually(lambda: Simulator(port, **options), 60)


class LiveRun:
    """A local run in a thread. `report` is its latest one."""

    def __init__(self, begin):
        self.report, self.stops, self._result = {}, False, Future()
        threading.Thread(target=self._run, args=(begin,), daemon=True).start()

    def until(self, holds):
        return eventually(lambda: (self.is_over and self.result()) or holds(self.report), 60)

    @property
    def is_over(self):
        return self._result.done()

    def result(self):
        return self._result.result(60)

    def _run(self, begin):
        def watch(run):
            self.report = run.report
            if self.stops:
                run.stop("the test is over")

        try:
            self._result.set_result(begin([watch]))
        except BaseException as error:
            self._result.set_exception(error)


@contextmanager
def listening(out, settings, port=None, resumes=False):
    """Yield a run and its port. The run is stopped at the end of the block."""
    port = port or free_port()
    given = {"outside.address": f"127.0.0.1:{port}", "metrics.every_seconds": 0.1} | settings
    options = {"local": True, "quiet": True}
    if resumes:
        run = LiveRun(lambda callbacks: apex.resume(out, given, callbacks=callbacks, **options))
    else:
        run = LiveRun(lambda callbacks: apex.train(None, given, out=out, callbacks=callbacks, **options))
    try:
        run.until(lambda report: report)
        yield run, port
    finally:
        run.stops = True
        run.result()
