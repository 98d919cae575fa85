"""The client's methods that prepare a project and a stack for jobs."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from amlstack import _connecting, _preparing, _secrets
from amlstack._client_base import ClientBase
from amlstack._connecting import Connection
from amlstack._options import Pairs, StrPath, as_path, as_request, as_words
from amlstack._reporting import refusing_file_errors
from amlstack._results import BuiltImage, Diagnosis, Drift, PushedAsset
from amlstack._secrets import Secret
from jobs._claims import holding_claims
from jobs.findings import Findings, refusal

T = TypeVar("T")


class SetupMethods(ClientBase):
    """Sets up a project, checks its stack, and gets secrets, data and images ready."""

    @refusing_file_errors()
    def init(self, folder: StrPath, *, github: bool = False) -> list[str]:
        """Write a small project into a folder, and return the names of the files written.

        No existing file is replaced. `github` adds a GitHub Actions workflow, and the Pulumi policy
        pack that the workflow runs.
        """
        from jobs.starter import write_project  # importlib.metadata is slow to import

        findings = Findings()
        written = write_project(as_path(folder), findings, github=github)
        self._report(findings)
        return written

    @refusing_file_errors()
    def connect(
        self,
        name: str,
        *,
        resource_group: str | None = None,
        workspace: str | None = None,
        subscription: str | None = None,
        config: StrPath | None = None,
        vault: str | None = None,
        compute: str | None = None,
    ) -> Connection:
        """Save an existing Azure ML workspace in the project, so that `Client(name)` works on it.

        Name the workspace with `resource_group` and `workspace`, or with `config`, which is the
        `config.json` that the studio offers for download. Otherwise the first of these is used:
        this client's workspace, the one that is saved under `name`, and the one in the nearest
        `config.json`.

        `vault` is the key vault that has the jobs' secrets, and `compute` is the cluster for jobs
        that name none. If you leave either out, it stays as it was saved, and "" removes it.
        """
        own = self._stack.address
        if own and resource_group is None and workspace is None and not config:
            resource_group, workspace = own.resource_group, own.workspace
            subscription = subscription or own.subscription
            vault = self._stack.vault if vault is None else vault
        file = None if config is None else as_path(config)
        source = _connecting.Source(resource_group, workspace, subscription, file)
        findings = Findings()
        connection = _connecting.connect(name, source, vault, compute, findings)
        if name == self._stack.name:
            self._stack = dataclasses.replace(self._stack)  # The copy hasn't read the old file.
        self._report(findings)
        return connection

    @refusing_file_errors()
    def doctor(self, *, on_passed: Callable[[str], object] | None = None) -> Diagnosis:
        """Check the tools, login, resource providers, roles and quota that the stack needs.

        This also works before the stack's first `pulumi up`, and checks the existing resources that
        the stack's config names. For a workspace of your own, it checks what you need to submit
        jobs, and whether the saved description is up to date.

        A problem doesn't raise: it is one of the result's `findings`. `on_passed` is a function
        that gets a line for each check that passes.
        """
        return _preparing.diagnose(self._stack, on_passed)

    @refusing_file_errors()
    def drift(self, *, ignore: Sequence[str] = ()) -> Drift:
        """Find what was changed or deleted in Azure outside Pulumi. This changes nothing.

        `ignore` lists settings not to report, such as "tags.owner". A `*` matches any text.
        """
        from jobs.stacks._drift import find_drift  # A stack's config is slow to import.

        stack = self._stack
        if stack.is_local or stack.saved_outputs or stack.is_own_workspace:
            raise refusal("--stack", "Only a Pulumi stack has a state to compare with. Name one.")
        compared, found = find_drift(str(stack.name), as_words("ignore", ignore))
        changes = [{"resource": resource, "message": message} for resource, message in found]
        return Drift(str(stack.name), compared, changes)

    @refusing_file_errors()
    def set_secret(self, name: str, value: str) -> None:
        """Store a secret in the stack's vault, for jobs that name it in `secrets`."""
        _secrets.set_secret(self._stack, name, value, self._report)

    @refusing_file_errors()
    def list_secrets(self) -> list[Secret]:
        """Return the secrets in the stack's vault, without their values."""
        return _secrets.list_secrets(self._stack)

    @refusing_file_errors()
    def delete_secret(self, name: str) -> None:
        """Remove a secret from the stack's vault."""
        _secrets.delete_secret(self._stack, name, self._report)

    @refusing_file_errors()
    @holding_claims()
    def push_data(
        self, assets: Sequence[str] = (), *, on_done: Callable[[PushedAsset], object] | None = None
    ) -> list[PushedAsset]:
        """Upload data assets that the stack's config declares, unless they are there already.

        Each of `assets` is "NAME" or "NAME:VERSION". The default is the newest version of every
        asset. `on_done` is a function that gets each result as soon as it is known.
        """
        return _collect(_preparing.push_data(self._stack, as_words("assets", assets)), on_done)

    @refusing_file_errors()
    def pack_data(self, source: StrPath, target: StrPath, *, labels: StrPath | None = None) -> int:
        """Pack labelled images into a few large files, and return the number of images.

        `source` is a folder with a subfolder for each class or with a `labels.csv`, or an archive
        of one. `target` is a new folder. `labels` names another CSV file of paths and labels.
        """
        file = None if labels is None else as_path(labels)
        return _preparing.pack_data(as_path(source), as_path(target), self._progress, file)

    @refusing_file_errors()
    @holding_claims()
    def build_images(
        self,
        job: StrPath = "imagenette",
        *,
        set: Pairs = (),
        requirements: StrPath | None = None,
        on_done: Callable[[BuiltImage], object] | None = None,
    ) -> list[BuiltImage]:
        """Build a job's image on this machine, or the image of each step of a pipeline.

        The default is the image of the built-in jobs. On a client for Azure, each image is also
        pushed to the registry, and later jobs use it. `set` and `requirements` are as for `submit`.
        `on_done` is a function that gets each image as soon as it is ready.
        """
        request = as_request(job, {"set": set, "requirements": requirements})
        return _collect(_preparing.build_images(self._stack, request, self._report), on_done)

    @refusing_file_errors()
    def ui_command(self, *, port: int = 5000) -> list[str]:
        """Return the command that serves MLflow's UI for the local jobs, for you to start."""
        from jobs.local._tracking.database import ui_command

        return ui_command(self._stack.home, port)


def _collect(results: Iterable[T], on_each: Callable[[T], object] | None) -> list[T]:
    collected = []
    for result in results:
        collected.append(result)
        if on_each:
            on_each(result)
    return collected
