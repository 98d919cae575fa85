"""Find out before a job starts whether this machine can isolate nodes, and if not, why."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from jobs.findings import Findings
from jobs.local._isolation.contents import system_view
from jobs.local._isolation.holder import IsolationError, find_program
from jobs.local._isolation.network import private_network
from jobs.local._isolation.node import running_node
from jobs.local._isolation.settings import Isolation

_FLAG = "--isolate"
_PACKAGE_OF = {
    "bash": "bash",
    "bwrap": "bubblewrap",
    "ip": "iproute2",
    "mount": "mount",
    "nsenter": "util-linux",
    "unshare": "util-linux",
}
# For each kernel setting: the value that forbids namespaces, one that allows them, and the cause.
_FORBIDDING = {
    "kernel.apparmor_restrict_unprivileged_userns": (
        "1",
        "0",
        "AppArmor keeps ordinary users from using namespaces, as Ubuntu does from 24.04 on",
    ),
    "kernel.unprivileged_userns_clone": ("0", "1", "Only root may make user namespaces here"),
    **{
        f"user.max_{kind}_namespaces": ("0", "15000", f"The system allows no {kind} namespaces")
        for kind in ("user", "net", "mnt", "pid", "ipc", "uts")
    },
}
_CONTAINER_MARKS = (".dockerenv", "run/.containerenv", "run/secrets/kubernetes.io")
_OR_DO_WITHOUT = f"or leave out {_FLAG}."


def check_support(
    isolation: Isolation, findings: Findings, report: Callable[[str, str], None]
) -> None:
    """Start a node as a trial. If that fails, `report` why. If the node is offline, note it."""
    if sys.platform != "linux":
        report(_FLAG, f"It needs Linux's namespaces. Use a Linux virtual machine, {_OR_DO_WITHOUT}")
        return
    needed = _PACKAGE_OF | ({"tc": "iproute2"} if isolation.link else {})
    missing = [name for name in needed if not find_program(name)]
    if missing:
        packages = " ".join(dict.fromkeys(needed[name] for name in missing))
        report(
            _FLAG,
            f"It needs {', '.join(missing)}, which this machine lacks. On Debian or Ubuntu, run "
            f"`sudo apt install {packages}`, {_OR_DO_WITHOUT}",
        )
        return
    try:
        why_offline = _try_a_node(isolation)
    except IsolationError as error:
        report(_FLAG, f"A node can't be isolated here ({error}). {explain(str(error), Path('/'))}")
        return
    if why_offline:
        findings.note(
            _FLAG,
            f"The nodes run offline, because {why_offline}. To reach the outside they need "
            "slirp4netns, and the right to use /dev/net/tun.",
        )


def _try_a_node(isolation: Isolation) -> str | None:
    """Start a node and end it again. Return why it was offline, if it was."""
    with (
        tempfile.TemporaryDirectory() as folder,
        private_network({}) as network,
        running_node(network, 0, system_view(), Path(folder), None, {}) as holder,
    ):
        network.connect(0, holder, isolation.link)
        return network.why_offline


def explain(error: str, root: Path) -> str:
    """Return the likely cause of a failure and its remedy, from the system's files below `root`."""
    if "qdisc" in error or "Unknown device type" in error:
        return (
            "The kernel lacks one of the modules veth, bridge and, for --link, sch_tbf. Load them "
            f"with `sudo modprobe -a veth bridge sch_tbf`, {_OR_DO_WITHOUT}"
        )
    for name, (forbids, allows, cause) in _FORBIDDING.items():
        setting = root / "proc/sys" / name.replace(".", "/")
        if os.access(setting, os.R_OK) and setting.read_text().strip() == forbids:
            return (
                f"{cause}. An administrator can change that for all programs, with "
                f"`sudo sysctl {name}={allows}`. Ask for that, {_OR_DO_WITHOUT}"
            )
    if any(os.access(root / mark, os.F_OK) for mark in _CONTAINER_MARKS):
        return (
            "This is a container, which by default may not make namespaces. Run amlstack outside "
            "it, or give `docker run` a --security-opt for each of seccomp=unconfined, "
            f"apparmor=unconfined and systempaths=unconfined, {_OR_DO_WITHOUT}"
        )
    return (
        "The system must let ordinary users make namespaces, which WSL 1, a chroot and some "
        f"security policies don't. Ask its administrator, {_OR_DO_WITHOUT}"
    )
