"""A job's nodes are told how many GPUs they should have, and fail at once without them."""

import json

import pytest

from tests.stand_in.cluster import Cluster

COMMAND = "command: echo a\nenvironment: {image: python}\n"
UNTIL_MEASURED = """
    import pathlib, time

    def is_measured():
        reports = pathlib.Path("logs/amlstack").glob("*.jsonl")
        return any("Tesla T4" in each.read_text() for each in reports)

    deadline = time.monotonic() + 90
    while not is_measured():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    """
PIPELINE = """
    jobs:
      large:
        command: echo a
        environment: {image: python}
        environment_variables: {AMLSTACK_MONITOR: "on"}
        compute: azureml:nv24
      small:
        command: echo b
        environment: {image: python}
        environment_variables: {AMLSTACK_MONITOR: "on"}
        compute: azureml:cpu
      unwatched: {command: echo c, environment: {image: python}}
    """


@pytest.fixture(autouse=True)
def script(azure):
    azure.project.write("train.py", "print('trained')")


def count_of(job):
    sent = job["properties"].get("trial", job["properties"])
    return sent.get("environmentVariables", {}).get("AMLSTACK_GPUS")


def planned(azure, *flags):
    job = azure.json("submit", *flags, "--dry-run", "--force")["job"]
    return job.get("trial", job).get("environment_variables", {}).get("AMLSTACK_GPUS")


def test_which_jobs_get_the_number(azure):
    azure.project.write("job.yml", COMMAND)
    assert planned(azure, "train.py") == "1"
    assert planned(azure, "train.py", "--compute", "nv24", "--var", "AMLSTACK_MONITOR=off") == "4"
    assert planned(azure, "train.py", "--sweep", "x=1,2", "--minimize", "loss") == "1"
    assert planned(azure, "job.yml", "--var", "AMLSTACK_MONITOR=on") == "1"
    assert planned(azure, "train.py", "--var", "AMLSTACK_GPUS=0") == "0"
    assert planned(azure, "train.py", "--var", "CUDA_VISIBLE_DEVICES=") is None
    assert planned(azure, "train.py", "--compute", "cpu") is None
    assert planned(azure, "job.yml") is None
    assert "AMLSTACK_GPUS" not in azure.cli("submit", "train.py", "--dry-run").stdout


def test_only_sizes_whose_gpus_nvidia_smi_would_list(azure):
    outputs = azure.outputs
    for name, capability, expected in [
        ("Standard_ND96isr_H200_v5", None, "8"),
        ("Standard_ND96isr_MI300X_v5", "9.4", None),
        ("Standard_NV8as_v4", None, None),
        ("Standard_NC16ds_xl_RTXPRO6000BSE_v6", None, None),
    ]:
        size = {"name": name, "gpus": 8, "compute_capability": capability}
        outputs["clusters"]["t4"]["size"] |= size
        azure.provision(outputs)
        assert planned(azure, "train.py") == expected


def test_each_step_gets_its_own_clusters(azure):
    azure.project.write("job.yml", PIPELINE)
    steps = azure.submit()["properties"]["jobs"]
    variables = {key: step.get("environment_variables", {}) for key, step in steps.items()}
    counts = {key: each.get("AMLSTACK_GPUS") for key, each in variables.items()}
    assert counts == {"large": "4", "small": None, "unwatched": None}


def test_a_rerun_follows_the_cluster_and_keeps_the_users_number(azure):
    ours = azure.submit(job="train.py")
    theirs = azure.submit("--var", "AMLSTACK_GPUS=1", job="train.py")
    assert (count_of(ours), count_of(theirs)) == ("1", "1")
    clusters = azure.outputs["clusters"]
    clusters["t4"] |= {"name": "t4-new", "size": clusters["nv24"]["size"]}
    azure.project.write("dev.json", json.dumps(azure.outputs))
    azure.service.fleet.add_cluster("t4-new", "Standard_NC64as_T4_v3")
    reruns = (azure.json("rerun", job["name"], "--detach", "--force") for job in (ours, theirs))
    assert [count_of(azure.service.jobs[run["name"]]) for run in reruns] == ["4", "1"]


@pytest.mark.parametrize(
    ("given", "said"), [("4", "Standard_NC4as_T4_v3 has 1, so"), ("all", "Give 0 or more")]
)
def test_a_number_that_no_node_has_is_refused(azure, given, said):
    flags = ("--var", f"AMLSTACK_GPUS={given}", "--dry-run")
    assert said in azure.cli("submit", "train.py", *flags, status=2).stderr


@pytest.mark.slow
def test_a_node_with_a_broken_driver_fails_before_the_script(azure, python_310, tmp_path):
    cluster = Cluster(azure.service, tmp_path / "nodes", python_310.parent)
    cluster.gpus.broken_nodes = {1}
    cluster.gpus.percent = 40
    azure.project.write("busy.py", UNTIL_MEASURED)
    assert azure.json("submit", "busy.py")["status"] == "Completed"

    failure = azure.json("submit", "train.py", "--nodes", "2", "--force", status=1)["failure"]
    assert failure["node"] == 1
    assert "amlstack: GPU error: This node should have 1 GPU(s)" in failure["log_tail"]
    assert "Driver/library version mismatch" in failure["log_tail"]
    assert "trained" not in failure["log_tail"]
    assert "--var AMLSTACK_GPUS=0" in failure["likely_cause"]

    cluster.gpus.broken_nodes = {0}
    azure.cli("submit", "train.py", "--no-monitor", status=1)
    assert azure.json("submit", "train.py", "--var", "AMLSTACK_GPUS=0")["status"] == "Completed"


@pytest.mark.slow
def test_a_rehearsal_of_a_printed_file_needs_no_gpus(azure):
    azure.project.write("job.yml", COMMAND)
    printed = azure.cli("submit", "job.yml", "--monitor", "--dry-run").stdout
    assert "AMLSTACK_GPUS" in printed
    azure.project.write("printed.yml", printed)
    run = azure.json("submit", "printed.yml", stack=())
    assert (run["status"], run["cost"]) == ("Completed", None)
