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


class _Plot(TyperCommand):
    """Lets one `--metric` take several names in a row. A folder ends them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            if words[-2:-1] == ["--metric"] and not (word.startswith("-") or Path(word).is_dir()):
                words.append("--metric")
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
    """Tabulate the last evaluations of runs, as means over seeds and differences on shared episodes."""
    from apex.sweeps.compare import compare, print_table

    rows = compare(runs)
    if as_json:
        print(json.dumps([row.to_dict() for row in rows], default=str))
    else:
        print_table(rows)


@app.command(cls=_Plot)
def plot(
    runs: Runs,
    out: Annotated[Path, typer.Option(metavar="FILE.png", help="The picture to write.", show_default=False)],
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME ...", help="Figures of metrics.jsonl to draw, in place of the returns."),
    ] = None,
) -> None:
    """Draw learning curves. Runs that differ only in their seed make one curve, with a band."""
    from apex.plots.plot import plot

    out = out if out.suffix else Path(f"{out}.png")
    plot(runs, out, metric or ())
    print(f"wrote {one_line(out)}")
