"""What a worker that answers outside simulators is told, and what it reports."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from actors.outside.access import Access


@dataclass(frozen=True)
class OutsideSpec:
    """The part of a worker's spec that stands in the place of its environments.

    Attributes:
        driver_ip: the worker listens on the address of its own that this one can reach.
        password: the run's relay sends it first on each connection.
        waits: `outside.wait`.
        backlog_steps: so many may wait for a request. Then replies wait too, or else steps are dropped.
        call_seconds: the longest that a call waits for steps, or for an evaluation's episodes.
        grace: an evaluation waits at least so many seconds for a simulator's next message.
    """

    access: Access
    driver_ip: str
    password: bytes = field(repr=False)
    waits: bool
    is_on_policy: bool
    backlog_steps: int
    call_seconds: float
    idle_seconds: float
    grace: float
    info_keys: tuple[str, ...]
    eval_episodes: int
    most_eval_steps: int


class OutsideReport(NamedTuple):
    """Where a worker listens, its open connections, and what has happened since its last report."""

    address: tuple[str, int]
    connections: int
    counts: Counter[str]
