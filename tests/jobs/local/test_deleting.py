"""`delete` on this machine: what goes with a job, and what makes it stay."""

import io
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

import amlstack
from amlstack import RefusedError, Status
from jobs._released.tracker import Tracker
from jobs.cli.main import main
from jobs.local._tracking.locations import local_folder
from tests.jobs.local.stored import store_job

PIPELINE = """
    jobs:
      a:
        command: echo a > ${{outputs.rows}}/a
        outputs: {rows: {type: uri_folder}}
        environment: {image: python}
    """


@pytest.fixture
def plan(project):
    project.job("command: echo")
    return project.plan()


@pytest.fixture
def mlflow(local):
    from mlflow import MlflowClient

    uri = Tracker(local.home).uri
    return MlflowClient(uri, registry_uri=uri)


def on_disk(project):
    return sorted(folder.name for folder in (project.home / "jobs").iterdir())


def refusal_of(*names, **options):
    with pytest.raises(RefusedError) as refused:
        amlstack.Client().delete(*names, **options)
    return str(refused.value)


def tracked_job(project, plan, mlflow, name):
    """Store a job whose run has a metric and a file, and return the run's id and that file."""
    variables = Tracker(project.home).start_run(name, plan.job, {"amlstack.job": name})
    run_id = variables["MLFLOW_RUN_ID"]
    mlflow.log_metric(run_id, "loss", 1)
    mlflow.log_text(run_id, "weights", "saved/w.txt")
    store_job(project, plan, name, mlflow_run_id=run_id)
    return run_id, local_folder(mlflow.get_run(run_id).info.artifact_uri) / "saved/w.txt"


def runs_in(home, table="runs"):
    with closing(sqlite3.connect(home / "mlflow/mlflow.db")) as database:
        return {row[0] for row in database.execute(f"select run_uuid from {table}")}


def test_a_pipeline_goes_with_its_steps_unless_a_kept_one_reuses_them(local):
    local.write("job.yml", PIPELINE)
    client = amlstack.Client()
    first, second = (client.wait(client.submit("job.yml")) for _ in range(2))
    step = first.steps["a"].name
    assert second.steps["a"].reused
    assert f"It is a reused step of {second.name}." in refusal_of(first)
    assert f"It is part of {first.name}. Name that job" in refusal_of(step)

    assert client.delete(second).items[0].children == ()
    assert on_disk(local) == [first.name, step]
    assert runs_in(local.home) == {first.steps["a"].mlflow_run_id}
    (item,) = client.delete(step, client.list()).items
    assert (item.name, item.children) == (first.name, (step,))
    assert on_disk(local) == []
    assert runs_in(local.home) == set()
    assert list((local.home / "reuse").iterdir()) == []


def test_a_job_goes_with_its_runs_and_their_files_even_if_it_is_damaged(local, plan, mlflow):
    (gone, file), (kept, kept_file), _ = (tracked_job(local, plan, mlflow, name) for name in "abc")
    experiment = mlflow.get_run(gone).info.experiment_id
    mlflow.create_run(experiment, tags={"mlflow.parentRunId": gone})
    logged = mlflow.create_logged_model(experiment, source_run_id=gone)
    mlflow.log_metric(gone, "fit", 1, model_id=logged.model_id)
    mlflow.log_model_artifact(logged.model_id, file)
    (local.home / "jobs/c/job.json").write_text("{")

    assert amlstack.Client().delete("a", "c", "a").done
    assert on_disk(local) == ["b"]
    assert runs_in(local.home) == runs_in(local.home, "metrics") == {kept}
    assert list(mlflow.search_logged_models([experiment])) == []
    assert list((local.home / "mlflow/artifacts").rglob("*.txt")) == [kept_file]


def test_a_registered_model_keeps_its_files_wherever_they_are(local, plan, mlflow):
    jobs = {name: tracked_job(local, plan, mlflow, name) for name in "abcd"}
    experiment = mlflow.get_run(jobs["c"][0]).info.experiment_id
    logged = mlflow.create_logged_model(experiment, source_run_id=jobs["c"][0])
    own = local.write(".amlstack/jobs/d/outputs/w.txt")
    mlflow.create_registered_model("m")
    mlflow.create_model_version("m", f"runs:/{jobs['a'][0]}/saved")
    for folder in (jobs["b"][1].parent, local_folder(logged.artifact_location), own.parent):
        mlflow.create_model_version("m", folder.as_uri())

    assert "has the files of the registered model m:4" in refusal_of("d")
    notes = []
    amlstack.Client(on_finding=notes.append).delete("a", "b", "c")
    assert [note.message[-4:] for note in notes] == ["m:1.", "m:2.", "m:3."]
    assert on_disk(local) == ["d"]
    assert runs_in(local.home) == {run_id for run_id, _ in jobs.values()}
    assert all(file.exists() for _, file in jobs.values())


