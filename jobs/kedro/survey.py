"""Ask a Kedro project, in a child process, to describe one of its pipelines."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from jobs.findings import refusal
from jobs.shipped import PACKAGES_FOLDER

_TIMEOUT_SECONDS = 600


class Distributed(BaseModel):
    """The nodes and processes that a distributed Kedro node asks for."""

    framework: str
    num_nodes: str
    processes_per_node: str | None


class Node(BaseModel):
    """A node of a Kedro pipeline. `where` is its place in the project's code."""

    name: str
    where: str
    inputs: list[str]  # data sets, without parameters
    outputs: list[str]
    tags: list[str]
    distributed: Distributed | None


class DataSet(BaseModel):
    """A data set in the project's catalogue."""

    path: str | None  # None unless it is a file or a folder on this machine
    needs_credentials: bool


class Survey(BaseModel):
    """The description of a pipeline that `amlstack_runtime.kedro.survey` writes."""

    error: str | None = None
    nodes: list[Node] = []
    catalogue: dict[str, DataSet] = {}
    unknown_params: dict[str, list[str]] = {}  # each with the known names beside it


def survey(folder: Path, arguments: Sequence[str]) -> Survey:
    """Describe a project's pipeline. A child process does so, since it runs the project's code."""
    # The runtime is imported by its path, so that the project's own folders can't shadow it.
    start = f"import sys; sys.path.insert(0, {str(PACKAGES_FOLDER)!r}); "
    start += "from amlstack_runtime.kedro.survey import main; del sys.path[0]; main()"
    env = os.environ | {"KEDRO_DISABLE_TELEMETRY": "true", "PYTHONDONTWRITEBYTECODE": "1"}
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "survey.json")
        command = [sys.executable, "-P", "-c", start, f"--answer={answer}", f"--project={folder}"]
        try:
            done = subprocess.run(
                [*command, *arguments],
                cwd=scratch,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise refusal(
                str(folder),
                f"Kedro didn't load the project within {_TIMEOUT_SECONDS} s. Run `kedro "
                "registry list` to see where it hangs.",
            ) from None
        if not answer.exists():
            last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise refusal(
                str(folder),
                f"Kedro can't load the project ({last}). Run `kedro registry list` to see the "
                "whole error.",
            )
        found = Survey.model_validate_json(answer.read_bytes())
    if found.error:
        raise refusal(str(folder), found.error)
    return found
