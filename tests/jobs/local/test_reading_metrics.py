"""Metrics are read from MLflow's tables without MLflow, and must be what MLflow would give."""

import contextlib
import math
import sqlite3
import subprocess
import sys

import pytest
from mlflow import MlflowClient

from jobs._released.tracker import Tracker
from jobs.findings import RefusedError
from jobs.local._tracking.database import database_in
from jobs.local._tracking.metrics import read_histories, read_last_values
from jobs.local.store import JobFolder

# The name, value, time and step of each point, in the order of logging.
LOGGED = [
    ("loss", 0.5, 30, 2),
    ("loss", 0.7, 10, 0),
    ("loss", math.nan, 20, 1),
    ("loss", 0.9, 40, 1),
    ("loss", 0.1, 40, 1),
    ("val/é x", 3, 10, -1),
    ("ends in nan", 1.0, 10, 0),
    ("ends in nan", math.nan, 20, 1),
    ("huge", math.inf, 10, 0),
    ("tiny", -math.inf, 10, 0),
]
SHOW = """
import sys
from jobs.cli.main import main
assert main(["show", "curves"]) == 0
print("mlflow" in sys.modules)
"""
DIE_WHILE_WRITING = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.execute("PRAGMA cache_size = 1")
database.execute("UPDATE latest_metrics SET value = 7")
database.execute("CREATE TABLE filler AS SELECT zeroblob(1000000)")
os._exit(0)
"""


@pytest.fixture
def run_id(local):
    client = MlflowClient(Tracker(local.home).uri)
    run, other = (client.create_run("0").info.run_id for _ in range(2))
    for point in LOGGED:
        client.log_metric(run, *point)
    client.log_metric(other, "loss", 99, 99, 99)
    return run


def test_the_values_are_those_that_mlflow_reads(local, run_id):
    tracker, names = Tracker(local.home), [*{name for name, *_ in LOGGED}, "never logged"]
    histories = read_histories(local.home, run_id, names)

    assert repr(histories) == repr({name: tracker.history(run_id, name) for name in names})
    assert sum(map(len, histories.values())) == len(LOGGED)
    assert read_last_values(local.home, run_id) == tracker.metrics(run_id)
    assert read_last_values(local.home, run_id)["loss"] == 0.5


def test_a_home_s_path_may_hold_the_characters_of_a_uri(local, run_id):
    home = local.home.rename(local.folder / "50%25 of a?b#c")
    assert read_last_values(home, run_id)["loss"] == 0.5


def test_a_write_that_a_kill_cut_short_is_undone(local, run_id):
    database = database_in(local.home)
    subprocess.run([sys.executable, "-c", DIE_WHILE_WRITING, database], check=True)
    assert database.with_name("mlflow.db-journal").stat().st_size
    assert read_last_values(local.home, run_id)["loss"] == 0.5


def test_a_missing_database_is_refused_and_not_created(local):
    database = database_in(local.home)
    database.unlink()
    with pytest.raises(RefusedError, match="can't be read") as refused:
        read_last_values(local.home, "0" * 32)
    assert isinstance(refused.value.__cause__, sqlite3.Error)
    assert not database.exists()


def test_a_locked_database_is_not_taken_for_a_damaged_one(local, run_id, monkeypatch):
    monkeypatch.setattr("jobs.local._tracking.metrics._SECONDS_TO_WAIT", 0)
    with contextlib.closing(sqlite3.connect(database_in(local.home))) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        with pytest.raises(RefusedError, match=r"locked\)\. Another program .* Try again"):
            read_last_values(local.home, run_id)


@pytest.mark.slow
def test_show_draws_curves_without_loading_mlflow(local, run_id):
    local.job("name: curves\ncommand: ls")
    local.submit()
    JobFolder.named(local.home, "curves").update(mlflow_run_id=run_id, metrics={"loss": 0.5})
    shown = subprocess.run([sys.executable, "-c", SHOW], capture_output=True, text=True).stdout
    assert shown.count("loss") == 2  # in the table, and above its curve
    assert shown.endswith("False\n")
