"""Retries after a lost node, on the stand-in."""

import json

import pytest

from jobs.azure._results.lost_nodes import words_for_lost_node
from tests.jobs.azure.fates import (
    MOVING,
    NV24,
    T4,
    Script,
    alive,
    all_checkpoints,
    computes,
)
from tests.stand_in.cluster import PREEMPTION_ERROR, Cluster
from tests.stand_in.history import default_output

# Each start counts the files that the earlier ones left, adds one, and waits for its eviction.
TRAIN = """
    # init_process_group
    import os, pathlib, sys, time

    folder, starts = pathlib.Path(sys.argv[-1]), int(sys.argv[1])
    done = len(list(folder.glob("step-*")))
    if os.environ["RANK"] == "0":
        print(f"after {done} step(s), on {os.environ['WORLD_SIZE']}", flush=True)
        if done + 1 < starts:
            (folder / f"step-{done}").write_text("saved")
            time.sleep(600)
        pathlib.Path("outputs/model.txt").write_text(f"resumed {done} times")
    """


@pytest.fixture
def cluster(azure, tmp_path, python_310):
    cluster = Cluster(azure.service, tmp_path / "nodes", python_310.parent)
    start = azure.service.on_job

    def start_alone(job):
        assert alive(azure) == [job["name"]]
        start(job)

    azure.service.on_job = start_alone
    azure.project.write("train.py", TRAIN)
    yield cluster
    cluster.stop()


@pytest.mark.slow
def test_a_starved_and_evicted_job_ends_with_one_model_and_nothing_running(azure, cluster):
    cluster.starve(T4)
    cluster.evict("checkpoints/step-*")
    cluster.evict("checkpoints/step-*", restarts=True)
    cluster.evict("checkpoints/step-*")
    start = azure.service.on_job
    azure.service.on_job = lambda job: (azure.project.write("train.py", "edited("), start(job))
    flags = ("--compute", "t4,nv24", "--max-wait", "0.01", "--retries", "2", "--json")
    # Only t4 is starved, and a job that Azure queues again on nv24 mustn't be judged by the clock.
    set_status = azure.service.history.set_status
    azure.service.history.set_status = lambda name, status: set_status(
        name, "Starting" if status == "Queued" and len(azure.service.jobs) > 1 else status
    )
    result = azure.cli(
        *("submit", "train.py", "--output", "checkpoints", *flags, *azure.stack_flags, "--", 4),
        stack=(),
    )
    run, jobs = json.loads(result.stdout), azure.service.jobs
    statuses = [job["properties"]["status"] for job in jobs.values()]
    assert statuses == ["Canceled", "Failed", "Failed", "Completed"]
    assert computes(azure) == [T4, NV24, NV24, NV24]
    assert [*run["earlier_jobs"], run["name"]] == list(jobs)
    counts = [job["properties"]["distribution"]["processCountPerInstance"] for job in jobs.values()]
    assert counts == [1, 4, 4, 4]
    assert len({job["properties"]["codeId"] for job in jobs.values()}) == 1
    models = [azure.storage.files(f"{default_output(name)}/outputs") for name in jobs]
    assert models == [{}, {}, {}, {"model.txt": b"resumed 3 times"}]
    assert "after 3 step(s), on 4\n" in result.stderr
    assert result.stderr.count("Uploading the code") == 1
    assert "This is retry 2 of 2." in result.stderr
    assert "has no log" not in result.stderr
    evicted = azure.json("show", run["earlier_jobs"][1])
    assert evicted["reason"].startswith("PreemptionError: ")
    assert evicted["failure"] is None
    assert azure.service.history.executing == set()


def test_a_pipeline_is_retried_from_its_lost_step(azure, cluster):
    step = "environment: {image: python}, outputs: {saved: }"
    wait = "cd ${{outputs.saved}}; test -e step || { touch step; sleep 600; }"
    azure.project.write(
        "job.yml", f"jobs: {{a: {{command: echo, {step}}}, b: {{command: '{wait}', {step}}}}}"
    )
    cluster.evict("saved/step")
    run = azure.json("submit", "job.yml", "--retries", 1)
    assert len(run["earlier_jobs"]) == 1
    assert [step["reused"] for step in run["children"].values()] == [True, False]
    [first] = run["earlier_jobs"]
    assert run["children"]["b"]["reuse"] == f"ran: it resumes from the outputs of {first}"
    lost = azure.json("show", first)["children"]["b"]["name"]
    said = azure.cli("rerun", lost, "--resume", status=2).stderr
    assert f"{run['name']} has taken its pipeline's place. A new job would write over" in said


