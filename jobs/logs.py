"""What both back ends know about a rank's log, and about the log of an image's build."""

import re

from amlstack_runtime._marks import MARK
from amlstack_runtime._monitor.gpus import LACKS_GPUS
from amlstack_runtime._monitor.settings import GPUS

CHUNK_BYTES = 2**20
TAIL_BYTES = 16 * 1024
_TAIL_LINES = 30
# What gloo, NCCL and torch's store say on a healthy rank when another rank dies.
_LOST_A_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|remote process exited|DistNetworkError"
)
_TIMED_OUT = r"ollective operation timeout|Timed out (waiting|after)|socket has timed out"


def log_name(rank: int, *, distributed: bool) -> str:
    """Return the path of a rank's log below its job's folder, as Azure names it."""
    return f"user_logs/std_log_process_{rank}.txt" if distributed else "user_logs/std_log.txt"


def tail_of(data: bytes) -> str:
    """Return the last lines of a log as text, without the marks of a launcher's workers."""
    return "\n".join(MARK.sub(b"", data).decode(errors="replace").splitlines()[-_TAIL_LINES:])


def lacked_gpus(log_tail: str) -> bool:
    """Return whether a log ends with a node's refusal to start without its GPUs."""
    return bool(re.search(rf"{LACKS_GPUS} \d+ GPU", log_tail))


def lost_a_peer(tail: str) -> bool:
    """Return whether a rank seems to have failed only because another one died."""
    return bool(_LOST_A_PEER.search(tail))


def missed_a_peer(tail: str) -> bool:
    """Return whether a rank seems to have lost another one, or to have waited for it in vain."""
    return lost_a_peer(tail) or bool(re.search(f"{_TIMED_OUT}|Broken pipe", tail))


_OUT_OF_MEMORY = "Lower the batch size or the number of loader workers, or use a larger VM size."
_OUT_OF_SHARED_MEMORY = (
    "Shared memory ran out. Raise resources.shm_size, or use fewer loader workers."
)
_CAUSES = {
    rf"{LACKS_GPUS} \d+ GPU": (
        "A node lacks GPUs that its VM size should have, most often because its driver has failed. "
        "Submit the job again once the cluster has released the node, or add "
        f"--var {GPUS}=0 to run without them."
    ),
    r"(CUDA|HIP) (error: )?out of memory|OutOfMemoryError": (
        "The GPU ran out of memory. Lower the batch size, or use mixed precision."
    ),
    r"insufficient shared memory|Bus error|unable to (write to file|allocate shared memory)": (
        _OUT_OF_SHARED_MEMORY
    ),
    r"MemoryError|can't allocate memory|std::bad_alloc": f"Memory ran out. {_OUT_OF_MEMORY}",
    r"ModuleNotFoundError: No module named '(?P<name>[\w.]+)'": (
        "The module {name} is missing. Add it to the job's code or image (--requirements), or "
        "for a local job install it. If the job's conda_file has it, pass --env conda."
    ),
    r"ProcessGroupNCCL is only supported|NCCL built in|no NVIDIA driver"
    r"|No CUDA GPUs are|not compiled with CUDA": (
        "The code asks for CUDA or NCCL, and there is no GPU. To rehearse on CPUs, choose the "
        "device and the back end (gloo) by torch.cuda.is_available()."
    ),
    r"error: unrecognized arguments: (?P<flag>-[\w-]+)": (
        "The script takes no {flag}. --data NAME=PATH and --output NAME each give it --NAME, so "
        "name them after its own flags."
    ),
    r"attempted relative import with no known parent": (
        "The script is part of a package. Submit it from the project's folder, or name that with "
        "--set code=DIR."
    ),
    r"no kernel image is available|not compatible with the current PyTorch|driver .*is too old": (
        "This PyTorch build doesn't support the GPU or its driver. Use a CUDA 12.6 build."
    ),
    _TIMED_OUT: (
        "The ranks timed out waiting for each other. Check that all start, and make the same "
        "collective calls in the same order."
    ),
    r"No space left on device": "A disk is full. Make room, or write less.",
}


def likely_cause(tail: str, exit_code: int | None) -> str | None:
    """Return the cause and the remedy of a common failure, if the log's end shows one."""
    cause = _first_cause(_CAUSES, tail)
    if cause:
        return cause
    if exit_code in (-7, 135):  # Linux's SIGBUS, which a write past the end of /dev/shm brings
        return _OUT_OF_SHARED_MEMORY
    if exit_code in (-9, 137) or "killed by signal: Killed" in tail:
        return f"It was killed, most often for using too much memory. {_OUT_OF_MEMORY}"
    if "terminate called without an active exception" in tail and "Traceback" not in tail:
        return (
            "A library's thread was still running as Python exited. It is most often gloo's. "
            "Import wait_for_gloo from amlstack_runtime, and call it at the end of the script."
        )
    return None


_BUILD_CAUSES = {
    r"toomanyrequests|pull rate limit": (
        "Docker Hub refused to send the base image, as it limits anonymous pulls. Try again later, "
        "use a base image from another registry, or build here with `amlstack image build`."
    ),
    r"(?i)no space left on device": (
        "The builder's disk is full. Make the image smaller, as with pip's --no-cache-dir, or "
        "build here with `amlstack image build`."
    ),
    r"manifest unknown|manifest for \S+ not found|pull access denied|repository does not exist"
    r"|failed to resolve source metadata.*not found|unauthorized: authentication required": (
        "The base image doesn't exist, or needs a login. Check its name and its tag."
    ),
    # pip also finds no version when it can't reach the index, so this comes first.
    r"Temporary failure (in name resolution|resolving)|Could not resolve host|CondaHTTPError"
    r"|Network is unreachable|dial tcp .*(i/o timeout|no such host)|ConnectTimeoutError": (
        "The builder can't reach a registry or a package index. If the workspace has a managed "
        "network, allow that host. Otherwise try again."
    ),
    r"No matching distribution found for (?P<name>\S+)": (
        "pip finds no {name} for the image's Python. Check its name and its version."
    ),
    r"ResolutionImpossible|conflicting dependencies|No solution found when resolving": (
        "The Python packages' versions conflict. Loosen the pins that the log names."
    ),
    r"ResolvePackageNotFound|PackagesNotFoundError|nothing provides requested": (
        "conda finds no such package or version in the conda file's channels. Check those that the "
        "log names, and leave out build strings from another system."
    ),
    r"UnsatisfiableError|Could not solve for environment specs": (
        "The conda packages' versions conflict. Loosen the pins that the log names."
    ),
    r"Failed building wheel for (?P<name>[\w.-]+)": (
        "pip couldn't compile {name}. Use a version that has a wheel for the image's Python, or "
        "install its build tools first."
    ),
    r"Unable to locate package (?P<name>\S+)": (
        "apt finds no {name}. Check its name, and run apt-get update in the same RUN."
    ),
    r"COPY failed|failed to compute cache key": (
        "The Dockerfile copies a file that isn't in the build context. Check the path, and "
        ".dockerignore."
    ),
    r"non-zero code: 137|exit code: 137|\bKilled\b": (
        "The build was killed, most often for using too much memory. Install fewer packages in "
        "one step, or build here with `amlstack image build`."
    ),
}


def likely_build_cause(log: str) -> str | None:
    """Return the cause and the remedy of a failed build of an image, if it is a common one."""
    return _first_cause(_BUILD_CAUSES, log)


def _first_cause(causes: dict[str, str], log: str) -> str | None:
    for pattern, cause in causes.items():
        match = re.search(pattern, log)
        if match:
            return cause.format(**match.groupdict())
    return None
