"""Create a job exactly once, with a record from which it can be repeated."""

import json
import secrets
from datetime import UTC, datetime
from typing import Any

from jobs.azure.workspace import OUR_FILES, Workspace
from jobs.backend import UnreachableError, new_job_name
from jobs.findings import RefusedError, refusal
from jobs.plan.plan import Plan, Versions
from jobs.plan.snapshots import version_of
from jobs.spec.job import Job

FORMAT_VERSION = 1
_PLANS = f"{OUR_FILES}/plans"
# Azure allows 50 properties, and adds some of its own. The stored plan has them all.
_MOST_DATA_PROPERTIES = 20


def create_once(
    workspace: Workspace, plan: Plan, cluster: str | None, output_paths: dict[str, str]
) -> dict[str, Any]:
    """`plan` names only what is in Azure. Returns the job as Azure has it.

    `output_paths` are left out of the stored plan, so that a rerun never resumes by accident.
    """
    from jobs.azure import sdk  # seconds to import, which a job that is only read is spared

    name = (plan.job.name or new_job_name(plan.job)).lower()  # as the SDK would make it
    nonce = secrets.token_hex(8)
    data: dict[str, Any] = plan.to_data() | {"name": name}
    for key, path in output_paths.items():
        data["outputs"][key] = plan.job.outputs[key].replace(path=path).to_data()
    data.setdefault("display_name", _display_name(plan.job, cluster, nonce))
    data["properties"] = (
        data.get("properties", {})
        | _describe(plan)
        | {
            "amlstack.plan": _store(workspace, plan, cluster),
            "amlstack.submission": nonce,
        }
    )
    failure: RefusedError | None = None
    try:
        sdk.create_job(workspace, data)
    except RefusedError as error:
        # Azure may have taken it all the same: the reply was lost, or a retry met the first try.
        failure = error
    try:
        made = workspace.job(name)
    except UnreachableError:
        made = failure = None
    if made and (made["properties"].get("properties") or {}).get("amlstack.submission") == nonce:
        return made
    if made:
        raise refusal(name, "Another job took this name. Remove `name` to have one made.")
    raise failure or refusal(
        name,
        "Azure doesn't say, but may have taken the job. Before you submit again, see "
        f"`amlstack show {name}` on this stack.",
    )


def stored_plan(workspace: Workspace, name: str, made: dict[str, Any]) -> tuple[Plan, str | None]:
    """The plan that a job was made from, and its cluster's logical name."""
    key = (made.get("properties") or {}).get("amlstack.plan")
    if not key or not (data := workspace.folder(_PLANS).read(f"{key}.json")):
        raise refusal(name, "amlstack has no plan of this job. Submit its file instead.")
    stored = json.loads(data)
    if stored["format_version"] > FORMAT_VERSION:
        raise refusal(name, "A later release submitted it. Upgrade amlstack.")
    plan = Plan(job=Job.model_validate(stored["job"]), versions=stored["versions"])
    return plan, stored["cluster"]


def recorded_versions(properties: dict[str, str]) -> Versions:
    prefix = "amlstack.data."
    return Versions(
        code=properties.get("amlstack.code"),
        environment=properties.get("amlstack.environment"),
        data={
            k.removeprefix(prefix): v or None for k, v in properties.items() if k.startswith(prefix)
        },
    )


def _store(workspace: Workspace, plan: Plan, cluster: str | None) -> str:
    stored = {
        "format_version": FORMAT_VERSION,
        "job": plan.job.replace(name=None).to_data(),
        "versions": plan.versions.model_dump(),
        "cluster": cluster,
    }
    key, plans = version_of(stored), workspace.folder(_PLANS)
    if plans.read(f"{key}.json") is None:
        plans.write(f"{key}.json", json.dumps(stored).encode())
    return key


def _describe(plan: Plan) -> dict[str, str]:
    versions, tags = plan.versions, plan.job.tags
    named = {"code": versions.code, "environment": versions.environment}
    data = list(versions.data.items())[:_MOST_DATA_PROPERTIES]
    return {
        **{f"amlstack.{key}": version for key, version in named.items() if version},
        **{f"amlstack.data.{key}"[:100]: (version or "")[:1000] for key, version in data},
        # Unless it finds these, the SDK adds the current folder's git state, not the code's.
        "mlflow.source.git.commit": tags.get("git.commit") or "",
        "mlflow.source.git.repoURL": "",
    }


def _display_name(job: Job, cluster: str | None, nonce: str) -> str:
    where = f" on {job.nodes} x {cluster}" if cluster else ""
    what = (job.experiment_name or "job")[:100]
    return f"{what}{where}, {datetime.now(UTC):%b %d %H:%M} UTC ({nonce[:4]})"
