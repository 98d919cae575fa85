"""What a submission to Azure says of the job's rehearsals on this machine."""

import json
import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import pytest

import amlstack
from amlstack._rehearsals import _Record
from jobs.backend import Run
from jobs.local.store import Record
from jobs.spec._monitor import without_start
from tests.project import PYTORCH, REPOSITORY

JOB = "code: src\ncommand: python a.py\nresources: {instance_count: 2}"
STEP = "{code: %s, command: python a.py, environment: {image: python}}"
SWEEP = """
    type: sweep
    trial: {code: src, command: 'python a.py ${{search_space.x}}', environment: {image: python}}
    search_space: {x: {type: choice, values: [1]}}
    sampling_algorithm: grid
    objective: {goal: minimize, primary_metric: loss}
    limits: {max_total_trials: 1}
"""


@pytest.fixture
def said(project, conformance_dir):
    """Return the findings of a dry run for Azure that are about a rehearsal."""
    project.write("src/a.py", "open('../left-behind.pt', 'w').write('1')")
    project.job(JOB, PYTORCH)

    def said(job="job.yml", **options):
        found = []
        outputs = conformance_dir / "stack-outputs.json"
        amlstack.Client(stack_outputs=outputs, on_finding=found.append).plan(job, **options)
        return [str(each) for each in found if each.where == "rehearsal" or each.level != "note"]

    return said


def record(project, name, *pairs, job="job.yml", age=0, run=(), **more):
    """Write the record that the local back end would leave of a job, without running it."""
    plan = project.plan(*pairs, job=job)
    fields = {"status": "Completed", "stack": "local", "type": plan.kind, **dict(run)}
    created = datetime.now(UTC) - timedelta(hours=age)
    described = Run(name=name, versions=plan.versions, created=created, **fields)
    data = Record(run=described, job=plan.to_stored()["job"], token="t").model_dump(mode="json")
    return project.write(project.home / "jobs" / name / "job.json", json.dumps(data | more))


def test_it_is_about_this_version_of_the_code(project, said):
    assert "note: This version of the code hasn't been rehearsed" in said()[0]
    record(project, "first", run={"warnings": ["a.py:1: It reads /data."]})
    assert said() == [
        "rehearsal: note: This version of the code was rehearsed by first, which ended Completed. "
        "It ran without --isolate, in this machine's Python, not in its image.",
        "first: warning: a.py:1: It reads /data.",
    ]
    project.write(".amlaccept", "/data")
    assert len(said(strict=True)) == 1
    project.write("src/b.py")
    assert ["hasn't been rehearsed" in line for line in said()] == [True]
    assert said(set={"code": "azureml:code:1"}) == []


def test_it_says_how_the_rehearsal_ended_and_differed(project, said):
    pairs = ["command=python a.py --quick", "environment.image=other", "resources.instance_count=1"]
    record(project, "a", *pairs, run={"status": "Failed"}, conda="/envs/a", isolation={})
    assert said()[0].endswith(
        "which ended Failed. It ran on isolated nodes, in its conda environment, but not on its "
        "image. Unlike this job, it had another command and named another environment and had one "
        "node where this has several."
    )
    record(project, "a", run={"status": "Running"}, isolation=None)
    assert "was last seen Running. It ran without --isolate" in said()[0]
    record(project, "a", setups={"": {"isolation": {"link": None}, "container": {}}})
    assert "on isolated nodes, in a container." in said()[0]


def test_the_newest_of_the_closest_rehearsals_counts(project, said):
    record(project, "oldest", age=9, run={"warnings": ["This was fixed."]})
    record(project, "closest", age=8)
    record(project, "canceled", age=3, run={"status": "Canceled"})
    record(project, "one-node", "resources.instance_count=1", age=2)
    record(project, "other-command", "command=python a.py 1", age=1)
    assert ["by closest," in line for line in said()] == [True]
    assert "by one-node," in said(nodes=1)[0]


def test_a_job_with_no_code_is_known_by_its_command(project, said):
    project.job("command: ls")
    record(project, "listing")
    assert "by listing," in said()[0]
    assert "hasn't been rehearsed" in said(set={"command": "pwd"})[0]


