"""Layer a requirements file on a job's image, which makes a build context of its own.

A prompt flow's code gets files of ours in the same way.
"""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jobs.findings import Findings
from jobs.plan._files.tree import Tree
from jobs.plan._packages.image import LAYER_FILE, LAYER_SCRIPT, Image
from jobs.spec._flows import FlowJob
from jobs.spec.job import BaseJob, Build, Environment, is_remote
from jobs.spec.requirements import COMPLETE
from jobs.spec.text import decode

_SCRIPT = Path(__file__).with_name("install_layer.py")


def layered_requirements(requirements: str | None, files: Tree | None) -> str:
    """Return the requirements to layer, or else those that a build context already layers."""
    file = (files or {}).get(LAYER_FILE)
    if requirements:
        return requirements
    return decode(file.read_bytes(), errors="replace") if file else ""


def can_layer(job: BaseJob, findings: Findings) -> bool:
    """Return whether packages can be added to the job's image, and refuse the job if not."""
    environment = job.environment
    if (
        not isinstance(environment, Environment)
        or environment.conda_file
        or (environment.build and is_remote(environment.build.path))
    ):
        findings.refuse(
            "--requirements",
            "Packages can be added only to an `image` with no conda file, or to a local `build`. "
            "Add the packages to the job's environment, or start its command with `pip install`.",
        )
        return False
    return True


@contextlib.contextmanager
def with_generated(job: BaseJob, code: Tree | None) -> Iterator[Tree | None]:
    """Yield a job's code with the files that we write for a prompt flow, which are temporary."""
    if code is None or not isinstance(job, FlowJob):
        yield code
        return
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in job.generated.items():
            Path(scratch, name).write_bytes(text.encode())
        yield code | {name: Path(scratch, name) for name in job.generated}


@contextlib.contextmanager
def layered(
    environment: Environment | str | None, files: Tree | None, requirements: str | None
) -> Iterator[tuple[Environment | str | None, Tree | None]]:
    """Yield the environment and its files with the layer added. The new files are temporary."""
    if requirements is None or not isinstance(environment, Environment):
        yield environment, files
        return
    build, files = environment.build or Build(path="."), files or {}
    dockerfile = Path(build.dockerfile_path).as_posix()
    base = decode(files[dockerfile].read_bytes()) if files else f"FROM {environment.image}"
    with tempfile.TemporaryDirectory() as scratch:
        texts = {
            dockerfile: f"{base.rstrip()}\n\n{_instructions(base, requirements)}",
            LAYER_FILE: requirements,
            LAYER_SCRIPT: decode(_SCRIPT.read_bytes()),
        }
        added = {name: Path(scratch, str(index)) for index, name in enumerate(texts)}
        for name, text in texts.items():
            added[name].write_bytes(text.encode())
        yield environment.replace(image=None, build=build), files | added


def _instructions(dockerfile: str, requirements: str) -> str:
    """Return the lines that install the requirements, and that check our image once more."""
    # A lock has all that its packages need. pip would only object to the image's torch or MLflow.
    options = " --no-deps" if requirements.startswith(COMPLETE) else ""
    lines = [
        f"COPY {LAYER_FILE} /tmp/{LAYER_FILE}",
        f"COPY {LAYER_SCRIPT} /tmp/{LAYER_SCRIPT}",
        "# This keeps the image's torch, and an MLflow that its azureml-mlflow allows.",
        f"RUN PIP_BREAK_SYSTEM_PACKAGES=1 python /tmp/{LAYER_SCRIPT} /tmp/{LAYER_FILE}{options}",
        Image.built_by(dockerfile).check,
    ]
    return "".join(f"{line}\n" for line in lines if line)
