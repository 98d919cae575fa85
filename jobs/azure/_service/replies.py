"""Models of Azure's replies, which are parsed once, where they arrive.

A model has only the fields that we use, and other keys are ignored. A field is required only if
Microsoft's recordings, schemas or protocols show that it is always there, since a field that is
wrongly required would stop a command that could work. Azure writes an absent field as null or
leaves it out, so the two mean the same here.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from jobs.findings import Finding, Level, RefusedError

_MOST_FIELDS_NAMED = 3

T = TypeVar("T")
R = TypeVar("R", bound="Reply")


class UnreadableReplyError(RefusedError):
    """Azure answered, but not in the shape that we know."""


class Reply(BaseModel):
    """A reply, or a part of one."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        defer_build=True,  # a command uses only a few of the models
    )
    _received: dict[str, Any] = PrivateAttr()

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data

    @property
    def received(self) -> dict[str, Any]:
        """The JSON that `parse` was given, for passing on whole."""
        return self._received


def parse(model: type[R], data: Any, doing: str) -> R:
    """Return a reply's JSON as a model. `doing` completes "Couldn't ...".

    The error names the fields at fault but never their values, as one may be a signed URL.
    """
    try:
        reply = model.model_validate(data)
    except ValidationError as error:
        faults = [_describe_fault(each["type"], each["loc"]) for each in error.errors()]
        raise unreadable(doing, " and ".join(faults[:_MOST_FIELDS_NAMED])) from None
    reply._received = data
    return reply


def require(value: T | None, field: str, doing: str) -> T:
    """Return the value of an optional field, at the point where we can't do without it."""
    if value is None:
        raise unreadable(doing, f"has no {field}")
    return value


def unreadable(doing: str, fault: str) -> UnreadableReplyError:
    """Return the error for a reply that doesn't fit. `fault` completes "Azure's reply ..."."""
    message = (
        f"Couldn't {doing}: Azure's reply {fault}. Upgrade amlstack, and report this if it "
        "persists."
    )
    return UnreadableReplyError([Finding(Level.ERROR, "", message)])


def in_utc(time: datetime) -> datetime:
    """Return the time with a zone. Where Azure names none, it means UTC."""
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _describe_fault(kind: str, location: Iterable[int | str]) -> str:
    # The keys of a mapping come from the reply, so anything like a URL's query is cut off.
    field = ".".join(str(key).partition("?")[0][:100] for key in location)
    if not field:
        return "isn't a JSON object"
    return f"has no {field}" if kind == "missing" else f"has an unexpected value for {field}"


Time = Annotated[datetime, AfterValidator(in_utc)]
Labels = dict[str, str | None]  # tags, or the free-form properties of a job or a run


class Page(Reply):
    """One page of a list. Its items are parsed one by one, so that an odd one can be skipped."""

    value: list[Any] = []
    next_link: str | None = None


class Resource(Reply):
    """Anything in Resource Manager. The name of an asset's version is the version."""

    name: str


# The workspace, and what is registered in it.


class WorkspaceProperties(Reply):
    discovery_url: str
    ml_flow_tracking_uri: str | None = None
    image_build_compute: str | None = None


class WorkspaceResource(Reply):
    properties: WorkspaceProperties


class Discovery(Reply):
    """The addresses of the workspace's services outside Resource Manager."""

    api: str


class RegistryDiscovery(Reply):
    """The location of an Azure ML registry, such as the one with the curated environments."""

    primary_region_resource_provider_uri: str
    subscription_id: str
    resource_group: str


class DatastoreCredentials(Reply):
    credentials_type: str = "None"


class DatastoreProperties(Reply):
    datastore_type: str
    credentials: DatastoreCredentials | None = None
    # Each type has only some of these.
    account_name: str | None = None
    container_name: str | None = None
    filesystem: str | None = None

    @property
    def has_blobs(self) -> bool:
        """Whether its account answers on the blob endpoint, as one of ADLS Gen2 does too."""
        return self.datastore_type in ("AzureBlob", "AzureDataLakeGen2")

    @property
    def has_secrets(self) -> bool:
        """Whether it has credentials of its own, so that its users may have no role on storage."""
        return self._credentials_type != "none"

    @property
    def has_key(self) -> bool:
        """Whether its credentials are the account's key or a SAS."""
        return self._credentials_type in ("accountkey", "sas")

    @property
    def _credentials_type(self) -> str:
        return self.credentials.credentials_type.lower() if self.credentials else "none"


class Datastore(Reply):
    properties: DatastoreProperties


class ListedDatastore(Datastore):
    name: str


class DatastoreSecrets(Reply):
    """What opens a datastore. A service principal's secret is never read."""

    sas_token: str | None = Field(None, repr=False)
    key: str | None = Field(None, repr=False)


class BuildContext(Reply):
    context_uri: str


class EnvironmentProperties(Reply):
    image: str | None = None
    build: BuildContext | None = None


class EnvironmentVersion(Reply):
    properties: EnvironmentProperties


class CodeProperties(Reply):
    code_uri: str


class CodeVersion(Reply):
    properties: CodeProperties


class UploadCredential(Reply):
    sas_uri: str = Field(repr=False)


class UploadTarget(Reply):
    blob_uri: str  # the container, spelt as the SDK registers it
    credential: UploadCredential


class PendingUpload(Reply):
    """The container to which a new version of code is to be uploaded."""

    blob_reference_for_consumption: UploadTarget


# Errors, of runs and of clusters.


class ErrorBody(Reply):
    message: str | None = None


class ErrorReport(Reply):
    """An error that Azure reports about a run or a cluster."""

    error: ErrorBody | None = None

    @property
    def message(self) -> str | None:
        return self.error.message if self.error else None


# Clusters and quota.


class NodeStateCounts(Reply):
    running_node_count: int = 0
    preempted_node_count: int = 0


class ClusterState(Reply):
    """What a cluster is doing. Other types of compute have none of these fields."""

    allocation_state: str | None = None
    current_node_count: int = 0
    target_node_count: int = 0
    node_state_counts: NodeStateCounts | None = None
    errors: list[ErrorReport] = []


class ComputeProperties(Reply):
    properties: ClusterState | None = None


class Compute(Reply):
    properties: ComputeProperties


class UsageName(Reply):
    value: str


class Usage(Reply):
    """One row of a region's quota."""

    name: UsageName
    limit: int  # -1 for none
    current_value: int
    type: str = ""
    id: str = ""


# The subscription, and the container registry.


class Provider(Reply):
    namespace: str
    registration_state: str


class Permission(Reply):
    """The patterns of the actions that one of the user's roles allows, and their exceptions."""

    actions: list[str] = []
    not_actions: list[str] = []


class RegistryToken(Reply):
    refresh_token: str = Field(alias="refresh_token", repr=False)
