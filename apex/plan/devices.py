"""Counts the cores and GPUs, and refuses a way of running updates that cannot be had on them."""

import warnings
from typing import NamedTuple

import torch

from apex.config.schema import Config
from apex.plan import machine
from apex.plan.machine import Capacity
from apex_plumbing.sections import ConfigError
from learner.algorithm import Algorithm


class Hardware(NamedTuple):
    cores: int
    gpus: int


def all_hardware(cluster: Capacity | None) -> Hardware:
    if cluster:
        return Hardware(sum(map(int, cluster.cpus)), int(sum(cluster.gpus)))
    return Hardware(machine.cores(), torch.cuda.device_count())


def check_device(config: Config, algorithm: type[Algorithm], cluster: Capacity | None) -> None:
    has_gpu = cluster.autoscaled or any(cluster.gpus) if cluster else torch.cuda.is_available()
    if config.learner.device == "cuda" and not has_gpu:
        missing = "no node of the cluster has a GPU" if cluster else "torch finds no CUDA device here"
        raise ConfigError(f"learner.device=cuda, but {missing}; use auto or cpu")
    if config.learner.pinned is True and not has_gpu:
        warnings.warn("learner.pinned has no effect here, since there is no GPU", stacklevel=3)
    if config.learner.precision == "tf32" and not has_gpu:
        warnings.warn("learner.precision=tf32 has no effect here, since there is no GPU", stacklevel=3)
    if config.learner.compile is True and not algorithm.capturable:
        raise ConfigError(
            f"learner.compile=true, but {config.algo.name} does not set `capturable = True`; use auto"
        )
