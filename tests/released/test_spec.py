"""The released names of job files and stack configuration work as they did."""

import pytest
from jobs.spec.passed import PassedJob, lift, lift_automl_data
from jobs.spec.script_arguments import ScriptArguments
from pydantic import TypeAdapter

from infra.config.fields import did_you_mean
from jobs.findings import Findings
from jobs.plan.signatures import FOLLOWS_FROM_OTHERS
from jobs.spec.components import take_keys
from jobs.spec.job import AnyCase, AssetType, Count
from jobs.spec.known_keys import conform
from jobs.spec.steps import Flattener, is_registered
from jobs.spec.text import FALSE_SPACES
from jobs.spec.validation import STAND_INS, validate
from jobs.spec.yaml_reader import read_document


@pytest.fixture
def read(project):
    return lambda text: read_document(project.write("job.yml", text), Findings())


def test_an_automl_job_is_lifted_and_put_back(read):
    document = read("{type: automl, task: classification, training_data: {path: azureml:a:1}}")
    lift_automl_data(document)
    document, findings = lift(document), Findings()
    conform(document, findings, "passed")
    job = validate(PassedJob, document, findings)
    assert not list(findings)
    assert job.put_back(job.to_data()) == {
        "type": "automl",
        "task": "classification",
        "training_data": {"path": "azureml:a:1"},
    }


def test_a_flattened_step_names_its_kind(read):
    pipeline = read("jobs: {a: {command: ls}, b: {type: spark}, c: {component: azureml:c:1}}")
    steps, _ = Flattener(Findings()).flatten(pipeline)
    assert [step.kind for step in steps.values()] == ["command", "passed", "passed"]
    assert is_registered(steps["c"].document.get("component"))


def test_a_step_takes_its_components_keys(read):
    step = read("code: a")
    take_keys(step, read("{code: b, command: ls}"))
    assert step.data == {"code": "a", "command": "ls"}


def test_a_scripts_data_is_passed_on():
    arguments = ScriptArguments([])
    arguments.pass_on("inputs", "a", flag="--a", given_by="--data")
    assert arguments.as_command(taken=[]) == (["--a", "${{inputs.a}}"], {})


def test_the_field_types_and_constants_are_where_they_were():
    assert TypeAdapter(Count).validate_python("2") == 2
    assert TypeAdapter(AssetType).validate_python("URI_FILE") == "uri_file"
    assert AnyCase.func(" A") == "a"
    assert "AMLSTACK_INPUT_" in FOLLOWS_FROM_OTHERS
    assert STAND_INS["command"] == "true"
    assert r"\u00a0" in FALSE_SPACES
    assert did_you_mean("sise", ["size"]) == "Did you mean 'size'?"
    assert did_you_mean("x", iter(["size", "name"])) == "Use one of: size, name."
