import inspect
import json
import logging
import os
import pickle
import pydoc
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import amlstack
from jobs.cli.flags import build_parser
from tests.images import write_images
from tests.project import PYTORCH

UNTIL_GO = 'until [ -e "$PYTEST_PROJECT/go" ]; do sleep 0.05; done'


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def test_the_client_loads_no_heavy_library_even_to_plan_a_job(project):
    done = python("import sys, amlstack; amlstack.Client().plan('pipeline'); print(*sys.modules)")
    loaded = set(done.stdout.split())
    assert "jobs.local.backend" in loaded
    assert not loaded & {"torch", "mlflow", "pulumi", "azure", "training", "jobs.cli", "rich"}


def test_help_describes_every_method_and_option():
    assert all(getattr(amlstack, name).__doc__ for name in amlstack.__all__)
    methods = [each for name, each in inspect.getmembers(amlstack.Client) if name[0] != "_"]
    assert all(inspect.getdoc(method) for method in methods)
    shown = pydoc.render_doc(amlstack.Client, renderer=pydoc.plaintext)
    assert "wait(self, name: str | jobs.backend.Run, *, timeout" in shown
    assert [key for key in amlstack.SubmitOptions.__annotations__ if f" {key}: " not in shown] == []


def test_each_flag_of_submit_and_rerun_is_an_argument():
    spelt_otherwise = {"overrides": "set", "file": "job"}
    of_the_command = {"verb", "version", "stack", "stack_outputs", "json", "dry_run"}
    of_the_command |= {"resource_group", "workspace_name", "subscription", "vault"}
    for verb, more in (("submit", amlstack.SubmitOptions.__annotations__), ("rerun", ())):
        flags = vars(build_parser().parse_args([verb, "x"])).keys() - of_the_command
        arguments = {*inspect.signature(getattr(amlstack.Client, verb)).parameters, *more}
        assert {spelt_otherwise.get(flag, flag) for flag in flags} <= arguments


def test_python_values_give_the_job_that_the_flags_give(project):
    project.write("train.py", "init_process_group()")
    project.write("my photos/a")
    planned = amlstack.Client().plan(
        Path("train.py"),
        nodes=2,
        args=["--lr", 0.1, "--note", "a; b"],
        data={"images": Path("my photos")},
        outputs=["checkpoints"],
        set={
            "limits.timeout": 600,
            "environment_variables.FAST": True,
            "resources.locations": ["eastus", "é"],
            "tags": {"lr": 1e-5},
            "experiment_name": None,
            "inputs.labels": {"type": "uri_file", "path": Path("my photos/a")},
        },
    )
    flags = [
        *("submit", "train.py", "--nodes", 2, "--data", "images=my photos"),
        *("--output", "checkpoints", "--dry-run", "--set", "limits.timeout=600"),
        *("environment_variables.FAST=true", "resources.locations=[eastus, é]"),
        *("tags.lr=1e-05", "experiment_name=null"),
        *("inputs.labels.type=uri_file", "inputs.labels.path=my photos/a"),
    ]
    script = ["--", "--lr", "0.1", "--note", "a; b"]
    assert planned.to_yaml() == project.cli(*flags, *script).stdout
    assert planned.job == json.loads(project.cli(*flags, "--json", *script).stdout)["job"]
    assert planned.job["limits"] == {"timeout": 600}
    assert not (project.home / "jobs").exists()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"node": 2}, TypeError, "no option 'node'. Did you mean 'nodes'?"),
        ({"args": "--lr 0.1"}, TypeError, "`args` takes a list"),
        ({"outputs": "model"}, TypeError, "`outputs` takes a list"),
        ({"data": "./photos"}, TypeError, "`data` takes a dict"),
        ({"set": {"a=b": 1}}, ValueError, "has an ="),
        ({"env": "docker"}, amlstack.RefusedError, "Use one of host, conda, container"),
        ({"preempt_after": 0}, amlstack.RefusedError, "seconds above 0"),
        ({"preempt_after": 1, "preempt_on": "a"}, amlstack.RefusedError, "Keep one"),
        ({"nodes": 0}, amlstack.RefusedError, "Make it 1 or more"),
    ],
)
def test_a_wrong_option_is_named_before_anything_runs(project, options, error, message):
    with pytest.raises(error, match=message):
        amlstack.Client().submit("quickstart", **options)
    assert not project.home.exists()


