"""The plans of submitted jobs, kept in the workspace's storage under their own versions."""

import json
from dataclasses import dataclass

from jobs.azure.workspace import OUR_FILES, Workspace
from jobs.findings import refusal
from jobs.plan.plan import AnyPlan, from_stored
from jobs.plan.snapshots import version_of

FORMAT_VERSION = 1
_PLANS = f"{OUR_FILES}/plans"


@dataclass(frozen=True)
class StoredPlan:
    plan: AnyPlan  # it names only what is in Azure
    clusters: dict[str, str]  # the logical name of each part's


class Plans:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._read: dict[str, StoredPlan | None] = {}

    def write(self, stored: StoredPlan) -> str:
        """Returns its key."""
        data = stored.plan.with_job(name=None).to_stored()
        data |= {"format_version": FORMAT_VERSION, "clusters": stored.clusters}
        key, folder = version_of(data), self._workspace.folder(_PLANS)
        if folder.read(f"{key}.json") is None:
            folder.write(f"{key}.json", json.dumps(data).encode())
        return key

    def read(self, key: str | None) -> StoredPlan | None:
        if key and key not in self._read:
            data = json.loads(self._workspace.folder(_PLANS).read(f"{key}.json") or "null")
            if data and data["format_version"] > FORMAT_VERSION:
                raise refusal("", "A later release submitted this job. Upgrade amlstack.")
            self._read[key] = data and StoredPlan(from_stored(data), data["clusters"])
        return self._read.get(key or "")

    def latest(self, experiment: str) -> str | None:
        """The key of the experiment's last pipeline, with which the next one is compared."""
        key = self._workspace.folder(_PLANS).read(f"latest/{experiment}")
        return key.decode() if key else None

    def mark_latest(self, experiment: str, key: str) -> None:
        self._workspace.folder(_PLANS).write(f"latest/{experiment}", key.encode())
