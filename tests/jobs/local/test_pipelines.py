"""Pipelines on this machine: order, failures, reuse and endings."""

import json
import textwrap
from pathlib import Path

import pytest

from amlstack_runtime.hardware import usable_cores
from jobs.cli.main import main
from jobs.local._ranks.processes import supervisors_of
from tests.microsoft_examples import example_jobs
from tests.project import eventually, read

CHAIN = """
    inputs: {lr: 1, data: {path: data}}
    outputs: {result: {type: uri_file}}
    jobs:
      first:
        command: cat ${{inputs.data}}/a > ${{outputs.rows}}/rows
        inputs: {data: "${{parent.inputs.data}}"}
        outputs: {rows: {mode: upload}}
        environment: {image: python}
      second:
        command: >-
          (cat ${{inputs.rows}}/rows; echo ${{inputs.lr}}) > ${{outputs.out}}; test ! -e "$BREAK"
        inputs: {rows: "${{parent.jobs.first.outputs.rows}}", lr: "${{parent.inputs.lr}}"}
        outputs: {out: "${{parent.outputs.result}}"}
        environment: {image: python}
    """


def write_steps(project, settings="", **commands):
    """Write a pipeline with a step for each `NAME=(COMMAND, *NEEDED_STEPS)`.

    $MEET is a folder that all steps see.
    """
    (project.folder / "meet").mkdir(exist_ok=True)
    jobs = {
        name: {
            "command": command,
            "environment": {"image": "python"},
            "environment_variables": {"MEET": str(project.folder / "meet")},
            "inputs": {each: f"${{{{parent.jobs.{each}.outputs.out}}}}" for each in needed},
            "outputs": {"out": None},
        }
        for name, (command, *needed) in commands.items()
    }
    project.write("job.yml", f"{settings}\njobs: {json.dumps(jobs)}".encode())


def reuse(run):
    return [step["reuse"] for step in run["children"].values()]


def statuses(run):
    return {name: step["status"] for name, step in run["children"].items()}


@pytest.fixture
def two_cores():
    if len(usable_cores()) < 2:
        pytest.skip("this machine has one core")


@pytest.mark.slow
def test_reuse_says_which_run_or_what_changed(local):
    """Each step names the run that it reused or what changed, and a failed step is never reused."""
    local.write("data/a", "one ")
    local.write("job.yml", CHAIN)
    broken = {"BREAK": str(local.folder)}
    failed = local.submit(status=1, env=broken)
    assert reuse(failed) == ["ran: no earlier run"] * 2
    first, second = (step["name"] for step in failed["children"].values())

    fixed = local.json("rerun", failed["name"])
    assert reuse(fixed) == [
        f"reused from {first}",
        f"ran: its last run, {second}, didn't complete",
    ]
    again = local.submit()
    assert [step["reused"] for step in again["children"].values()] == [True, True]
    assert read(again, "named-outputs/result/out") == "one 1\n"
    assert reuse(local.submit("--set", "inputs.lr=2"))[1] == "ran: input lr changed"

    Path(again["children"]["first"]["dir"], "named-outputs/rows/rows").write_text("half")
    redone = local.submit("--set", "inputs.lr=2")
    assert reuse(redone) == [
        f"ran: the outputs of {first} were changed or removed",
        "ran: input rows (from first) changed",
    ]
    assert read(redone, "named-outputs/result/out") == "one 2\n"

    shown = local.cli("show", redone["name"]).stdout
    assert "second: Completed" in shown
    assert "ran: input rows (from first) changed" in shown
    assert [job["type"] for job in local.json("list")["jobs"]] == ["pipeline"] * 5
    local.cli("download", again["name"], "-p", "got")
    assert (local.folder / "got/named-outputs/result/out").read_text() == "one 1\n"
    assert (local.folder / "got/steps/second/user_logs/std_log.txt").exists()


@pytest.mark.slow
def test_what_azure_never_reuses_is_run_again(local):
    local.write("job.yml", "jobs: {a: {component: {command: ls, environment: {image: python}}}}")
    assert reuse(local.submit("--set", "settings.force_rerun=true")) == ["ran: force_rerun is set"]
    assert "can't be reused" in reuse(local.submit())[0]
    assert reuse(local.submit("--set", "jobs.a.component.is_deterministic=false")) == [
        "ran: is_deterministic is false"
    ]


@pytest.mark.slow
def test_identical_steps_keep_their_own_runs(local):
    write_steps(local, a=("true",), b=("true",))
    first, again = (
        [step["name"] for step in local.submit()["children"].values()] for _ in range(2)
    )
    assert first == again
    assert len(set(first)) == 2