def test_a_copy_of_a_job_or_of_a_home_leaves_the_original_whole(local, plan, mlflow, monkeypatch):
    run_id, file = tracked_job(local, plan, mlflow, "a")
    shutil.copytree(local.home / "jobs/a", local.home / "jobs/copy")
    amlstack.Client().delete("copy")
    copy = shutil.copytree(local.home, local.folder / "other-home")
    monkeypatch.setenv("AMLSTACK_HOME", str(copy))
    amlstack.Client().delete("a")
    assert (runs_in(copy), list(copy.rglob("w.txt"))) == (set(), [])
    assert (runs_in(local.home), file.exists()) == ({run_id}, True)


def test_links_are_not_followed_and_locked_folders_go(project, plan):
    outputs = store_job(project, plan, "a").path / "outputs"
    own = project.write("mine/data.txt", "x" * 100_000)
    project.write(".amlstack/jobs/a/outputs/locked/file").parent.chmod(0o500)
    (outputs / "link").symlink_to(own.parent)
    moved = Path(shutil.move(store_job(project, plan, "b").path, project.folder / "moved"))
    (project.home / "jobs/b").symlink_to(moved)
    assert amlstack.Client().delete("a", "b").size_bytes < 100_000
    assert on_disk(project) == []
    assert own.exists()
    assert (moved / "job.json").exists()


@pytest.mark.parametrize("path", [".amlstack/jobs/a/outputs", "link", "folder", None])
def test_a_job_stays_while_another_reads_its_output(project, plan, path):
    store_job(project, plan, "a")
    weights = project.write(".amlstack/jobs/a/outputs/w")
    (project.folder / "link").symlink_to(weights.parent)
    (project.write("folder/other").parent / "w").symlink_to(weights)
    change = f"inputs.w.path={path}" if path else f"command=cat '{weights}'"
    store_job(project, project.plan(change), "b")
    assert "Its files are an input of b. Delete them together" in refusal_of("a")
    amlstack.Client().delete("a", "b")
    assert on_disk(project) == []


def test_all_names_are_checked_before_anything_goes(project, plan):
    for name in ("done", "resumed", "later"):
        store_job(project, plan, name)
    project.write(".amlstack/jobs/later/job.json", '{"format_version": 99}')
    running = store_job(project, plan, "busy", status=Status.RUNNING, record={"resumes": "resumed"})
    with running.lock():
        said = refusal_of("done", "dome", "busy", "later", "../jobs")
        assert "It is being resumed by busy" in refusal_of("done", "resumed")
        (running.path / "job.json").write_text("{")
        assert "It is Unknown" in refusal_of("busy")
    for part in ("Did you mean 'done'?", "It is Running", "Upgrade amlstack", "../jobs: error"):
        assert part in said
    assert on_disk(project) == ["busy", "done", "later", "resumed"]


def test_a_step_stays_for_a_pipeline_that_starts_while_the_question_waits(project):
    project.write("job.yml", PIPELINE)
    plan = project.plan()
    store_job(project, plan, "first")
    store_job(project, plan.steps["a"], "first-a", parent="first")

    def start_another(_):
        return store_job(project, plan, "second", status=Status.RUNNING)

    assert "may yet be reused by the running second" in refusal_of("first", confirm=start_another)
    assert on_disk(project) == ["first", "first-a", "second"]


def test_the_command_asks_and_needs_a_terminal_or_yes(project, plan, capfd, monkeypatch):
    def delete(*args, answer=None):
        stdin = io.StringIO(answer or "y\n")
        stdin.isatty = lambda: answer is not None
        monkeypatch.setattr(sys, "stdin", stdin)
        return main(["delete", *args]), *capfd.readouterr()

    for name in "ab":
        store_job(project, plan, name)
    status, _, stderr = delete("a")
    assert (status, "--yes: error: There is no terminal" in stderr) == (2, True)
    status, _, stderr = delete("a", answer="\n")
    assert (status, stderr.startswith("This will delete 1 job (")) == (2, True)
    assert on_disk(project) == ["a", "b"]
    assert delete("a", answer="Y\n")[1].startswith("Deleted 1 job")
    printed = json.loads(delete("b", "--yes", "--json")[1])
    assert (printed["done"], printed["items"][0]["name"]) == (True, "b")
    assert on_disk(project) == []