def test_a_built_in_job_is_rehearsed_only_by_one_that_runs_the_same_program(project, said):
    project.write("photos/a.jpg")
    project.write("saved/model.safetensors")
    inputs = {"inputs.data": "./photos", "inputs.model": "./saved"}
    pairs = [f"{key}={value}" for key, value in inputs.items()]
    record(project, "labels", *pairs, job="predict", run={"warnings": ["It reads /data."]})
    assert "by labels," in said("predict", set=inputs)[0]
    lines = "\n".join(said("finetune", set=inputs))
    assert "hasn't been rehearsed" in lines
    assert "labels" not in lines
    record(project, "tuning", *pairs, "inputs.patience=2", job="finetune", age=1)
    assert "by tuning," in "\n".join(said("finetune", set=inputs))


def test_a_warning_that_planning_gives_too_is_said_once(project, said):
    [warning] = project.findings("command=python src/a.py")
    record(project, "a", run={"warnings": [warning]})
    assert sum("has no src/a.py" in line for line in said(set={"command": "python src/a.py"})) == 1


def test_damaged_records_are_passed_over_and_other_code_s_are_not_parsed(
    project, said, monkeypatch
):
    text = record(project, "sound", age=1).read_text()
    data = json.loads(text)
    damaged = [
        text[:-20],
        text.encode("utf-16"),
        "[" * 100_000 + text,
        json.dumps([data]),
        json.dumps(data | {"format_version": 2}),
        json.dumps(data | {"job": 3}),
        json.dumps(data | {"run": data["run"] | {"created": "2100-01-01T00:00:00"}}),
    ]
    other = text.replace(data["run"]["versions"]["code"], "0" * 20)
    for number, content in enumerate([*damaged, *[other.encode()] * 20]):
        project.write(project.home / f"jobs/{number}/job.json", content)
    (project.home / "jobs/folder/job.json").mkdir(parents=True)
    (project.home / "jobs/pipe").mkdir()
    os.mkfifo(project.home / "jobs/pipe/job.json")
    parse = Mock(wraps=_Record.model_validate_json)
    monkeypatch.setattr(_Record, "model_validate_json", parse)
    assert "by sound," in said()[0]
    assert 0 < parse.call_count <= len(damaged) + 1


def test_it_needs_no_local_back_end(project, said, conformance_dir):
    record(project, "sound")
    code = "import sys; sys.modules['jobs.local'] = None\nfrom jobs.cli.main import main; main()"
    outputs = conformance_dir / "stack-outputs.json"
    command = [sys.executable, "-c", code, "submit", "job.yml", "--dry-run", "--stack-outputs"]
    assert "by sound," in subprocess.run([*command, outputs], capture_output=True, text=True).stderr


def test_strict_refuses_a_real_rehearsals_warning_before_any_upload(local, said, azure):
    client = amlstack.Client()
    rehearsal = client.wait(client.submit("job.yml", nodes=1))
    stderr = azure.cli("submit", "job.yml", "--strict", "--detach", status=2).stderr
    assert f"rehearsed by {rehearsal.name}, which ended Completed" in stderr
    assert f"{rehearsal.name}: warning: {rehearsal.warnings[0]}" in stderr
    assert azure.requests("^(PUT|POST)") == []
    stderr = azure.cli("rerun", azure.submit()["name"], "--strict", "--detach", status=2).stderr
    assert rehearsal.warnings[0] in stderr
    assert "Unlike this job, it had one node where this has several." in stderr


@pytest.mark.slow
@pytest.mark.parametrize("job", [f"jobs:\n  a: {STEP % 'src'}\n  b: {STEP % 'other'}", SWEEP])
def test_the_warnings_of_steps_and_trials_are_repeated(local, said, job):
    local.write("other/a.py")
    local.write("job.yml", job)
    client = amlstack.Client()
    rehearsal = client.wait(client.submit("job.yml"))
    note, *warnings = said()
    assert f"by {rehearsal.name}, which ended {rehearsal.status}" in note
    assert "Unlike" not in note
    assert warnings == [f"{rehearsal.name}: warning: {each}" for each in rehearsal.all_warnings]
    assert any("left-behind.pt" in warning for warning in warnings)


@pytest.mark.slow
def test_both_back_ends_give_a_project_the_same_versions_and_commands(project, conformance_dir):
    project.cli("init", "starter")
    shutil.copytree(REPOSITORY / "examples/kedro", "kedro")
    outputs = conformance_dir / "stack-outputs.json"
    for job in ("pipeline", "starter/job.yml", "starter/src/train.py", "kedro"):
        plans = [project.plan(job=job, stack_outputs=stack) for stack in (None, outputs)]
        here, there = (
            [
                (one.versions.code, one.versions.environment, without_start(one.job.command))
                for one in jobs
            ]
            for jobs in (plan.all_jobs.values() for plan in plans)
        )
        assert here == there, job
