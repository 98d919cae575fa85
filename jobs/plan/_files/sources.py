"""The local files that a job's code and environment are made from."""

import functools
from dataclasses import dataclass
from pathlib import Path

from jobs.findings import Findings
from jobs.plan._files.tree import Tree, package_files, select_files
from jobs.shipped import PACKAGES_FOLDER
from jobs.spec.job import Environment, is_remote
from jobs.spec.load import LoadedJob
from jobs.spec.script import launches_a_script

RUNTIME = "amlstack_runtime"
_CODE_SUFFIXES = (".py", ".ipynb", ".sh")


@dataclass(frozen=True)
class Sources:
    code: Tree | None  # None where the job has no local code
    own_code: Path | None  # where it is the user's
    environment: Tree | None  # a build context or a conda file
    # Python looks beside a script, so one in a subfolder wouldn't find the runtime at the top.
    needs_python_path: bool = False
    requirements: str | None = None  # to layer on the image


class SourceFinder:
    """Steps often share a folder, which is then walked once."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._trees: dict[tuple[Path, frozenset[Path]], Tree] = {}
        self._mentions_runtime = functools.cache(_mentions_runtime)
        self._runtime = package_files(PACKAGES_FOLDER / RUNTIME)

    def find(self, loaded: LoadedJob) -> Sources:
        job, where = loaded.job, loaded.document.where
        environment = None
        if isinstance(job.environment, Environment):
            build = job.environment.build
            if path := _existing(build.path if build else job.environment.conda_file):
                environment = self._files(path, where("environment"))

        if loaded.builtin and job.code is None:
            ours = package_files(PACKAGES_FOLDER / "training") | self._runtime
            return Sources(ours, None, environment)
        root = _existing(job.code)
        if job.code and root is None:
            return Sources(None, None, environment)
        # A script's code is a whole project, whose data would otherwise be sent twice.
        paths = (
            _existing(each.path) for each in job.data_inputs.values() if launches_a_script(job)
        )
        data = [path for path in paths if path and not any(path.glob("*.py"))]  # no package
        code = self._code(root, where("code"), frozenset(data)) if root else {}
        for path in filter(None, map(_existing, job.additional_includes)):
            code = code | self._included(path, code, where("additional_includes"))
        if self._findings.refused or f"{RUNTIME}/__init__.py" in code:
            return Sources(code, root, environment)
        users = [name for name, file in code.items() if self._mentions_runtime(file)]
        if users or job.command_contains(RUNTIME):
            # A script's launcher sets the path itself.
            is_below = any("/" in name for name in users) and not launches_a_script(job)
            return Sources(code | self._runtime, root, environment, is_below)
        return Sources(code if root or code else None, root, environment)

    def _files(self, root: Path, where: str, without: frozenset[Path] = frozenset()) -> Tree:
        if (root, without) not in self._trees:
            self._trees[root, without] = select_files(root, where, self._findings, without)
        return self._trees[root, without]

    def _code(self, root: Path, where: str, without: frozenset[Path]) -> Tree:
        if (root, without) in self._trees:
            return self._trees[root, without]
        code = self._files(root, where, without)
        if not code and not self._findings.refused:
            self._findings.warn(where, f"{root} has no files that aren't ignored.")
        folders = {name.partition("/")[0] for name in code if "/" in name}
        for folder in sorted(folders & {"logs", "outputs"}):
            self._findings.warn(
                where,
                f"The code has a folder {folder}/, whose files Azure would count among the job's "
                "results. Add it to the ignore file.",
            )
        return code

    def _included(self, path: Path, code: Tree, where: str) -> Tree:
        prefix = f"{path.name}/" if path.is_dir() else ""
        files = {prefix + name: file for name, file in self._files(path, where).items()}
        if clashes := [name for name, file in files.items() if code.get(name, file) != file]:
            self._findings.refuse(where, f"The code has a {clashes[0]} already. Rename one.")
        return files


def _existing(path: object) -> Path | None:
    """Loading makes a path absolute if it exists, and reports it if not."""
    if isinstance(path, str) and not is_remote(path) and Path(path).is_absolute():
        return Path(path) if Path(path).exists() else None
    return None


def _mentions_runtime(file: Path) -> bool:
    return file.name.endswith(_CODE_SUFFIXES) and RUNTIME.encode() in file.read_bytes()
