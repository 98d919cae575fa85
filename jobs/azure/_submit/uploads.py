"""Send what a plan has on this machine to Azure, each version once."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from jobs.azure._service.blobs import Blob, BlobFolder
from jobs.azure._service.prefetch import Lookup
from jobs.azure._service.session import is_denial
from jobs.azure._service.workspace import Workspace
from jobs.backend import Aspect
from jobs.findings import RefusedError
from jobs.image.building import build_context
from jobs.plan._command.values import plain_file_name
from jobs.plan._files.data import LocalData, list_data
from jobs.plan._files.snapshots import Contents, changed_meanwhile
from jobs.plan._files.tree import Tree, all_files
from jobs.plan.plan import Plan
from jobs.plan.references import Reference
from jobs.progress import Progress
from jobs.spec._flows import COMPONENT_NAME, RUN_FILE, FlowJob
from jobs.spec.job import Environment, is_remote

# A version's image is built by Azure under the first name, or pushed by us under the second.
ENVIRONMENT, PUSHED_ENVIRONMENT = "amlstack", "amlstack-pushed"


class _Input(NamedTuple):
    """A local input's files, and the path below our folder that their content gives them."""

    folder: str
    data: LocalData
    contents: Contents


class Uploader:
    """Uploads the jobs of one plan. What its steps share is looked up and sent only once."""

    def __init__(self, workspace: Workspace, progress: Progress) -> None:
        self._workspace, self._progress = workspace, progress
        self._code = functools.cache(self._upload_code)
        self._input = functools.cache(_locate_input)
        self._present = functools.cache(lambda uri: workspace.folder(uri).list())
        self._sent: dict[str, str] = {}  # the URI of each path below our folder
        self._environments: dict[str | None, str | None] = {}

    def lookups(self, plans: Collection[Plan]) -> Iterator[Lookup]:
        """Yield the lookups that `upload` will make, each once."""
        for code in {plan.job.code for plan in plans}:
            if code and not is_remote(code):
                yield functools.partial(self._workspace.has_code, Path(code).name)
        for reference in {reference for plan in plans for reference in _environments(plan)}:
            yield functools.partial(self._workspace.find_environment, reference)
        for path in {data.path for plan in plans for data in plan.job.data_inputs.values()}:
            if not is_remote(path):
                uri = f"{self._workspace.our_files}/{self._input(Path(path)).folder}"
                yield functools.partial(self._present, uri)

    def upload(self, plan: Plan) -> Plan:
        """Upload a job's local inputs, code and environment, and return a plan that uses them."""
        job, version = plan.job, plan.versions.environment
        inputs = dict(job.inputs)
        for key, data in job.data_inputs.items():
            if not is_remote(data.path):
                uri = self._upload_input(key, Path(data.path), plan.versions.data.get(key))
                inputs[key] = data.replace(path=uri)
        code = self._code(job.code) if job.code and not is_remote(job.code) else job.code
        if version not in self._environments:
            self._environments[version] = self._register_environment(plan)
        plan = plan.with_job(code=code, environment=self._environments[version], inputs=inputs)
        if isinstance(plan.job, FlowJob):
            component = self._register_flow(Path(str(job.code)), str(code))
            return dataclasses.replace(plan, job=plan.job.registered_as(component))
        return plan

    def _register_flow(self, snapshot: Path, code: str) -> str:
        """Register a prompt flow as a component unless Azure has it, and return its reference."""
        reference = Reference(COMPONENT_NAME, snapshot.name)
        if not self._workspace.has_component(reference):
            from jobs.azure._service import sdk  # It takes seconds to import.

            sdk.create_flow_component(self._workspace, snapshot / RUN_FILE, snapshot.name, code)
        return str(reference)

    def _upload_code(self, snapshot: str) -> str | None:
        """Register a snapshot as code, and return its id. An empty one needs none."""
        files = all_files(Path(snapshot))
        if not files:
            return None
        version = Path(snapshot).name

        def upload(folder: BlobFolder) -> None:
            folder.upload(files, "the code", self._progress)
            self._keep_checksums(version, files)

        return self._workspace.register_code(version, upload)

    def _keep_checksums(self, version: str, files: Tree) -> None:
        """Store the code's checksums for `compare`, where users may be unable to list the code.

        Azure puts each version in a container of its own, which no datastore's SAS opens.
        """
        with contextlib.suppress(RefusedError):  # The job doesn't need them.
            if _has_secrets(self._workspace):
                digests = json.dumps(Contents.read(files).digests)
                self._workspace.files.put(f"codes/{version}.json", digests.encode())

    def _upload_input(self, key: str, path: Path, planned_version: str | None) -> str:
        """Upload a local input, unless it has changed since the plan recorded its version."""
        folder, data, contents = self._input(path)
        if planned_version not in (None, contents.version):
            raise changed_meanwhile(path)
        if data.has_too_many_files and folder not in self._sent:  # Planning has noted the others.
            for note in data.notes(f"inputs.{key}"):
                self._progress.say(str(note))
        uri = self._upload_once(folder, contents, f"the input {key}")
        return uri if path.is_dir() else uri + plain_file_name(path.name)

    def _register_environment(self, plan: Plan) -> str | None:
        """Register the plan's environment unless Azure has it, and return its reference."""
        environment, version = plan.job.environment, plan.versions.environment
        if not isinstance(environment, Environment):
            return environment
        for reference in _environments(plan):
            if self._workspace.find_environment(reference):
                return str(reference)
        build = build_context(plan.job)
        if build:
            folder = f"contexts/{Path(build.path).name}"
            contents = Contents.read(all_files(Path(build.path)))
            uri = self._upload_once(folder, contents, "the build context", for_a_build=True)
            url = self._workspace.folder(uri).url
            environment = environment.replace(build=build.replace(path=f"{url}/"))
        from jobs.azure._service import sdk  # It takes seconds to import.

        self._progress.say(f"Registering the environment {ENVIRONMENT}:{version}")
        sdk.create_environment(
            self._workspace, environment.to_data() | {"name": ENVIRONMENT, "version": version}
        )
        return str(Reference(ENVIRONMENT, version))

    def _upload_once(
        self, folder: str, contents: Contents, label: str, *, for_a_build: bool = False
    ) -> str:
        """Upload files to a path below our folder, and return its URI."""
        if folder not in self._sent:
            self._sent[folder] = self._workspace.files.write(
                lambda ours: self._upload_missing(f"{ours}/{folder}", contents, label),
                for_a_build=for_a_build,
            )
        return self._sent[folder]

    def _upload_missing(self, uri: str, contents: Contents, label: str) -> str:
        """Upload the files that a folder lacks or has with other content, and return its URI."""
        present = self._present(uri)
        missing = {
            name: file
            for name, file in contents.files.items()
            if name not in present or not present[name].holds(contents, name)
        }
        self._workspace.folder(uri).upload(missing, label, self._progress, contents.digests)
        return uri


