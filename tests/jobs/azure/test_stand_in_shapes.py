"""The stand-in gives the product no field that neither a recording nor Microsoft's SDK shows."""

import inspect
import json
import re

import pytest
from azure.ai.ml._restclient.model_dataplane import models as model_registry
from azure.ai.ml._restclient.runhistory import models as run_history
from azure.ai.ml.constants._common import SWEEP_JOB_BEST_CHILD_RUN_ID_PROPERTY_NAME

from jobs.azure._service import job_replies, replies
from tests.recordings import MODELS, Exchange, read_recordings
from tests.stand_in.cluster import Cluster

PIPELINE = """
    jobs:
      a:
        command: echo a > ${{outputs.rows}}/a; echo a > ${{outputs.model}}/a
        code: src
        outputs:
          rows: {path: "azureml://datastores/datasets/paths/a"}
          model: {type: custom_model}
        environment: {image: python}
      b: {command: exit 1, environment: {image: python}}
    """
SWEEP = """
    type: sweep
    trial: {command: "echo ${{search_space.x}}", environment: {image: python}}
    sampling_algorithm: grid
    search_space: {x: {type: choice, values: [1]}}
    objective: {goal: minimize, primary_metric: loss}
    limits: {max_total_trials: 1}
    """
# The fields that no recording has, each with the classes of the SDK along its path.
IN_THE_SDK = {
    (job_replies.RunDetails, "start_time_utc"): [run_history.RunDetails],
    (job_replies.RunDetails, "end_time_utc"): [run_history.RunDetails],
    (job_replies.RunDetails, "error.error.message"): [
        run_history.RunDetails,
        run_history.RunHistoryErrorResponse,
        run_history.RootError,
    ],
    (job_replies.ResolvedUris, "values.*.path"): [
        model_registry.BatchModelPathResponseDto,
        None,
        model_registry.ModelPathResponseDto,
    ],
}


def fields_read(value, path=()):
    """Yield the path of each value that a model took from its reply, with * for any key."""
    if isinstance(value, replies.Reply):
        for name in value.model_fields_set:
            yield from fields_read(getattr(value, name), (*path, name))
    elif isinstance(value, dict):
        for item in value.values():
            yield from fields_read(item, (*path, "*"))
    else:
        yield ".".join(path)


def parsed(exchanges):
    """Yield each reply with a known route, or each item of a list, with the route's model."""
    for exchange in exchanges:
        for item in exchange.items if exchange.model else ():
            is_job = exchange.model is job_replies.Job
            reply = job_replies.parse_job(item, "") if is_job else exchange.model(**item)
            yield exchange.model, reply


def all_fields(exchanges):
    return {(model, path) for model, reply in parsed(exchanges) for path in fields_read(reply)}


def all_labels(exchanges):
    """Return the keys of the tags and the properties of all jobs and runs."""
    found = (reply for _, reply in parsed(exchanges))
    jobs = (each.properties if isinstance(each, job_replies.Job) else each for each in found)
    keys = {key for job in jobs for key in getattr(job, "recorded", ())}
    return {re.sub(r"^_aml_system_.*_\d+$", "_aml_system_TRIAL", key) for key in keys}


def as_echoed(exchanges):
    """Return the jobs that were sent, as replies. Microsoft's schema has accepted their fields."""
    added = {"name": "a", "systemData": {"createdAt": "2024-01-01T00:00:00Z"}}
    return [
        each._replace(reply=added | {"properties": each.sent["properties"] | {"status": "Queued"}})
        for each in exchanges
        if each.method == "PUT" and each.model is job_replies.Job
    ]


def listen(service):
    """Return a list to which each of the service's exchanges is added from now on."""
    exchanges, answer = [], service.answer

    def listening(request):
        reply = json.loads(json.dumps(answer(request)))
        sent = json.loads(request.body or "null")
        exchanges.append(Exchange(request.method, request.path, sent, reply))
        return reply

    service.answer = listening
    return exchanges


@pytest.mark.slow
def test_each_field_that_we_read_from_the_stand_in_has_a_source(azure, conformance_dir, tmp_path):
    exchanges = listen(azure.service)
    Cluster(azure.service, tmp_path / "nodes")
    azure.project.write("src/a.py", "1")
    azure.project.write("pipeline.yml", PIPELINE)
    azure.project.write("sweep.yml", SWEEP)
    azure.cli("submit", "pipeline.yml", status=1)
    pipeline = azure.json("submit", "pipeline.yml", status=1)
    azure.service.history.errors[pipeline["name"]] = "A step failed."
    azure.cli("show", pipeline["name"])
    azure.cli("download", pipeline["children"]["a"]["name"], "-p", "step")
    azure.cli("rerun", azure.json("submit", "sweep.yml")["children"]["trial_0"]["name"])
    azure.cli("list")
    assert {each.model for each in exchanges} >= set(MODELS.values())

    recorded = [each for file in read_recordings(conformance_dir).values() for each in file]
    sources = [*recorded, *as_echoed(exchanges)]
    assert all_fields(exchanges) - all_fields(sources) == IN_THE_SDK.keys()
    assert all_labels(exchanges) - all_labels(sources) == {
        SWEEP_JOB_BEST_CHILD_RUN_ID_PROPERTY_NAME
    }


def test_the_sdk_has_the_fields_that_no_recording_has():
    for (_, path), classes in IN_THE_SDK.items():
        for name, owner in zip(path.split("."), classes, strict=True):
            assert name == "*" or f":ivar {name}" in inspect.getdoc(owner), (path, owner)
