"""Warn of a local input that lacks the file by which Azure reads its type."""

import os
from pathlib import Path

from jobs.findings import Findings
from jobs.spec.document import Document
from jobs.spec.job import BaseJob

_DESCRIBED_BY = {"mltable": "MLTable", "mlflow_model": "MLmodel"}
_MOST_SUBFOLDERS = 100


def check_inputs(job: BaseJob, document: Document, findings: Findings) -> None:
    """Warn of an `mltable` input with no MLTable file, and of an `mlflow_model` with no MLmodel."""
    for key, data in job.data_inputs.items():
        name, path = _DESCRIBED_BY.get(data.type or ""), Path(data.path)
        if not name or not path.is_absolute() or not os.access(path, os.R_OK):
            continue
        remedy = _remedy(path, name)
        if remedy:
            findings.warn(
                document.where("inputs", key),
                f"Input '{key}' has the type {data.type}, but {path} has no file {name}, which "
                f"Azure needs for that type. {remedy}",
            )


def _remedy(path: Path, name: str) -> str | None:
    """Return how to give an input its file of this name, or None if it has one."""
    if not path.is_dir():
        remedy = f"Give the folder that has the {name}, or set `type: uri_file`."
        return None if path.name == name else remedy
    # The names are listed, since a node minds their case where this machine may not.
    entries = sorted(os.listdir(path))  # noqa: PTH208
    if name in entries and (path / name).is_file():
        return None
    for entry in entries:
        if entry.partition(".")[0].lower() == name.lower() and (path / entry).is_file():
            return f"Rename its {entry} to exactly {name}."
    for entry in entries[:_MOST_SUBFOLDERS]:
        if os.path.isfile(path / entry / name):  # noqa: PTH113, as it may be closed to us
            return f"Give its subfolder {entry}, which has one."
    return "Add one, or set `type: uri_folder`."
