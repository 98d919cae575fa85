"""Refusals and warnings that come before anything is uploaded."""

import copy
import json
import os

import pytest
from azure.ai.ml import load_job

from infra.catalogue import find_size
from jobs.cli.main import main
from tests.project import PYTORCH

MEETING = "--node_rank $NODE_RANK --master_addr $MASTER_ADDR"
TORCHRUN = f"command=torchrun {MEETING} --nnodes=2 --nproc-per-node {{}} train.py"


@pytest.fixture
def dry_run(project, conformance_dir, capfd):
    outputs = json.loads((conformance_dir / "stack-outputs.json").read_text())
    for name, size in (("m60", "NV24"), ("h100", "NC40ads_H100_v5")):
        cluster = copy.deepcopy(outputs["clusters"]["t4"])
        outputs["clusters"][name] = cluster | {"size": find_size(size).hardware.model_dump()}
    project.write("dev.json", json.dumps(outputs).encode("utf-16"))  # as PowerShell's > saves it
    project.job("command: python train.py\nresources: {instance_count: 2}\noutputs: {o: }", PYTORCH)

    def dry_run(*args):
        status = main(["submit", *args, "--dry-run", "--stack-outputs", "dev.json"])
        return status, *capfd.readouterr()

    return dry_run


def test_nodes_and_compute_give_the_plan_of_setting_each_count(project, dry_run):
    status, plan, said = dry_run("--nodes", "2", "--compute", "nv24")
    pairs = ["inputs.num_machines=2", "inputs.num_processes=8", "resources.instance_count=2"]
    assert dry_run("--compute", "nv24", "--set", *pairs)[:2] == (status, plan)
    job = load_job(project.write("plan.yml", plan.encode()))
    assert (status, job.compute, job.experiment_name) == (0, "nv24-n5be0da", "imagenette")
    assert 'num_processes: "8"' in plan
    assert "path: azureml:imagenette:1" in plan
    assert "$8.70 an hour, at most $208.90 within its timeout" in said
    assert dry_run("plan.yml")[1] == plan


def test_a_dry_run_needs_no_login_no_network_and_no_sdk(project, dry_run, tmp_path):
    project.write(tmp_path / "broken/azure/__init__.py", "raise ImportError")
    env = {"PATH": "", "PYTHONPATH": f"{tmp_path / 'broken'}{os.pathsep}{os.environ['PYTHONPATH']}"}
    arguments = ("job.yml", "--dry-run", "--stack-outputs", "dev.json")
    result = project.cli("submit", *arguments, "--set", "environment=azureml:a@latest", env=env)
    assert "environment: azureml:a@latest" in result.stdout
    assert "note: azureml:a@latest is pinned only when you submit" in result.stderr


