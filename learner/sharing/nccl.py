"""Connects the learners' GPUs through NCCL, on the network that the run itself uses."""

import ipaddress
import os
from datetime import timedelta
from typing import Any

import torch

from apex_plumbing.sections import ConfigError

_INTERFACE = "NCCL_SOCKET_IFNAME"


def nccl_on(address: str, store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    """A process group that listens on the interface of `address`. By itself, NCCL avoids loopback.

    A cluster's owner may have named a faster network. On one machine there is no need for any.
    """
    if ipaddress.ip_address(address).is_loopback or not os.environ.get(_INTERFACE):
        os.environ[_INTERFACE] = f"={_interface_of(address)}"  # Without "=", eth1 would match eth10 too.
    distributed: Any = torch.distributed
    return distributed.ProcessGroupNCCL(distributed.PrefixStore("nccl", store), rank, size, timeout)


def _interface_of(address: str) -> str:
    import psutil  # A lone learner runs without it.

    wanted = "127.0.0.1" if ipaddress.ip_address(address).is_loopback else address
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == wanted for entry in entries):
            return name
    raise ConfigError(f"no network interface has this node's address, {address}; name one in {_INTERFACE}")
