"""Which jobs get the monitor on Azure, and what `--monitor` and `--max-idle` make of a job."""

from pathlib import Path

import pytest

import amlstack
from jobs.spec._monitor import START_SCRIPT, start_code

PIPELINE = """
type: pipeline
jobs:
  first: {command: echo 1, environment: {image: python}}
  second: {command: echo 2, environment: {image: python}}
"""


@pytest.fixture
def on_azure(project, conformance_dir):
    project.write("src/train.py", "print(1)")
    project.job("command: python train.py\ncode: src\ncompute: cpu")
    return amlstack.Client(stack_outputs=conformance_dir / "stack-outputs.json")


def has_monitor(job):
    return job["command"].startswith(start_code()), Path(job["code"], START_SCRIPT).is_file()


def test_a_job_file_is_sent_as_it_is_unless_it_asks_for_the_monitor(on_azure):
    assert has_monitor(on_azure.plan("job.yml").job) == (False, False)
    assert has_monitor(on_azure.plan("job.yml", monitor=True).job) == (True, True)
    job = on_azure.plan("job.yml", max_idle=600).job
    assert has_monitor(job) == (True, True)
    assert job["environment_variables"]["AMLSTACK_MAX_IDLE"] == "600"
    by_variable = on_azure.plan("job.yml", variables={"AMLSTACK_MAX_IDLE": 600})
    assert by_variable.job == job


def test_built_in_jobs_have_it_unless_told_and_a_scripts_launcher_starts_it(on_azure):
    assert has_monitor(on_azure.plan("quickstart").job) == (True, True)
    assert not has_monitor(on_azure.plan("quickstart", monitor=False).job)[0]
    assert has_monitor(on_azure.plan("src/train.py", max_idle=600).job) == (False, True)


def test_a_printed_job_is_not_given_a_second_start(project, on_azure):
    planned = on_azure.plan("job.yml", monitor=True)
    project.write("printed.yml", planned.to_yaml())
    assert on_azure.plan("printed.yml").job["command"] == planned.job["command"]


def test_a_scripts_kept_file_keeps_its_limit(project, on_azure):
    project.write("kept.yml", on_azure.plan("src/train.py", max_idle=90).to_yaml())
    assert on_azure.plan("kept.yml").job["environment_variables"]["AMLSTACK_MAX_IDLE"] == "90"


def test_each_step_of_a_pipeline_gets_the_limit(project):
    project.write("job.yml", PIPELINE)
    steps = project.plan(max_idle=7.5).steps.values()
    assert [step.job.environment_variables["AMLSTACK_MAX_IDLE"] for step in steps] == ["7.5"] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_idle": 1}, "--max-idle: error: Give a number of seconds, at least 2."),
        ({"max_idle": float("nan")}, "Give a number of seconds"),
        ({"max_idle": 60, "monitor": False}, "Leave out --no-monitor."),
        ({"variables": {"AMLSTACK_WARN_IDLE": "5m"}}, "Give a number of seconds"),
        ({"variables": {"AMLSTACK_MONITOR": "yes"}}, 'as "on" or "off"'),
        (
            {"variables": {"AMLSTACK_MONITOR": "off", "AMLSTACK_MAX_IDLE": 60}},
            "needs the monitor, which is off",
        ),
        ({"monitor": True, "set": ["code=azureml:code:1"]}, "needs local code"),
    ],
)
def test_a_limit_that_could_not_work_is_refused(project, options, message):
    project.job("command: echo 1")
    found = [str(each) for each in amlstack.Client().check("job.yml", **options).findings]
    assert any(message in each and "error" in each for each in found), found
