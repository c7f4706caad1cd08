"""`apex sweep`, `apex compare` and `apex plot`: the commands for many runs."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from apex.cli.arguments import Address, Words, config_arguments
from apex.cli.imports import long_lived
from apex_plumbing.printable import one_line

app = typer.Typer()

Runs = Annotated[
    list[Path],
    typer.Argument(metavar="DIR|RUN ...", help="Run folders, or folders of them.", show_default=False),
]


class _Sweep(TyperCommand):
    """Lets one `--over` take several lists in a row."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            if words[-2:-1] == ["--over"] and re.fullmatch(r"[^-=][^=]*=\[.*\]", word):
                words.append("--over")
            words.append(word)
        return super().parse_args(ctx, words)


@app.command(cls=_Sweep)
def sweep(
    over: Annotated[
        list[str],
        typer.Option(metavar="KEY=[A,B,...] ...", help="A key and its values.", show_default=False),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the runs.", show_default=False)],
    words: Words = None,
    local: Annotated[bool, typer.Option("--local", help="Train the runs in turn, without Ray.")] = False,
    address: Address = None,
) -> None:
    """Train every combination of some settings. The same command again goes on where it stopped."""
    with long_lived():
        from apex.sweeps.grid import parse_axes
        from apex.sweeps.sweep import sweep

    sweep(*config_arguments(words), parse_axes(over), out, local=local, address=address)


@app.command()
def compare(
    runs: Runs,
    as_json: Annotated[bool, typer.Option("--json", help="Print the table as JSON.")] = False,
) -> None:
    """Tabulate the last evaluations of runs, as the mean over seeds with its 95% interval."""
    from apex.sweeps.compare import compare, table

    rows = compare(runs)
    print(json.dumps([row.to_dict() for row in rows], default=str) if as_json else table(rows))


@app.command()
def plot(
    runs: Runs,
    out: Annotated[Path, typer.Option(metavar="FILE.png", help="The picture to write.", show_default=False)],
) -> None:
    """Draw learning curves. Runs that differ only in their seed make one curve, with a band."""
    from apex.plots.plot import plot

    out = out if out.suffix else Path(f"{out}.png")
    plot(runs, out)
    print(f"wrote {one_line(out)}")