def test_findings_go_to_logging_or_to_the_callback_and_are_never_printed(project, caplog):
    project.job("command: ls\noutputs: {model: {path: ./here}}")
    done = python("import amlstack; amlstack.Client().plan('job.yml')")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")

    with caplog.at_level(logging.INFO, "amlstack"):
        amlstack.Client().plan("job.yml")
        logged = [(record.levelname, record.message) for record in caplog.records]
        taken = []
        amlstack.Client(on_finding=taken.append).plan("job.yml")
    assert len(caplog.records) == len(logged)
    assert [message for _, message in logged] == list(map(str, taken))
    assert [level for level, message in logged if "has a local path" in message] == ["WARNING"]


def test_progress_goes_to_logging_or_to_a_function(project, caplog):
    write_images(project.folder / "photos", 6)
    with caplog.at_level(logging.INFO, "amlstack"):
        assert amlstack.Client().pack_data("photos", "packed") == 6
        said = []
        amlstack.Client(progress=said.append).pack_data("photos", "again")
    assert said == caplog.messages == ["Packing 6 images of 3 classes"]


def test_check_returns_the_findings_that_submit_raises(project):
    project.job("command: ls\nlimits: {timeout: soon}\ntag: {a: b}")
    client = amlstack.Client()
    checked = client.check("job.yml")
    with pytest.raises(amlstack.RefusedError) as refused:
        client.submit("job.yml")
    assert (checked.ok, len(checked.findings)) == (False, 2)
    assert refused.value.findings == checked.findings
    assert client.check("quickstart").ok


def test_our_file_errors_are_refusals_and_the_caller_s_are_not(local):
    local.job("command: echo none")
    client = amlstack.Client()
    name = client.wait(client.submit("job.yml").name).name
    with pytest.raises(amlstack.RefusedError, match="Check the path"):
        client.download(name, "job.yml/below/result")
    with pytest.raises(FileNotFoundError):
        client.wait(name, on_log=open)


def test_a_refusal_survives_a_process_pool(project):
    with pytest.raises(amlstack.RefusedError) as refused:
        amlstack.Client().plan("nothing.yml")
    copy = pickle.loads(pickle.dumps(refused.value))
    assert (copy.findings, str(copy)) == (refused.value.findings, str(refused.value))


def test_numpy_s_numbers_and_a_home_folder_s_tilde_are_understood(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder))
    project.write("code/run.py")
    client = amlstack.Client()
    planned = client.plan(
        "~/code/run.py", args=np.array([0]), set={"inputs.sizes": [np.int64(1), np.float32(2)]}
    )
    assert (planned.job["inputs"]["argument"], planned.job["inputs"]["sizes"]) == ("0", "[1, 2.0]")
    assert "job.yml" in client.init("~/new")
    assert (project.folder / "new/job.yml").is_file()
    with pytest.raises(amlstack.RefusedError, match="Give a whole number"):
        client.rerun("any", nodes=1.5)


def test_a_job_is_followed_waited_for_canceled_and_resumed(local, capfd):
    local.write("src/run.sh", f'cat $1/n; echo 1 > $1/n; printf "rank $RANK"; {UNTIL_GO}')
    local.job("command: sh run.sh ${{outputs.o}} 2>/dev/null\ncode: src\noutputs: {o: }", PYTORCH)
    client = amlstack.Client()
    name = client.submit("job.yml").name
    assert next(client.logs(name, follow=True)) == "rank 0"
    with pytest.raises(TimeoutError, match="It goes on"):
        client.wait(name, timeout=0)
    with pytest.raises(amlstack.RefusedError, match="collected at its end"):
        client.download(name)
    assert client.cancel(client.get(name)).status == "Canceled"

    local.write("go")
    seen = []
    again = client.wait(client.rerun(name, resume=True, nodes=np.int64(1)), on_log=seen.append)
    assert (again.status, "".join(seen)) == ("Completed", "1\nrank 0")
    assert again == client.get(again.name)
    assert again.model_dump(mode="json") == local.json("show", again.name)
    assert [run.name for run in client.list(max_results=1)] == [again.name]
    assert client.compare(name, again).code.changes == {}
    assert capfd.readouterr() == ("", "")
    assert local.left_running() == []


