"""Draw metrics as small charts, side by side."""

import itertools
import math
import shutil
import statistics
import sys
from collections.abc import Mapping, Sequence

import plotille
from rich.table import Table
from rich.text import Text

from jobs.backend import MetricPoint
from jobs.cli.rendering import console, text

_COLUMNS, _ROWS, _LABEL, _GAP = 26, 6, 9, 3
_BLANK = "\u2800"  # the Braille pattern with no dot
_LARGEST = 1e300  # a sum of more would overflow
Point = tuple[float, float]


def curve(reports: Sequence[MetricPoint]) -> list[Point]:
    """Return the points to draw: each step's last value, since a restart logs some steps again.

    Values that were logged with no step are numbered in the order of their times.
    """
    in_time = sorted(reports, key=lambda report: report.timestamp)
    by_step = {report.step: report.value for report in in_time}
    points = sorted(by_step.items()) if len(by_step) > 1 else enumerate(r.value for r in in_time)
    return list(points)


def drawable(points: Sequence[Point]) -> list[Point]:
    """Return the points whose values are finite, and small enough to average."""
    return [(step, value) for step, value in points if abs(value) < _LARGEST]


def print_curves(curves: Mapping[str, Sequence[Point]]) -> None:
    """Print a chart for each metric, with as many in a row as the terminal has room for."""
    across = max(1, shutil.get_terminal_size().columns // (_LABEL + 1 + _COLUMNS + _GAP))
    charts = [_chart(name, points) for name, points in curves.items()]
    for start in range(0, len(charts), across):
        row = Table.grid(padding=(0, _GAP, 0, 0))
        row.add_row(*charts[start : start + across])
        console().print()
        console().print(row)


def _chart(name: str, points: Sequence[Point]) -> Text:
    first, last = points[0][0], points[-1][0]  # so a curve that diverged stops short
    finite = drawable(points)
    left_out = len(points) - len(finite)
    remark = f" ({left_out} not finite)" if left_out else ""
    room = max(8, _COLUMNS - len(remark))
    title = name if len(name) <= room else f"...{name[3 - room :]}"
    points = _thinned(finite)
    low, high = min(value for _, value in points), max(value for _, value in points)
    canvas = plotille.Canvas(_COLUMNS, _ROWS, xmin=0, ymin=0, xmax=1, ymax=1)
    # Short of the far edges, which are outside the canvas.
    scaled = [
        (0.98 * (step - first) / (last - first), 0.95 * (value - low) / (high - low or 1))
        for step, value in points
    ]
    for start, end in itertools.pairwise(scaled):
        canvas.line(*start, *end)

    digits = next((n for n in range(4, 8) if f"{high:.{n}g}" != f"{low:.{n}g}"), 4)
    labels = [f"{high:.{digits}g}", *[""] * (_ROWS - 2), f"{low:.{digits}g}"]
    chart = Text.assemble(" " * (_LABEL + 1), text(title, "bold"), (remark, "red"), "\n")
    for label, line in zip(labels, canvas.plot(linesep="\n").split("\n"), strict=True):
        chart.append(f"{label:>{_LABEL}} ", "dim").append(f"{_printable(line)}\n", "cyan")
    ends = f"{first:.0f}".ljust(_COLUMNS - len(f"{last:.0f}")) + f"{last:.0f}"
    return chart.append(f"{'step':>{_LABEL}} {ends}", "dim")


def _thinned(points: Sequence[Point]) -> list[Point]:
    """Return one mean for each column of dots, since a noisy loss would fill the chart."""
    size = math.ceil(len(points) / (2 * _COLUMNS))
    groups = (zip(*points[at : at + size], strict=True) for at in range(0, len(points), size))
    return [(statistics.fmean(steps), statistics.fmean(values)) for steps, values in groups]


def _printable(line: str) -> str:
    """Return a row of Braille dots, or asterisks where the output's encoding lacks them."""
    line = line.replace(_BLANK, " ")
    if sys.stdout.encoding.lower().startswith("utf"):
        return line
    return "".join(" " if dots == " " else "*" for dots in line)
