"""Read one job in Azure: its status, why it waits or failed, its logs and its outputs."""

from jobs._monitoring.reading import Reading
from jobs._monitoring.results import with_reports
from jobs.azure._results.description import JobDescription, OutputLocation
from jobs.azure._results.failures import find_build_failure, find_failure, has_evidence, log_end
from jobs.azure._results.logs import LogFile, RankLog, count_attempts, list_logs
from jobs.azure._results.lost_nodes import words_for_lost_node
from jobs.azure._results.outputs import Outputs
from jobs.azure._results.reports import read_reports
from jobs.azure._service.blobs import BlobFolder
from jobs.azure._service.private_network import OutsideNetworkError
from jobs.azure._service.workspace import Workspace
from jobs.azure._submit.links import EARLIER_JOBS_PROPERTY
from jobs.backend import Run, Status, UnreachableError, finite_metrics
from jobs.findings import RefusedError
from jobs.spec._monitor import is_monitored_on_azure

_WAITING_REASONS = {
    Status.PREPARING: "Azure is building the image. Later jobs will reuse it.",
    Status.NOT_RESPONDING: "Its nodes have stopped reporting.",
}


class SubmittedJob:
    """A job, a step or a trial in Azure. `RunHistory` adds its children."""

    def __init__(self, workspace: Workspace, description: JobDescription) -> None:
        self._workspace, self.description = workspace, description
        self.name, self.status = description.name, description.status
        self.outputs = Outputs(workspace, description)

    def summary(self, stack: str) -> Run:
        """Return the job as a Run, without asking Azure anything more."""
        job = self.description
        has_started = job.status.is_final or job.status in (Status.RUNNING, Status.FINALIZING)
        earlier = None if job.parent else job.recorded.get(EARLIER_JOBS_PROPERTY)
        return Run(
            name=job.name,
            status=job.status,
            stack=stack,
            attempts=max(job.attempts, 1) if has_started or job.attempts > 1 else 0,
            type=job.kind,
            parent=job.parent,
            parameters=dict(job.parameters),
            primary_metric=job.primary_metric,
            versions=job.versions,
            url=self._workspace.studio_url(job.name),
            display_name=job.display_name,
            experiment_name=job.experiment_name,
            nodes=job.layout.nodes,
            created=job.created,
            started=job.started,
            ended=job.ended,
            mlflow_run_id=job.name,
            earlier_jobs=earlier.split(",") if earlier else [],
        )

    def why_it_waits(self) -> str | None:
        """Return why the job isn't running, if it is waiting. For a queued one, ask its cluster."""
        if self.status is Status.PREPARING and self.description.has_steps:
            return None  # Every pipeline starts so. Its steps say when they wait for an image.
        if self.status is not Status.QUEUED:
            return _WAITING_REASONS.get(self.status)
        name = self.description.cluster
        state = self._workspace.find_cluster_state(name) if name else None
        if state and state.errors:
            return f"{name} can't get nodes: {state.errors[0].message or 'Azure gives no reason.'}"
        if state and state.allocation_state == "Resizing":
            current, target = state.current_node_count, state.target_node_count
            return f"{name} is scaling from {current} to {target} nodes."
        counts = state.node_state_counts if state else None
        if counts and counts.running_node_count:
            return f"Other jobs are using {counts.running_node_count} of the nodes of {name}."
        return "It waits for nodes."

    def with_details(self, run: Run) -> Run:
        """Return the run with its times, attempts and metrics, and why it didn't complete.

        What can't be read becomes a warning, since the status matters more.
        """
        for add in (self._with_history, self._with_logs, self._with_metrics):
            try:
                run = add(run)
            except RefusedError as refused:
                run = run.replace(warnings=[*run.warnings, refused.findings[0].message])
                if isinstance(refused, UnreachableError | OutsideNetworkError):
                    break  # The others would only wait as long.
        return run

    def _with_history(self, run: Run) -> Run:
        """Return the run with its times, its restarts and Azure's reason why it didn't complete."""
        details = self._workspace.runs.find_run_details(self.name)
        if not details:
            return run
        run = run.replace(
            started=details.start_time_utc or run.started, ended=details.end_time_utc or run.ended
        )
        if self.status in (Status.FAILED, Status.CANCELED):
            message = details.error.message if details.error else None
            message = words_for_lost_node(message or "") or message
            run = run.replace(reason=(message or "").strip().partition("\n")[0][:1000] or None)
        # A child was described from the history, which counts the attempts.
        is_counted = self.description.parent or run.has_children or not run.started
        found = None if is_counted else self._workspace.runs.find_run(self.name)
        return run.replace(attempts=max(run.attempts, found.current_attempt_id)) if found else run

    def _with_logs(self, run: Run) -> Run:
        """Return the run with what its logs and monitors show: attempts, a failure or a stall."""
        if self.status is Status.FAILED:
            logs = [] if run.has_children else self.list_logs()
            run = self._with_failure(run, logs, run.reason or "")
        elif run.has_children or not run.attempts:
            return run
        else:
            try:
                logs = self.list_logs()
            except RefusedError:  # The count of attempts isn't worth a warning.
                return run
        run = run.replace(attempts=max(run.attempts, count_attempts(logs)))
        return self._with_reports(run, logs)

    def _with_reports(self, run: Run, logs: list[LogFile]) -> Run:
        plan = self.description.plan
        if not self.description.runs_a_command or (plan and not is_monitored_on_azure(plan.job)):
            return run
        try:
            state = read_reports(self.artifacts, run.attempts).state
            return with_reports(run, state, lambda rank: log_end(self.artifacts, logs, rank))
        except RefusedError:  # The job may have no monitor at all. `inspect` gives the refusal.
            return run

    def _with_metrics(self, run: Run) -> Run:
        return run.replace(metrics=finite_metrics(self._workspace.runs.metrics(self.name)))

    def _with_failure(self, run: Run, logs: list[LogFile], message: str) -> Run:
        """Return a failed run with the rank that failed first, or with its image's failed build."""
        if words_for_lost_node(message):  # No rank is to blame, and Azure doesn't name the node.
            return run
        layout = self.description.layout
        failure = find_failure(self.artifacts, logs, message, layout)
        if failure:
            if layout.distribution and has_evidence(failure, message):
                message = f"Rank {failure.rank} on node {failure.node} failed first. {message}"
            return run.replace(reason=message.strip() or None, failure=failure)
        is_explained = any(child.failure or child.build_failure for child in run.children.values())
        build = None if is_explained else find_build_failure(self.artifacts, message)
        if not build:
            return run
        return run.replace(
            reason=f"The image's build failed. {message}".strip(), build_failure=build
        )

    @property
    def artifacts(self) -> BlobFolder:
        """The folder with the job's logs and with what it wrote to ./outputs."""
        default = self.description.outputs.get("default", OutputLocation())
        usual = f"azureml://datastores/workspaceartifactstore/ExperimentRun/dcid.{self.name}"
        return self._workspace.folder(default.uri or usual)

    @property
    def output_names(self) -> list[str]:
        """The keys of the job's named outputs."""
        return self.outputs.keys

    def output_uri(self, key: str) -> str:
        """Return the datastore URI of a named output."""
        return self.outputs.place(key).uri

    def list_logs(self) -> list[LogFile]:
        """Return the logs of all its ranks and attempts."""
        return list_logs(self.artifacts, self.description.layout)

    def read_reports(self) -> Reading:
        """Return what the monitors of its newest attempt know."""
        attempt = max(self.description.attempts, count_attempts(self.list_logs()))
        return read_reports(self.artifacts, attempt)

    def read_log(self, rank: int, offset: int) -> bytes:
        """Return the bytes of a rank's newest log from `offset` on.

        This is a released name. To follow a log through restarts, keep a `RankLog`.
        """
        return RankLog(rank).read(self.description, self.artifacts, offset)
