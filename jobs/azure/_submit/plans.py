"""Keep the plans of submitted jobs in the workspace's storage, each under its own version."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jobs.azure._service.our_files import SYSTEM_DATASTORE
from jobs.azure._service.session import is_denial
from jobs.azure._service.workspace import Workspace
from jobs.findings import RefusedError, refusal
from jobs.plan._files.snapshots import version_of
from jobs.plan.plan import AnyPlan, from_stored
from jobs.spec._containers import StepName

FORMAT_VERSION = 1
DATASTORE_PROPERTY = "amlstack.datastore"


@dataclass(frozen=True)
class StoredPlan:
    """What a rerun needs: a plan that names only what is in Azure, and its clusters.

    The plan has each cluster's physical name, which changes when Pulumi replaces the cluster. The
    logical name, as in the stack's config, finds its successor.
    """

    plan: AnyPlan
    logical_clusters: Mapping[StepName, str]

    def __post_init__(self) -> None:
        # JSON can't have None as a key, so the stored format has "" for a job that is no step.
        by_step = {step or None: name for step, name in self.logical_clusters.items()}
        object.__setattr__(self, "logical_clusters", by_step)

    def to_data(self) -> dict[str, Any]:
        """Return the JSON data that is stored. It has no job name, so that reruns share it."""
        data = self.plan.with_job(name=None).to_stored()
        clusters = {step or "": name for step, name in self.logical_clusters.items()}
        return data | {"format_version": FORMAT_VERSION, "clusters": clusters}

    @property
    def key(self) -> str:
        """The version of its content, under which it is stored and by which a job names it."""
        return version_of(self.to_data())


class Plans:
    """The stored plans of a workspace. It remembers what it reads, and so serves one operation."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._files = workspace, workspace.files
        self.latest = functools.cache(self._latest)
        self._by_key: dict[str, StoredPlan | None] = {}

    @property
    def labels(self) -> dict[str, str]:
        """The labels by which a job's plan is found, even after the default datastore changes."""
        datastore = self._files.datastores[0]
        return {} if datastore == SYSTEM_DATASTORE else {DATASTORE_PROPERTY: datastore}

    def write(self, stored: StoredPlan) -> None:
        """Store a plan, unless it is already there."""
        path = f"plans/{stored.key}.json"

        def write_in(uri: str) -> None:
            folder = self._workspace.folder(uri)
            if folder.read(path) is None:
                folder.write(path, json.dumps(stored.to_data()).encode())

        self._files.write(write_in)

    def read(self, key: str | None, datastore: str | None = None) -> StoredPlan | None:
        """Return the plan under a key, if there is one. `datastore` is as its job records it."""
        if not key:
            return None
        if key not in self._by_key:
            self._by_key[key] = self._download(key, datastore)
        return self._by_key[key]

    def _download(self, key: str, datastore: str | None) -> StoredPlan | None:
        data = json.loads(self._files.read(f"plans/{key}.json", datastore) or "null")
        if not data:
            return None
        if data["format_version"] > FORMAT_VERSION:
            raise refusal("", "A later release submitted this job. Upgrade amlstack.")
        return StoredPlan(from_stored(data), data["clusters"])

    def _latest(self, experiment: str) -> str | None:
        """Return the key of the experiment's last pipeline, with which the next is compared."""
        try:
            key = self._files.read(f"plans/latest/{experiment}")
        except RefusedError as refused:
            if not is_denial(refused):
                raise
            return None  # A job that uploads only code needs no access to storage.
        return key.decode() if key else None

    def mark_latest(self, experiment: str, key: str) -> None:
        """Record the plan under this key as the experiment's last pipeline."""
        if key != self.latest(experiment):
            self._files.put(f"plans/latest/{experiment}", key.encode())
