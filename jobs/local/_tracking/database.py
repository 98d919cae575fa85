"""Where a home's MLflow runs are. Unlike `tracking`, this doesn't load MLflow."""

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
    return home / "mlflow" / "mlflow.db"


def database_uri(database: Path) -> str:
    path = str(database)
    # SQLAlchemy ends the path at a ? and decodes what follows a %. MLflow makes the path's folder
    # without decoding it, so the slashes are encoded too.
    return "sqlite:///" + (quote(path, safe="") if "%" in path or "?" in path else path)


def ui_command(home: Path, port: int) -> list[str]:
    if not (database := database_in(home)).is_file():
        raise refusal(str(home), "There are no local jobs here. Submit one, or set AMLSTACK_HOME.")
    try:
        socket.create_server((LOOPBACK, port)).close()
    except (OSError, OverflowError):
        raise refusal("--port", f"The port {port} can't be used. Name another.") from None
    store = f"--backend-store-uri={database_uri(database)}"
    return [*_mlflow(), "ui", store, f"--host={LOOPBACK}", f"--port={port}", "--workers=1"]


def _mlflow() -> list[str]:
    if any(importlib.metadata.distributions(name="mlflow")):
        return [sys.executable, "-P", "-m", "mlflow"]
    # Apart, as the full package would hold back Pulumi; and the release that made the database.
    wanted = f"mlflow=={importlib.metadata.version('mlflow-skinny')}"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    if uv := shutil.which("uv", path=path):
        return [uv, "tool", "run", f"--python={sys.executable}", f"--from={wanted}", "mlflow"]
    if pipx := shutil.which("pipx", path=path):
        return [pipx, "run", f"--spec={wanted}", "mlflow"]
    raise refusal("", f"The UI is fetched as {wanted}, by uv or pipx. Run `pip install uv`.")
