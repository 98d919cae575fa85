"""Run a script with the variables that its framework needs to find the job's other processes.

    python -m amlstack_runtime.launch --nodes 2 train.py --lr 0.1

The job starts this once for each process. Azure's own variables are enough for plain DDP, but
on them alone accelerate and Lightning run as independent copies, and report success.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

from amlstack_runtime.hardware import usable_cores, visible_gpus
from amlstack_runtime.topology import Topology, TopologyError


def framework_variables(topology: Topology, nodes: int, *, on_gpu: bool) -> dict[str, str]:
    if nodes < 1 or topology.world_size % nodes:
        raise TopologyError(
            f"The job has {topology.world_size} process(es), which {nodes} nodes can't share "
            "evenly. Set the node count with `amlstack submit --nodes`."
        )
    per_node = topology.world_size // nodes
    variables = {
        # As torchrun sets them.
        "LOCAL_WORLD_SIZE": per_node,
        "GROUP_RANK": topology.node_rank,
        "OMP_NUM_THREADS": max(1, len(usable_cores()) // per_node),
        # Lightning's Trainer, and then its Fabric, take their defaults from these.
        "PL_TRAINER_NUM_NODES": nodes,
        "PL_TRAINER_DEVICES": per_node,
        "LT_NUM_NODES": nodes,
        "LT_DEVICES": per_node,
    }
    on_cpus = {} if on_gpu or topology.world_size == 1 else {"ACCELERATE_USE_CPU": "true"}
    return {name: str(value) for name, value in variables.items()} | on_cpus


def python_path(code: Path) -> str:
    """The project's packages, wherever the script is: as after `pip install -e .`."""
    is_package = any((code / name).is_file() for name in ("pyproject.toml", "setup.py"))
    folders = [code, *([code / "src"] if is_package else [])]
    return os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *map(str, folders)]))


def main(arguments: list[str]) -> None:
    # Not argparse, which would read some of the script's arguments as ours.
    if len(arguments) < 3 or arguments[0] != "--nodes" or not arguments[1].isdecimal():
        sys.exit("usage: python -m amlstack_runtime.launch --nodes N SCRIPT [ARGUMENT ...]")
    try:
        topology = Topology.from_env()
        defaults = framework_variables(topology, int(arguments[1]), on_gpu=bool(visible_gpus()))
    except TopologyError as error:
        sys.exit(f"error: {error}")
    env = defaults | dict(os.environ) | topology.torch_env()
    env["PYTHONPATH"] = python_path(Path.cwd())
    os.execve(sys.executable, [sys.executable, *arguments[2:]], env)


if __name__ == "__main__":
    main(sys.argv[1:])
