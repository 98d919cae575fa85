"""Shell code and sweeps that are submitted without a job file, and run on this machine."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from tests.gpus import pretend_gpus
from tests.project import read


def test_a_shell_script_learns_its_place_and_gets_values_as_text(local):
    line = '"$NNODES" "$NODE_RANK" "$PET_NNODES" "$NPROC_TOTAL" "$MASTER_ADDR:$MASTER_PORT" "$@"'
    local.write("run.sh", f"printf '%s\\n' {line}")
    value = "a; touch outputs/ran $(touch outputs/ran)"
    first = json.loads(local.cli("submit", "run.sh", "--nodes", 2, "--json", "--", value).stdout)
    for run, nodes in ((first, 2), (local.json("rerun", first["name"], "--nodes", 3), 3)):
        logs = [read(run, f"user_logs/std_log_process_{rank}.txt") for rank in range(nodes)]
        master = logs[0].splitlines()[4]
        assert master.startswith("127.")
        assert logs == [
            f"{nodes}\n{n}\n{nodes}\n{nodes}\n{master}\n{value}\n" for n in range(nodes)
        ]
        assert run["warnings"] == []


def test_a_launcher_is_told_of_each_gpu_and_nothing_that_only_fits_one_process(
    monkeypatch, tmp_path
):
    pretend_gpus(monkeypatch, tmp_path, 4)
    place = {"RANK": "1", "NODE_RANK": "1", "LOCAL_RANK": "0", "WORLD_SIZE": "2"}
    env = os.environ | place | {"MASTER_ADDR": "first", "MASTER_PORT": "1", "NNODES": "9"}
    command = [sys.executable, "-m", "amlstack_runtime.launch", "--nodes", "2", "--export"]
    words = set(shlex.split(subprocess.check_output(command, env=env, text=True)))
    assert {"NNODES=2", "PET_NPROC_PER_NODE=4", "NPROC_TOTAL=8", "PET_MASTER_ADDR=first"} <= words
    flags = "--num_machines 2 --num_processes 8 --machine_rank 1 --main_process_ip first"
    assert f"ACCELERATE_FLAGS={flags} --main_process_port 1" in words
    assert not [word for word in words if word.startswith(("OMP_", "ACCELERATE_USE", "LT_DEVICES"))]


@pytest.mark.slow
def test_a_script_like_nanogpt_s_is_swept_on_two_nodes(local):
    configurator = """
        import ast, sys
        for arg in sys.argv[1:]:
            assert arg.startswith("--")
            key, value = arg[2:].split("=")
            globals()[key] = ast.literal_eval(value) if key == "layers" else value
        """
    script = """
        import os, pathlib
        exec(open("configurator.py").read())
        assert type(layers) is int
        if os.environ["RANK"] == "0":
            import mlflow
            mlflow.log_metric("score", layers * int(os.environ["WORLD_SIZE"]))
            pathlib.Path(out_dir, "layers").write_text(str(layers))
        """
    local.write("configurator.py", configurator)
    local.write("train.py", script)
    flags = ["--sweep", "layers=3,2", "--maximize", "score", "--nodes", 2, "--output", "out_dir"]
    run = local.json("submit", "train.py", *flags, "--strict")
    assert run["children"][run["best"]]["parameters"] == {"layers": "3"}
    assert (run["metrics"], read(run, "named-outputs/out_dir/layers")) == ({"score": 6}, "3")
