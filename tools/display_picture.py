"""Trains CartPole, and draws what the terminal then shows as docs/images/display.svg.

python tools/display_picture.py
"""

import io
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

PICTURE = Path(__file__).parents[1] / "docs/images/display.svg"
COMMAND = "apex train cartpole --out runs/cartpole"
COLUMNS = 112

LINE_UP = "\x1b[1A"
ERASE_LINE = "\x1b[2K"


def output_on_a_terminal() -> str:
    terminal = {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "COLUMNS": str(COLUMNS)}
    colours = {"TERM": "xterm-256color", "COLORTERM": "truecolor", "NO_COLOR": ""}
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [sys.executable, "-m", *COMMAND.split()],
            cwd=folder,
            env=os.environ | terminal | colours,
            stderr=subprocess.PIPE,
            check=True,
        )
    return done.stderr.decode()


def last_screen(output: str) -> str:
    """The display redraws itself by going up and erasing lines. Do as a terminal would."""
    lines = [""]
    for part in re.split(r"(\n|\r|\x1b\[(?:1A|2K|\?25[hl]))", output):
        if part == "\n":
            lines.append("")
        elif part == LINE_UP:
            lines.pop()
        elif part == ERASE_LINE:
            lines[-1] = ""
        elif not part.startswith(("\r", "\x1b[?")):
            lines[-1] += part
    return "\n".join(lines).rstrip()


def as_svg(screen: str) -> str:
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(Text(f"$ {COMMAND}"), Text.from_ansi(screen), sep="\n")
    svg = console.export_svg(title="", unique_id="display")
    return re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.S)  # They name fonts on another host.


if __name__ == "__main__":
    PICTURE.write_text(as_svg(last_screen(output_on_a_terminal())))