def test_shared_memory_follows_the_size_unless_it_is_set(dry_run):
    assert 'shm_size: "14g"' in dry_run("job.yml")[1]
    assert 'shm_size: "220g"' in dry_run("job.yml", "--compute", "nv24")[1]
    assert 'shm_size: "1g"' in dry_run("job.yml", "--set", "resources.shm_size=1g")[1]


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (["compute=azureml:t44"], "no cluster 't44'. Did you mean 't4'?"),
        (["resources.instance_count=5"], "needs 5 nodes, and t4 has at most 4"),
        # Two ranks would share a GPU, or a paid node would sit idle.
        (
            ["distribution.process_count_per_instance=2"],
            "would run 2 processes, but Standard_NC4as",
        ),
        ([TORCHRUN.format(2)], "would run 2 processes"),
        (["command=A=1 /bin/accelerate launch --num_processes 4 a.py"], "would run 2 processes"),
        (
            [TORCHRUN.format(4), "compute=nv24", "distribution.process_count_per_instance=4"],
            "torchrun starts a node's processes itself, and would be started 4 times",
        ),
        (["command=time torchrun --nproc_per_node 1 a.py"], "set up for 1 node(s)"),
        (["command=mpirun -np 4 python a.py"], "would run 2 processes"),
        (["distribution=null"], "2 nodes but has no distribution"),
        (
            [TORCHRUN.format(1), "resources.instance_count=3"],
            "set up for 2 node(s), but the job has 3",
        ),
        (
            ["command=cd a && python -m torch.distributed.run --standalone b"],
            "set up for 1 node(s)",
        ),
        (["command=run ${{inputs.num_machines}}", "inputs.num_machines=3"], "the job has 2 nodes"),
        (["command=python a.py --bf16 --lr 1"], "asks for bf16"),
        (["command=python a.py --precision=${{inputs.p}}", "inputs.p=bf16-mixed"], "asks for bf16"),
        (["compute=m60", "environment.image=pytorch:2.9-cuda12.8-cudnn9"], "which has dropped"),
        (["compute=h100", "environment=azureml:acpt-pytorch-1.13-cuda11.7:1"], "is older than"),
        (["compute=m60", "environment={build: {path: new}}"], "CUDA 13.0, which has dropped"),
        (["environment={build: {path: large}}"], "builds up to 100 files and 1 MB"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_it_is_refused_unless_forced(project, dry_run, pairs, message):
    project.write("new/Dockerfile", "ARG BASE=torch:cu130\nFROM ${BASE}")
    project.write("large/Dockerfile", "FROM a\n" + "#" * 10**6)
    for flags, status, level in (([], 2, "error"), (["--force"], 0, "warning")):
        code, _, said = dry_run("job.yml", *flags, "--set", *pairs)
        assert code == status
        assert [line for line in said.splitlines() if message in line and f": {level}: " in line], (
            said
        )


@pytest.mark.parametrize(
    "pair",
    [
        "inputs={d: {type: uri_file, path: azureml:imagenette:1}}",
        "resources.instance_cout=2",
        "code=nowhere",
        "compute=local",
    ],
)
def test_force_does_not_pass_an_invalid_file(dry_run, pair):
    assert dry_run("job.yml", "--force", "--set", pair)[0] == 2


@pytest.mark.parametrize(
    ("pairs", "warning"),
    [
        ([], None),
        (['command=a --bf16 "${{inputs.b}}" # bf16 needs an A100', "inputs.b=false"], None),
        ([TORCHRUN.format(1) + " --num_nodes 2708 --num_processes 16"], None),
        ([f"command=torchrun {MEETING} --nnodes $AZUREML_NODE_COUNT a.py"], None),
        ([f"command=torchrun {MEETING} --nproc_per_node $(nproc) --nnodes 2 a.py"], None),
        ([TORCHRUN.format("gpu"), "compute=nv24"], None),
        (["compute=cpu", "distribution.process_count_per_instance=4", "command=a --bf16"], None),
        (["compute=h100", "command=a --bf16"], None),
        (["command=a --bf16 False --no-bf16 --config bf16.json"], None),
        (
            [
                "compute=nv24",
                "distribution.process_count_per_instance=4",
                "command=pip install deepspeed && a --deepspeed b",
            ],
            None,
        ),
        (["compute=nv24"], "1 process(es) on 4 GPUs, so some may sit idle"),
        (["compute=nv24", TORCHRUN.format(4), "outputs.o.mode=upload"], "no mounted output"),
        (["environment.image=torch:cuda13.0"], "needs driver 580"),
    ],
)
def test_warnings(dry_run, pairs, warning):
    status, _, said = dry_run("job.yml", "--set", "tags.a=b", *pairs)
    warnings = [line for line in said.splitlines() if ": warning: " in line]
    assert (status, [warning in line for line in warnings]) == (0, [True] if warning else [])


def test_too_little_quota_is_refused_before_any_upload(azure):
    azure.outputs["clusters"]["t4"]["size"] = find_size("NC24ads_A100_v4").hardware.model_dump()
    azure.provision(azure.outputs)
    azure.service.subscription.quota = {
        "standardNCADSA100v4Family": 24,
        "TotalLowPriorityCores": 127,
    }
    azure.project.job("command: ls\nresources: {instance_count: 2}", PYTORCH)
    said = azure.cli("submit", "job.yml", status=2).stderr
    assert "need 48 cores, and the quota of Standard NCADS_A100_v4 Family in eastus is 24" in said
    assert "list price of 2026-12" in said
    said = azure.cli("submit", "job.yml", "--compute", "nv24", status=2).stderr
    assert "need 128 cores, and the quota of all spot cores in eastus is 127" in said
    assert azure.requests("^(PUT|POST)") == []

    azure.submit("--nodes", 1)
    azure.submit("--force")
    azure.fail("/usages", 403)
    assert "that quota can't be read" in azure.cli("submit", "job.yml", "--detach").stderr
    assert len(azure.service.jobs) == 3
    azure.provision(azure.outputs | {"in_existing_group": True})
    azure.fail("/usages", 403)
    said = azure.cli("submit", "job.yml", "--detach").stderr.splitlines()
    assert ["note: " in line for line in said if "quota can't be read" in line] == [True]


@pytest.mark.parametrize("listed_as", ["standardNDv5H100Family", "standardNDSH100v5Family"])
@pytest.mark.parametrize("stored_as", ["standardNDv5H100Family", "Standard NDSH100v5 Family"])
def test_the_nd_h100_quota_is_found_under_either_name(azure, listed_as, stored_as):
    size = find_size("ND96isr_H100_v5").hardware.model_dump()
    azure.outputs["clusters"]["t4"]["size"] = size | {"quota_family": stored_as}
    azure.provision(azure.outputs)
    azure.service.subscription.quota[listed_as] = 96
    azure.project.job("command: ls", PYTORCH)
    said = azure.cli("submit", "job.yml", "--nodes", 2, "--detach", status=2).stderr
    assert "need 192 cores, and the quota of standardNDv5H100Family in eastus is 96" in said


def test_a_family_that_the_listing_lacks_only_warns_a_job(azure):
    subscription = azure.service.subscription
    subscription.has_paged_usages = True
    del subscription.quota["Standard NCASv3_T4 Family"]
    azure.project.job("command: ls")
    said = azure.cli("submit", "job.yml", "--detach").stderr
    assert "warning: 1 x Standard_NC4as_T4_v3 need 4 cores, and Azure lists no quota of" in said
    assert len(azure.service.jobs) == 1

    subscription.quota["TotalDedicatedCores"] = 2
    said = azure.cli("submit", "job.yml", "--detach", status=2).stderr
    assert "all dedicated cores in eastus is 2" in said


def test_nobody_is_told_to_ask_for_more_of_a_closed_size(azure):
    azure.service.subscription.quota["standardDSv3Family"] = 0
    azure.project.job("command: ls")
    said = azure.cli("submit", "job.yml", "--compute", "cpu", "--detach", status=2).stderr
    assert "Azure grants no more quota for this size. Move to Standard_D4ds_v5" in said
    assert "Ask for more" not in said


@pytest.mark.parametrize(
    "pair",
    [
        "inputs.d.path=azureml:missing@latest",
        "inputs.d.path=azureml:imagenette:2",
        "inputs.d.path=azureml://datastores/missing/paths/a",
        "environment=azureml:missing:1",
        "environment=azureml://registries/azureml/environments/missing/labels/latest",
    ],
)
def test_a_missing_asset_is_refused_before_any_upload(azure, pair):
    azure.project.job("command: ls")
    said = azure.cli("submit", "job.yml", "--set", pair, status=2).stderr
    assert f"Azure has no {pair.partition('=')[2]}" in said or "has no datastore missing." in said
    assert azure.requests("^(PUT|POST)") == []


@pytest.mark.parametrize(
    ("pairs", "message", "status"),
    [
        (["command=torchrun a.py"], "set up for 1 node(s)", 2),
        (["command=cat <<E | bash\ntorchrun a.py\nE"], "set up for 1 node(s)", 2),
        (["command=deepspeed a.py", "distribution.process_count_per_instance=2"], "2 times", 2),
        (["environment={build: {path: large}}"], "builds up to 100 files", 2),
        # These have always been let through, so they only warn.
        (["command=torchrun --nnodes 2 a.py"], "isn't told the first node's address", 0),
        (["command=timeout 600 torchrun a.py"], "set up for 1 node(s)", 0),
        (["command=N=1; torchrun --nnodes $N a.py"], "set up for 1 node(s)", 0),
        (["command=bash run.sh", "code=src"], "set up for 1 node(s)", 0),
        (["command=torchrun a.py", "compute=serverless"], "set up for 1 node(s)", 0),
        (["command=python src/a.py", "code=src"], "It has a.py", 0),
    ],
)
def test_check_and_both_back_ends_object_alike_and_once(
    project, dry_run, capfd, pairs, message, status
):
    project.write("large/Dockerfile", "FROM a\n" + "#" * 10**6)
    project.write("src/run.sh", "torchrun a.py")
    project.write("src/a.py")
    [checked] = [line for line in project.findings(*pairs) if message in line]
    assert ": warning: " in checked

    assert main(["submit", "job.yml", "--dry-run", "--set", *pairs]) == 0
    assert capfd.readouterr().err.splitlines().count(checked) == 1
    code, _, said = dry_run("job.yml", "--set", *pairs)
    expected = checked.replace(": warning: ", ": error: ") if status else checked
    assert (code, [line for line in said.splitlines() if message in line]) == (status, [expected])


def test_a_launcher_in_a_shell_script_is_held_to_the_gpus(project, dry_run):
    project.write("src/a.py")
    project.write("src/run.sh", f"torchrun {MEETING} --nnodes 2 --nproc_per_node $1 a.py")

    def warnings(processes):
        pairs = ["code=src", "compute=nv24", f"command=bash run.sh {processes}"]
        status, _, said = dry_run("job.yml", "--set", *pairs)
        assert status == 0
        return " ".join(line for line in said.splitlines() if ": warning: " in line)

    assert warnings(4) == warnings("$(nproc)") == ""
    assert "would run 8 processes" in warnings(8)
    assert "some may sit idle" in warnings(2)


def test_accelerate_needs_no_flags_on_nodes_with_one_gpu(dry_run):
    pair = "command=accelerate launch a.py"
    assert "warning" not in dry_run("job.yml", "--set", pair)[2]
    assert "unless each has exactly one GPU" in dry_run("job.yml", "--set", pair, "compute=nv24")[2]
