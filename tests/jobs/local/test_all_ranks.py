"""`logs --rank all` on this machine."""

import pytest

import amlstack
from tests.project import PYTORCH, REPOSITORY

WORKER = """
import os, pathlib, sys, time
rank, ready = os.environ["RANK"], pathlib.Path(sys.argv[1])
sys.stdout.write(f"\\r0%\\r100%\\nI am {rank}\\n")  # `print` would write the line's end apart.
(ready / rank).touch()
while len(list(ready.iterdir())) < int(os.environ["WORLD_SIZE"]):
    time.sleep(0.05)
if rank == "3":
    raise MemoryError
time.sleep(600)
"""


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["torchrun", "built-in"])
def test_each_worker_of_a_launcher_has_its_global_rank(project, tmp_path, launcher):
    project.write("work.py", WORKER)
    (tmp_path / "ready").mkdir()
    command = {
        "torchrun": "torchrun --nnodes 2 --nproc_per_node 2 --node_rank $NODE_RANK "
        "--master_addr $MASTER_ADDR --master_port $MASTER_PORT work.py",
        "built-in": "python -m training.launch --num-machines 2 --num-processes 4 work",
    }[launcher]
    if launcher == "built-in":
        for name in ("__init__.py", "_printable.py", "errors.py", "launch.py"):
            project.write(f"training/{name}", (REPOSITORY / "training" / name).read_bytes())
    more = f"{PYTORCH}resources: {{instance_count: 2}}\ncode: .\n"
    project.job(f"command: {command} {tmp_path / 'ready'}", more)
    run = project.submit(status=1)
    lines = project.cli("logs", run["name"], "--rank", "all").stdout.splitlines()
    for rank in range(4):
        assert {f"[rank {rank}] 100%", f"[rank {rank}] I am {rank}"} <= set(lines)
    assert "[rank 3] MemoryError" in lines
    assert any(line.startswith("[node 1] ") and "ChildFailedError" in line for line in lines)
    plain = "".join(amlstack.Client().logs(run["name"], rank=1))
    # The node's two workers write at once, so their lines come in any order.
    assert {"100%", "I am 2", "I am 3"} <= set(plain.splitlines())
    assert "]| " not in plain
    assert project.left_running() == []


def test_ranks_are_followed_through_an_eviction_in_whole_lines(project, tmp_path):
    project.write(
        "run.sh",
        f"""
        cd {tmp_path}
        if [ -e $1/half ]; then echo again $RANK; exit; fi
        printf 'one\\rtwo %s' $RANK; touch wrote$RANK
        until [ -e wrote0 -a -e wrote1 -a -e seen ]; do sleep 0.05; done
        touch $1/half; sleep 600
        """,
    )
    more = f"{PYTORCH}resources: {{instance_count: 2}}\ncode: .\noutputs: {{state: {{}}}}\n"
    project.job("command: echo start; bash run.sh ${{outputs.state}}", more)
    said, pieces = [], []
    client = amlstack.Client(progress=said.append)

    def on_log(text):
        pieces.append(text)
        if "".join(pieces).count("start") == 2:
            (tmp_path / "seen").touch()

    run = client.wait(client.submit("job.yml", preempt_on="state/half"), on_log=on_log, rank="all")
    assert run.attempts == 2
    assert all(piece.endswith("\n") for piece in pieces)
    lines = "".join(pieces).splitlines()
    for rank in range(2):
        own = [line.removeprefix(f"[rank {rank}] ") for line in lines if f"[rank {rank}]" in line]
        # The eviction may set a log aside before its last, unfinished line has been read.
        assert (own[0], own[1:][-2:]) == ("start", ["start", f"again {rank}"])
    assert said.count("The job was evicted and restarted. This is attempt 2.") == 1
    with pytest.raises(amlstack.RefusedError, match="'every' isn't a rank"):
        list(client.logs(run, rank="every"))


@pytest.mark.slow
def test_a_pipeline_has_every_rank_of_each_step(project):
    project.write(
        "job.yml",
        """
        type: pipeline
        jobs:
          train:
            command: echo r$RANK
            environment: {image: python}
            distribution: {type: pytorch, process_count_per_instance: 2}
        """,
    )
    client = amlstack.Client()
    lines = "".join(client.logs(client.submit("job.yml"), rank="all", follow=True)).splitlines()
    assert sorted(lines) == ["[train rank 0] r0", "[train rank 1] r1"]
