"""What the display says, and how it redraws."""

import io
import re

import pytest
from rich.console import Console
from rich.text import Text

from apex.reporting.fields import fields, time_left
from apex.reporting.panel import LivePanel, Panel
from apex.reporting.trend import Trend

REPORT = {
    "train_seconds": 3725.5,
    "env_steps": 400,
    "env_steps_per_second": 20,
    "episode_return": 40,
    "episode_length": 12345.6,
    "eval_return": 50,
    "eval_best_return": 60,
    "learner_loss": 0.012345,
    "episode_info_cost": 1.5,
    "episode_info_is_success": 0.25,
    "eval_info_is_success": 0.5,
    "eval_info_loss": 3,
    "replay_steps_stored": 400,
}


def rising():
    trend = Trend()
    for steps in range(401):
        for part in range(3):  # More reports than it keeps.
            trend.add(
                {"env_steps": min(steps + part / 3, 400), "episode_return": min(steps + part / 3, 400) / 10}
            )
    return trend


def test_learning_comes_first_and_replay_is_left_to_the_metrics():
    shown = fields(REPORT, rising(), "cpu", "0:00:30")
    assert list(shown.items())[:10] == [
        ("return", "40 (up from 30)"),
        ("eval", "50 (best 60)"),
        ("success", "25% (eval 50%)"),
        ("cost", "1.5"),
        ("info loss", "- (eval 3)"),
        ("length", "12,346"),
        ("loss", "0.01235"),
        ("time left", "0:00:30"),
        ("device", "cpu"),
        ("time", "1:02:05"),
    ]
    assert list(shown)[10:] == ["steps", "steps/s", "updates", "updates/s", "workers"]
    assert rising().bars(8) == "▁▂▃▄▅▆▇█"


def test_the_best_agent_is_shown_by_the_metric_that_picked_it():
    shown = fields(REPORT | {"eval_best_metric": 0.75}, Trend(), None, None)
    assert (shown["eval"], shown["best agent"]) == ("50", "0.75 (return 60)")


def test_the_time_left_is_that_to_the_nearest_stop():
    stops = [(1000, None), (1000, 10), (None, 99), (None, None), (300, None)]
    assert [time_left(REPORT, *stop) for stop in stops] == [30, 10, 99, None, 0]


@pytest.mark.parametrize("width", [40, 80, 120])
def test_a_redraw_erases_the_rows_that_a_narrower_terminal_has_wrapped(width):
    screen = io.StringIO()
    console = Console(file=screen, width=120, height=50, force_terminal=True, force_interactive=True)
    panel = Panel(fields(REPORT, rising(), "cpu", "0:00:30"), rising(), 0.4, "starting")
    with LivePanel(console) as live:
        start = len(screen.getvalue())
        live.show(panel)
        drawn = len(screen.getvalue())
        console.width = width
        live.show(panel)
        redraw = screen.getvalue()[drawn:]
    first = re.sub(r"\r|\x1b\[\d*[KA]", "", screen.getvalue()[start:drawn])
    lines = [len(line) for line in Text.from_ansi(first).plain.splitlines()]
    rows = sum(-(-length // width) for length in lines)
    assert redraw.count("\x1b[1A") == rows - 1
    assert (rows > len(lines)) == (width < 80)
    assert "25% (eval 50%)" in redraw
