"""Give a local job's ranks the monitor, which is the same that a node on Azure runs."""

import shlex
import time

from amlstack_runtime._monitor import settings
from jobs._monitoring.reading import read_folder
from jobs.local import _trees
from jobs.local._nodes.folders import Nodes
from jobs.shipped import PACKAGES_FOLDER
from jobs.spec._monitor import START_SCRIPT, start_code

_MOST_SECONDS_FOR_STACKS = 2


def monitored(command: str, nodes: Nodes, *, in_container: bool) -> str:
    """Return a command that starts the monitor, and then runs `command`.

    The monitor is the host's, so a job file needs none in its snapshot.
    """
    if nodes.job.environment_variables.get(settings.SWITCH) == "off":
        return command
    folders = [str(nodes.monitor_reports), str(nodes.links)]
    start = start_code(str(PACKAGES_FOLDER / START_SCRIPT), folders)
    # A container's first process can't be killed from within, so there the command isn't that.
    run = f'"$0" -c {shlex.quote(command)}'
    return f"{start}{run}; exit $?" if in_container else f"{start}exec {run}"


def clear_reports(nodes: Nodes) -> None:
    """Give an attempt's monitors an empty folder to write to."""
    _trees.remove_tree(nodes.folder.monitor_reports)
    _trees.make_folder(nodes.folder.monitor_reports.parent)
    _trees.make_folder(nodes.folder.monitor_reports)


def await_fresh_stacks(nodes: Nodes) -> None:
    """Wait a moment until the monitors have saved where the ranks are now."""
    asked, deadline = time.time(), time.monotonic() + _MOST_SECONDS_FOR_STACKS
    while time.monotonic() < deadline:
        state = read_folder(nodes.folder.monitor_reports).state
        if not state or all(each.has_ended or each.at >= asked for each in state.trainers):
            return
        time.sleep(0.05)
