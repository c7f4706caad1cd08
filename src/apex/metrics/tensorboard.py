"""Writes reports for TensorBoard, against environment steps."""

import time
from pathlib import Path
from typing import Self

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter


class TensorBoard:
    """Begins at `env_steps`. What an earlier process wrote beyond that is undone, and is no longer shown."""

    def __init__(self, folder: Path, env_steps: int) -> None:
        self._writer = EventFileWriter(str(folder), flush_secs=10)
        restart = SessionLog(status=SessionLog.START)
        for _ in range(2):  # TensorBoard takes the first that it meets in a folder for no restart.
            self._writer.add_event(Event(wall_time=time.time(), step=env_steps + 1, session_log=restart))
        self._writer.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._writer.close()

    def write(self, report: dict[str, float]) -> None:
        # TensorBoard groups by the part before the slash: learner/loss, replay/steps_stored.
        scalars = [
            Summary.Value(tag=key.replace("_", "/", 1), simple_value=value)
            for key, value in report.items()
            if key != "time"
        ]
        step = int(report["env_steps"])
        self._writer.add_event(Event(wall_time=report["time"], step=step, summary=Summary(value=scalars)))
