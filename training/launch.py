"""Start a training module once for each of this node's GPUs.

    python -m training.launch --num-machines 2 --num-processes 8 training.train --data DIR

The job starts this once on each node. It imports no framework, as it only hands over.
"""

import argparse
import os
import sys
from collections.abc import Sequence

from amlstack_runtime import Topology
from amlstack_runtime.hardware import usable_cores, visible_gpus
from training.errors import TrainingError, exit_on_error

PLANNED_WORLD_SIZE = "AMLSTACK_WORLD_SIZE"


def hand_over(
    topology: Topology, machines: int, processes: int, gpus: int, module: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """The Python arguments and the extra variables that start this node's share of the job."""
    if machines < 1 or processes < machines or processes % machines:
        raise TrainingError(
            f"{processes} processes can't be shared evenly by {machines} machines. "
            "Make num_processes a multiple of num_machines."
        )
    per_node = processes // machines
    if 0 < gpus < per_node:
        raise TrainingError(
            f"{per_node} processes are planned for this node, which has {gpus} GPUs. "
            f"Set num_processes to {gpus * machines}."
        )
    env = {PLANNED_WORLD_SIZE: str(processes), "LOCAL_WORLD_SIZE": str(per_node)}
    if not gpus:
        # Without it, accelerate runs independent copies on CPUs and reports success.
        env["ACCELERATE_USE_CPU"] = "true"

    if topology.world_size == processes:
        # Every process is already there, and the launcher would only import torch once more.
        threads = os.environ.get("OMP_NUM_THREADS") or max(1, len(usable_cores()) // per_node)
        return ["-m", *module], env | topology.torch_env() | {"OMP_NUM_THREADS": str(threads)}
    if topology.world_size != machines:
        raise TrainingError(
            f"The job started {topology.world_size} processes, but the plan is for {processes} on "
            f"{machines} machines. Set the node count with --nodes, which keeps them in step."
        )
    threads = max(1, int(os.environ.get("OMP_NUM_THREADS") or len(usable_cores())) // per_node)
    launcher = [
        *("-m", "accelerate.commands.launch"),
        # On CPUs too: --cpu starts a single process, whatever the count.
        "--multi_gpu",
        f"--num_machines={machines}",
        f"--num_processes={processes}",
        f"--machine_rank={topology.rank}",
        f"--main_process_ip={topology.master_addr}",
        f"--main_process_port={topology.master_port}",
        f"--num_cpu_threads_per_process={threads}",
        "--mixed_precision=no",
        "--dynamo_backend=no",
        "--module",
    ]
    return [*launcher, *module], env | {"OMP_NUM_THREADS": str(threads)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training.launch", allow_abbrev=False)
    parser.add_argument("--num-machines", type=int, required=True)
    parser.add_argument("--num-processes", type=int, required=True, help="on all machines together")
    parser.add_argument("module", nargs=argparse.PARSER, help="the module and its arguments")
    args = parser.parse_args()
    arguments, env = hand_over(
        Topology.from_env(), args.num_machines, args.num_processes, len(visible_gpus()), args.module
    )
    os.execve(sys.executable, [sys.executable, *arguments], {**os.environ, **env})


if __name__ == "__main__":
    with exit_on_error():
        main()
