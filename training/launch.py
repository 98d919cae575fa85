"""Start a training module once for each of this node's GPUs.

    python -m training.launch --num-machines 2 --num-processes 8 training.train --data DIR

The job starts this once on each node. It imports no framework, because it only replaces
itself with the module or with accelerate's launcher.
"""

import argparse
import os
import sys
from collections.abc import Sequence

from amlstack_runtime import Topology, TopologyError
from amlstack_runtime._marks import marking_variables, own_log
from amlstack_runtime.hardware import visible_gpus
from amlstack_runtime.launch import framework_variables
from training.errors import TrainingError, exit_on_error

PLANNED_WORLD_SIZE = "AMLSTACK_WORLD_SIZE"
_ACCELERATE = "accelerate.commands.launch"


def launch_command(
    topology: Topology, machines: int, processes: int, gpus: int, module: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the Python arguments and the extra variables that start this node's processes.

    If the job has started every process already, the module runs directly. If it has started one
    on each node, accelerate's launcher starts the rest.
    """
    all_started = topology.world_size == processes
    # These threads are for this process, so any processes that it starts must share them.
    own_threads = os.environ.get("OMP_NUM_THREADS")
    cores = int(own_threads) if own_threads and not all_started else None
    try:
        env = framework_variables(
            topology, machines, on_gpu=gpus > 0, processes=processes, cores=cores
        )
    except TopologyError:
        raise TrainingError(
            f"{processes} processes can't be shared evenly by {machines} machines. "
            "Make num_processes a multiple of num_machines."
        ) from None
    per_node = int(env["LOCAL_WORLD_SIZE"])
    if 0 < gpus < per_node:
        raise TrainingError(
            f"{per_node} processes are planned for this node, which has {gpus} GPUs. "
            f"Set num_processes to {gpus * machines}."
        )
    env[PLANNED_WORLD_SIZE] = str(processes)
    if processes == 1 and not gpus:
        # A single script may choose another device, such as a Mac's GPU, but the trainer may not.
        env["ACCELERATE_USE_CPU"] = "true"

    if all_started:  # accelerate's launcher would only import torch once more
        if own_threads:
            env["OMP_NUM_THREADS"] = own_threads
        return ["-m", *module], env | topology.torch_env()
    if topology.world_size != machines:
        raise TrainingError(
            f"The job started {topology.world_size} processes, but the plan is for {processes} on "
            f"{machines} machines. Set the node count with --nodes, which also adjusts "
            "num_machines and num_processes."
        )
    launcher = [
        *("-m", _ACCELERATE),
        # This is right for CPUs too, since --cpu starts a single process, whatever the count.
        "--multi_gpu",
        f"--num_machines={machines}",
        f"--num_processes={processes}",
        f"--machine_rank={topology.rank}",
        f"--main_process_ip={topology.master_addr}",
        f"--main_process_port={topology.master_port}",
        f"--num_cpu_threads_per_process={env['OMP_NUM_THREADS']}",
        "--mixed_precision=no",
        "--dynamo_backend=no",
        "--module",
    ]
    return [*launcher, *module], env


hand_over = launch_command  # the earlier name, which must keep working


def main() -> None:
    """Replace this process with the command that starts this node's processes."""
    parser = argparse.ArgumentParser(prog="python -m training.launch", allow_abbrev=False)
    parser.add_argument("--num-machines", type=int, required=True)
    parser.add_argument("--num-processes", type=int, required=True, help="on all machines together")
    parser.add_argument("module", nargs=argparse.PARSER, help="the module and its arguments")
    args = parser.parse_args()
    arguments, env = launch_command(
        Topology.from_env(), args.num_machines, args.num_processes, len(visible_gpus()), args.module
    )
    if _ACCELERATE in arguments:
        env |= marking_variables(os.environ, own_log())
    os.execve(sys.executable, [sys.executable, *arguments], {**os.environ, **env})


if __name__ == "__main__":
    with exit_on_error():
        main()
