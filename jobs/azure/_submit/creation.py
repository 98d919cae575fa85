"""Create a job exactly once, with properties that say what it was made from."""

import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from jobs.azure._service.workspace import Workspace
from jobs.backend import UnreachableError, new_job_name
from jobs.findings import RefusedError, refusal
from jobs.plan.plan import AnyPlan, Plan, Versions

PLAN_PROPERTY, EARLIER_PLAN_PROPERTY = "amlstack.plan", "amlstack.earlier_plan"
# Azure allows 50 properties, and adds some of its own. The stored plan has them all.
_MOST_DATA_PROPERTIES = 20


def create_once(
    workspace: Workspace, plan: AnyPlan, cluster: str | None, properties: Mapping[str, str]
) -> dict[str, Any]:
    """`plan` names only what is in Azure. Returns the job as Azure has it."""
    from jobs.azure._service import sdk  # here, as it takes seconds to import

    name = (plan.job.name or new_job_name(plan.job)).lower()  # as the SDK would make it
    nonce = secrets.token_hex(8)
    data: dict[str, Any] = plan.to_data() | {"name": name}
    data.setdefault("display_name", _display_name(plan, cluster, nonce))
    ours = _describe(plan.versions) | _git_properties(plan) | {"amlstack.submission": nonce}
    carrier = "tags" if plan.kind == "spark" else "properties"  # the SDK drops a Spark job's
    data[carrier] = data.get(carrier, {}) | ours | dict(properties)
    failure: RefusedError | None = None
    made = None
    try:
        made = sdk.create_job(workspace, data)
    except RefusedError as error:
        # Azure may have taken it all the same: the reply was lost, or a retry met the first try.
        failure = error
    try:
        made = made or workspace.job(name)
    except UnreachableError:
        made = failure = None
    if made and recorded_in(made["properties"]).get("amlstack.submission") == nonce:
        return made
    if made:
        raise refusal(name, "Another job took this name. Remove `name` to have one made.")
    raise failure or refusal(
        name,
        "Azure doesn't say, but may have taken the job. Before you submit again, see "
        f"`amlstack show {name}` on this stack.",
    )


def recorded_in(job: Mapping[str, Any] | None) -> dict[str, str]:
    return {**((job or {}).get("tags") or {}), **((job or {}).get("properties") or {})}


def recorded_versions(properties: dict[str, str]) -> Versions:
    prefix = "amlstack.data."
    return Versions(
        code=properties.get("amlstack.code"),
        environment=properties.get("amlstack.environment"),
        data={
            k.removeprefix(prefix): v or None for k, v in properties.items() if k.startswith(prefix)
        },
    )


def _describe(versions: Versions) -> dict[str, str]:
    named = {"code": versions.code, "environment": versions.environment}
    data = list(versions.data.items())[:_MOST_DATA_PROPERTIES]
    return {
        **{f"amlstack.{key}": version for key, version in named.items() if version},
        **{f"amlstack.data.{key}"[:100]: (version or "")[:1000] for key, version in data},
    }


def _git_properties(plan: AnyPlan) -> dict[str, str]:
    """Unless it finds these, the SDK adds the current folder's git state, not the code's."""
    commit = plan.job.tags.get("git.commit") or ""
    return {"mlflow.source.git.commit": commit, "mlflow.source.git.repoURL": ""}


def _display_name(plan: AnyPlan, cluster: str | None, nonce: str) -> str:
    where = f" on {plan.job.nodes} x {cluster}" if cluster and isinstance(plan, Plan) else ""
    what = (plan.job.experiment_name or "job")[:100]
    return f"{what}{where}, {datetime.now(UTC):%b %d %H:%M} UTC ({nonce[:4]})"
