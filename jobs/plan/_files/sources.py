"""Find the local files that a job's code and environment are made from."""

import functools
from dataclasses import dataclass
from pathlib import Path

from jobs.findings import Findings
from jobs.plan._files.data import check_data
from jobs.plan._files.ignore import IGNORE_FILE_HINT
from jobs.plan._files.tree import Tree, package_files, select_files
from jobs.shipped import PACKAGES_FOLDER
from jobs.spec._flows import TOOLS_FILE, FlowJob
from jobs.spec._monitor import is_monitored_on_azure
from jobs.spec.job import BaseJob, Environment, is_remote
from jobs.spec.load import LoadedJob
from jobs.spec.script import launches_a_script

RUNTIME = "amlstack_runtime"
RESULT_FOLDERS = ("outputs", "logs")  # Azure makes these on each node, and keeps their files.
_CODE_SUFFIXES = (".py", ".ipynb", ".sh")


@dataclass(frozen=True)
class Sources:
    """The local files of a job's code and environment."""

    code: Tree | None  # None where the job has no local code
    own_code: Path | None  # the code's folder or file, unless it is a built-in job's
    environment: Tree | None  # a build context or a conda file
    # Python looks beside a script, so one in a subfolder wouldn't find the runtime at the top.
    needs_python_path: bool = False
    requirements: str | None = None  # to layer on the image


class SourceFinder:
    """Finds jobs' files, and walks only once a folder that several steps share."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._trees: dict[tuple[Path, frozenset[Path]], Tree] = {}
        self._checked_data: set[Path] = set()
        self._mentions_runtime = functools.cache(_mentions_runtime)
        self._runtime = package_files(PACKAGES_FOLDER / RUNTIME)

    def find(self, loaded: LoadedJob) -> Sources:
        """Return a job's files, with `amlstack_runtime` if the job mentions it or is monitored."""
        job, where = loaded.job, loaded.document.where
        self._check_data(loaded)
        environment = None
        if isinstance(job.environment, Environment):
            build = job.environment.build
            path = _existing(build.path if build else job.environment.conda_file)
            if path:
                environment = self._files(path, where("environment"))

        if loaded.builtin and job.code is None:
            ours = package_files(PACKAGES_FOLDER / "training") | self._runtime
            return Sources(ours, None, environment)
        root = _existing(job.code)
        if job.code and root is None:
            return Sources(None, None, environment)
        # A script's code is a whole project, whose data would otherwise be sent twice.
        without = _local_data(job) if launches_a_script(job) else frozenset()
        code = self._code(root, where("code"), without) if root else {}
        for path in filter(None, map(_existing, job.additional_includes)):
            code = code | self._included(path, code, where("additional_includes"))
        if isinstance(job, FlowJob) and TOOLS_FILE not in code:
            self._findings.refuse(
                where("code"),
                f"Azure needs the flow's {TOOLS_FILE}. Make it with `pf flow validate`, and check "
                "that no ignore file leaves it out.",
            )
        if self._findings.refused or f"{RUNTIME}/__init__.py" in code:
            return Sources(code, root, environment)
        users = [name for name, file in code.items() if self._mentions_runtime(file)]
        if users or job.command_contains(RUNTIME) or is_monitored_on_azure(job):
            # A script's launcher sets the path itself.
            is_below = any("/" in name for name in users) and not launches_a_script(job)
            return Sources(code | self._runtime, root, environment, is_below)
        return Sources(code if root or code else None, root, environment)

    def _check_data(self, loaded: LoadedJob) -> None:
        for key, data in loaded.job.data_inputs.items():
            path = _existing(data.path)
            if path and path not in self._checked_data:
                self._checked_data.add(path)
                check_data(path, loaded.document.where("inputs", key), self._findings)

    def _files(self, root: Path, where: str, without: frozenset[Path] = frozenset()) -> Tree:
        if (root, without) not in self._trees:
            self._trees[root, without] = select_files(root, where, self._findings, without)
        return self._trees[root, without]

    def _code(self, root: Path, where: str, without: frozenset[Path]) -> Tree:
        """Return the files of a code folder, and warn about that folder only the first time."""
        if (root, without) in self._trees:
            return self._trees[root, without]
        code = self._files(root, where, without)
        if not code and not self._findings.refused:
            self._findings.warn(
                where,
                f"{root} has no files that aren't ignored, so the job has no code. Check the path "
                "and the ignore file.",
            )
        folders = {name.partition("/")[0] for name in code if "/" in name}
        for folder in sorted(folders.intersection(RESULT_FOLDERS)):
            self._findings.warn(
                where,
                f"The code has a folder {folder}/, whose files Azure would count among the job's "
                f"results. Add it to {IGNORE_FILE_HINT}.",
            )
        return code

    def _included(self, path: Path, code: Tree, where: str) -> Tree:
        """Return the files of one of a component's `additional_includes`."""
        prefix = f"{path.name}/" if path.is_dir() else ""
        files = {prefix + name: file for name, file in self._files(path, where).items()}
        clashes = [name for name, file in files.items() if code.get(name, file) != file]
        if clashes:
            self._findings.refuse(
                where,
                f"The code already has another file named {clashes[0]}. Rename one of the two.",
            )
        return files


def _local_data(job: BaseJob) -> frozenset[Path]:
    """Return the paths of a job's local data, apart from folders that also hold Python code."""
    paths = (_existing(each.path) for each in job.data_inputs.values())
    return frozenset(path for path in paths if path and not any(path.glob("*.py")))


def _existing(path: object) -> Path | None:
    """Return a local path that exists, or None. Loading has already reported a missing one."""
    if isinstance(path, str) and not is_remote(path) and Path(path).is_absolute():
        return Path(path) if Path(path).exists() else None
    return None


def _mentions_runtime(file: Path) -> bool:
    return file.name.endswith(_CODE_SUFFIXES) and RUNTIME.encode() in file.read_bytes()