def uploaded_files(workspace: Workspace, plan: Plan, aspect: Aspect) -> dict[str, str] | None:
    """Return the SHA-256 of each file of a submitted plan's code or build context.

    Returns None if there is none, or if the user may not see its files.
    """
    version = getattr(plan.versions, aspect)
    if not version or is_remote(version):
        return None
    try:
        return (_code_files if aspect == "code" else _context_files)(workspace, version) or None
    except RefusedError as refused:
        # Each submitter of a stack that Pulumi made has a blob role, so there it is a fault.
        if not is_denial(refused) or workspace.outputs.made_by_pulumi:
            raise
        return None


def _has_secrets(workspace: Workspace) -> bool:
    return workspace.datastore_of(workspace.our_files).has_secrets


def _code_files(workspace: Workspace, version: str) -> dict[str, str]:
    kept = workspace.files.read(f"codes/{version}.json") if _has_secrets(workspace) else None
    if kept:
        return dict(json.loads(kept))
    folder = workspace.code_folder(version)
    return _checksums(folder.list()) if folder else {}


def _context_files(workspace: Workspace, version: str) -> dict[str, str]:
    """Return the files from which Azure builds a version of our environment, if it builds it."""
    environment = workspace.find_environment(Reference(ENVIRONMENT, version))
    if not environment or not environment.build:
        return {}
    name = environment.build.context_uri.rstrip("/").rpartition("/")[2]
    if not name:
        return {}
    return _checksums(
        workspace.files.find(lambda ours: ours.below(f"contexts/{name}").list()) or {}
    )


def _checksums(blobs: dict[str, Blob]) -> dict[str, str]:
    return {name: blob.sha256 or "unknown" for name, blob in blobs.items()}


def _locate_input(path: Path) -> _Input:
    data = list_data(path)
    contents = Contents.read(data.files)
    if not path.is_dir():
        contents = contents.renamed(plain_file_name)
    return _Input(f"inputs/{contents.version}/", data, contents)


def _environments(plan: Plan) -> list[Reference]:
    """Return the names under which the plan's environment may be registered, the best first."""
    if not isinstance(plan.job.environment, Environment):
        return []
    names = [PUSHED_ENVIRONMENT, ENVIRONMENT] if build_context(plan.job) else [ENVIRONMENT]
    return [Reference(name, plan.versions.environment) for name in names]
