"""The environment of a rank: the variables that Azure ML sets, and no others of their kind."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from jobs.local.machine import LOOPBACK, Share
from jobs.local.processes import PACKAGES_FOLDER
from jobs.spec.job import Job

_SITE_FOLDER = Path(__file__).with_name("site")
# Inherited from the shell, any of these would make a job behave as it wouldn't on a cluster.
_SCRUBBED = re.compile(
    r"(LOCAL_|NODE_|GROUP_|ROLE_|CROSS_)?(RANK|WORLD_SIZE)|LOCAL_SIZE|MASTER_(ADDR|PORT)|TF_CONFIG"
    r"|(OMPI_COMM|PMI|PMIX|MV2_COMM|SLURM|TORCHELASTIC|PET|ACCELERATE|DMLC|HOROVOD)_.*"
    r"|MPI_LOCAL.*|(AZUREML|AZURE_ML|AZ_BATCH|AZ_BATCHAI|MLFLOW|AMLSTACK_INPUT)_.*"
    r"|AMLSTACK_WORLD_SIZE|(OMP|MKL)_NUM_THREADS|BASH_ENV|OLDPWD"
)


def host_variables(inherited: Mapping[str, str], python_folder: Path) -> dict[str, str]:
    """What stands in for the image's own environment."""
    env = {name: value for name, value in inherited.items() if not _SCRUBBED.fullmatch(name)}
    path = os.pathsep.join([str(python_folder), env.get("PATH", os.defpath)])
    return env | {"PATH": path} | rehearsal_variables("lo0" if sys.platform == "darwin" else "lo")


def rehearsal_variables(interface: str) -> dict[str, str]:
    return {
        "PYTHONUNBUFFERED": "1",
        # Otherwise these pick the interface that the host's name resolves to.
        "GLOO_SOCKET_IFNAME": interface,
        "NCCL_SOCKET_IFNAME": interface,
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }


def share_variables(job: Job, share: Share) -> dict[str, str]:
    threads = max(1, len(share.cores) // job.processes_per_node)
    return {"CUDA_VISIBLE_DEVICES": ",".join(share.gpus), "OMP_NUM_THREADS": str(threads)}


def rank_variables(job: Job, rank: int, port: int) -> dict[str, str]:
    if job.distribution is None:
        return {}
    node, local_rank = divmod(rank, job.processes_per_node)
    hosts = {"AZ_BATCH_HOST_LIST": ",".join([LOOPBACK] * job.nodes)} if job.nodes > 1 else {}
    return hosts | {
        "MASTER_ADDR": LOOPBACK,
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(job.nodes * job.processes_per_node),
        "NODE_RANK": str(node),
        "RANK": str(rank),
        "LOCAL_RANK": str(local_rank),
        "AZUREML_CR_NODE_RANK": str(node),
        "AZUREML_NODE_COUNT": str(job.nodes),
        "AZUREML_PROCESS_NAME": f"rank_{rank}",
    }


def hiding_our_packages(env: Mapping[str, str]) -> dict[str, str]:
    """amlstack isn't installed on a node, so the job's Python must not find the host's copy."""
    python_path = filter(None, [str(_SITE_FOLDER), env.get("PYTHONPATH")])
    return {
        **env,
        "PYTHONPATH": os.pathsep.join(python_path),
        "AMLSTACK_HOST_PACKAGES": str(PACKAGES_FOLDER),
    }
