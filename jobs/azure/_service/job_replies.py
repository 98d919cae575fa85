"""Models of Azure's replies about jobs, runs and metrics. They follow the rules in `replies`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from jobs.azure._service.replies import ErrorReport, Labels, Reply, Resource, Time, parse

_NullAsEmpty = BeforeValidator(lambda value: {} if value is None else value)
# The schema allows anything as a pipeline's step, and an odd one mustn't hide the pipeline.
OtherAsEmpty = BeforeValidator(lambda value: value if isinstance(value, dict) else {})
_Text = Annotated[str | None, BeforeValidator(lambda v: v if isinstance(v, str) else None)]
_Count = Annotated[int | None, BeforeValidator(lambda v: v if isinstance(v, int) else None)]


# Jobs, as Resource Manager has them.


class SystemData(Reply):
    created_at: Time


class JobResources(Reply):
    instance_count: int | None = None  # a Spark job has none
    instance_type: _Text = None


class QueueSettings(Reply):
    job_tier: _Text = None


class JobDistribution(Reply):
    distribution_type: str
    process_count_per_instance: int | None = None
    worker_count: int | None = None
    parameter_server_count: int | None = None


class JobOutput(Reply):
    uri: str | None = None  # None where Azure chooses the path


class Objective(Reply):
    primary_metric: str


class JobLayout(Reply):
    """The nodes and the processes of a job, or of each of a sweep's trials."""

    resources: JobResources | None = None
    distribution: JobDistribution | None = None


class StepOutput(Reply):
    """A step's output as it was sent, with its own path or bound to one of the pipeline's."""

    uri: str | None = None
    value: str | None = None


class StepObjective(Reply):
    primary_metric: _Text = Field(None, alias="primary_metric")


class StepResources(Reply):
    instance_count: _Count = Field(None, alias="instance_count")  # It may be an expression.
    instance_type: _Text = Field(None, alias="instance_type")


class PipelineSettings(Reply):
    default_compute: _Text = Field(None, alias="default_compute")


class PipelineStep(Reply):
    """A step as it was sent, which is with the keys of a job file."""

    type: _Text = None
    display_name: _Text = Field(None, alias="display_name")
    compute_id: _Text = None
    resources: Annotated[StepResources | None, OtherAsEmpty] = None
    objective: Annotated[StepObjective | None, OtherAsEmpty] = None
    outputs: dict[str, Annotated[StepOutput, OtherAsEmpty]] = {}


class JobProperties(JobLayout):
    job_type: str
    status: str
    display_name: str | None = None
    experiment_name: str | None = None
    compute_id: str | None = None
    queue_settings: QueueSettings | None = None
    settings: Annotated[PipelineSettings | None, OtherAsEmpty] = None
    tags: Labels = {}
    properties: Labels = {}
    trial: JobLayout | None = None
    jobs: dict[str, Annotated[PipelineStep, OtherAsEmpty]] = {}
    outputs: dict[str, Annotated[JobOutput, _NullAsEmpty]] = {}
    objective: Objective | None = None

    @property
    def recorded(self) -> Labels:
        """The tags and the properties together, as a Spark job has ours among its tags."""
        return self.tags | self.properties


class Job(Resource):
    """A job that was submitted by itself, rather than as a step or a trial."""

    properties: JobProperties
    system_data: SystemData


class ChildJob(Resource):
    """A step or a trial, which Resource Manager only names. The run history has the rest."""


def parse_job(data: Any, doing: str) -> Job | ChildJob:
    """Return a job's JSON as a model. A step or a trial is known by having no properties."""
    if isinstance(data, dict) and not data.get("properties"):
        return parse(ChildJob, data, doing)
    return parse(Job, data, doing)


# The run history.


class OutputAsset(Reply):
    """The asset as which Azure registered an output of a run."""

    asset_id: str | None = None
    type: str | None = None


class RunCompute(Reply):
    instance_count: int | None = None


class HistoryRun(Reply):
    """A job, a step or a trial, as the run history has it."""

    run_id: str
    status: str
    created_utc: Time | None = None  # The recordings have it for steps, but have no trial.
    start_time_utc: Time | None = None
    end_time_utc: Time | None = None
    parent_run_id: str | None = None
    display_name: str | None = None
    tags: Labels = {}
    properties: Labels = {}
    outputs: dict[str, OutputAsset] = {}  # It is null in all the recordings. See `RunData`.
    current_attempt_id: int = 0
    target: _Text = None  # the name of its compute
    compute: RunCompute | None = None

    @property
    def recorded(self) -> Labels:
        """The tags and the properties together."""
        return self.tags | self.properties


class RunMetadata(Reply):
    outputs: dict[str, Annotated[OutputAsset, _NullAsEmpty]] = {}


class OutputUri(Reply):
    path: str | None = None


class OutputTarget(Reply):
    uri: OutputUri | None = None


class OutputData(Reply):
    output_location: OutputTarget | None = None


class RunDefinition(Reply):
    output_data: dict[str, Annotated[OutputData, _NullAsEmpty]] = {}


class RunData(Reply):
    """What the route `rundata` has of a run. No other route reports a step's outputs."""

    run_metadata: RunMetadata | None = None
    run_definition: RunDefinition | None = None

    @property
    def assets(self) -> dict[str, OutputAsset]:
        """The asset of each output that Azure has registered."""
        return self.run_metadata.outputs if self.run_metadata else {}

    @property
    def paths(self) -> dict[str, str]:
        """The path that each output was given, which may still have `${{name}}` in it."""
        data = self.run_definition.output_data if self.run_definition else {}
        uris = {key: each.output_location.uri for key, each in data.items() if each.output_location}
        return {key: uri.path for key, uri in uris.items() if uri and uri.path}


class RunDetails(Reply):
    start_time_utc: Time | None = None
    end_time_utc: Time | None = None
    error: ErrorReport | None = None


class ResolvedUri(Reply):
    uri: str | None = None  # of data
    path: str | None = None  # of a model


class ResolvedUris(Reply):
    """The locations of assets, by their ids."""

    values: dict[str, Annotated[ResolvedUri, _NullAsEmpty]]


# MLflow, whose JSON is protobuf's: a zero or an empty list may be left out, and a number be text.


class LatestMetric(Reply):
    key: str
    value: float = 0.0


class MlflowRunData(Reply):
    metrics: list[LatestMetric] = []


class MlflowRun(Reply):
    data: MlflowRunData | None = None


class MlflowRunReply(Reply):
    run: MlflowRun


class LoggedValue(Reply):
    step: int = 0
    timestamp: int = 0
    value: float = 0.0


class MetricHistoryPage(Reply):
    metrics: list[LoggedValue] = []
    next_page_token: str | None = Field(None, alias="next_page_token")
