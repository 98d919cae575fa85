"""A requirements file layered on a job's image, as a build context of its own."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jobs.findings import Findings
from jobs.plan._files.tree import Tree
from jobs.spec.job import BaseJob, Build, Environment, is_remote
from jobs.spec.text import decode

_FILE = "amlstack-requirements.txt"
# Holding torch to what the image has turns a silent swap of its CUDA build into an error.
_LAYER = f"""
COPY {_FILE} /tmp/{_FILE}
RUN python -m pip list --format=freeze | sed -nE '/^torch(vision)?==/Ip' > /tmp/keep.txt \\
    && PIP_BREAK_SYSTEM_PACKAGES=1 python -m pip install --no-cache-dir \\
        --constraint /tmp/keep.txt --requirement /tmp/{_FILE}
"""


def layered_requirements(requirements: str | None, files: Tree | None) -> str:
    """Those to be layered, or those in a build context that was printed with its layer."""
    file = (files or {}).get(_FILE)
    return requirements or (decode(file.read_bytes(), errors="replace") if file else "")


def can_layer(job: BaseJob, findings: Findings) -> bool:
    environment = job.environment
    if (
        not isinstance(environment, Environment)
        or environment.conda_file
        or (environment.build and is_remote(environment.build.path))
    ):
        findings.refuse(
            "--requirements",
            "It layers only on an image or a local build context. Add the packages to the job's "
            "environment, or start its command with `pip install`.",
        )
        return False
    return True


@contextlib.contextmanager
def layered(
    environment: Environment | str | None, files: Tree | None, requirements: str | None
) -> Iterator[tuple[Environment | str | None, Tree | None]]:
    """The environment and its files with the layer on top, for as long as the block lasts."""
    if requirements is None or not isinstance(environment, Environment):
        yield environment, files
        return
    build, files = environment.build or Build(path="."), files or {}
    dockerfile = Path(build.dockerfile_path).as_posix()
    base = decode(files[dockerfile].read_bytes()) if files else f"FROM {environment.image}"
    with tempfile.TemporaryDirectory() as scratch:
        added = {dockerfile: Path(scratch, "Dockerfile"), _FILE: Path(scratch, _FILE)}
        added[dockerfile].write_bytes(f"{base.rstrip()}\n{_LAYER}".encode())
        added[_FILE].write_bytes(requirements.encode())
        yield environment.replace(image=None, build=build), files | added
