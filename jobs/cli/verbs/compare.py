"""`amlstack compare`"""

import argparse
import itertools
import shutil
from collections.abc import Iterator

from rich.table import Table

from jobs.cli import terminal
from jobs.cli._client import open_client
from jobs.cli.rendering import console, duration, number, status, text
from jobs.cli.terminal import ExitStatus
from jobs.comparison import Comparison, Files, metrics_of

_MOST_FILES, _SHORTEST_CUT, _LONGEST_VALUE = 30, 20, 60
_OTHER_COLUMNS = 28  # the width of the gaps, the dots and the column of differences


def run(args: argparse.Namespace) -> ExitStatus:
    found = open_client(args).compare(args.a, args.b)
    if args.json:
        terminal.print_json(found.model_dump(mode="json"))
        return ExitStatus.OK

    table = Table(box=None, pad_edge=False)
    for heading in ("", *(run.name for run in found.jobs), ""):
        table.add_column(text(heading), no_wrap=True)
    table.add_row("status", *map(status, found.jobs))
    table.add_row("time", *(duration(run).strip("()") for run in found.jobs))
    for rows in (_differences(found), _metrics(found)):
        for row in rows:
            table.add_row(*map(text, row))
    console().print(table)
    return ExitStatus.OK


def _differences(found: Comparison) -> Iterator[tuple[str, ...]]:
    """Yield the table's rows for the code, the image, the data and the settings."""
    yield from _files("code", found.code)
    yield from _files("image", found.environment)
    for key, versions in found.data.items():
        has = (key in run.versions.data for run in found.jobs)
        shown = (
            v or ("not versioned" if known else "-") for v, known in zip(versions, has, strict=True)
        )
        yield f"data {key}", *shown
    if not found.data and found.jobs[0].versions.data:
        yield "data", "the same"
    columns = shutil.get_terminal_size(fallback=(10_000, 1)).columns
    room = (columns - max(map(len, found.settings), default=0) - _OTHER_COLUMNS) // 2
    longest = max(_SHORTEST_CUT, min(room, _LONGEST_VALUE))
    for key, values in found.settings.items():
        yield key, *_around_the_difference([value or "-" for value in values], longest)


def _files(label: str, files: Files) -> Iterator[tuple[str, ...]]:
    if files.changes == {}:
        yield label, "the same"
        return
    yield label, *(version or "-" for version in files.versions)
    changes = list((files.changes or {}).items())
    for name, change in changes[:_MOST_FILES]:
        yield f"  {name}", "", change
    if len(changes) > _MOST_FILES:
        yield (f"  and {len(changes) - _MOST_FILES} more, which --json lists",)


def _around_the_difference(values: list[str], longest: int) -> list[str]:
    """Cut long values, such as two commands, to the part where they start to differ."""
    if max(map(len, values)) <= longest:
        return values
    alike = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(*values, strict=False))
    start = max(0, len(list(alike)) - longest // 4)
    end = start + longest
    return ["..." * bool(start) + each[start:end] + "..." * (len(each) > end) for each in values]


def _metrics(found: Comparison) -> Iterator[tuple[str, ...]]:
    """Yield a row for each metric: both last values, and the second less the first."""
    logged = [metrics_of(run) for run in found.jobs]
    for name, (first, second) in found.metrics.items():
        change = (
            "" if first is None or second is None or first == second else f"{second - first:+.3g}"
        )
        yield name, *(number(each[name]) if name in each else "-" for each in logged), change
