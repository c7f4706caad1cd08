"""Writes reports for TensorBoard, against environment steps."""

import time
from pathlib import Path
from typing import Self

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter


class TensorBoard:
    def __init__(self, folder: Path) -> None:
        self._writer = EventFileWriter(str(folder), flush_secs=10)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._writer.close()

    def write(self, values: dict[str, float], env_steps: int) -> None:
        # TensorBoard groups by the part before the slash: learner/loss, replay/steps_stored.
        scalars = [
            Summary.Value(tag=key.replace("_", "/", 1), simple_value=value) for key, value in values.items()
        ]
        self._writer.add_event(Event(wall_time=time.time(), step=env_steps, summary=Summary(value=scalars)))
