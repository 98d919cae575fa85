"""What a job finds on its node, and what is collected from it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jobs.local._environments.containers import Container
from jobs.local._nodes.machine import Share, divide, reserved_port
from jobs.local._nodes.variables import SITE_FOLDER
from tests.gpus import pretend_gpus
from tests.project import PYTORCH, eventually, read

TWO_BY_TWO = """
distribution: {type: pytorch, process_count_per_instance: 2}
resources: {instance_count: 2}
"""
REPORT = """
import json, os, sys
print(json.dumps({"env": dict(os.environ), "argv": sys.argv[1:], "cwd": os.getcwd(),
                  "cores": sorted(getattr(os, "sched_getaffinity", lambda _: [])(0))}))
"""


def reports(run, ranks):
    return [json.loads(read(run, f"user_logs/std_log_process_{rank}.txt")) for rank in range(ranks)]


def test_each_rank_has_azures_variables_and_no_inherited_ones(local, monkeypatch, tmp_path):
    pretend_gpus(monkeypatch, tmp_path, 4)
    local.write("src/report.py", REPORT)
    local.job("command: python report.py\ncode: src\ncompute: local", TWO_BY_TWO)
    inherited = [
        "RANK",
        "LOCAL_WORLD_SIZE",
        "OMPI_COMM_WORLD_SIZE",
        "TF_CONFIG",
        "MLFLOW_TRACKING_TOKEN",
    ]
    run = local.submit(env=dict.fromkeys(inherited, "7") | {"KEPT": "yes"})
    assert (run["status"], run["stack"], run["attempts"]) == ("Completed", "local", 1)

    seen = reports(run, 4)
    names = ("RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "CUDA_VISIBLE_DEVICES")
    assert [[rank["env"][name] for name in names] for rank in seen] == [
        ["0", "0", "0", "4", "0,1"],
        ["1", "1", "0", "4", "0,1"],
        ["2", "0", "1", "4", "2,3"],
        ["3", "1", "1", "4", "2,3"],
    ]
    assert len({(rank["env"]["MASTER_ADDR"], rank["env"]["MASTER_PORT"]) for rank in seen}) == 1
    assert seen[0]["cwd"] == seen[1]["cwd"] != seen[2]["cwd"]
    for rank in seen:
        assert not rank["env"].keys() & inherited[1:-1]
        assert rank["env"]["MLFLOW_TRACKING_TOKEN"] != "7"
        assert (rank["env"]["KEPT"], rank["env"]["AZUREML_RUN_ID"]) == ("yes", run["name"])
    if sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1:
        assert not set(seen[0]["cores"]) & set(seen[2]["cores"])


@pytest.mark.slow
def test_jobs_started_together_share_no_name_port_or_run(project):
    # There is no database yet, so they also race to make it.
    project.write("src/report.py", REPORT)
    barrier = project.folder / "barrier"
    barrier.mkdir()
    wait = 'touch "$B/$AZUREML_RUN_ID"; until [ $(ls "$B" | wc -l) = 3 ]; do sleep 0.1; done'
    project.job(f"command: python report.py; {wait}\ncode: src", PYTORCH)
    started = [project.start("submit", "job.yml", "--json", env={"B": str(barrier)}) for _ in "abc"]
    runs = [json.loads(process.communicate()[0]) for process in started]
    assert [run["status"] for run in runs] == ["Completed"] * 3
    for name in ("AZUREML_RUN_ID", "MASTER_PORT", "MLFLOW_RUN_ID"):
        assert len({reports(run, 1)[0]["env"][name] for run in runs}) == 3


def test_a_reserved_port_is_not_handed_out_again(monkeypatch):
    monkeypatch.setattr("random.sample", lambda ports, count: ports[:count])
    with reserved_port() as first, reserved_port() as second:
        assert first != second


def test_each_node_gets_an_equal_share_of_the_cores_and_gpus():
    assert divide(2, range(5), "abc") == [Share([0, 1], ["a"]), Share([2, 3], ["b"])]
    assert divide(3, range(2), "a") == [Share([], [])] * 3


@pytest.mark.slow
def test_inputs_and_outputs_work_in_folders_with_odd_names(local, tmp_path):
    home = tmp_path / "it's 100%25 $home? #1"
    local.home.rename(home)
    (tmp_path / "temp folder").mkdir()
    local.write("my data/a b.csv", "1,2\n")
    local.job("""
        command: >-
          cat ${{inputs.file}} ${{inputs.folder}}/*.csv > ${{outputs.both}}/out;
          echo "${{inputs.text}}" ${{inputs.n}} ${{inputs.uri}} > ${{outputs.single}};
          ls $PWD/outputs && echo "${RANK-none}" > logs/rank
        inputs:
          file: {type: uri_file, path: my data/a b.csv}
          folder: {path: my data}
          text: $(touch ran); it's
          n: 010
          uri: {type: uri_file, path: "https://host.invalid/a?b&c", mode: direct}
        outputs:
          both:
          single: {type: uri_file}
    """)
    run = local.submit(env={"AMLSTACK_HOME": str(home), "TMPDIR": str(tmp_path / "temp folder")})
    assert read(run, "named-outputs/both/out") == "1,2\n1,2\n"
    assert (
        read(run, "named-outputs/single/single")
        == "$(touch ran); it's 010 https://host.invalid/a?b&c\n"
    )
    assert (read(run, "logs/rank"), read(run, "user_logs/std_log.txt")) == ("none\n", "")
    assert run["warnings"] == []
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(
        [home.name, local.folder.name, "temp folder"]
    )
    assert (local.folder / "my data/a b.csv").exists()


def test_an_input_acts_as_a_real_folder_or_file_and_has_azures_variables(local):
    for name in ("rows/a.csv", "rows/b.csv", "odd rows/c.csv", "loaded/d.csv", "e.csv", "f.csv"):
        local.write(name, name)
    local.job("""
        command: >-
          find ${{inputs.rows}} ${{inputs.odd}} ${{inputs.loaded}} ${{inputs.file}} -type f
          | xargs -n1 basename | sort | xargs > outputs/found;
          cp -r ${{inputs.rows}} ${{inputs.odd}} ${{inputs.file}} ${{outputs.copy}};
          rm -rf ${{inputs.loaded}} ${{inputs.archive}};
          [ $AZURE_ML_INPUT_rows = ${{inputs.rows}} -a $AZURE_ML_INPUT_FILE = ${{inputs.file}} ] &&
          [ $AZURE_ML_OUTPUT_copy = ${{outputs.copy}} -a $AZURE_ML_OUTPUT_COPY = ${{outputs.copy}} ]
          && [ -z "$AZURE_ML_INPUT_n" ]
        inputs:
          rows: {path: rows}
          odd: {path: odd rows}
          loaded: {path: loaded, mode: download}
          file: {type: uri_file, path: e.csv}
          archive: {type: uri_file, path: f.csv, mode: download}
          n: 1
        outputs: {copy: }
    """)
    run = local.submit()
    assert read(run, "outputs/found") == "a.csv b.csv c.csv d.csv e.csv\n"
    copies = list(Path(run["dir"], "named-outputs/copy").rglob("*"))
    assert sorted(each.name for each in copies) == ["a.csv", "b.csv", "c.csv", "e.csv", "rows"]
    assert not any(each.is_symlink() for each in copies)
    # On Azure a job may remove what it has downloaded, and here that must cost the user nothing.
    assert (local.folder / "loaded/d.csv").exists()
    assert (local.folder / "f.csv").exists()


def test_a_container_has_our_site_folder_in_front_of_its_images_python_path(project):
    # This stands in for the tool: it runs what follows the image's name, with the image's variable.
    tool = '#!/bin/sh\nwhile [ "$1" != image ]; do shift; done; shift; PYTHONPATH=/own sh "$@"\n'
    project.write("tool", tool).chmod(0o755)
    container = Container(program=str(project.folder / "tool"), image="image")
    line, env = container.wrap("echo $PYTHONPATH", cwd="/", env={}, mounts=[], gpus=False, label="")
    assert subprocess.check_output(line, shell=True, env=env, text=True) == f"{SITE_FOLDER}:/own\n"
    assert f'"target={SITE_FOLDER}","readonly"' in line


def test_no_node_overwrites_anothers_output(local):
    local.job(
        """
        command: >-
          echo $RANK > outputs/model; echo same > outputs/same; ln -s model outputs/latest;
          mkfifo outputs/pipe; echo $RANK | tee ${{outputs.shared}}/$RANK > ${{outputs.own}}/rank
        outputs: {shared: , own: {mode: upload}}
        """,
        PYTORCH,
    )
    run = local.submit("--nodes", 2)
    folder = Path(run["dir"])
    files = [*folder.glob("outputs/**/*"), *folder.glob("named-outputs/**/*")]
    assert {str(f.relative_to(folder)): f.read_text().strip() for f in files if f.is_file()} == {
        "outputs/model": "0",
        "outputs/latest": "0",
        "outputs/same": "same",
        "outputs/node_1/model": "1",
        "named-outputs/shared/0": "0",
        "named-outputs/shared/1": "1",
        "named-outputs/own/rank": "0",
        "named-outputs/own/node_1/rank": "1",
    }
    assert "write from rank 0 alone" in run["warnings"][0]


