"""Create a job exactly once, with properties that say what it was made from."""

import re
import secrets
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from jobs.azure._service import job_replies, replies
from jobs.azure._service.workspace import Workspace
from jobs.azure._submit.labels import with_labels
from jobs.backend import UnconfirmedCreationError, UnreachableError, new_job_name
from jobs.findings import Finding, Level, RefusedError, refusal
from jobs.plan.counts import with_explicit_counts
from jobs.plan.plan import AnyPlan

PLAN_PROPERTY, EARLIER_PLAN_PROPERTY = "amlstack.plan", "amlstack.earlier_plan"
_SUBMISSION_PROPERTY = "amlstack.submission"  # a random value, by which we know our own job


class UnreadableNewJobError(RefusedError):
    """Azure has accepted the job, which will run, but what it says about it can't be read."""

    def __init__(self, name: str, cause: RefusedError) -> None:
        message = f"Azure has taken the job, so don't submit it again. {cause.findings[0].message}"
        super().__init__([Finding(Level.ERROR, name, message)])
        self.name = name


def create_job_once(
    workspace: Workspace,
    plan: AnyPlan,
    cluster: str | None,
    properties: Mapping[str, str],
    before_sending: Callable[[str], object] = lambda name: None,
) -> job_replies.Job:
    """Create the job, and return it as Azure has it. A lost reply never leads to a second job.

    The plan must name only what is in Azure. `cluster` is the logical name, for the display name.
    `before_sending` is given the job's name just before the request leaves. Raises
    UnconfirmedCreationError if it stays open whether Azure has the job.
    """
    from jobs.azure._service import sdk  # It takes seconds to import.

    name = (plan.job.name or new_job_name(plan.job)).lower()  # The SDK would lower it too.
    submission = secrets.token_hex(8)
    data: dict[str, Any] = with_explicit_counts(plan).to_data() | {"name": name}
    data.setdefault("display_name", _display_name(plan, cluster, submission))
    data = with_labels(data, plan, {_SUBMISSION_PROPERTY: submission, **properties})
    tries = sdk.CreationTries(name, lambda: before_sending(name))
    reply, causes, is_outage = None, [], False
    try:
        reply = sdk.create_job(workspace, data, tries)
    except RefusedError as failure:
        if not tries.sent:
            raise
        causes, is_outage = failure.findings, isinstance(failure, UnreachableError)
    job = _look_for(workspace, name) if reply is None else _read_accepted(workspace, name, reply)
    if job:
        its_submission = job.properties.recorded.get(_SUBMISSION_PROPERTY)
        if its_submission and its_submission != submission:
            raise refusal(
                name,
                "Another job took this name. Change `name`, or leave it out to get a generated "
                "one.",
            )
        if its_submission or not plan.job.name:  # Nobody else has a name that we made up.
            return job
    if causes and not tries.may_have_worked:
        raise (UnreachableError if is_outage else RefusedError)([*causes, *_remedies(causes)])
    # Not finding the job proves nothing, as a request that timed out may still be carried out.
    message = (
        "Azure didn't confirm the request, but may have taken the job. Look for it before you "
        "submit again."
    )
    raise UnconfirmedCreationError([Finding(Level.ERROR, name, message), *causes])


def _read_accepted(workspace: Workspace, name: str, reply: dict[str, Any]) -> job_replies.Job:
    """Return a job that Azure has accepted, and ask for it again if its reply can't be read."""
    try:
        return replies.parse(job_replies.Job, reply, "read the new job")
    except replies.UnreadableReplyError as unreadable:
        found = _look_for(workspace, name)
        if found:
            return found
        raise UnreadableNewJobError(name, unreadable) from None


def _look_for(workspace: Workspace, name: str) -> job_replies.Job | None:
    """Return the job of this name, or None if Azure has none or doesn't say."""
    try:
        found = workspace.find_job(name)
    except RefusedError:
        return None
    return found if isinstance(found, job_replies.Job) else None


def _remedies(causes: list[Finding]) -> list[Finding]:
    """Return a remedy if Azure refused a bandit's slack, which its schema types as an integer."""
    if not any(re.search("(?i)slack_?(factor|amount)", cause.message) for cause in causes):
        return []
    remedy = "If Azure refuses a fractional slack, use median_stopping or truncation_selection."
    return [Finding(Level.NOTE, "early_termination", remedy)]


def _display_name(plan: AnyPlan, cluster: str | None, submission: str) -> str:
    """Return a name such as "mnist on 2 x t4, Jan 05 10:39 UTC (3fa1)"."""
    single = plan.all_jobs.get(None)
    where = f" on {single.job.nodes} x {cluster}" if single and cluster else ""
    what = (plan.job.experiment_name or "job")[:100]
    return f"{what}{where}, {datetime.now(UTC):%b %d %H:%M} UTC ({submission[:4]})"
