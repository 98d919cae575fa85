"""PyTorch jobs that hang in the usual ways and one that is only slow, on both back ends."""

import pytest

import amlstack
from tests.monitor.nodes import JOIN
from tests.stand_in.cluster import Cluster

LOADER = """
class Data(torch.utils.data.Dataset):
    def __len__(self): return 8
    def __getitem__(self, index):
        if index == 3 and rank == 1: time.sleep(1000)
        return torch.zeros(2)
rank = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
for batch in torch.utils.data.DataLoader(Data(), num_workers=1):
    model(batch).sum().backward()
"""
MISMATCH = """
if dist.get_rank() == 0:
    dist.recv(torch.zeros(1), 1)
else:
    dist.barrier()
"""
SPIN = """
if dist.get_rank() == 1:
    while True: pass
dist.all_reduce(torch.zeros(3))
"""
SLOW = """
import amlstack_runtime, itertools
if dist.get_rank() == 0:
    model, end = torch.nn.Linear(256, 256), time.monotonic() + 10
    for _ in itertools.takewhile(end.__gt__, iter(time.monotonic, 0)):
        model(torch.ones(256, 256))
dist.barrier()
amlstack_runtime.wait_for_gloo()
"""
UNDER_TORCHRUN = {"command": "torchrun spin.py", "variables": {"NPROC_PER_NODE": 2}}


@pytest.fixture
def cluster(azure, python_310, tmp_path):
    cluster = Cluster(azure.service, tmp_path / "nodes", python_310.parent)
    yield cluster
    cluster.stop()


@pytest.mark.slow
def test_stuck_jobs_are_stopped_and_explained_and_a_slow_one_is_left_alone(local):
    check_four_jobs(amlstack.Client(), local)


@pytest.mark.slow
def test_the_nodes_on_azure_do_the_same(azure, cluster):
    check_four_jobs(amlstack.Client(stack_outputs="dev.json"), azure.project)


def check_four_jobs(client, project):
    scripts = {"loader": LOADER, "mismatch": MISMATCH, "spin": SPIN, "slow": SLOW}
    for name, script in scripts.items():
        project.write(f"{name}.py", JOIN + script.lstrip("\n"))
    ways = {name: {"job": f"{name}.py", "nodes": 2} for name in scripts} | {"spin": UNDER_TORCHRUN}
    started = {name: client.submit(compute="cpu", max_idle=6, **ways[name]) for name in ways}
    runs = {name: client.wait(run) for name, run in started.items()}

    slow = runs.pop("slow")
    assert (slow.status, slow.warnings, slow.metrics) == ("Completed", [], {})
    assert slow.usage.peak_memory_bytes > 100 * 2**20
    assert "amlstack:" not in "".join(client.logs(slow))
    assert {run.status for run in runs.values()} == {"Failed"}
    blamed = {name: (run.failure.rank, run.failure.node) for name, run in runs.items()}
    assert blamed == {"loader": (1, 1), "mismatch": (0, 0), "spin": (1, 0)}
    causes = {name: run.failure.likely_cause for name, run in runs.items()}
    assert "loader.py:10, with a data loader's worker at loader.py:6" in causes["loader"]
    assert "Rank 0 waits in all_reduce" in causes["loader"]
    assert "don't match. Rank 0 waits in recv at mismatch.py:4; rank 1" in causes["mismatch"]
    assert "Rank 1 is at spin.py:4. Rank 0 waits in all_reduce #1 of Float[3]" in causes["spin"]
    assert "Rank 1: spin.py:4" in "".join(client.logs(runs["spin"]))


@pytest.mark.slow
def test_a_job_that_times_out_has_saved_where_it_was(local):
    local.write("src/wait.py", "import time\ntime.sleep(1000)")
    # The limit also covers the monitor's start, which takes seconds on a busy machine.
    local.job("command: PYTHONPATH=. python wait.py\ncode: src\nlimits: {timeout: 8}")
    client = amlstack.Client()
    run = client.wait(client.submit("job.yml"))
    assert (run.status, run.warnings) == ("Canceled", [])
    assert run.last_seen == "rank 0 at wait.py:2"
    assert local.left_running() == []


@pytest.mark.slow
def test_a_monitored_job_file_with_a_secret_is_stopped_on_a_node(azure, python_310, tmp_path):
    azure.provision(azure.outputs | {"secrets_vault": "kv-jobs"})
    azure.project.write("src/wait.py", "import time\ntime.sleep(1000)")
    azure.project.job("command: python wait.py\ncode: src\ncompute: cpu")
    client = amlstack.Client(stack_outputs="dev.json")
    client.set_secret("TOKEN", "a long and secret value")
    cluster = Cluster(azure.service, tmp_path / "nodes", python_310.parent)
    name = client.submit("job.yml", secrets=["TOKEN"], max_idle=2).name
    cluster.join()  # Nobody follows the job.
    assert client.get(name).failure.likely_cause == "Rank 0 is at wait.py:2."
