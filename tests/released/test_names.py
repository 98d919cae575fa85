"""A program that was written against the release keeps working."""

import dataclasses
import io
import json
import pickle
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from jobs._released.names import MOVED
from tests.project import PYTORCH, REPOSITORY


def missing_names(folder):
    command = [sys.executable, Path(__file__).with_name("missing_names.py"), folder]
    lines = subprocess.check_output(command, text=True).splitlines()
    return [line.removeprefix("broken: ") for line in lines if line.startswith("broken: ")]


@pytest.mark.slow
def test_every_released_name_is_there_and_takes_its_arguments(release):
    assert missing_names(release) == []


def test_the_check_notices_a_lost_name_and_a_changed_argument(project):
    project.write(
        "old/jobs/findings.py",
        """
        LIMIT = 3
        def refusal(message, where): ...
        class Finding:
            level: str
            colour: str
        class Findings:
            def warn(self, where): ...
            def note(self, where, message): ...
        """,
    )
    assert missing_names(project.folder / "old") == [
        "jobs.findings.LIMIT is gone",
        "jobs.findings.refusal takes other arguments",
        "jobs.findings.Finding.colour is gone",
        "jobs.findings.Findings.warn takes other arguments",
    ]


def test_the_table_has_only_released_modules_and_hides_none_of_today_s(release):
    for key in MOVED:
        path = key.partition(":")[0].replace(".", "/")
        assert (release / f"{path}.py").is_file() or (release / path).is_dir(), key
        if ":" not in key:
            assert not (REPOSITORY / f"{path}.py").exists(), key


def test_a_module_that_is_new_since_the_release_is_private(release):
    for package in ("amlstack", "infra", "jobs", "training"):
        for file in (REPOSITORY / package).rglob("*.py"):
            path = file.relative_to(REPOSITORY)
            is_private = any(part.startswith(("_", ".")) for part in path.parts[:-1]) or (
                path.name.startswith("_") and path.name != "__init__.py"
            )
            is_verb = path.parent.match("jobs/cli/verbs")  # It is found by the verb's name.
            is_job = path == Path("training/predict.py")  # Users' own job files may start it.
            assert is_private or is_verb or is_job or (release / path).exists(), path


def test_an_old_path_gives_the_very_same_objects_however_it_is_imported():
    from jobs.local.conductor.policies import should_stop

    from jobs.local import warden
    from jobs.local._nodes import machine as today
    from jobs.local._ranks import runner

    assert warden.Order is runner.RankCommand
    assert should_stop.__module__.startswith("jobs.local._scheduler")
    everything = {}
    exec("from jobs.local.machine import *", everything)
    assert everything["reserved_port"] is today.reserved_port
    assert pickle.loads(b"cjobs.backend\nReport\n.").__name__ == "MetricPoint"
    with mock.patch("jobs.local.machine.LOOPBACK", "patched"):
        assert today.LOOPBACK == "patched"
    with pytest.MonkeyPatch.context() as patch:
        for value in ("once", "twice"):
            patch.setattr("jobs.local.machine.LOOPBACK", value)
            assert value == today.LOOPBACK
    assert today.LOOPBACK == "127.0.0.1"
    exec("from jobs.comparison import *", everything)
    assert everything.keys() >= {"compare", "Comparison"}
    with pytest.raises(ImportError):
        from jobs.local.warden import nothing
    with pytest.raises(ImportError):
        from jobs.backend import nothing  # noqa: F401


def test_an_old_module_runs_with_python_m(project):
    command = {"command": "exit 7", "cwd": ".", "env": {}, "log": "log", "cores": []}
    with subprocess.Popen(
        [sys.executable, "-m", "jobs.local.warden"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as warden:
        warden.stdin.write(f"{json.dumps(command)}\n".encode())
        warden.stdin.flush()
        assert json.loads(warden.stdout.readline())["code"] == 7


def test_a_program_that_assembles_plans_by_hand_still_works(project):
    from jobs.local.tasks import tasks_of

    from jobs.findings import Findings
    from jobs.plan.counts import world_size
    from jobs.plan.job_file import job_data
    from jobs.plan.plan import PipelinePlan
    from jobs.plan.planner import draft_plan
    from jobs.plan.staging import stage_plan
    from jobs.spec.job import Job
    from jobs.spec.load import Request, load_job

    findings = Findings(force=True)
    findings.object_to("here", "Hm.")
    assert [str(each) for each in findings] == ["here: warning: Hm."]

    draft = draft_plan(Request("quickstart"), findings).map(lambda part: part.with_job(tags={}))
    plan = stage_plan(draft, project.home)
    assert (plan.parts, draft.parts) == ({"": plan}, {"": draft})
    assert plan.map(lambda name, part: part.with_job(name=f"a{name}")).job.name == "a"
    assert isinstance(plan.job, Job)
    assert (world_size(plan.job), [task.node for task in tasks_of(plan.job)]) == (2, [0, 1])
    assert job_data(plan.job) == plan.to_data()

    loaded = load_job(Request("pipeline"), findings)
    pipeline = PipelinePlan(job=loaded.pipeline, parts={"only": plan})
    assert list(dataclasses.replace(pipeline, parts={"other": plan}).parts) == ["other"]


def test_the_released_job_class_is_a_command_job_and_the_base_of_the_others(project):
    from jobs.spec.passed import PassedJob

    from jobs.local.backend import LocalBackend
    from jobs.spec.job import Job

    project.job("command: ls")
    today = project.plan().job
    assert Job.model_validate(today.to_data()) == today == Job(**today.to_data())
    assert Job(**today.to_data()) != today.replace(command="pwd")
    spark = PassedJob(rest={"type": "spark"})
    assert (isinstance(spark, Job), spark.command, spark.what) == (True, "", "a spark job")
    assert not isinstance(project.plan(job="pipeline").job, Job)
    assert LocalBackend.cancels_on_interrupt is True


@pytest.mark.slow
def test_a_program_that_drives_the_command_line_s_parts_still_works(local, capfd):
    from jobs.cli.following import cancel_and_wait, start
    from jobs.cli.request import request_of
    from jobs.cli.stacks import command_for, is_local, open_backend
    from jobs.cli.streaming import stream_log

    from jobs.cli.arguments import parse_arguments
    from jobs.comparison import Side, compare
    from jobs.findings import Findings
    from jobs.plan.planner import draft_plan
    from jobs.plan.staging import stage_plan

    local.job("name: mine\ncommand: printf rank$RANK", PYTORCH)
    args = parse_arguments(["submit", "job.yml", "--nodes", "2"])
    backend = open_backend(args)
    plan = stage_plan(draft_plan(request_of(args, args.job), Findings(), backend), local.home)
    assert (is_local(args), command_for(args, "list")) == (True, "amlstack list")
    assert start(backend, plan, args) == 0
    assert "rank0\n" in capfd.readouterr().err

    for follow in (True, False):
        log = io.StringIO()
        assert stream_log(backend, "mine", 1, log, follow=follow).status == "Completed"
        assert log.getvalue() == "rank1\n"
    assert cancel_and_wait(backend, "mine").status == "Completed"
    side = Side.of(backend, "mine")
    assert (list(side.parts), compare(side, side).code.changes) == ([""], {})
