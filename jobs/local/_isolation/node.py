"""Start one isolated node with bubblewrap."""

import contextlib
import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

import psutil

from jobs.local._isolation.holder import (
    IsolationError,
    find_program,
    holding,
    node_shell,
    program,
    run,
)
from jobs.local._isolation.network import OWN_MOUNTS, Network, host_name
from jobs.local._isolation.view import View
from jobs.local._nodes.machine import AZURE_SHM_SIZE

# NVIDIA's GPUs, AMD's, and those of Windows under WSL.
_GPU_DEVICES = ("nvidia*", "kfd", "dri", "dxg")
# These are mounted first, as bubblewrap can't mount sysfs, nor size a tmpfs before version 0.7.
_MOUNT_AND_GO_ON = """
mount=$0 size=$1 folder=$2; shift 2
"$mount" -t tmpfs -o "size=$size,mode=1777" shm "$folder/shm" &&
"$mount" -t sysfs -o ro sysfs "$folder/sys" && exec "$@"
"""
# A mount's options can't hold every path, so these are relative.
_MOUNT_A_LAYER = (
    'cd "$1" && "$0" -t overlay -o userxattr,lowerdir=lower,upperdir=upper,workdir=work layer both'
)


def running_node(
    network: Network,
    node: int,
    view: View,
    folder: Path,
    shm_size: str | None,
    env: Mapping[str, str],
) -> contextlib.AbstractContextManager[psutil.Process]:
    """Start a node whose own files are in `folder`, and yield its holder. It has no cable yet."""
    for name in ("root", "shm", "sys"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    size = (shm_size or AZURE_SHM_SIZE).lower().removesuffix("b")
    command = [*network.among_mounts(), program("unshare"), "--net", *OWN_MOUNTS, "--"]
    command += [node_shell(), "-c", _MOUNT_AND_GO_ON, program("mount"), size, str(folder)]
    command += [program("bwrap"), "--as-pid-1", "--hostname", host_name(node)]
    command += ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"]
    command += ["--uid", str(os.getuid()), "--gid", str(os.getgid())]
    command += [*view.build(folder / "root"), "--proc", "/proc", "--dev", "/dev"]
    command += ["--bind", str(folder / "shm"), "/dev/shm"]
    for interfaces in ("sys/class/net", "sys/devices/virtual/net"):  # NCCL and MPI look there.
        command += ["--ro-bind", str(folder / interfaces), f"/{interfaces}"]
    for device in gpu_devices(Path("/dev")):
        command += ["--dev-bind", str(device), str(device)]
    return holding([*command, "--"], env)


def gpu_devices(folder: Path) -> list[Path]:
    """Return the GPUs' device files in a folder, which is /dev.

    CUDA runs nvidia-modprobe to make /dev/nvidia-uvm at its first use. An isolated node has no
    right to do that, so it is done here first.
    """
    modprobe = find_program("nvidia-modprobe")
    if modprobe and (folder / "nvidiactl").exists() and not (folder / "nvidia-uvm").exists():
        subprocess.run([modprobe, "--unified-memory", "-c", "0"], check=False)
    return sorted(device for name in _GPU_DEVICES for device in folder.glob(name))


def layer_over(shown: Iterable[Path], view: View, network: Network, folder: Path) -> None:
    """Let a node change folders that it is shown, and keep its changes in `folder`.

    So a job may `pip install`, as it may in its container on Azure. That takes Linux 5.11 and a
    file system that can hold an overlay. Without those, the folders stay read-only.
    """
    for number, place in enumerate(shown):
        layer = folder / str(number)
        for name in ("upper", "work", "both"):
            (layer / name).mkdir(parents=True)
        (layer / "lower").symlink_to(place)
        mount = [node_shell(), "-c", _MOUNT_A_LAYER, program("mount"), str(layer)]
        with contextlib.suppress(IsolationError):
            run([*network.among_mounts(), *mount])
            view.show_at(place, layer / "both", writable=True)
