"""An environment that starts processes of its own, and ends them by signals."""

import multiprocessing
import os
import signal
import subprocess
import time
from pathlib import Path

from toys import Counting


def survivors():
    """The signals that a started program, or a forked copy of this process, outlives."""
    found = []
    for number in signal.SIGTERM, signal.SIGHUP, signal.SIGINT:
        with subprocess.Popen(["sleep", "5"]) as program:
            program.send_signal(number)
        fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[5])
        fork.start()
        if number != signal.SIGINT:  # Python drops the exception that this raises inside a hook of fork.
            os.kill(fork.pid, number)
        else:
            fork.terminate()
        fork.join()
        found += [number.name for status in (program.returncode, fork.exitcode) if status == 0]
    return found


class Parent(Counting):
    def __init__(self):
        super().__init__()
        Path(f"children-of-{os.getpid()}").write_text(" ".join(survivors()) or "all ended")
