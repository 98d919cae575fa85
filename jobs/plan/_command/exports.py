"""Spell out the variables that `amlstack_runtime.launch --export` gives a job's shell code."""

import re

from jobs.spec._script.launch import EXPORTING
from jobs.spec.job import BaseJob

# This stands for a count of processes that depends on an unknown number of GPUs.
_SOME = "some"


def with_plain_exports(command: str, job: BaseJob, unknown: str, gpus: int | None = None) -> str:
    """Return the command with an `export` in place of the `eval`, so that checks can follow it.

    `unknown` stands for each value that only the node knows. `gpus` are those of one node.
    """

    def as_export(match: re.Match[str]) -> str:
        own, nodes = job.environment_variables, match["nodes"]
        each_gpu = _SOME if gpus is None else str(max(1, gpus))
        per_node, total = own.get("NPROC_PER_NODE") or each_gpu, _SOME
        if re.fullmatch(r"\d{1,9}", per_node):
            total = str(int(per_node) * job.nodes)
        elif per_node != _SOME:
            per_node = unknown
        defaults = {"PET_NNODES": nodes, "PET_NPROC_PER_NODE": per_node}
        defaults |= dict.fromkeys(["PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT"], unknown)
        variables = {name: value for name, value in defaults.items() if not own.get(name)}
        variables |= {"NNODES": nodes, "NPROC_PER_NODE": per_node, "NPROC_TOTAL": total}
        variables["ACCELERATE_FLAGS"] = (
            f'"--num_machines {nodes} --num_processes {total} --machine_rank {unknown} '
            f'--main_process_ip {unknown} --main_process_port {unknown}"'
        )
        return " ".join(["export", *(f"{name}={value}" for name, value in variables.items())])

    return EXPORTING.sub(as_export, command)
