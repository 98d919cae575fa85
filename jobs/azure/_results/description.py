"""One description of a job, whether Resource Manager or the run history reported it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self

from jobs.azure._service import job_replies, replies
from jobs.azure._submit.labels import recorded_versions
from jobs.backend import Status
from jobs.plan.plan import Plan, Versions
from jobs.spec._layout import Layout

_PIPELINE_OUTPUT = re.compile(r"\$\{\{parent\.outputs\.(\w+)\}\}")


@dataclass(frozen=True)
class OutputLocation:
    """What is known of where an output is. With neither field, Azure chose the path."""

    uri: str | None = None
    asset: job_replies.OutputAsset | None = None


@dataclass(frozen=True)
class Nodes:
    """What is known of the nodes that a job asks for."""

    cluster: str | None = None  # its name in Azure
    count: int | None = None
    # These two are for a serverless job, as a cluster has its own.
    size: str | None = None
    is_spot: bool = False

    def or_else(self, other: "Nodes") -> "Nodes":
        """Return these nodes, with each unknown field taken from `other`."""
        return Nodes(
            self.cluster or other.cluster,
            self.count or other.count,
            self.size or other.size,
            self.is_spot or other.is_spot,
        )


@dataclass(frozen=True, kw_only=True)
class JobDescription:
    """A job, a step or a trial, at the moment when Azure reported it."""

    reply: job_replies.Job | job_replies.HistoryRun
    name: str
    kind: str  # its `type` in a job file
    status: Status
    created: datetime
    started: datetime | None
    ended: datetime | None
    display_name: str | None
    recorded: replies.Labels  # what we and Azure noted on it, such as the key of its plan
    layout: Layout
    outputs: Mapping[str, OutputLocation]
    cluster: str | None  # its name in Azure
    primary_metric: str | None
    experiment_name: str | None = None
    parent: str | None = None
    plan: Plan | None = None  # of a step or a trial, which has no stored plan of its own
    step: str | None = None  # its key in its pipeline
    parameters: Mapping[str, str] = field(default_factory=dict)  # what a trial drew
    attempts: int = 0  # as the run history counts them, if that reported the job
    default_datastore: str | None = None  # a pipeline's own, where Azure says it
    sent_steps: Mapping[str, job_replies.PipelineStep] = field(default_factory=dict)
    # For each of a pipeline's steps, the paths that its outputs were given.
    step_outputs: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def from_job(cls, job: job_replies.Job) -> Self:
        """Describe a job that was submitted by itself."""
        properties, recorded = job.properties, job.properties.recorded
        return cls(
            reply=job,
            name=job.name,
            kind=properties.job_type.lower(),
            status=_status(properties.status),
            created=job.system_data.created_at,
            started=_recorded_time(recorded, "StartTimeUtc"),
            ended=_recorded_time(recorded, "EndTimeUtc"),
            display_name=properties.display_name,
            recorded=recorded,
            layout=_layout(properties.trial, properties),
            outputs={key: OutputLocation(each.uri) for key, each in properties.outputs.items()},
            cluster=_cluster_name(properties.compute_id),
            primary_metric=properties.objective.primary_metric if properties.objective else None,
            experiment_name=properties.experiment_name,
            default_datastore=recorded.get("azureml.defaultDataStoreName"),
            sent_steps=properties.jobs,
            step_outputs={step: _step_paths(properties, step) for step in properties.jobs},
        )

    @classmethod
    def from_run(cls, run: job_replies.HistoryRun, plan: Plan | None) -> Self:
        """Describe a step or a trial, taking from its plan what the run history doesn't say.

        A reused step gets the name of the earlier run that it stands for, which has its files.
        """
        paths: dict[str, str | None] = dict.fromkeys(run.outputs)
        if plan:
            paths = {key: output.path for key, output in plan.job.outputs.items()}
        recorded, nodes = run.recorded, run.compute.instance_count if run.compute else None
        reused_run = recorded.get("azureml.reusedrunid") if _is_reused(recorded) else None
        return cls(
            reply=run,
            name=reused_run or run.run_id,
            kind=plan.kind if plan else "command",
            status=_status(run.status),
            created=run.created_utc or run.start_time_utc or datetime.now(UTC),
            started=_recorded_time(run.properties, "StartTimeUtc") or run.start_time_utc,
            ended=_recorded_time(run.properties, "EndTimeUtc") or run.end_time_utc,
            display_name=run.display_name,
            recorded=recorded,
            layout=plan.job.layout if plan else Layout(nodes or 1),
            outputs={key: OutputLocation(uri, run.outputs.get(key)) for key, uri in paths.items()},
            cluster=_cluster_name(plan.job.compute) if plan else None,
            primary_metric=plan.job.primary_metric if plan else None,
            parent=run.parent_run_id,
            plan=plan,
            attempts=run.current_attempt_id,
        )

    @property
    def has_steps(self) -> bool:
        return self.kind == "pipeline"

    @property
    def has_trials(self) -> bool:
        return self.kind == "sweep"

    @property
    def runs_a_command(self) -> bool:
        """Whether it runs one shell command, unlike a sweep, a pipeline or a Spark job."""
        return self.kind == "command"

    @property
    def has_known_layout(self) -> bool:
        """Whether `layout` can be trusted, which it can't for another tool's step or trial."""
        return bool(self.plan) or not self.parent

    @property
    def reused(self) -> bool:
        """Whether it is a step for which Azure took the outputs of an earlier run."""
        return _is_reused(self.recorded)

    @property
    def versions(self) -> Versions:
        return self.plan.versions if self.plan else recorded_versions(self.recorded)

    @property
    def nodes(self) -> Nodes:
        """The cluster, number, size and priority of the job's nodes, by which it is priced.

        For a sweep they are those of each trial. A pipeline has no nodes of its own, so for one
        this names only the cluster that its steps default to.
        """
        if self.plan:
            job = self.plan.job
            size = job.resources.to_data().get("instance_type")
            queue = job.to_data().get("queue_settings")
            tier = queue.get("job_tier") if isinstance(queue, dict) else None
            return Nodes(self.cluster, job.nodes, str(size) if size else None, _is_spot(tier))
        if isinstance(self.reply, job_replies.HistoryRun):
            count = self.reply.compute.instance_count if self.reply.compute else None
            return Nodes(_cluster_name(self.reply.target), count)
        sent = self.reply.properties
        if self.has_steps:
            default = sent.settings.default_compute if sent.settings else None
            return Nodes(self.cluster or _cluster_name(default))
        resources = _resources(sent.trial, sent)
        size = resources.instance_type if resources else None
        tier = sent.queue_settings.job_tier if sent.queue_settings else None
        return Nodes(self.cluster, self.layout.nodes, size, _is_spot(tier))

    def nodes_of_step(self, key: str | None) -> Nodes:
        """Return what a pipeline, as it was sent, says of the nodes of one of its steps."""
        step = self.sent_steps.get(key or "") or job_replies.PipelineStep.model_validate({})
        resources = step.resources or job_replies.StepResources.model_validate({})
        cluster = _cluster_name(step.compute_id)
        return Nodes(cluster, resources.instance_count, resources.instance_type)

    def source_of(self, key: str) -> tuple[str, str] | None:
        """Return the step that writes one of a pipeline's outputs, and the output's key there."""
        for step, sent in self.sent_steps.items():
            for name, output in sent.outputs.items():
                bound = _PIPELINE_OUTPUT.fullmatch(output.value or "")
                if bound and bound[1] == key:
                    return step, name
        return None


def trial_number(name: str) -> int | None:
    """Return the number in a trial's name, as Azure names them SWEEP_0, SWEEP_1 and so on."""
    match = re.search(r"_(\d+)$", name)
    return int(match[1]) if match else None


