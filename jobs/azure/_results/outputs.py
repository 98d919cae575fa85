"""Find where a run's named outputs are. For a step or a trial, only `rundata` reports that."""

import functools
import re
from typing import NamedTuple

from jobs.azure._results.description import JobDescription, OutputLocation
from jobs.azure._service import job_replies
from jobs.azure._service.workspace import Workspace
from jobs.backend import unless_refused

_USUAL_PATH = (
    "azureml://datastores/${{default_datastore}}/paths/azureml/${{name}}/${{output_name}}/"
)
_LONG_FORM = re.compile(r"azureml://subscriptions/[^/]+/(?:[^/]+/){4}(?=datastores/)")


class OutputPlace(NamedTuple):
    """Where a named output is, or else where Azure usually puts it."""

    uri: str
    is_guess: bool


class Outputs:
    """The named outputs of one job, step or trial."""

    def __init__(self, workspace: Workspace, job: JobDescription) -> None:
        self._workspace, self._job = workspace, job

    @functools.cached_property
    def _run_data(self) -> job_replies.RunData:
        found = unless_refused(lambda: self._workspace.runs.run_data(self._job.name))
        return found or job_replies.RunData()

    @property
    def keys(self) -> list[str]:
        """The outputs' keys. For another tool's step or trial, finding them takes a request."""
        keys = list(self._job.outputs)
        if self._job.parent and not self._job.plan:
            keys += [*self._run_data.assets, *self._run_data.paths]
        return [key for key in dict.fromkeys(keys) if key != "default"]

    def place(self, key: str) -> OutputPlace:
        """Return where an output is, as a URI that another job can be given."""
        job, given = self._job, self._job.outputs.get(key, OutputLocation())
        if given.uri and not job.parent and "default_datastore" not in given.uri:
            uri: str | None = given.uri
        else:
            # A run that failed may have no asset, and then its definition still has the path.
            asset = self._run_data.assets.get(key) or given.asset
            uri = self._resolve(asset) or self._run_data.paths.get(key) or given.uri
        # Azure fills these in when the job runs, but may report the path as it was given.
        datastore = job.default_datastore or self._workspace.outputs.default_datastore
        names = {"name": job.name, "output_name": key, "default_datastore": datastore}
        path = _LONG_FORM.sub("azureml://", uri or _USUAL_PATH)
        filled = re.sub(r"\$\{\{\s*(\w+)\s*\}\}", lambda match: names.get(match[1], match[0]), path)
        return OutputPlace(filled, is_guess="${{default_datastore}}" in path)

    def has_files(self, place: OutputPlace) -> bool | None:
        """Return whether an output holds any file, or None if we can't look into its datastore."""
        return unless_refused(lambda: bool(self._workspace.folder(place.uri).list(most=1)))

    def _resolve(self, asset: job_replies.OutputAsset | None) -> str | None:
        if not asset or not asset.asset_id:
            return None
        runs = self._workspace.runs
        return unless_refused(functools.partial(runs.asset_uri, asset.asset_id, asset.type or ""))