def test_independent_steps_meet_on_their_own_cores_and_outlive_a_failure(local, two_cores):
    cores = "python -c 'import os; print(*os.sched_getaffinity(0))' > \"$MEET/$0\"; "
    meet = 'until [ -s "$MEET/a" -a -s "$MEET/b" ]; do sleep 0.05; done'
    write_steps(
        local,
        a=(cores.replace("$0", "a") + meet + "; echo it broke; exit 3",),
        b=(cores.replace("$0", "b") + meet,),
        after_a=("ls", "a"),
        after_both=("ls", "after_a", "b"),
        after_b=("echo still ran", "b"),
    )
    done = local.cli("submit", "job.yml", "--json", status=1)
    run = json.loads(done.stdout)
    assert statuses(run) == {
        "a": "Failed",
        "b": "Completed",
        "after_a": "NotStarted",
        "after_both": "NotStarted",
        "after_b": "Completed",
    }
    assert run["children"]["after_both"]["reason"] == "It needs after_a, which didn't complete."
    assert "[a] it broke\n" in done.stderr
    assert "[after_b] still ran\n" in local.cli("logs", run["name"]).stdout
    a, b = (set((local.folder / "meet" / name).read_text().split()) for name in "ab")
    assert a.isdisjoint(b)


def test_without_continue_on_step_failure_the_rest_is_canceled(local, two_cores):
    write_steps(
        local,
        "settings: {continue_on_step_failure: false}",
        a=('until [ -e "$MEET/b" ]; do sleep 0.05; done; false',),
        b=('touch "$MEET/b"; sleep 600',),
        c=("ls", "b"),
    )
    run = local.submit(status=1)
    assert statuses(run) == {"a": "Failed", "b": "Canceled", "c": "NotStarted"}
    assert run["reason"] == "These steps didn't complete: a."
    assert local.left_running() == []


@pytest.mark.parametrize("how", ["cancel", "kill"])
@pytest.mark.slow
def test_a_pipeline_that_is_ended_leaves_nothing_running_and_can_be_resumed(local, how):
    command = 'cd ${{outputs.out}}; cat kept || { echo so far > kept; touch "$MEET/a"; sleep 600; }'
    write_steps(local, a=(command,))
    name = local.submit("--detach")["name"]
    eventually((local.folder / "meet/a").exists)
    eventually(lambda: statuses(local.json("show", name)) == {"a": "Running"})
    if how == "cancel":
        local.cli("cancel", name)
    else:
        (scheduler,) = supervisors_of(local.home / "jobs" / name)
        (step,) = supervisors_of(local.home / "jobs" / f"{name}-a")
        assert step.parent() == scheduler
        scheduler.kill()
        eventually(lambda: not local.processes())  # The step notices, and ends by itself.
    assert local.left_running() == []
    run = local.json("show", name)
    assert (run["status"], statuses(run)) == (
        "Canceled" if how == "cancel" else "Failed",
        {"a": "Canceled"},
    )
    assert "[a] so far\n" in local.cli("rerun", name, "--resume").stderr


def test_what_only_azure_runs_is_refused_by_name(local):
    steps = """
        jobs:
          a: {component: "azureml:my_train@latest"}
          b: {type: spark, entry: {file: a.py}}
          c: {type: parallel, task: {type: run_function}}
          d: {type: automl, task: classification}
        """
    local.write("job.yml", textwrap.dedent(steps))
    said = local.cli("submit", "job.yml", status=2).stderr
    for line, what in enumerate(
        [
            "the registered component azureml:my_train@latest",
            "a spark job",
            "a parallel job",
            "an automl job",
        ],
        start=2,
    ):
        assert f"job.yml:{line}: error: This is {what}, which only Azure can run" in said


@pytest.mark.slow
def test_microsofts_shell_pipelines_give_the_right_outputs(local, conformance_dir, capfd):
    files = {
        file.stem if file.stem != "pipeline" else file.parent.name: file
        for file in example_jobs(local, conformance_dir, "pipeline")
    }

    def run(name):
        capfd.readouterr()
        assert main(["submit", str(files[name]), "--json"]) == 0
        return json.loads(capfd.readouterr().out)["children"]

    log = "user_logs/std_log.txt"
    for name, step, printed in [
        ("hello-pipeline-abc", "a", "hello hello world\n"),
        ("hello-pipeline-io-serverless", "world_job", "world\n"),
        ("hello-pipeline-default-artifacts", "world_job", "world\n"),
        ("hello-pipeline-settings", "world_job", "hello\n"),
    ]:
        assert printed in read(run(name)[step], log), name
    step = run("6b_pytorch_hello_world")["pytorch_job"]
    assert "RANK: 3 \\n LOCAL_RANK: 1 \\n NODE_RANK: 1" in read(
        step, "user_logs/std_log_process_3.txt"
    )
