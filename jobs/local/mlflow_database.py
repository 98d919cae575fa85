"""Where a home's MLflow runs are. Unlike `tracking`, this doesn't load MLflow."""

from pathlib import Path
from urllib.parse import quote


def database_in(home: Path) -> Path:
    return home / "mlflow" / "mlflow.db"


def database_uri(database: Path) -> str:
    path = str(database)
    # SQLAlchemy ends the path at a ? and decodes what follows a %. MLflow makes the path's folder
    # without decoding it, so the slashes are encoded too.
    return "sqlite:///" + (quote(path, safe="") if "%" in path or "?" in path else path)
