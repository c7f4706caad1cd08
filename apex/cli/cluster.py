"""`apex cluster`. Like the other commands, each imports what it needs when it runs."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    help="Start, show and end the nodes of a cluster.", no_args_is_help=True, rich_markup_mode=None
)

File = Annotated[
    Path | None,
    typer.Argument(
        metavar="[CLUSTER.yaml]", help="Hand over to Ray's launcher, for many hosts.", show_default=False
    ),
]
Yes = Annotated[bool, typer.Option("--yes", help="With a cluster file: do not ask first.")]


@app.callback()
def _before_each() -> None:
    from apex_plumbing.posix import require_posix

    require_posix()


@app.command()
def up(
    file: File = None,
    host: Annotated[
        str | None, typer.Option(metavar="IP", help="This machine's address, as other nodes reach it.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(metavar="PORT", min=1, max=65535, help="The head's; by default 6379.")
    ] = None,
    join: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Join the head at HOST:PORT, rather than be one.")
    ] = None,
    cpus: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=4096, help="The CPUs to offer; by default all.")
    ] = None,
    block: Annotated[
        bool, typer.Option("--block", help="Stay in the foreground, and end the node on a signal.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Start a head on this machine, or a node that joins one."""
    from apex.cluster import addresses, launcher, node, tokens

    if file is not None:
        _refuse("with a cluster file", host=host, port=port, join=join, cpus=cpus, block=block)
        launcher.hand_over("up", file, yes)
    _refuse("without a cluster file", yes=yes)
    if join is not None:
        _refuse("with --join, whose address holds the head's port", port=port)
        started = node.join(join, host, cpus)
        lines = [f"{started.host} joined the cluster at {started.head}"]
    else:
        started = node.start_head(host, port or addresses.DEFAULT_PORT, cpus)
        lines = [f"the head is up at {started.head}", f"its token is in {tokens.node_file()}"]
    address = shlex.quote(started.head)
    if started.host == addresses.LOOPBACK:
        lines += ["it listens on loopback only, so no other machine can join"]
    else:
        lines += ["on the next machine, with the head's token in RAY_AUTH_TOKEN:"]
        lines += [f"  apex cluster up --join {address}"]
    print(*lines, "to train:", f"  apex train cartpole --address {address}", sep="\n", flush=True)
    if block:
        node.hold(started)


@app.command()
def status(
    file: File = None,
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A head; by default that of the node here.")
    ] = None,
) -> None:
    """List a cluster's nodes."""
    from apex.cluster import head, launcher, record
    from apex_plumbing.sections import ConfigError

    if file is not None:
        _refuse("with a cluster file", address=address)
        launcher.hand_over("status", file)
    here = None
    if address is None:
        if (here := record.load()) is None:
            raise ConfigError("no node is up on this machine; run `apex cluster up`, or give --address")
        if not here.is_up:
            raise ConfigError(
                f"this machine's node of the cluster at {here.head} has ended; see {record.folder()}/node.log"
            )
        address = here.head
    found = head.reach(address)
    print(f"cluster at {found.address}" + (f", jobs at {found.jobs_url}" if found.jobs_url else ""))
    print(f"{'node':<17}{'role':<8}{'state':<7}{'CPUs':>5}{'GPUs':>6}{'memory':>12}")
    for node in found.members:
        role = "head" if node.is_head else "worker"
        state = "alive" if node.alive else "dead"
        print(
            f"{node.ip:<17}{role:<8}{state:<7}{node.cpus:>5g}{node.gpus:>6g}{node.memory / 2**30:>8.1f} GiB"
        )
    if here:
        print(f"Ray's logs on this node: {here.temp_dir}/session_latest/logs")


@app.command()
def down(file: File = None, yes: Yes = False) -> None:
    """End the node that `up` started on this machine. Runs that cannot do without it save first."""
    from apex.cluster import launcher, node

    if file is not None:
        launcher.hand_over("down", file, yes)
    _refuse("without a cluster file", yes=yes)
    ended = node.stop()
    print(f"the node at {ended.host} is down" if ended else "no node is up on this machine")


def _refuse(when: str, **flags: object) -> None:
    from apex_plumbing.sections import ConfigError

    for name, value in flags.items():
        if value is not None and value is not False:
            raise ConfigError(f"--{name} has no effect {when}")