def drawn_parameters(trial: job_replies.HistoryRun, sweep: JobDescription) -> dict[str, str]:
    """Return the values that a trial drew, from its sweep's tags or else from its own."""
    for text in (
        sweep.recorded.get(f"_aml_system_{trial.run_id}"),
        trial.tags.get("hyperparameters"),
    ):
        try:
            drawn = json.loads(text or "null")
        except ValueError:
            continue
        if isinstance(drawn, dict):
            return {name: str(value) for name, value in drawn.items()}
    return {}


def _step_paths(pipeline: job_replies.JobProperties, step: str) -> dict[str, str]:
    """Return the paths that a step's outputs were given, directly or as the pipeline's outputs."""
    paths = {}
    for key, output in pipeline.jobs[step].outputs.items():
        bound = _PIPELINE_OUTPUT.fullmatch(output.value or "")
        uri = (
            pipeline.outputs[bound[1]].uri if bound and bound[1] in pipeline.outputs else output.uri
        )
        if uri:
            paths[key] = uri
    return paths


def _status(word: str) -> Status:
    return next((status for status in Status if status == word), Status.UNKNOWN)


def _is_reused(recorded: replies.Labels) -> bool:
    return recorded.get("azureml.isreused") == "true"


def _recorded_time(recorded: replies.Labels, key: str) -> datetime | None:
    """Return a time from a job's free-form properties, which even a completed job may lack."""
    try:
        return replies.in_utc(datetime.fromisoformat(recorded.get(key) or ""))
    except ValueError:
        return None


def _is_spot(tier: object) -> bool:
    return str(tier).lower() == "spot"


def _resources(
    trial: job_replies.JobLayout | None, job: job_replies.JobLayout
) -> job_replies.JobResources | None:
    return (trial.resources if trial else None) or job.resources


def _layout(trial: job_replies.JobLayout | None, job: job_replies.JobLayout) -> Layout:
    """Return the layout of a job, or that of each of its trials if it is a sweep."""
    resources = _resources(trial, job)
    nodes = resources.instance_count if resources else None
    distribution = (trial or job).distribution
    if not distribution:
        return Layout(nodes or 1)
    return Layout(
        nodes=nodes or 1,
        distribution=distribution.distribution_type.lower(),
        process_count_per_instance=distribution.process_count_per_instance or 1,
        worker_count=distribution.worker_count,
        parameter_servers=distribution.parameter_server_count or 0,
    )


def _cluster_name(compute: str | None) -> str | None:
    """Return the name in a cluster's resource id, or in `azureml:NAME`."""
    return compute.removeprefix("azureml:").rpartition("/")[2] if compute else None
