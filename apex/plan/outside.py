"""Sizes what a worker holds for simulators that connect from outside."""

import secrets

from actors.outside.access import Access
from actors.outside.spec import OutsideSpec
from apex.config.schema import Config
from apex.plan.deadlines import Deadlines
from apex.plan.machine import Capacity

_BACKLOG_BYTES = 64 * 2**20
_MOST_BACKLOG = 32_768  # Steps.
_BACKLOG_WHEN_WAITING = 64
_CALL_SECONDS = 0.25
_LOCAL_CALL_SECONDS = 0.02  # In local mode the learner stands still meanwhile.


def outside_spec(
    config: Config, row_bytes: int, deadlines: Deadlines, local: bool, cluster: Capacity | None
) -> OutsideSpec:
    is_on_policy = not config.flow.keeps_steps
    # Steps that wait for over a batch would be too old for an on-policy learner.
    backlog = min(_BACKLOG_BYTES // row_bytes, config.learner.batch_size if is_on_policy else _MOST_BACKLOG)
    return OutsideSpec(
        access=Access.from_environment(config.outside.host),
        driver_ip=cluster.driver_ip if cluster else "127.0.0.1",
        password=secrets.token_hex(16).encode(),
        waits=config.outside.wait,
        is_on_policy=is_on_policy,
        backlog_steps=_BACKLOG_WHEN_WAITING if config.outside.wait else max(backlog, 2),
        call_seconds=_LOCAL_CALL_SECONDS if local else _CALL_SECONDS,
        idle_seconds=deadlines.idle,
        grace=deadlines.grace,
        info_keys=config.info_keys,
        eval_episodes=config.eval.episodes,
        most_eval_steps=config.eval.max_steps,
    )
