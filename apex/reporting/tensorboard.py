"""Writes reports for TensorBoard, against environment steps or updates."""

import time
from pathlib import Path
from typing import Self

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter


class TensorBoard:
    """Plots against the report's key `axis`, and hides what an earlier process wrote beyond `start`."""

    def __init__(self, folder: Path, start: int, axis: str = "env_steps") -> None:
        self._axis = axis
        self._writer = EventFileWriter(str(folder), flush_secs=10)
        restart = SessionLog(status=SessionLog.START)
        for _ in range(2):  # TensorBoard does not count the first START in a folder as a restart.
            self._writer.add_event(Event(wall_time=time.time(), step=start + 1, session_log=restart))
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
        step = int(report[self._axis])
        self._writer.add_event(Event(wall_time=report["time"], step=step, summary=Summary(value=scalars)))