def test_links_outlive_the_job_and_files_that_came_with_the_code_are_no_results(local):
    local.write("src/outputs/stale", "old")
    local.write("src/outputs/rewritten", "old")
    local.job("""
        command: >-
          echo new > outputs/rewritten; mkdir outputs/1 aside;
          echo new | tee outputs/1/a aside/a > ${{outputs.m}}/a;
          ln -s $PWD/outputs/1 outputs/latest; ln -s ../aside outputs/aside;
          ln -s ${{outputs.m}}/a ${{outputs.m}}/best
        code: src
        outputs: {m: }
    """)
    assert "has a folder outputs/" in local.findings()[0]
    copy = local.json("download", local.submit()["name"])
    shutil.rmtree(local.home)
    for name in (
        "outputs/rewritten",
        "outputs/latest/a",
        "outputs/aside/a",
        "named-outputs/m/best",
    ):
        assert read(copy, name) == "new\n"
    assert not Path(copy["dir"], "outputs/stale").exists()


def test_a_job_sees_its_snapshot_and_never_the_hosts_copy_of_our_packages(local):
    local.write(
        "src/scripts/run.py",
        """
        import amlstack_runtime, sys
        print(amlstack_runtime.__file__)
        for name in ("jobs", "training", "infra"):
            try:
                __import__(name)
            except ModuleNotFoundError as error:
                print(error)
        try:
            sys.audit("socket.getaddrinfo", "example.invalid")
        except RuntimeError:
            print("the host's own sitecustomize still runs")
        """,
    )
    local.job("command: python scripts/run.py\ncode: src")
    runtime, *lines = read(local.submit(), "user_logs/std_log.txt").splitlines()
    assert runtime.endswith("/nodes/0/code/amlstack_runtime/__init__.py")
    assert ["isn't installed on a node" in line for line in lines] == [True, True, True, False]


