"""Create a job exactly once, with properties that say what it was made from."""

import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from jobs.azure._service import replies
from jobs.azure._service.workspace import Workspace
from jobs.backend import UnreachableError, new_job_name
from jobs.findings import Finding, Level, RefusedError, refusal
from jobs.plan.plan import AnyPlan, Versions

PLAN_PROPERTY, EARLIER_PLAN_PROPERTY = "amlstack.plan", "amlstack.earlier_plan"
_SUBMISSION_PROPERTY = "amlstack.submission"  # a random value, by which we know our own job
_DATA_PREFIX = "amlstack.data."
# Azure allows 50 properties, and adds some of its own. The stored plan has all the versions.
_MOST_DATA_PROPERTIES = 20
# The SDK drops the properties of these types of job, so ours go among their tags.
_TYPES_WITHOUT_PROPERTIES = ("spark",)


class UnreadableNewJobError(RefusedError):
    """Azure has accepted the job, which will run, but what it says about it can't be read."""

    def __init__(self, name: str, cause: RefusedError) -> None:
        message = f"Azure has taken the job, so don't submit it again. {cause.findings[0].message}"
        super().__init__([Finding(Level.ERROR, name, message)])
        self.name = name


def create_job_once(
    workspace: Workspace, plan: AnyPlan, cluster: str | None, properties: Mapping[str, str]
) -> replies.Job:
    """Create the job, and return it as Azure has it. A lost reply never leads to a second job.

    The plan must name only what is in Azure. `cluster` is the logical name, for the display name.
    """
    from jobs.azure._service import sdk  # It takes seconds to import.

    name = (plan.job.name or new_job_name(plan.job)).lower()  # The SDK would lower it too.
    submission = secrets.token_hex(8)
    data: dict[str, Any] = plan.to_data() | {"name": name}
    data.setdefault("display_name", _display_name(plan, cluster, submission))
    ours = _version_properties(plan.versions) | _git_properties(plan)
    section = "tags" if plan.kind in _TYPES_WITHOUT_PROPERTIES else "properties"
    data[section] = {
        **data.get(section, {}),
        **ours,
        _SUBMISSION_PROPERTY: submission,
        **properties,
    }
    try:
        reply = sdk.create_job(workspace, data)
    except RefusedError as failure:
        job = _find_unconfirmed(workspace, name, failure)
    else:
        if reply is None:
            job = _find_unconfirmed(workspace, name, _may_have_been_taken(name))
        else:
            job = _read_accepted(workspace, name, reply)
    if job.properties.recorded.get(_SUBMISSION_PROPERTY) != submission:
        raise refusal(name, "Another job took this name. Remove `name` to have one made.")
    return job


def recorded_versions(properties: Mapping[str, str | None]) -> Versions:
    """Return the versions that a job's properties record."""
    return Versions(
        code=properties.get("amlstack.code"),
        environment=properties.get("amlstack.environment"),
        data={
            key.removeprefix(_DATA_PREFIX): version or None
            for key, version in properties.items()
            if key.startswith(_DATA_PREFIX)
        },
    )


def _read_accepted(workspace: Workspace, name: str, reply: dict[str, Any]) -> replies.Job:
    """Return a job that Azure has accepted, and ask for it again if its reply can't be read."""
    try:
        return replies.parse(replies.Job, reply, "read the new job")
    except replies.UnreadableReplyError as unreadable:
        try:
            found = workspace.find_job(name)
        except RefusedError:
            found = None
        if isinstance(found, replies.Job):
            return found
        raise UnreadableNewJobError(name, unreadable) from None


def _find_unconfirmed(workspace: Workspace, name: str, failure: RefusedError) -> replies.Job:
    """Return the job although its creation wasn't confirmed, or raise `failure` if there is none.

    Azure may have taken it all the same: the reply was lost, or a retry met the first try's job.
    """
    try:
        found = workspace.find_job(name)
    except (UnreachableError, replies.UnreadableReplyError):
        raise _may_have_been_taken(name) from None
    if isinstance(found, replies.Job):
        return found
    raise _may_have_been_taken(name) if found else failure


def _may_have_been_taken(name: str) -> RefusedError:
    return refusal(
        name,
        "Azure doesn't say, but may have taken the job. Before you submit again, see "
        f"`amlstack show {name}` on this stack.",
    )


def _version_properties(versions: Versions) -> dict[str, str]:
    """Return the versions as a job's properties, cut to Azure's limits."""
    named = {"code": versions.code, "environment": versions.environment}
    data = list(versions.data.items())[:_MOST_DATA_PROPERTIES]
    return {
        **{f"amlstack.{key}": version for key, version in named.items() if version},
        **{f"{_DATA_PREFIX}{key}"[:100]: (version or "")[:1000] for key, version in data},
    }


def _git_properties(plan: AnyPlan) -> dict[str, str]:
    """Return the code's git state. Without it, the SDK would add that of the current folder."""
    commit = plan.job.tags.get("git.commit") or ""
    return {"mlflow.source.git.commit": commit, "mlflow.source.git.repoURL": ""}


def _display_name(plan: AnyPlan, cluster: str | None, submission: str) -> str:
    """Return a name such as "mnist on 2 x t4, Jan 05 10:39 UTC (3fa1)"."""
    single = plan.all_jobs.get(None)
    where = f" on {single.job.nodes} x {cluster}" if single and cluster else ""
    what = (plan.job.experiment_name or "job")[:100]
    return f"{what}{where}, {datetime.now(UTC):%b %d %H:%M} UTC ({submission[:4]})"
