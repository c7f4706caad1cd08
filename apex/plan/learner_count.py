"""Refuses, before anything starts, a `learner.count` that could not give one learner's result."""

import warnings

from apex.config.schema import Config
from apex_plumbing.sections import ConfigError


def check_learner_count(config: Config) -> None:
    options = config.learner
    if options.count == 1:
        return
    count = f"learner.count={options.count}"
    if options.compile is True:
        raise ConfigError(f"learner.compile=true cannot go with {count}: several learners run eagerly")
    unit = config.algo.split_unit()
    if unit.minibatch_key:
        parts: tuple[int, ...] = (getattr(config.algo, unit.minibatch_key),)
    elif config.flow.keeps_steps:
        parts = config.flow.batch_parts()
    else:
        raise ConfigError(f"{count} cannot split the streams of steps that {config.algo.name} trains on")
    if any(part % (unit.rows * options.count) for part in parts):
        multiple = unit.rows * options.count * len(parts)
        fitting = -(-sum(parts) // multiple) * multiple
        raise ConfigError(
            f"{count} cannot split {unit.key}={sum(parts)} evenly: "
            f"make it a multiple of {multiple}, such as {fitting}"
        )


def learners(config: Config, local: bool) -> int:
    if local and config.learner.count > 1:
        warnings.warn(
            "local mode has one process, so one learner does the work of "
            f"learner.count={config.learner.count}, with the same result",
            stacklevel=3,
        )
    return 1 if local else config.learner.count
