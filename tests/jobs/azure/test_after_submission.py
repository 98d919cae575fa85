"""Following, failures and downloads, on storage that accepts no account key."""

import json
import math
import signal
from pathlib import Path

import pytest

from jobs.azure._service.session import RETRIES
from tests.project import PYTORCH
from tests.stand_in.cluster import Cluster


@pytest.fixture
def job(azure):
    """A two-node job that waits for the test to play its part."""
    azure.project.job("command: ls\noutputs: {model: }\nresources: {instance_count: 2}", PYTORCH)
    made = azure.submit()
    made["files"] = made["properties"]["outputs"]["default"]["uri"]
    return made


def test_a_job_is_followed_and_downloaded_in_the_local_layout(azure, tmp_path):
    Cluster(azure.service, tmp_path)
    azure.project.write("src/run.sh", 'echo "rank $RANK: $2"; echo 1 > outputs/a; echo 2 > $1/b')
    azure.project.job(
        """
        command: sh run.sh ${{outputs.model}} "${{inputs.text}}"
        code: src
        inputs: {text: "$(touch ran); é"}
        outputs: {model: }
        """,
        PYTORCH,
    )
    result = azure.cli("submit", "job.yml", "--nodes", 2, "--json")
    run = json.loads(result.stdout)
    assert (run["status"], run["attempts"], run["warnings"]) == ("Completed", 1, [])
    assert "rank 0: $(touch ran); é\n" in result.stderr
    assert azure.cli("logs", run["name"], "--rank", 1).stdout == "rank 1: $(touch ran); é\n"
    assert "Use 0 to 1" in azure.cli("logs", run["name"], "--rank", 2, status=2).stderr

    folder = Path(azure.json("download", run["name"])["dir"])
    assert sorted(str(f.relative_to(folder)) for f in folder.rglob("*") if f.is_file()) == [
        ".amlignore",
        *("job.json", "named-outputs/model/b", "outputs/a"),
        *("user_logs/std_log_process_0.txt", "user_logs/std_log_process_1.txt"),
    ]


def test_a_download_of_nothing_is_an_error(azure, job):
    assert "collected at its end" in azure.cli("download", job["name"], status=2).stderr
    assert azure.json("cancel", job["name"])["status"] == "Canceled"
    assert "has no files" in azure.cli("download", job["name"], status=2).stderr
    assert not Path(job["name"]).exists()


def test_a_download_keeps_to_its_folder_and_to_its_own_job(azure, job):
    job["properties"]["status"] = "Completed"
    job["properties"]["outputs"]["model"]["uri"] = "azureml://datastores/datasets/paths/${{name}}/m"
    azure.storage.put(f"{job['files']}/outputs/C:evil", b"1")
    azure.storage.put(f"{job['files']}/note.txt", b"2")
    azure.storage.put(f"{job['files']}-other/outputs/theirs", b"3")
    azure.storage.put(f"azureml://datastores/datasets/paths/{job['name']}/m", b"4")
    job["properties"]["outputs"]["far"] = {"uri": "abfss://a@b.invalid/c"}
    assert "'far' is left out" in azure.cli("download", job["name"], "-p", "out").stderr
    files = {str(f): f.read_text() for f in Path("out").rglob("*/*") if f.is_file()}
    assert files == {
        "out/outputs/C%3Aevil": "1",
        "out/artifacts/note.txt": "2",
        "out/named-outputs/model/model": "4",
    }


def test_a_download_that_fails_leaves_nothing_that_looks_whole(azure, job):
    job["properties"]["status"] = "Completed"
    azure.storage.put(f"{job['files']}/outputs/model", b"1")
    azure.fail("GET .*/outputs/model", 400)
    azure.cli("download", job["name"], "-p", "out", status=2)
    assert not Path("out").exists()
    azure.cli("download", job["name"], "-p", "out")


def test_following_says_why_it_waits_reads_only_new_bytes_and_outlasts_an_outage(
    azure, job, monkeypatch
):
    monkeypatch.setitem(RETRIES, "retry_backoff_max", 0)
    log, cluster = (
        f"{job['files']}/user_logs/std_log_process_0.txt",
        azure.service.computes["t4-nc81e7a"],
    )
    text = ("a" * 5000 + "é\n").encode()
    steps = iter(
        [
            lambda: job["properties"].update(status="Preparing"),
            lambda: job["properties"].update(status="Queued"),
            lambda: cluster.update(
                allocationState="Resizing", currentNodeCount=0, targetNodeCount=2
            ),
            lambda: (job["properties"].update(status="Running"), azure.storage.put(log, text[:-2])),
            lambda: azure.fail("GET .*/jobs/", "drop", times=RETRIES["retry_total"] + 1),
            lambda: azure.storage.put(log, text),
            lambda: azure.storage.put(log, b"again"),
            lambda: job["properties"].update(status="Completed"),
        ]
    )
    answer = azure.service.answer

    def one_step_a_poll(request):
        if request.matches("GET .*/jobs/"):
            next(steps, lambda: None)()
        return answer(request)

    azure.service.answer = one_step_a_poll
    result = azure.cli("logs", job["name"], "--follow")
    assert result.stdout == text.decode() + "again\n"
    assert [line.partition(",")[0] for line in result.stderr.splitlines()] == [
        "Preparing: Azure is building the image. Later jobs will reuse it.",
        "Queued: It waits for nodes.",
        "Queued: t4-nc81e7a is scaling from 0 to 2 nodes.",
        "Azure isn't answering. The job goes on",
        "The log has started over",
        f"{job['name']}: Completed.",
    ]
    assert [r.reply_bytes for r in azure.requests("GET .*std_log") if r.reply_bytes > 1000] == [
        len(text) - 2
    ]


