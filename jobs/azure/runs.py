"""A job as Azure reports it: its status, its logs, why it waits and why it failed."""

import re
from datetime import UTC, datetime
from typing import Any

from jobs.azure.blobs import BlobFolder
from jobs.azure.submission import recorded_versions
from jobs.azure.workspace import Workspace
from jobs.backend import Failure, Run, Status, finite_metrics
from jobs.findings import RefusedError, refusal
from jobs.logs import CHUNK_BYTES, TAIL_BYTES, log_name, lost_a_peer, tail_of

_LOG = re.compile(r"std_log(?:_process_(\d+))?\.txt")
_LOOKS_FAILED = re.compile(r"Traceback|[Ee]rror|Killed|Segmentation fault|Aborted")
_MOST_LOGS_READ = 128
_WAITING = {
    Status.PREPARING: "Azure is building the image, which only the first job on it waits for.",
    Status.NOT_RESPONDING: "Its nodes have stopped reporting.",
}


class AzureJob:
    def __init__(self, workspace: Workspace, resource: dict[str, Any]) -> None:
        self._workspace, self._resource = workspace, resource
        self.name: str = resource["name"]
        self.properties: dict[str, Any] = resource["properties"]
        self.nodes: int = (self.properties.get("resources") or {}).get("instanceCount") or 1
        self._distribution = self.properties.get("distribution") or {}
        self._per_node: int = self._distribution.get("processCountPerInstance") or 1
        word = self.properties.get("status")
        self.status = next((status for status in Status if status == word), Status.UNKNOWN)

    def summary(self, stack: str) -> Run:
        properties, workspace = self.properties, self._workspace
        recorded = properties.get("properties") or {}
        created = (self._resource.get("systemData") or {}).get("createdAt")
        return Run(
            name=self.name,
            status=self.status,
            stack=stack,
            attempts=int(
                self.status.is_final or self.status in (Status.RUNNING, Status.FINALIZING)
            ),
            versions=recorded_versions(recorded),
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

    def read_log(self, rank: int, offset: int) -> bytes:
        ranks = self.nodes * self._per_node + (self._distribution.get("parameterServerCount") or 0)
        if not 0 <= rank < max(ranks, self._distribution.get("workerCount") or 0):
            raise refusal("--rank", f"{self.name} has no rank {rank}. Use 0 to {ranks - 1}.")
        # Which name a lone process of a distributed job gets isn't documented.
        names = [log_name(rank, distributed=bool(self._distribution))]
        names += [log_name(0, distributed=False)] if self._distribution and ranks == 1 else []
        chunks = (self.artifacts.read(name, offset, CHUNK_BYTES) for name in names)
        return next((chunk for chunk in chunks if chunk is not None), b"")

    def _ending(self, said: str) -> dict[str, Any]:
        failure = self._first_failure(said) if self.status is Status.FAILED else None
        if failure is None:
            build = [
                name
                for name in self.artifacts.below("azureml-logs").list()
                if "image_build" in name
            ]
            hint = (
                f" `amlstack download` fetches azureml-logs/{build[0]}."
                if build and self.status is Status.FAILED
                else ""
            )
            return {"reason": (said + hint).strip() or None}
        who = (
            f"Rank {failure.rank} on node {failure.node} failed first. "
            if self._distribution
            else ""
        )
        return {"reason": (who + said).strip() or None, "failure": failure}

    def _first_failure(self, said: str) -> Failure | None:
        """The rank that Azure names unless it only lost a peer, else the first log to end badly."""
        folder = self.artifacts.below("user_logs")
        logs = [
            (blob.modified, name, blob.size)
            for name, blob in folder.list().items()
            if _LOG.fullmatch(name)
        ]
        named = {match[0] for match in _LOG.finditer(said)}
        logs.sort(key=lambda log: (log[1] not in named, log))
        tails = {
            name: tail_of(folder.read(name, max(0, size - TAIL_BYTES)) or b"")
            for _, name, size in logs[:_MOST_LOGS_READ]
        }
        suspects = [
            name for name, tail in tails.items() if name in named or _LOOKS_FAILED.search(tail)
        ]
        if not (
            name := min(suspects or tails, key=lambda each: lost_a_peer(tails[each]), default=None)
        ):
            return None
        rank = int(re.sub(r"\D", "", name) or 0)
        code = re.search(r"status code (-?\d+)", said) if name in named else None
        return Failure(
            rank=rank,
            node=rank // self._per_node,
            exit_code=int(code[1]) if code else None,
            log=f"user_logs/{name}",
            log_tail=tails[name],
        )


def _time(text: str | None) -> datetime | None:
    try:
        time = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)
