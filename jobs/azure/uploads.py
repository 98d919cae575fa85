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
from jobs.spec.job import DataInput, Environment, Job, is_remote

# A version's image is built by Azure under the first name, or pushed by us under the second.
ENVIRONMENT, PUSHED_ENVIRONMENT = "amlstack", "amlstack-pushed"


def upload_plan(workspace: Workspace, plan: Plan, progress: Progress) -> Job:
    """The plan's job, naming only what is in Azure."""
    job = plan.job
    inputs = {
        key: _upload_input(workspace, key, data, progress)
        for key, data in job.data_inputs.items()
        if not is_remote(data.path)
    }
    code = job.code
    if code and not is_remote(code):
        files = all_files(Path(code))
        upload = functools.partial(
            BlobFolder.upload, files=files, label="the code", progress=progress
        )
        code = workspace.register_code(Path(code).name, upload) if files else None
    environment = _register_environment(workspace, plan, progress)
    return job.replace(code=code, environment=environment, inputs=job.inputs | inputs)


def _upload_input(workspace: Workspace, key: str, data: DataInput, progress: Progress) -> DataInput:
    path = Path(data.path)
    files = data_files(path)
    uri = f"{OUR_FILES}/inputs/{tree_version(files)}/"
    _upload_missing(workspace.folder(uri), files, f"the input {key}", progress)
    return data.replace(path=uri if path.is_dir() else uri + path.name)


def _register_environment(workspace: Workspace, plan: Plan, progress: Progress) -> str:
    environment, version = plan.job.environment, plan.versions.environment
    if not isinstance(environment, Environment):
        return environment
    build = build_context(plan.job)
    for name in [PUSHED_ENVIRONMENT, ENVIRONMENT] if build else [ENVIRONMENT]:
        if workspace.environment(Reference(name, version)):
            return str(Reference(name, version))
    if build:
        folder = workspace.folder(f"{OUR_FILES}/contexts/{Path(build.path).name}")
        _upload_missing(folder, all_files(Path(build.path)), "the build context", progress)
        environment = environment.replace(build=build.replace(path=f"{folder.url}/"))
    progress.say(f"Registering the environment {ENVIRONMENT}:{version}")
    sdk.create_environment(
        workspace, environment.to_data() | {"name": ENVIRONMENT, "version": version}
    )
    return str(Reference(ENVIRONMENT, version))


def _upload_missing(folder: BlobFolder, files: Tree, label: str, progress: Progress) -> None:
    present = {name: blob.sha256 for name, blob in folder.list().items()}
    missing = {name: file for name, file in files.items() if present.get(name) != file_digest(file)}
    folder.upload(missing, label, progress)
