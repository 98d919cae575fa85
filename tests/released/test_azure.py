"""The released names of `jobs.azure` take and return what they did."""

import dataclasses
import json
from pathlib import Path

import pytest
from jobs.azure.failures import build_log, first_failure
from jobs.azure.family import Family
from jobs.azure.launchers import find_launcher
from jobs.azure.lookahead import look_ahead
from jobs.azure.pinning import questions
from jobs.azure.plans import Plans, StoredPlan
from jobs.azure.preflight import MAX_CONTEXT_FILES, Target, compute_name, find_target
from jobs.azure.runs import AzureJob
from jobs.azure.staging import Staging
from jobs.azure.submission import create_once, recorded_in
from jobs.azure.uploads import Uploader

from jobs.azure.backend import AzureBackend
from jobs.findings import Findings
from jobs.plan.planner import draft_plan
from jobs.plan.references import Reference
from jobs.progress import Progress
from jobs.spec.load import Request
from jobs.stacks.outputs import read_stack

JOB = """
    command: ls
    outputs: {model: }
    resources: {instance_count: 2}
    distribution: {type: pytorch}
    """


@pytest.fixture
def backend(azure):
    azure.project.job(JOB)
    return AzureBackend(read_stack(None, Path("dev.json")), azure.project.home, Progress())


def add_step(azure, job):
    step = {"runId": "step", "parentRunId": job["name"], "status": "Running"}
    step |= {"displayName": "a", "createdUtc": job["systemData"]["createdAt"]}
    azure.service.history.children["step"] = step
    return step


def test_a_workspace_returns_azures_json(azure, backend):
    workspace, job = backend.workspace, azure.submit()
    name, step = job["name"], add_step(azure, job)
    azure.service.jobs["odd"] = odd = {"name": "odd", "properties": {"status": "New"}}
    azure.service.computes["t4-nc81e7a"]["currentNodeCount"] = 2
    azure.service.history.errors[name] = "bad"
    environment = Reference("amlstack", job["properties"]["environmentId"].rpartition("/")[2])

    assert workspace.properties["discoveryUrl"].endswith("/discovery")
    assert (workspace.job(name), workspace.job("odd"), workspace.job("gone")) == (job, odd, None)
    assert list(workspace.jobs()) == [odd, job]
    assert workspace.environment(environment)["image"] == "python"
    assert workspace.datastore("datasets")["datastoreType"] == "AzureBlob"
    assert (workspace.environment(Reference("a", "1")), workspace.datastore("a")) == (None, None)
    assert workspace.cluster_state("t4-nc81e7a")["currentNodeCount"] == 2
    assert workspace.history_run("step").items() >= step.items()
    assert workspace.history_run("") is None
    assert list(workspace.child_runs(name)) == [workspace.history_run("step")]
    assert workspace.run_details(name)["error"] == {"error": {"message": "bad"}}
    assert (workspace.cluster_state("gone"), workspace.run_details("gone")) == ({}, {})


def test_create_once_returns_the_jobs_json_from_which_an_azure_job_is_made(azure, backend):
    workspace = backend.workspace
    plan = Uploader(workspace, Progress()).upload(azure.project.plan("compute=azureml:t4-nc81e7a"))
    made = create_once(workspace, plan, "t4", {"mine": "1"})
    assert made == azure.service.jobs[made["name"]]
    assert (recorded_in(made["properties"])["mine"], recorded_in(None)) == ("1", {})

    job = AzureJob(workspace, made)
    assert (job.name, job.kind, job.nodes, job.status) == (made["name"], "command", 2, "Starting")
    assert (job.properties, job.recorded["mine"]) == (made["properties"], "1")
    assert (job.parent, job.plan, job.reused) == (None, None, False)
    assert (job.summary("dev").versions, job.output_names) == (plan.versions, ["model"])

    azure.service.alter_replies("/jobs/", lambda reply: reply | {"systemData": None})
    assert create_once(workspace, plan, None, {})["systemData"] is None


def test_an_azure_job_is_made_from_json_that_lacks_fields(azure, backend):
    job = AzureJob(backend.workspace, {"name": "a", "properties": {}})
    assert (job.kind, job.nodes, job.summary("dev").status) == ("command", 1, "Unknown")

    flags = {"azureml.isreused": "true", "azureml.reusedrunid": "earlier"}
    run = {"runId": "step", "parentRunId": "a", "properties": flags}
    step = AzureJob.from_history(backend.workspace, run, plan := azure.project.plan())
    assert (step.name, step.parent, step.reused, step.plan) == ("earlier", "a", True, plan)
    assert step.properties["resources"] == {"instanceCount": 2}


def test_a_family_returns_azure_jobs(azure, backend):
    azure.project.write("job.yml", "jobs: {a: {command: ls, environment: {image: python}}}")
    made = azure.submit()
    add_step(azure, made)
    family = Family(backend.workspace, "dev")
    job = family.job(made["name"])
    step = family.steps_of(job)["a"]
    assert isinstance(job, AzureJob)
    assert (job.kind, job.properties) == ("pipeline", made["properties"])
    assert (step.parent, step.plan) == (job.name, family.plan_of(job).steps["a"])
    assert family.describe(job, detailed=True).children["a"].status == "Running"


def test_first_failure_takes_the_ranks_on_each_node(azure, backend):
    uri = "azureml://datastores/datasets/paths/job"
    azure.storage.put(f"{uri}/user_logs/std_log_process_5.txt", b"Traceback")
    artifacts = backend.workspace.folder(uri)
    failure = first_failure(artifacts, said="", ranks_per_node=2)
    assert (failure.rank, failure.node, build_log(artifacts)) == (5, 2, None)


def test_a_stored_plan_has_the_empty_key_for_a_job_that_is_no_step(azure, backend):
    key = azure.submit()["properties"]["properties"]["amlstack.plan"]
    uri = f"azureml://datastores/workspaceblobstore/paths/amlstack/plans/{key}.json"
    assert json.loads(azure.storage.files(uri)[""])["clusters"] == {"": "t4"}
    stored = Plans(backend.workspace).read(key)
    assert (stored.clusters, stored.key) == ({"": "t4"}, key)
    assert stored == StoredPlan(stored.plan, {"": "t4"})
    assert stored == StoredPlan(stored.plan, clusters={"": "t4"})
    assert dataclasses.replace(stored, clusters={"": "cpu"}).clusters == {"": "cpu"}


def test_lookups_are_still_called_questions(azure, backend):
    workspace, findings = backend.workspace, Findings()
    draft = draft_plan(Request("job.yml", ["inputs.d.path=azureml:imagenette:1"]), findings)
    ((_, asset),) = backend.assets.used_by(draft.job)
    asked = [
        *questions([draft], workspace),
        *Uploader(workspace, Progress()).questions([azure.project.plan()]),
        *Staging(workspace, asset, thorough=False).questions(),
    ]
    look_ahead(questions=asked)
    for route in ("/data/imagenette/", "/environments/amlstack/", "/.manifests/"):
        assert azure.requests(route)


def test_the_preflights_names_are_found_in_their_old_modules(azure, backend):
    job, outputs = azure.project.plan().job, backend.workspace.outputs
    assert find_target(job, outputs) == Target(compute_name(job, outputs), outputs.clusters["t4"])
    assert (MAX_CONTEXT_FILES, find_launcher("torchrun a.py").nodes) == (100, 1)
