"""Check that a job may write where its outputs go, and that its datastores and their data exist."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from infra.outputs import StackOutputs
from jobs.azure._preflight.clusters import compute_name
from jobs.azure._service.prefetch import Lookup
from jobs.azure._service.storage_paths import DatastorePath, in_configured_datastore, parse_path
from jobs.backend import unless_refused
from jobs.data.assets import Assets, AssetVersion
from jobs.findings import Findings, suggest
from jobs.plan.planner import AnyDraft
from jobs.spec._azure_only import AzureOnlyJob
from jobs.spec._containers import StepName
from jobs.spec.job import Labelled

if TYPE_CHECKING:
    from jobs.azure._service.workspace import Workspace

_MOST_LISTED = 12
# Azure may expand a path that has a glob, an expression or an escape, so we can't look it up.
_PATTERN_SIGNS = frozenset("*?[{%")


class _Use(NamedTuple):
    """A URI that a job reads or writes."""

    uri: str
    where: str
    step: StepName
    label: str  # what a message calls it
    is_written: bool = False
    asset: AssetVersion | None = None  # the declared version that is at the URI


class DatastoreChecks:
    """The checks of the paths in storage that a job, or all the steps of a pipeline, name."""

    def __init__(self, draft: AnyDraft, outputs: StackOutputs, assets: Assets) -> None:
        self._draft, self._outputs = draft, outputs
        self._uses = list(_uses_of(draft, assets))
        written = (
            in_configured_datastore(use.uri, outputs) for use in self._uses if use.is_written
        )
        self._written = set(filter(None, written))

    def check_writes(self, findings: Findings) -> None:
        """Refuse an output that the clusters may not write. This asks Azure nothing.

        Only the config's datastores are checked, since the roles on any other aren't known.
        """
        for use in self._uses:
            found = in_configured_datastore(use.uri, self._outputs)
            if found and use.is_written:
                with findings.in_step(use.step):
                    self._check_write(use, found.datastore, findings)

    def _check_write(self, use: _Use, name: str, findings: Findings) -> None:
        store, writer = self._outputs.datastores[name], self._other_writer(use.step)
        if writer:
            # The writer may have a role or an ACL from elsewhere, which we can't see.
            needs = (
                f"The job {writer}, and the stack lets only its clusters write to a datastore. It "
                f"needs write access of its own to the container {store.container} of "
                f"{store.account}."
            )
            if store.writable:
                findings.note(use.where, f"{use.label} is in {name}. {needs}")
            else:
                findings.warn(use.where, f"{use.label} is in {name}, which is read-only. {needs}")
        elif not store.writable:
            writable = [key for key, each in self._outputs.datastores.items() if each.writable]
            findings.refuse_unless_forced(
                use.where,
                f"{use.label} is in the datastore {name}, which is read-only. Write to "
                f"{' or '.join([*writable, self._outputs.default_datastore])}, or set "
                f"datastores.{name}.writable to true and run `pulumi up`.",
            )

    def _other_writer(self, step: StepName) -> str | None:
        """Return why a step, or else the whole job, doesn't write as the clusters' identity."""
        jobs, reason = self._draft.all_jobs, None
        for each in [jobs[step]] if step else jobs.values():
            identity = _key_of(each.job, "identity") or _key_of(self._draft.job, "identity")
            kind = identity.get("type") if isinstance(identity, dict) else identity
            if str(kind).lower().replace("_", "") == "useridentity":
                reason = "runs as you (user_identity)"
            elif compute_name(each.job, self._outputs) is None:
                reason = "is serverless"
            else:
                return None
        return reason

    def lookups(self, workspace: "Workspace") -> Iterator[Lookup]:
        """Yield the lookups that `check_in_azure` will make, each once."""
        for name in set(filter(None, map(self._datastore_of, self._uses))):
            yield functools.partial(workspace.find_datastore, name)
        for uri in {use.uri for use in self._uses if self._must_have_files(use)}:
            yield functools.partial(workspace.look_for_files, uri)

    def check_in_azure(self, workspace: "Workspace", findings: Findings) -> None:
        """Refuse a datastore that the workspace lacks, and report data that is seen to be empty."""
        for use in self._uses:
            name = self._datastore_of(use)
            with findings.in_step(use.step):
                if name and not workspace.find_datastore(name):
                    self._report_missing(use, name, workspace, findings)
                elif self._must_have_files(use) and workspace.look_for_files(use.uri) is False:
                    _report_empty(use, findings)

    def _datastore_of(self, use: _Use) -> str | None:
        """Return the name of the datastore of this workspace that a URI names, if it names one."""
        found = in_configured_datastore(use.uri, self._outputs) or parse_path(use.uri)
        if not isinstance(found, DatastorePath) or not found.is_in(self._outputs):
            return None
        return None if "${{" in found.datastore else found.datastore

    def _must_have_files(self, use: _Use) -> bool:
        """Return whether a URI is data that nothing is going to upload or to write."""
        if use.asset:
            return use.asset.declared.source is None
        read = in_configured_datastore(use.uri, self._outputs)
        if not read or use.is_written or _PATTERN_SIGNS & set(read.path):
            return False
        return not any(_may_overlap(read, each) for each in self._written)

    def _report_missing(
        self, use: _Use, name: str, workspace: "Workspace", findings: Findings
    ) -> None:
        names = sorted(unless_refused(workspace.list_datastores) or ())
        remedy = "Fix its name."
        if 0 < len(names) <= _MOST_LISTED:
            remedy = f"It has: {', '.join(names)}."
        if name in self._outputs.datastores:
            remedy = "The stack declares it, so run `pulumi up --refresh`."
        elif self._outputs.made_by_pulumi:
            remedy = suggest(name, names, f"{remedy} Add a new one under datastores in the config.")
        else:
            remedy = suggest(name, names, remedy)
        if use.asset:  # Staging would refuse it, so --force can't help.
            message = f"{use.asset} is at {use.uri}, and Azure has no datastore '{name}'."
            findings.refuse(use.where, f"{message} {remedy}")
        else:
            findings.refuse_unless_forced(use.where, f"Azure has no datastore {name}. {remedy}")


def _uses_of(draft: AnyDraft, assets: Assets) -> Iterator[_Use]:
    """Yield each input and output that has a path, and a pipeline's default datastore."""
    default = (_key_of(draft.job, "settings") or {}).get("default_datastore")
    if isinstance(default, str):
        # It is NAME, azureml:NAME, or the datastore's id in Resource Manager.
        scope, _, name = default.removeprefix("azureml:").rpartition("datastores/")
        uri = f"azureml://{scope.lstrip('/')}datastores/{name}/paths/"
        where = draft.document.where("settings", "default_datastore")
        yield _Use(uri, where, None, "Each output without a path", is_written=True)
    for step, each in draft.all_jobs.items():
        declared = dict(assets.used_by(each.job))
        for key, data in each.job.data_inputs.items():
            asset, where = declared.get(key), each.document.where("inputs", key, "path")
            uri = asset.declared.path if asset else data.path
            yield _Use(uri, where, step, f"The input '{key}'", asset=asset)
        for key, output in each.job.outputs.items():
            if output.path:
                where = each.document.where("outputs", key, "path")
                yield _Use(output.path, where, step, f"The output '{key}'", is_written=True)


def _key_of(job: Labelled, key: str) -> Any:
    """Return the value of one of the keys that we pass on to Azure as they were written."""
    return (job.rest if isinstance(job, AzureOnlyJob) else job.to_data()).get(key)


def _may_overlap(read: DatastorePath, written: DatastorePath) -> bool:
    """Return whether an output may put files at a path, whatever its expressions expand to."""
    start, path = written.path.partition("${{")[0].strip("/"), read.path.strip("/")
    return read.datastore == written.datastore and (
        path.startswith(start) or start.startswith(path)
    )


def _report_empty(use: _Use, findings: Findings) -> None:
    if use.asset:
        findings.refuse(use.where, f"{use.asset}: {use.asset.why_empty}")
    else:  # Another job may yet write there while this one waits.
        findings.warn(use.where, f"{use.label} has no files at {use.uri}. Check the path.")
