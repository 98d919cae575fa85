"""The local files that a job's code and environment are made from."""

from dataclasses import dataclass
from pathlib import Path

import amlstack_runtime
import training
from jobs.findings import Findings
from jobs.plan.tree import Tree, package_files, select_files
from jobs.spec.job import Environment, is_remote
from jobs.spec.load import LoadedJob

RUNTIME = amlstack_runtime.__name__
_CODE_SUFFIXES = (".py", ".ipynb", ".sh")


@dataclass(frozen=True)
class Sources:
    code: Tree | None  # None where the job has no local code
    own_code: Path | None  # where it is the user's
    environment: Tree | None  # a build context or a conda file
    # Python looks beside a script, so one in a subfolder wouldn't find the runtime at the top.
    needs_python_path: bool = False
    requirements: str | None = None  # to layer on the image


def find_sources(loaded: LoadedJob, findings: Findings) -> Sources:
    job, document = loaded.job, loaded.document
    runtime = package_files(Path(amlstack_runtime.__file__).parent)
    environment = None
    if isinstance(job.environment, Environment):
        build = job.environment.build
        if path := _existing(build.path if build else job.environment.conda_file):
            environment = select_files(path, document.where("environment"), findings)

    if loaded.builtin and job.code is None:
        return Sources(package_files(Path(training.__file__).parent) | runtime, None, environment)
    root = _existing(job.code)
    if job.code and root is None:
        return Sources(None, None, environment)
    code = select_files(root, document.where("code"), findings) if root else {}
    if root and not code and not findings.refused:
        findings.warn(document.where("code"), f"{root} has no files that aren't ignored.")
    for folder in sorted(
        {name.partition("/")[0] for name in code if "/" in name} & {"logs", "outputs"}
    ):
        findings.warn(
            document.where("code"),
            f"The code has a folder {folder}/, whose files Azure would count among the job's "
            "results. Add it to the ignore file.",
        )
    if findings.refused or f"{RUNTIME}/__init__.py" in code:
        return Sources(code, root, environment)
    users = [name for name, file in code.items() if _mentions_runtime(name, file)]
    if users or RUNTIME in job.command:
        return Sources(code | runtime, root, environment, any("/" in name for name in users))
    return Sources(code if root else None, root, environment)


def _existing(path: object) -> Path | None:
    """Loading makes a path absolute if it exists, and reports it if not."""
    if isinstance(path, str) and not is_remote(path) and Path(path).is_absolute():
        return Path(path) if Path(path).exists() else None
    return None


def _mentions_runtime(name: str, file: Path) -> bool:
    return name.endswith(_CODE_SUFFIXES) and RUNTIME.encode() in file.read_bytes()
