"""The plans of submitted jobs, kept in the workspace's storage under their own versions."""

import functools
import json
from dataclasses import dataclass
from typing import Any

from jobs.azure._service.workspace import OUR_FILES, Workspace
from jobs.findings import refusal
from jobs.plan._files.snapshots import version_of
from jobs.plan.plan import AnyPlan, from_stored

FORMAT_VERSION = 1
_PLANS = f"{OUR_FILES}/plans"


@dataclass(frozen=True)
class StoredPlan:
    plan: AnyPlan  # it names only what is in Azure
    clusters: dict[str, str]  # the logical name of each part's

    def to_data(self) -> dict[str, Any]:
        data = self.plan.with_job(name=None).to_stored()
        return data | {"format_version": FORMAT_VERSION, "clusters": self.clusters}

    @property
    def key(self) -> str:
        return version_of(self.to_data())


class Plans:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.latest = functools.cache(self._latest)
        self._read: dict[str, StoredPlan | None] = {}

    def write(self, stored: StoredPlan) -> None:
        folder, name = self._workspace.folder(_PLANS), f"{stored.key}.json"
        if folder.read(name) is None:
            folder.write(name, json.dumps(stored.to_data()).encode())

    def read(self, key: str | None) -> StoredPlan | None:
        if key and key not in self._read:
            data = json.loads(self._workspace.folder(_PLANS).read(f"{key}.json") or "null")
            if data and data["format_version"] > FORMAT_VERSION:
                raise refusal("", "A later release submitted this job. Upgrade amlstack.")
            self._read[key] = data and StoredPlan(from_stored(data), data["clusters"])
        return self._read.get(key or "")

    def _latest(self, experiment: str) -> str | None:
        """The key of the experiment's last pipeline, with which the next one is compared."""
        key = self._workspace.folder(_PLANS).read(f"latest/{experiment}")
        return key.decode() if key else None

    def mark_latest(self, experiment: str, key: str) -> None:
        if key != self.latest(experiment):
            self._workspace.folder(_PLANS).write(f"latest/{experiment}", key.encode())
