"""Shell code and sweeps that are submitted without a job file, on the stand-in."""

import json

import pytest

from tests.stand_in.cluster import Cluster

ON_FOUR_GPUS = ("--nodes", 2, "--compute", "nv24")


@pytest.mark.slow
def test_a_bare_torchrun_joins_the_nodes(azure, python_310, tmp_path):
    # The workers share an unbuffered log, in which the words of one `print` could mix.
    script = "import os; print('rank {RANK} of {WORLD_SIZE}'.format_map(os.environ))"
    azure.project.write("train.py", script)
    Cluster(azure.service, tmp_path / "nodes", python_310.parent)
    two = ("--set", "environment_variables.NPROC_PER_NODE=2")
    name = azure.json("submit", "--command", "torchrun train.py", *ON_FOUR_GPUS, *two)["name"]
    assert azure.service.jobs[name]["properties"]["distribution"]["processCountPerInstance"] == 1
    log = (tmp_path / "nodes" / name / "user_logs/std_log_process_1.txt").read_text()
    assert "rank 2 of 4" in log
    assert "rank 3 of 4" in log


@pytest.mark.slow
def test_each_trial_of_a_shell_script_gets_its_value_on_each_node(azure, python_310, tmp_path):
    azure.project.write("run.sh", 'echo "$NODE_RANK/$NNODES" "$@"')
    Cluster(azure.service, tmp_path / "nodes", python_310.parent)
    flags = ("--sweep", "name=7,a;b", "--minimize", "loss", "--nodes", 2)
    name = azure.json("submit", "run.sh", *flags)["name"]
    logs = sorted((tmp_path / "nodes").glob(f"{name}_*/user_logs/*"))
    assert [log.read_text() for log in logs] == [
        f"{node}/2 --name {value}\n" for value in (7, "a;b") for node in (0, 1)
    ]


@pytest.mark.parametrize("more", [(), ("--sweep", "lr=1,2", "--minimize", "loss")])
def test_a_dry_run_says_how_many_processes_run(azure, more):
    azure.project.write("train.py", "init_process_group()")
    command = ("submit", "train.py", *ON_FOUR_GPUS, *more, "--dry-run")
    kept = azure.cli(*command).stdout
    assert "runs 8 process(es): 4 on each of 2 node(s) with 4 GPU(s)." in kept
    assert "  # process_count_per_instance: 4\n" in kept
    data = json.loads(azure.cli(*command, "--json").stdout)
    assert [data[key] for key in ("nodes", "processes_per_node", "processes")] == [2, 4, 8]


def test_a_command_that_wastes_a_cluster_is_reported(azure):
    azure.project.write("train.py", "init_process_group()")

    def said(command, status):
        flags = ("--command", command, *ON_FOUR_GPUS, "--dry-run")
        return azure.cli("submit", *flags, status=status).stderr

    assert "so some may sit idle" in said("python train.py", 0)
    assert "idle" not in said("torchrun train.py", 0)
    assert "idle" not in said("make train", 0)
    assert "would run 8 processes" in said("torchrun --nproc_per_node $NPROC_TOTAL train.py", 0)
    assert "Remove --standalone" in said("torchrun --standalone train.py", 2)