@pytest.mark.parametrize(
    ("message", "is_lost"),
    [
        (PREEMPTION_ERROR, True),
        (PREEMPTION_ERROR.replace("\n", " "), True),
        ("AzureMLCompute job failed.\nNodeUnusable: Try again.", True),
        ("The node tvmps_1 of this job has become unhealthy.", True),
        ("The job encountered an unusable node.", True),
        ("Execution failed. User process 'python' exited. Error: node 3 was preempted", False),
        ("User program failed with KeyError: 'evicted node'", False),
        ("AzureMLCompute job failed. JobFailed: Submitted script failed. Reason: lost node", False),
        (
            "AzureMLCompute job failed.\nDiskFullError: The node's disk is full. Data is lost.",
            False,
        ),
        ("Failed to pull the image on the node, as the registry is unreachable.", False),
        ("Connection closed by peer", False),
        ("", False),
    ],
)
def test_only_azures_own_words_tell_of_a_lost_node(message, is_lost):
    assert bool(words_for_lost_node(message)) == is_lost


def test_a_lost_peer_is_retried_only_while_the_cluster_has_a_preempted_node(azure):
    script = Script(azure)
    blamed = "Execution failed. User process 'python' exited with status code 1."
    lost_a_peer = script.fails(blamed, log="RuntimeError: Connection closed by peer")
    script.fates = [lost_a_peer]
    script.submit("--retries", 3, status=1)
    assert "isn't retried, as nothing shows that a lost node ended it" in script.result.stderr

    azure.service.computes[T4]["nodeStateCounts"] = {"preemptedNodeCount": 1}
    script.fates = [lost_a_peer, script.fails(blamed, log="Traceback\nValueError: ours")]
    assert len(script.submit("--retries", 3, status=1)["earlier_jobs"]) == 1


def test_retries_run_out_and_a_cancel_is_never_one(azure):
    script = Script(azure)
    script.fates = [script.fails(), script.fails()]
    first = script.submit("--retries", 1, status=1)
    assert "No retry is left" in script.result.stderr
    assert first["reason"].startswith("PreemptionError: ")

    def canceled(name):
        script.history.errors[name] = PREEMPTION_ERROR
        script.history.cancel(name)

    script.fates = [script.fails(), canceled]
    run = azure.json("rerun", first["name"], "--resume", "--retries", 5, status=1)
    assert (run["status"], len(run["earlier_jobs"])) == ("Canceled", 1)
    assert len(set(all_checkpoints(azure))) == 1


def test_a_retry_starts_from_the_top_if_azure_does_not_say_where_the_outputs_are(azure):
    script = Script(azure)

    def lost_before_saving(name):
        script.log(name, "working")
        script.history.errors[name] = PREEMPTION_ERROR
        script.history.set_status(name, "Failed")

    script.fates = [lost_before_saving, "Completed"]
    azure.service.alter_replies("POST .*/rundata", lambda reply: {})
    [warning] = script.submit("--retries", 1)["warnings"]
    assert "started from the top" in warning


def test_a_job_without_a_mounted_output_starts_from_the_top_under_a_new_name(azure):
    def lost(name):
        azure.service.history.errors[name] = PREEMPTION_ERROR
        azure.service.history.set_status(name, "Failed")

    script = Script(azure, lost, "Completed")
    azure.project.job("command: echo\nname: mine")
    assert script.submit("--retries", 1)["earlier_jobs"] == ["mine"]
    assert "mine: note: It has no mounted output, so the new job starts" in script.result.stderr


@pytest.mark.parametrize("status", ["NotResponding", "Preparing"])
def test_a_silent_job_and_a_build_are_waited_for(azure, status):
    script, looks = Script(azure, status), []

    def end_later(job):
        looks.append(job)
        if len(looks) == 5:
            script.history.set_status(job["name"], "Completed")

    azure.service.alter_replies("GET .*/jobs/[^/]+$", end_later)
    assert script.submit(*MOVING, "--retries", 1)["earlier_jobs"] == []
    assert not azure.requests("POST .*/cancel")
