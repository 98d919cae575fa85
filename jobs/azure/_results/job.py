"""A job as Azure reports it: its status, its logs, why it waits and why it failed."""

import re
from datetime import UTC, datetime
from typing import Any, Self

from pydantic.alias_generators import to_camel

from jobs.azure._service.blobs import BlobFolder
from jobs.azure._service.workspace import DEFAULT_DATASTORE, Workspace
from jobs.azure._submit.creation import recorded_in, recorded_versions
from jobs.backend import Failure, LogReplacedError, Run, Status, finite_metrics
from jobs.findings import RefusedError, refusal
from jobs.logs import CHUNK_BYTES, TAIL_BYTES, log_name, lost_a_peer, tail_of
from jobs.plan.plan import Plan
from jobs.spec.sweep import SweepJob

_WAITING = {
    Status.PREPARING: "Azure is building the image, which only the first job on it waits for.",
    Status.NOT_RESPONDING: "Its nodes have stopped reporting.",
}


class AzureJob:
    def __init__(
        self, workspace: Workspace, resource: dict[str, Any], plan: Plan | None = None
    ) -> None:
        """`plan` is that of a step or a trial, which has no stored one of its own."""
        self._workspace, self._resource, self.plan = workspace, resource, plan
        self.name: str = resource["name"]
        self.properties: dict[str, Any] = resource["properties"]
        self.recorded = recorded_in(self.properties)
        self.kind = str(self.properties.get("jobType") or "command").lower()
        self.parent: str | None = resource.get("parent")
        self.reused = self.recorded.get("azureml.isreused") == "true"
        self.nodes: int = (self.properties.get("resources") or {}).get("instanceCount") or 1
        self._distribution = self.properties.get("distribution") or {}
        self._per_node: int = self._distribution.get("processCountPerInstance") or 1
        word = self.properties.get("status")
        self.status = next((status for status in Status if status == word), Status.UNKNOWN)

    @classmethod
    def from_history(cls, workspace: Workspace, run: dict[str, Any], plan: Plan | None) -> Self:
        """A step or a trial, in the shape of a job. A reused step is the run that it stands for."""
        times = {"StartTimeUtc": run.get("startTimeUtc"), "EndTimeUtc": run.get("endTimeUtc")}
        recorded = times | (run.get("properties") or {})
        properties = {key: run.get(key) for key in ("status", "displayName")}
        assets = run.get("outputs") or {}
        properties |= {"properties": recorded, "outputs": assets}
        if plan:
            job = plan.job
            given = {key: {"uri": output.path} for key, output in job.outputs.items()}
            properties |= {
                "jobType": plan.kind,
                "computeId": (job.compute or "").removeprefix("azureml:"),
                "resources": {"instanceCount": job.nodes},
                "distribution": job.distribution
                and {to_camel(k): v for k, v in job.distribution.to_data().items()},
                "outputs": {key: given[key] | assets.get(key, {}) for key in given},
                "objective": {"primaryMetric": job.objective.primary_metric}
                if isinstance(job, SweepJob)
                else None,
            }
        is_reused = recorded.get("azureml.isreused") == "true"
        resource = {
            "name": (is_reused and recorded.get("azureml.reusedrunid")) or run["runId"],
            "parent": run.get("parentRunId"),
            "systemData": {"createdAt": run.get("createdUtc")},
            "properties": properties,
        }
        return cls(workspace, resource, plan)

    def summary(self, stack: str) -> Run:
        properties, workspace, recorded = self.properties, self._workspace, self.recorded
        created = (self._resource.get("systemData") or {}).get("createdAt")
        return Run(
            name=self.name,
            status=self.status,
            stack=stack,
            attempts=int(
                self.status.is_final or self.status in (Status.RUNNING, Status.FINALIZING)
            ),
            type=self.kind,
            parent=self.parent,
            primary_metric=(properties.get("objective") or {}).get("primaryMetric"),
            versions=self.plan.versions if self.plan else recorded_versions(recorded),
            url=f"{workspace.session.cloud.aml_resource_id}runs/{self.name}"
            f"?wsid={workspace.id}&tid={workspace.outputs.tenant_id}",
            display_name=properties.get("displayName"),
            experiment_name=properties.get("experimentName"),
            nodes=self.nodes,
            created=_time(created) or datetime.now(UTC),
            started=_time(recorded.get("StartTimeUtc")),
            ended=_time(recorded.get("EndTimeUtc")),
            mlflow_run_id=self.name,
        )

    def why_it_waits(self) -> str | None:
        if self.status is not Status.QUEUED:
            return _WAITING.get(self.status)
        name = str(self.properties.get("computeId") or "").rpartition("/")[2]
        state = self._workspace.cluster_state(name) if name else {}
        have, want = state.get("currentNodeCount", 0), state.get("targetNodeCount", 0)
        if errors := state.get("errors"):
            return f"{name} can't get nodes: {errors[0].get('error', {}).get('message')}"
        if state.get("allocationState") == "Resizing":
            return f"{name} is scaling from {have} to {want} nodes."
        busy = (state.get("nodeStateCounts") or {}).get("runningNodeCount")
        return (
            f"Other jobs are using {busy} of the nodes of {name}."
            if busy
            else "It waits for nodes."
        )

    def with_details(self, run: Run) -> Run:
        """A part that can't be read becomes a warning, as the status is what matters."""
        try:
            details = self._workspace.run_details(self.name)
            times = {"started": details.get("startTimeUtc"), "ended": details.get("endTimeUtc")}
            run = run.model_copy(update={key: _time(text) for key, text in times.items() if text})
            if self.status in (Status.FAILED, Status.CANCELED):
                said = ((details.get("error") or {}).get("error") or {}).get("message") or ""
                run = run.model_copy(update=self._ending(said.strip().partition("\n")[0][:1000]))
            return run.model_copy(
                update={"metrics": finite_metrics(self._workspace.metrics(self.name))}
            )
        except RefusedError as refused:
            return run.model_copy(update={"warnings": [refused.findings[0].message]})

    @property
    def artifacts(self) -> BlobFolder:
        default = (self.properties.get("outputs") or {}).get("default") or {}
        usual = f"azureml://datastores/workspaceartifactstore/ExperimentRun/dcid.{self.name}"
        return self._workspace.folder(default.get("uri") or usual)

    @property
    def output_names(self) -> list[str]:
        return [key for key in self.properties.get("outputs") or {} if key != "default"]

    def output_uri(self, key: str) -> str:
        usual = f"azureml://datastores/{DEFAULT_DATASTORE}/paths/azureml/{self.name}/{key}/"
        output = (self.properties.get("outputs") or {}).get(key) or {}
        asset = output.get("assetId") and self._workspace.asset_uri(
            output["assetId"], output["type"]
        )
        uri = asset or output.get("uri") or usual
        # Azure fills these in when the job runs, and may report the path as it was given.
        names = {"name": self.name, "output_name": key, "default_datastore": DEFAULT_DATASTORE}
        return re.sub(r"\$\{\{\s*(\w+)\s*\}\}", lambda match: names.get(match[1], match[0]), uri)

    def read_log(self, rank: int, offset: int) -> bytes:
        ranks = self.nodes * self._per_node + (self._distribution.get("parameterServerCount") or 0)
        is_known = self.plan or not self.parent  # another tool's step has a layout unknown to us
        if is_known and not 0 <= rank < max(ranks, self._distribution.get("workerCount") or 0):
            raise refusal("--rank", f"{self.name} has no rank {rank}. Use 0 to {ranks - 1}.")
        # Which name a lone process of a distributed job gets isn't documented.
        names = [log_name(rank, distributed=True)] if self._distribution or not is_known else []
        names += [log_name(0, distributed=False)] if ranks == 1 and rank == 0 else []
        overlap = min(offset, 1)  # if even the last byte that we read is gone, it is another log
        for name in names:
            chunk = self.artifacts.read(name, offset - overlap, CHUNK_BYTES)
            if chunk == b"" and overlap:
                raise LogReplacedError
            if chunk is not None:
                return chunk[overlap:]
        return b""

    def _ending(self, said: str) -> dict[str, Any]:
        if self.status is not Status.FAILED or self.kind in ("pipeline", "sweep"):
            return {"reason": said or None}
        failure = first_failure(self.artifacts, said, self._per_node)
        if failure and self._distribution:
            said = f"Rank {failure.rank} on node {failure.node} failed first. {said}"
        elif not failure and (log := build_log(self.artifacts)):
            said += f" `amlstack download` fetches {log}."
        return {"reason": said.strip() or None, "failure": failure}


