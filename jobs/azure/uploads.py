"""Send what a plan has on this machine to Azure, each version once."""

import functools
from pathlib import Path

from jobs.azure import sdk
from jobs.azure.blobs import BlobFolder
from jobs.azure.workspace import OUR_FILES, Workspace
from jobs.image.building import build_context
from jobs.plan.plan import Plan
from jobs.plan.references import Reference
from jobs.plan.snapshots import file_digest, tree_version
from jobs.plan.tree import Tree, all_files, data_files
from jobs.progress import Progress
from jobs.spec.job import Environment, is_remote

# A version's image is built by Azure under the first name, or pushed by us under the second.
ENVIRONMENT, PUSHED_ENVIRONMENT = "amlstack", "amlstack-pushed"


class Uploader:
    """Steps often share their files, which are then looked for once."""

    def __init__(self, workspace: Workspace, progress: Progress) -> None:
        self._workspace, self._progress = workspace, progress
        self._code = functools.cache(self._upload_code)
        self._inputs: dict[str, str] = {}
        self._environments: dict[str | None, str] = {}

    def upload(self, plan: Plan) -> Plan:
        """The plan, naming only what is in Azure."""
        job, version = plan.job, plan.versions.environment
        inputs = dict(job.inputs)
        for key, data in job.data_inputs.items():
            if not is_remote(data.path):
                if data.path not in self._inputs:
                    self._inputs[data.path] = self._upload_input(key, Path(data.path))
                inputs[key] = data.replace(path=self._inputs[data.path])
        code = self._code(job.code) if job.code and not is_remote(job.code) else job.code
        if version not in self._environments:
            self._environments[version] = self._register_environment(plan)
        return plan.with_job(code=code, environment=self._environments[version], inputs=inputs)

    def _upload_code(self, snapshot: str) -> str | None:
        if not (files := all_files(Path(snapshot))):
            return None
        return self._workspace.register_code(
            Path(snapshot).name, lambda folder: folder.upload(files, "the code", self._progress)
        )

    def _upload_input(self, key: str, path: Path) -> str:
        files = data_files(path)
        uri = f"{OUR_FILES}/inputs/{tree_version(files)}/"
        self._upload_missing(self._workspace.folder(uri), files, f"the input {key}")
        return uri if path.is_dir() else uri + path.name

    def _register_environment(self, plan: Plan) -> str:
        environment, version = plan.job.environment, plan.versions.environment
        if not isinstance(environment, Environment):
            return environment
        build = build_context(plan.job)
        for name in [PUSHED_ENVIRONMENT, ENVIRONMENT] if build else [ENVIRONMENT]:
            if self._workspace.environment(Reference(name, version)):
                return str(Reference(name, version))
        if build:
            folder = self._workspace.folder(f"{OUR_FILES}/contexts/{Path(build.path).name}")
            self._upload_missing(folder, all_files(Path(build.path)), "the build context")
            environment = environment.replace(build=build.replace(path=f"{folder.url}/"))
        self._progress.say(f"Registering the environment {ENVIRONMENT}:{version}")
        sdk.create_environment(
            self._workspace, environment.to_data() | {"name": ENVIRONMENT, "version": version}
        )
        return str(Reference(ENVIRONMENT, version))

    def _upload_missing(self, folder: BlobFolder, files: Tree, label: str) -> None:
        present = {name: blob.sha256 for name, blob in folder.list().items()}
        missing = {
            name: file
            for name, file in files.items()
            if name not in present or present[name] != file_digest(file)
        }
        folder.upload(missing, label, self._progress)