@pytest.mark.parametrize("said", ["", "Execution failed. See 'user_logs/std_log_process_0.txt'."])
def test_a_failure_shows_the_rank_that_failed_by_itself(azure, job, said):
    job["properties"]["status"] = "Failed"
    azure.service.history.errors[job["name"]] = said
    for rank, log in enumerate(
        [b"RuntimeError: Connection closed by peer", b"Traceback\nValueError: bad"]
    ):
        azure.storage.put(f"{job['files']}/user_logs/std_log_process_{rank}.txt", log)
    result = azure.cli("logs", job["name"], "--follow", status=1)
    assert "std_log_process_1.txt:\n  | Traceback\n  | ValueError: bad" in result.stderr
    assert azure.json("show", job["name"])["reason"].startswith("Rank 1 on node 1 failed first.")


def test_show_has_metrics_and_does_without_them_if_it_must(azure, job):
    azure.service.history.metrics[job["name"]] = {"loss": 0.5, "broken": "NaN"}
    assert azure.json("show", job["name"])["metrics"] == {"broken": None, "loss": 0.5}
    azure.fail("/mlflow/", 400, math.inf)
    assert "refused to read the metrics" in azure.json("show", job["name"])["warnings"][0]
    assert "no such job" in azure.cli("show", "../datastores/datasets", status=2).stderr


def test_list_reads_all_pages_and_other_tools_jobs(azure, job):
    for number in range(4):
        azure.service.jobs[f"j{number}"] = {
            "name": f"j{number}",
            "properties": {"jobType": "Labeling", "status": "New"},
            "systemData": job["systemData"],
        }
    assert [run["name"] for run in azure.json("list")["jobs"]] == [
        "j3",
        "j2",
        "j1",
        "j0",
        job["name"],
    ]
    limited = azure.cli("list", "--max-results", 2)
    assert (len(limited.stdout.splitlines()), "Raise --max-results" in limited.stderr) == (3, True)
    assert "can't rerun this job" in azure.cli("rerun", "j0", status=2).stderr


def test_rerun_follows_a_cluster_that_was_replaced(azure, job):
    azure.outputs["clusters"]["t4"]["name"] = "t4-nnew"
    azure.project.write("dev.json", json.dumps(azure.outputs))
    azure.service.computes = {"t4-nnew": {}}
    assert "t4 has been replaced" in azure.cli("rerun", job["name"], "--detach").stderr
    azure.outputs["clusters"]["t4"]["max_nodes"] = 1
    azure.project.write("dev.json", json.dumps(azure.outputs))
    assert "needs 2 nodes" in azure.cli("rerun", job["name"], status=2).stderr
    assert azure.json("rerun", job["name"], "--nodes", 1, "--detach")["nodes"] == 1


def test_only_resume_hands_a_job_the_outputs_of_another(azure, job):
    def rerun(name, *flags):
        made = azure.service.jobs[azure.json("rerun", name, "--detach", *flags)["name"]]
        made["properties"]["status"] = "Failed"
        return made["name"], made["properties"]["outputs"]["model"].get("uri")

    assert (
        "Only a failed or canceled" in azure.cli("rerun", job["name"], "--resume", status=2).stderr
    )
    job["properties"]["status"] = "Failed"
    second, uri = rerun(job["name"], "--resume")
    assert uri == f"azureml://datastores/workspaceblobstore/paths/azureml/{job['name']}/model/"
    assert rerun(second, "--resume")[1] == uri
    assert rerun(second)[1] is None


def test_losing_sight_of_a_job_is_not_its_refusal(azure, job):
    azure.fail("GET /standin/azureml$", 400)
    result = azure.cli("submit", "job.yml", "--json", status=3)
    assert f"amlstack cancel {json.loads(result.stdout)['name']}" in result.stderr


@pytest.mark.slow
def test_ctrl_c_leaves_the_job_running_and_the_path_needs_nothing_of_posix(azure, tmp_path):
    azure.project.job("command: ls")
    process = azure.project.start(
        "submit", "job.yml", "--stack-outputs", "dev.json", env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    imported = []
    while not (line := process.stderr.readline()).startswith("https://"):
        assert line
        imported.append(line.rpartition("|")[2].strip())
    process.send_signal(signal.SIGINT)
    said = process.communicate()[1]
    (name,) = azure.service.jobs
    assert (process.returncode, azure.service.jobs[name]["properties"]["status"]) == (
        130,
        "Starting",
    )
    assert f"amlstack logs {name} --follow --stack-outputs dev.json" in said
    assert f"amlstack cancel {name} --stack-outputs dev.json" in said
    assert "jobs.azure._service.sdk" in imported
    assert not [
        module for module in imported if module.startswith(("jobs.local", "mlflow", "torch"))
    ]
