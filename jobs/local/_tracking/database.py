"""Locate a home's MLflow database, and give the command that serves MLflow's UI on it.

Unlike `client`, this module doesn't load MLflow.
"""

import importlib.metadata
import os
import shutil
import socket
import sys
from pathlib import Path
from urllib.parse import quote

from jobs.findings import refusal
from jobs.local._nodes.machine import LOOPBACK


def database_in(home: Path) -> Path:
    """Return the path of the home's MLflow database."""
    return home / "mlflow" / "mlflow.db"


def database_uri(database: Path) -> str:
    """Return the tracking URI of a SQLite database."""
    path = str(database)
    # SQLAlchemy ends the path at a ? and decodes what follows a %. MLflow makes the path's folder
    # without decoding it, so the slashes are encoded too.
    return "sqlite:///" + (quote(path, safe="") if "%" in path or "?" in path else path)


def ui_command(home: Path, port: int) -> list[str]:
    """Return the command that serves the UI on loopback, or refuse if it couldn't start."""
    database = database_in(home)
    if not database.is_file():
        raise refusal(str(home), "There are no local jobs here. Submit one, or set AMLSTACK_HOME.")
    try:
        socket.create_server((LOOPBACK, port)).close()
    except (OSError, OverflowError):
        raise refusal("--port", f"The port {port} can't be used. Name another.") from None
    store = f"--backend-store-uri={database_uri(database)}"
    return [*_mlflow_program(), "ui", store, f"--host={LOOPBACK}", f"--port={port}", "--workers=1"]


def _mlflow_program() -> list[str]:
    """Return the command that runs the full MLflow package, which has the UI.

    If that isn't installed, uv or pipx fetches the release that made the database into an
    environment of its own, because installing it here would hold back Pulumi.
    """
    if any(importlib.metadata.distributions(name="mlflow")):
        return [sys.executable, "-P", "-m", "mlflow"]
    wanted = f"mlflow=={importlib.metadata.version('mlflow-skinny')}"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    uv, pipx = shutil.which("uv", path=path), shutil.which("pipx", path=path)
    if uv:
        return [uv, "tool", "run", f"--python={sys.executable}", f"--from={wanted}", "mlflow"]
    if pipx:
        return [pipx, "run", f"--spec={wanted}", "mlflow"]
    raise refusal(
        "",
        f"MLflow's UI needs {wanted}, which amlstack fetches with uv or pipx, and neither is "
        "installed. Run `pip install uv`.",
    )
