"""The suite's table, its summary and its picture."""

from statistics import mean
from typing import NamedTuple

from matplotlib.figure import Figure

from tasks.task import Task, score

FAILING, HEALTHY = 0.5, 0.9  # A run under the first should have a finding, and one over the second none.
LEEWAY = 1.05  # An agent whose cost is further over its limit scores nothing.


class Line(NamedTuple):
    """One task's results. `runs` has the figures of the finished runs, for each side that has any."""

    name: str
    task: Task
    random: float
    reference: float
    runs: dict

    def scores(self, side):
        return [
            score(run["return"], self.random, self.reference)
            if all(run[key] <= LEEWAY * limit for key, limit in self.task.limits.items())
            else 0.0
            for run in self.runs[side]
        ]

    def outcome(self, side):
        """The mean return, and each run's costs."""
        costs = [
            f"{key} {', '.join(_shown(run[key]) for run in self.runs[side])}" for key in self.task.limits
        ]
        return "; ".join([_shown(self.mean(side, "return")), *costs])

    def score(self, side):
        return mean(self.scores(side))

    def mean(self, side, figure):
        return mean(run[figure] for run in self.runs[side])


def table(halves, sides):
    """`halves` has a list of lines for each half. A side's cell is its mean score, and its mean return."""
    head = ["Task", "Steps", "Random play", "Reference", *sides]
    head += [f"{sides[0]}, by seed", "CPU seconds", "Findings"]
    rows = []
    for half, lines in halves.items():
        rows.append([f"**{half.capitalize()}**", *[""] * (len(head) - 1)])
        rows += [_cells(line, sides) for line in lines]
    return _markdown(head, rows)


def _cells(line, sides):
    def of_each(cell):
        return [cell(side) if side in line.runs else "none" for side in sides]

    kinds = [finding["kind"] for run in line.runs.get(sides[0], []) for finding in run["findings"] or []]
    return [
        line.name,
        f"{line.task.steps:,}",
        _shown(line.random),
        f"{_shown(line.reference)}, {line.task.source}",
        *of_each(lambda side: f"{line.score(side):.2f} ({line.outcome(side)})"),
        of_each(lambda side: ", ".join(f"{each:.2f}" for each in line.scores(side)))[0],
        ", ".join(of_each(lambda side: f"{line.mean(side, 'cpu seconds'):.0f}")),
        ", ".join(f"{kind} ({kinds.count(kind)})" for kind in sorted(set(kinds))),
    ]


def summary(halves, sides):
    """A column for each half, and one for both."""
    if len(halves) > 1:
        halves = halves | {"both": [line for lines in halves.values() for line in lines]}
    columns = [figures(lines, sides) for lines in halves.values()]
    names = dict.fromkeys(name for column in reversed(columns) for name in column)
    rows = [[name, *(column.get(name, "") for column in columns)] for name in names]
    return _markdown(["", *map(str.capitalize, halves)], rows)


def figures(lines, sides):
    """Each side's own figures, and the first side beside each other on the tasks that both have run."""
    found, ours = {}, sides[0]
    for side in sides:
        if not (played := [line for line in lines if side in line.runs]):
            continue
        scores = {line.name: line.score(side) for line in played}
        lowest = min(scores, key=scores.get)
        found[f"{side}: mean"] = f"{mean(scores.values()):.2f}, of {len(scores)} tasks"
        found[f"{side}: mean, with no score above 1"] = f"{mean(min(s, 1) for s in scores.values()):.2f}"
        found[f"{side}: lowest"] = f"{scores[lowest]:.2f}, {lowest}"
        found[f"{side}: core-minutes a seed"] = f"{sum(x.mean(side, 'cpu seconds') for x in played) / 60:.1f}"
        leads = {line.name: line.score(ours) - line.score(side) for line in played if ours in line.runs}
        if leads and side != ours:
            worst = min(leads, key=leads.get)
            fall = f"{-leads[worst]:.2f}, {worst}" if leads[worst] < 0 else "none"
            found[f"{ours}: largest fall below {side}"] = fall
            found[f"{ours}: ahead of {side}"] = _share([lead > 0 for lead in leads.values()])
            found[f"{ours}: level with {side}"] = _share([lead == 0 for lead in leads.values()])
    judged = [
        (each, run["findings"])
        for line in lines
        if ours in line.runs
        for each, run in zip(line.scores(ours), line.runs[ours], strict=True)
        if run["findings"] is not None
    ]
    if judged:
        failing = [bool(findings) for each, findings in judged if each < FAILING]
        healthy = [not findings for each, findings in judged if each > HEALTHY]
        found[f"{ours}: runs under {FAILING} with a finding"] = _share(failing)
        found[f"{ours}: runs over {HEALTHY} with none"] = _share(healthy)
    return found


def picture(halves, sides):
    """A panel for each half. A large mark is a side's mean, and a small one a seed."""
    low, high = -0.25, 1.5
    heights = [len(lines) + 1 for lines in halves.values()]
    figure = Figure(figsize=(9, 1.5 + 0.25 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(halves), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    marks = {}
    for axes, (half, lines) in zip(panels, halves.items(), strict=True):
        for place, side in enumerate(sides):
            style = {
                "color": f"C{place}",
                "marker": "osD^v"[place % 5],
                "linestyle": "",
                "zorder": 9 - place / 9,
            }
            for row, line in enumerate(lines):
                if side in line.runs:
                    *seeds, middle = (min(max(x, low), high) for x in [*line.scores(side), line.score(side)])
                    y = row + 0.4 * ((place + 0.5) / len(sides) - 0.5)
                    axes.plot(seeds, [y] * len(seeds), markersize=3, alpha=0.5, **style)
                    (marks[side],) = axes.plot(middle, y, markersize=6, **style)
        for x in 0, 1:
            axes.axvline(x, color="gray", linewidth=1)
        axes.set_yticks(range(len(lines)), [line.name for line in lines], fontsize=9)
        axes.set(title=f"The {half} half", xlim=(low - 0.03, high + 0.03), ylim=(len(lines) - 0.4, -0.6))
        axes.grid(axis="y", alpha=0.25)
    panels[-1].set_xlabel(
        "score: 0 is random play, and 1 the reference; others beyond the axis lie at its ends"
    )
    figure.legend(marks.values(), marks.keys(), loc="outside upper right", ncols=len(sides))
    return figure


def _share(flags):
    return f"{sum(flags)} of {len(flags)}, {mean(flags):.0%}" if flags else "no such run"


def _shown(number):
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def _markdown(head, rows):
    first, *others = (f"| {' | '.join(cells)} |" for cells in [head, *rows])
    return "\n".join([first, "|---" * len(head) + "|", *others])