def _time(text: str | None) -> datetime | None:
    try:
        time = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


_LOG = re.compile(r"std_log(?:_process_\d+)?\.txt")
_LOOKS_FAILED = re.compile(r"Traceback|[Ee]rror|Killed|Segmentation fault|Aborted")
_MOST_LOGS_READ = 128


def first_failure(artifacts: BlobFolder, said: str, ranks_per_node: int) -> Failure | None:
    """The rank that Azure names unless it only lost a peer, else the first to end badly."""
    folder, named = artifacts.below("user_logs"), set(_LOG.findall(said))
    logs = {name: blob for name, blob in folder.list().items() if _LOG.fullmatch(name)}
    if not logs:
        return None
    in_order = sorted(logs, key=lambda name: (name not in named, logs[name].modified))
    tails = {
        name: tail_of(folder.read(name, max(0, logs[name].size - TAIL_BYTES)) or b"")
        for name in in_order[:_MOST_LOGS_READ]
    }
    suspects = [name for name in tails if name in named or _LOOKS_FAILED.search(tails[name])]
    name = min(suspects or tails, key=lambda each: lost_a_peer(tails[each]))
    rank = int(re.sub(r"\D", "", name) or 0)
    code = re.search(r"status code (-?\d+)", said) if name in named else None
    return Failure(
        rank=rank,
        node=rank // ranks_per_node,
        exit_code=int(code[1]) if code else None,
        log=f"user_logs/{name}",
        log_tail=tails[name],
    )


def build_log(artifacts: BlobFolder) -> str | None:
    names = artifacts.below("azureml-logs").list()
    return next((f"azureml-logs/{name}" for name in names if "image_build" in name), None)