@pytest.mark.slow
def test_a_job_logs_to_its_mlflow_run_as_on_azure(local):
    local.write(
        "src/log.py",
        """
        import mlflow, os, time
        mlflow.log_metric("loss", 2, step=0)
        mlflow.log_metric("loss", 0.5, step=1)
        mlflow.log_metric("broken", float("nan"))
        mlflow.log_text("hello", "note.txt")
        print("logged")
        while not os.path.exists(os.environ["GO"]):
            time.sleep(0.05)
        """,
    )
    local.job("command: python log.py\ncode: src\nexperiment_name: mine\ntags: {team: vision}")
    run = local.submit("--detach", env={"GO": str(local.folder / "go")})
    eventually(lambda: "logged" in local.cli("logs", run["name"]).stdout)
    live = local.json("show", run["name"])
    assert (live["status"], live["metrics"]) == ("Running", {"broken": None, "loss": 0.5})
    local.write("go")
    local.cli("logs", run["name"], "--follow")
    run = local.json("show", run["name"])
    assert (run["metrics"], read(run, "artifacts/note.txt")) == (live["metrics"], "hello")

    from mlflow import MlflowClient

    client = MlflowClient(run["tracking_uri"])
    logged = client.get_run(run["mlflow_run_id"])
    assert client.get_experiment(logged.info.experiment_id).name == "mine"
    assert (logged.info.status, logged.data.tags["team"]) == ("FINISHED", "vision")
    assert logged.data.tags["amlstack.code"] == run["versions"]["code"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--nodes", "65"], "65 processes, and a local job may have 64"),
        (["--set", "inputs.num_processes=66"], "66 processes"),
        (["--nodes", "1000000000"], "may have 64"),
        (["--set", "inputs.data.path=azureml:undeclared:1"], "--set inputs.data.path=FOLDER"),
        (["--set", "distribution.type=ray"], "can't run the ray distribution"),
        (["--set", "code=git+https://host.invalid/a"], "--set code=FOLDER"),
    ],
)
def test_what_cannot_run_here_is_refused_before_anything_is_written(project, arguments, message):
    assert message in project.cli("submit", *arguments, status=2).stderr
    assert not project.home.exists()


def test_the_process_limit_can_be_raised(project):
    result = project.cli("submit", "--nodes", 65, "--dry-run", env={"AMLSTACK_MAX_PROCESSES": "65"})
    assert "instance_count: 65" in result.stdout


def test_the_built_in_job_takes_a_process_for_each_gpu(project, monkeypatch, tmp_path):
    pretend_gpus(monkeypatch, tmp_path, 4)
    assert project.json("submit", "--dry-run")["job"]["inputs"]["num_processes"] == "4"
    assert "so the job runs on CPUs" in project.cli("submit", "--nodes", 5, "--dry-run").stderr


def test_what_is_not_reproduced_is_named(project):
    project.job("command: ls\nresources: {shm_size: 8g}\nservices: {lab: {type: jupyter_lab}}")
    notes = project.cli("submit", "job.yml", "--dry-run").stderr
    assert "job.yml:2: note: shm_size has no effect locally" in notes
    assert "job.yml:3: note: services has no effect locally" in notes
