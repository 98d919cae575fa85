"""Join the job's process group, on the right device and in the right precision."""

import os
import subprocess

import torch
import torch.distributed as dist
from accelerate import PartialState

from amlstack_runtime import Topology, wait_for_gloo
from amlstack_runtime._monitor import gpus
from amlstack_runtime.hardware import usable_cores, visible_gpus
from training.errors import TrainingError
from training.launch import PLANNED_WORLD_SIZE
from training.tally import all_reduce


def choose_kernels(*, deterministic: bool) -> None:
    """Let cuDNN time its kernels and take the fastest, or else allow only repeatable ones.

    Call it before the first use of a GPU, at which cuBLAS reads its variable.
    """
    torch.backends.cudnn.benchmark = not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)


def join_world() -> Topology:
    """Connect to the other ranks, and fail rather than train as less than was planned."""
    topology = Topology.from_env()
    on_gpu = bool(visible_gpus())
    if on_gpu:
        _require_usable_gpu(topology.local_rank)
    else:
        _refuse_cpus_on_a_gpu_node()
        os.environ["ACCELERATE_USE_CPU"] = "true"
    if topology.world_size > 1:
        os.environ.update(topology.torch_env())
    actual = PartialState(cpu=not on_gpu).num_processes
    planned = int(os.environ.get(PLANNED_WORLD_SIZE, topology.world_size))
    if actual != planned:
        raise TrainingError(
            f"This process is in a world of {actual}, but {planned} processes were planned. "
            "Start it with training.launch, in a job that has `distribution: {type: pytorch}`."
        )
    return topology


def leave_world() -> None:
    """Wait for the other ranks, and then close the process group."""
    PartialState().wait_for_everyone()
    wait_for_gloo()
    PartialState().destroy_process_group()


def _refuse_cpus_on_a_gpu_node() -> None:
    """Fail if the plan gives this node GPUs, unless the job has hidden them on purpose."""
    expected = gpus.expected_gpus()
    if expected and not gpus.hides_all_gpus(os.environ.get(gpus.VISIBLE_DEVICES)):
        raise TrainingError(
            gpus.why_gpus_are_missing(expected)
            or f"The node has {expected} GPU(s), but the trainer finds none. Check that the image "
            "has nvidia-smi, and that CUDA_VISIBLE_DEVICES names one of them. To train on CPUs, "
            "set that to an empty string."
        )


def _require_usable_gpu(index: int) -> None:
    try:
        # Only running a kernel shows that the build, the driver and the GPU agree.
        torch.ones(1, device=f"cuda:{index}").add(1).item()
    except (RuntimeError, AssertionError) as error:
        reason = str(error).partition("\n")[0]
        raise TrainingError(
            f"This node has GPUs, but torch {torch.__version__} can't use GPU {index}: {reason}\n"
            "Use a torch whose CUDA build suits the driver and the GPU, or set "
            "CUDA_VISIBLE_DEVICES to an empty string to train on CPUs."
        ) from None


def compute_capability() -> tuple[int, int] | None:
    """Return the compute capability of this process's GPU, or None on a CPU."""
    device = PartialState().device
    return torch.cuda.get_device_capability(device) if device.type == "cuda" else None


def describe_gpu(device: torch.device) -> tuple[str, str]:
    """Return the GPU's name and the version of the driver, which all of a node's GPUs share."""
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    return torch.cuda.get_device_name(device), subprocess.check_output(query, text=True).split()[0]


def memory_metrics(device: torch.device) -> dict[str, float]:
    """Return the most memory that tensors took on any rank's GPU since the last call.

    Every rank must call this. On CPUs there is no such metric.
    """
    if device.type != "cuda":
        return {}
    own = torch.tensor(torch.cuda.max_memory_allocated(device), device=device)
    torch.cuda.reset_peak_memory_stats(device)
    return {"peak_gpu_memory_gb": int(all_reduce(own, dist.ReduceOp.MAX)) / 1e9}


def choose_precision(wanted: str, capability: tuple[int, int] | None) -> str:
    """Return the precision to train in: `wanted`, or for `auto` the best that the device has.

    Raise TrainingError if the device can't run `wanted`.
    """
    # torch.cuda.is_bf16_supported() counts slow emulation, and so says yes on a T4.
    major = capability[0] if capability else 0
    if major >= 8:
        best = "bf16"
    elif major == 7:
        best = "fp16"
    else:
        best = "no"
    if wanted == "auto":
        return best
    bf16_on_old_gpu = wanted == "bf16" and 0 < major < 8
    fp16_on_cpu = wanted == "fp16" and capability is None
    if bf16_on_old_gpu or fp16_on_cpu:
        device = "a GPU of compute capability {}.{}".format(*capability) if capability else "a CPU"
        raise TrainingError(f"{wanted} doesn't run on {device}. Set precision to auto or {best}.")
    return wanted


def spare_cores() -> int:
    """Return the number of cores that this process can give to data loaders."""
    if PartialState().device.type == "cpu":
        return 0  # the model computes on all of them
    return min(16, max(1, len(usable_cores()) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
