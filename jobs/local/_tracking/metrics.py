"""Read a run's metrics from MLflow's database. This is the adapter to its tables.

Loading MLflow takes several times as long as all the rest of `amlstack show`, so the two tables of
metrics are read directly. Nothing is ever written this way. pyproject.toml pins MLflow's minor
version, and tests/jobs/local/test_reading_metrics.py compares these results with MLflow's own.
"""

import contextlib
import math
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from jobs.backend import MetricPoint, finite_metrics
from jobs.findings import refusal
from jobs.local._tracking.database import database_in

_SECONDS_TO_WAIT = 20  # for a writer's lock; MLflow itself waits as long


def read_last_values(home: Path, run_id: str) -> dict[str, float | None]:
    """Return the last value of each of a run's metrics, or None for one that isn't finite."""
    with _opened(home, run_id) as database:
        rows = database.execute(
            "SELECT key, value, is_nan FROM latest_metrics WHERE run_uuid = ?", [run_id]
        )
        return finite_metrics({name: math.nan if is_nan else value for name, value, is_nan in rows})


def read_histories(home: Path, run_id: str, names: Sequence[str]) -> dict[str, list[MetricPoint]]:
    """Return every logged value of each of these metrics, ordered by step and then by time."""
    with _opened(home, run_id) as database:
        return {name: _history(database, run_id, name) for name in names}


def _history(database: sqlite3.Connection, run_id: str, name: str) -> list[MetricPoint]:
    rows = database.execute(
        "SELECT step, timestamp, value, is_nan FROM metrics WHERE run_uuid = ? AND key = ? "
        "ORDER BY step, timestamp, value",
        [run_id, name],
    )
    return [
        MetricPoint(step, timestamp, math.nan if is_nan else value)
        for step, timestamp, value, is_nan in rows
    ]


@contextlib.contextmanager
def _opened(home: Path, run_id: str) -> Iterator[sqlite3.Connection]:
    """Yield a connection that can only read. Refuse if the database is damaged or lacks the run."""
    file = database_in(home)
    # `mode=rw` creates no file. Unlike `ro`, it lets SQLite undo a write that a kill cut short.
    uri = f"{file.absolute().as_uri()}?mode=rw"
    try:
        with contextlib.closing(sqlite3.connect(uri, _SECONDS_TO_WAIT, uri=True)) as database:
            database.execute("PRAGMA query_only = ON")
            if not database.execute("SELECT 1 FROM runs WHERE run_uuid = ?", [run_id]).fetchone():
                raise refusal(
                    str(file),
                    f"MLflow's database has no run {run_id}. If you have moved or replaced the "
                    "database, put the earlier one back.",
                )
            yield database
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            remedy = "Another program is writing to it. Try again when that has finished."
        else:
            remedy = "Put back a copy of it, or move it aside to start a new one."
        raise refusal(str(file), f"MLflow's database can't be read ({error}). {remedy}") from error
