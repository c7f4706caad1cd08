"""Asks a cluster's head what it has. Ray's own client takes 40 s and more to give up on an address."""

import os
from dataclasses import dataclass
from typing import Any

from apex.cluster import addresses, record, tokens
from apex.runtime import ray_internals
from apex_plumbing.sections import ConfigError

_SECONDS = 5.0


@dataclass(frozen=True)
class ClusterNode:
    """A node, as its head knows it."""

    ip: str
    is_head: bool
    alive: bool
    cpus: float
    gpus: float
    memory: int


@dataclass(frozen=True)
class Head:
    """A head that has answered, and the token that it accepted."""

    address: str
    token: tokens.Token | None
    members: tuple[ClusterNode, ...]  # The head comes first.
    jobs_url: str | None

    @property
    def is_here(self) -> bool:
        return addresses.is_local(self.members[0].ip)

    def has_node(self, ip: str) -> bool:
        return any(member.alive and member.ip == ip for member in self.members)


def reach(address: str) -> Head:
    """Reach the head at `HOST:PORT`, or for `auto` that of this machine's node, or say why not."""
    ip, port = addresses.split(_nearest() if address == "auto" else address)
    node = record.load()
    if ip == addresses.LOOPBACK and node and node.head == f"{node.host}:{port}":
        ip = node.host
    address = f"{ip}:{port}"
    token = tokens.find(address)
    nodes, dashboard = _ask(address, token)
    if token is None and not tokens.is_disabled():
        raise ConfigError(
            f"the cluster at {address} lets anyone in; to use it all the same, set RAY_AUTH_MODE=disabled"
        )
    members = sorted(map(_member, nodes), key=lambda node: (not node.is_head, not node.alive, node.ip))
    if not (members and members[0].is_head and members[0].alive):
        raise ConfigError(f"the head at {address} is still starting, or has lost its own node")
    if ip == addresses.LOOPBACK and addresses.is_local(members[0].ip):
        address = f"{members[0].ip}:{port}"  # Ray would put a guess of its own in place of loopback.
    return Head(address, token, tuple(members), f"http://{dashboard}" if dashboard else None)


def _nearest() -> str:
    if (given := os.environ.get("RAY_ADDRESS", "auto")) not in ("", "auto"):  # As inside a Ray job.
        return given
    if (node := record.load()) and node.is_up:
        return node.head
    found = ray_internals.heads_of_local_nodes()
    if len(found) != 1:
        here = f"nodes of {' and '.join(found)} run" if found else "no node runs"
        raise ConfigError(f"the address is auto, but {here} here; give HOST:PORT, or run `apex cluster up`")
    return found[0]


def _ask(address: str, token: tokens.Token | None) -> tuple[list[Any], str]:
    """The head's nodes, and the address of its dashboard."""
    import grpc

    call = {"timeout": _SECONDS, "metadata": [("authorization", f"Bearer {token.secret}")] if token else []}
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            return ray_internals.ask_head(channel, **call)
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
                raise tokens.refusal(token, address) from None
            silent = error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
            cause = f"silent for {_SECONDS:g} s" if silent else str(error.details()).rpartition(": ")[2]
            raise ConfigError(
                f"no Ray head answers at {address} ({cause}); `apex cluster status` on the head shows "
                "its address"
            ) from None


def _member(node: Any) -> ClusterNode:
    has = dict(node.resources_total)
    return ClusterNode(
        ip=node.node_manager_address,
        is_head=node.is_head_node,
        alive=node.state == node.ALIVE,
        cpus=has.get("CPU", 0.0),
        gpus=has.get("GPU", 0.0),
        memory=int(has.get("memory", 0)),
    )
