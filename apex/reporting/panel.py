"""The live part of the display, laid out for the terminal's width at each redraw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, ConsoleRenderable, RenderResult
from rich.control import Control
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.segment import ControlType, Segment
from rich.table import Table
from rich.text import Text

from apex.reporting.trend import Trend

# Lines are kept short: if the terminal shrinks and wraps them, some may scroll beyond the next redraw.
_WIDEST = 78
_TWO_COLUMNS = 66  # A narrower terminal gets one column.
_BAR = 33


@dataclass(frozen=True)
class Panel:
    """`done` is the share of the budget that is spent, if there is one."""

    fields: Mapping[str, str]
    trend: Trend
    done: float | None
    bottleneck: str
    findings: Sequence[str] = ()  # Their kinds.

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = max(min(options.max_width - 20, _BAR), 2)
        bars = Table.grid(padding=(0, 2))
        if self.done is not None:
            bars.add_row(ProgressBar(1, self.done, width=width), Text(f"{self.done:.0%} of the budget"))
        if not options.ascii_only and (course := self.trend.bars(width)):
            bars.add_row(Text(course, "cyan"), Text("the return so far"))
        yield bars
        columns = 2 if options.max_width >= _TWO_COLUMNS else 1
        grid = Table.grid(padding=(0, 2))
        for column in range(columns):
            grid.add_column(style="dim", overflow="fold")
            # A least width keeps the second column still as the numbers change.
            grid.add_column(overflow="fold", min_width=22 if column < columns - 1 else None)
        cells = [Text(part) for pair in self.fields.items() for part in pair]
        for first in range(0, len(cells), 2 * columns):
            grid.add_row(*cells[first : first + 2 * columns])
        yield grid
        yield Text.assemble(("bottleneck  ", "dim"), self.bottleneck)
        if self.findings:
            yield Text.assemble(("findings    ", "dim"), (", ".join(self.findings), "yellow"))


class LivePanel(Live):
    """Rich erases only as many rows as it drew. This also erases those that a shrunken terminal wrapped."""

    def __init__(self, console: Console) -> None:
        self._drawn = _Measured(Text("starting", "dim"))
        super().__init__(self._drawn, console=console, auto_refresh=False, redirect_stdout=False)

    def show(self, panel: Panel | Text) -> None:
        self._drawn.content = panel
        self.refresh()

    def process_renderables(self, renderables: list[ConsoleRenderable]) -> list[ConsoleRenderable]:
        width = max(self.console.width, 1)
        wrapped = sum(max(length - 1, 0) // width for length in self._drawn.lengths)
        erase = Control(*[(ControlType.ERASE_IN_LINE, 2), (ControlType.CURSOR_UP, 1)] * wrapped)
        return [erase, *super().process_renderables(renderables)]


class _Measured:
    """Remembers how long its lines were when it was last drawn."""

    def __init__(self, content: ConsoleRenderable) -> None:
        self.content = content
        self.lengths: list[int] = []

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        options = options.update_width(min(options.max_width, _WIDEST))
        lines = [_trimmed(line) for line in console.render_lines(self.content, options, pad=False)]
        self.lengths = [Segment.get_line_length(line) for line in lines[: options.size.height]]
        for line in lines:
            yield from line
            yield Segment.line()


def _trimmed(line: list[Segment]) -> list[Segment]:
    text = "".join(segment.text for segment in line)
    return Segment.adjust_line_length(line, cell_len(text.rstrip()))