def test_a_job_survives_an_interrupted_cell_and_the_end_of_its_kernel(local):
    local.job(f"name: mine\ncommand: echo up; {UNTIL_GO}; echo done")
    cell = "import amlstack; c = amlstack.Client(); c.wait(c.submit('job.yml').name, on_log=print)"
    with subprocess.Popen(
        [
            sys.executable,
            "-u",
            "-c",
            f"import signal; signal.signal(2, signal.default_int_handler)\n{cell}",
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as kernel:
        assert kernel.stdout.readline() == "up\n"
        os.killpg(kernel.pid, signal.SIGINT)  # as Jupyter interrupts a kernel
        assert "KeyboardInterrupt" in kernel.communicate()[1]

    client = amlstack.Client()
    assert client.get("mine").status == "Running"
    local.write("go")
    assert client.wait("mine").status == "Completed"
    assert "".join(client.logs("mine")) == "up\ndone\n"


def test_one_job_s_options_do_not_reach_the_next(local):
    local.write("src/run.sh", "[ -e $1/mark ] || { touch $1/mark; [ -z $HOLD ] || sleep 600; }")
    local.job("command: sh run.sh ${{outputs.o}}\ncode: src\noutputs: {o: }")
    client = amlstack.Client()
    first = client.submit("job.yml", preempt_on="o/mark", set={"environment_variables.HOLD": 1})
    second = client.submit("job.yml")
    ended = [client.wait(run.name) for run in (first, second)]
    assert [(run.attempts, run.warnings) for run in ended] == [(2, []), (1, [])]


def test_a_client_keeps_its_home_when_the_current_folder_changes(local, tmp_path, monkeypatch):
    local.job("command: 'true'")
    client = amlstack.Client()
    name = client.submit("job.yml").name
    monkeypatch.chdir(tmp_path)
    assert client.wait(name).status == "Completed"


@pytest.mark.slow
def test_a_pipeline_s_metrics_are_its_steps(local):
    local.write("src/a.py", "import mlflow\nfor n in (2, 1): mlflow.log_metric('loss', n / 2, n)")
    step = "{command: python a.py, code: src, environment: {image: python}}"
    local.write("job.yml", f"jobs: {{train: {step}}}")
    client = amlstack.Client()
    run = client.submit("job.yml")
    client.wait(run)
    ((name, points),) = client.metrics(run).items()  # from a Run that has no metrics yet
    assert (name, [(p.step, p.value) for p in points]) == ("train.loss", [(1, 0.5), (2, 1)])
    with pytest.raises(amlstack.RefusedError, match=r"logged no 'loss'.*train\.loss"):
        client.metrics(run.name, ["loss"])
    assert "train.loss" in local.cli("show", run.name, "--metric", "train.loss").stdout


def test_on_azure_a_second_job_sees_what_changed_since_the_first(azure, capfd):
    azure.project.write("src/a.py", "1")
    azure.project.job("command: ls\ncode: src")
    client, variables = amlstack.Client(stack_outputs="dev.json"), dict(os.environ)
    first = client.submit("job.yml")
    uploads = len(azure.requests("POST .*/startPendingUpload"))
    second = client.submit("job.yml")
    assert uploads == len(azure.requests("POST .*/startPendingUpload")) == 1
    assert first.versions == second.versions
    assert dict(os.environ) == variables

    azure.service.jobs[first.name]["properties"]["status"] = "Completed"
    assert [client.get(run.name).status for run in (first, second)] == ["Completed", "Starting"]
    with pytest.raises(amlstack.RefusedError, match="Only a local job"):
        client.submit("job.yml", preempt_on="o/mark")
    assert capfd.readouterr() == ("", "")
