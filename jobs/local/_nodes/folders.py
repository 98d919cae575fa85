"""Make the folders that a job's nodes start with, and fill their paths into its command.

Azure pastes paths into a command without quoting them, and a user's folders may have spaces in
their names. So the job reaches its own folder and its inputs through a temporary links folder,
whose paths need no quoting.

An input is never copied here. `find` and `cp -r` don't follow a link that is the last part of a
path, so the link leads to the input's parent, and the path ends with the input itself.
"""

import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jobs.local import _trees
from jobs.local._nodes.collection import collect_logs
from jobs.local.store import NAMED_OUTPUTS, JobFolder
from jobs.plan._command.values import pasted_text, plain_file_name
from jobs.plan._files.sources import RESULT_FOLDERS
from jobs.spec import expressions
from jobs.spec.job import CommandJob, DataInput

LINKS_PREFIX = "amlstack-"
_LONGEST_PARENT = 30  # MPI jobs keep sockets there, whose paths may have only 100 bytes or so.
_UNSAFE = re.compile(r"[^A-Za-z0-9_./-]")


def make_links_folder() -> Path:
    """Make a private folder whose path needs no quoting, like the mount points on a node."""
    usual = tempfile.gettempdir()
    is_suitable = len(usual) <= _LONGEST_PARENT and not _UNSAFE.search(usual)
    return Path(tempfile.mkdtemp(prefix=LINKS_PREFIX, dir=usual if is_suitable else "/tmp"))


def is_downloaded(data: DataInput) -> bool:
    """Return whether Azure gives each node a copy of an input, rather than a read-only mount."""
    return data.mode in ("download", "eval_download")


@dataclass(frozen=True)
class Nodes:
    """The folders of a job's nodes, as the job sees them through its links folder."""

    job: CommandJob
    folder: JobFolder
    links: Path
    are_isolated: bool = False  # An isolated node has its inputs in the places of their links.

    @property
    def local_inputs(self) -> dict[str, Path]:
        """The real path of each input that the job gets as files, rather than as an address."""
        inputs = self.job.data_inputs.items()
        return {key: Path(each.path).resolve() for key, each in inputs if pasted_text(each) is None}

    def create_links(self) -> None:
        """Link the job's folder and each of its data inputs into the links folder."""
        (self.links / "job").symlink_to(self.folder.path)
        for name, target in self.local_inputs.items():
            link = self._input_link(name)
            if self._is_reached_through_parent(name):
                link, target = link.parent, target.parent
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)

    def inherit_outputs(self, earlier: JobFolder) -> None:
        """Copy an earlier job's mounted outputs, so that resuming leaves the originals alone."""
        for name, output in self.job.outputs.items():
            source = earlier.named_output(name)
            if output.is_mounted and source.is_dir():
                _trees.copy_whole_tree(source, self._output_folder(name, 0))

    def clear_after_eviction(self, attempt: int) -> None:
        """Set the ranks' logs and ./logs aside, and remove the nodes' folders.

        Of all that the attempt wrote, the next one finds only the mounted outputs.
        """
        logs, kept = self.folder.path / "user_logs", self.folder.path / "attempts" / str(attempt)
        for folder in (self.folder.path, logs, kept.parent, kept):
            _trees.make_folder(folder)
        logs.rename(_trees.free_name(kept / "user_logs"))
        collect_logs(self.folder, kept)
        _trees.remove_tree(self.folder.path / "nodes")

    def create_folders(self) -> None:
        """Give each node a fresh copy of the code, and make the folders that the job writes to."""
        (self.folder.path / "user_logs").mkdir(exist_ok=True)
        for node in range(self.job.nodes):
            if self.job.code:
                shutil.copytree(self.job.code, self.working_folder(node))
            for name in RESULT_FOLDERS:
                if not (self.working_folder(node) / name).exists():
                    (self.working_folder(node) / name).mkdir(parents=True)
            for name in self.job.outputs:
                self._output_folder(name, node).mkdir(parents=True, exist_ok=True)

    def working_folder(self, node: int) -> Path:
        """Return the folder in which a node's ranks start."""
        return self.links / "job" / "nodes" / str(node) / "code"

    @property
    def monitor_reports(self) -> Path:
        """The folder to which the ranks' monitors write."""
        return self.links / "job" / self.folder.monitor_reports.relative_to(self.folder.path)

    def mounts(self) -> Iterator[tuple[Path, bool]]:
        """Yield each path that a container must see, and whether it may write there."""
        for path in self.local_inputs.values():
            yield path, False
        for path in (self.links, self.folder.path):
            yield path, True

    def python_folder(self) -> Path:
        """Return a folder for the PATH in which `python` is this Python, making one if need be."""
        folder = Path(sys.executable).parent
        if (folder / "python").exists() and (folder / "python").samefile(sys.executable):
            return folder
        shim = self.links / "bin" / "python"
        shim.parent.mkdir(exist_ok=True)
        shim.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
        shim.chmod(0o755)
        return shim.parent

    def command(self, node: int) -> str:
        """Return a node's command, with its inputs and outputs pasted in as text, as on Azure."""

        def fill(slot: expressions.Slot) -> str:
            if slot.section == "outputs":
                return self.output_text(slot.name, node)
            return self.input_text(slot.name)

        return expressions.substitute(self.job.command, fill)

    def input_text(self, name: str) -> str:
        """Return what stands for an input in the command: its value, its address or its path."""
        text = pasted_text(self.job.inputs[name])
        if text is not None:
            return text
        path = self._input_link(name)
        is_link = not self.are_isolated and not self._is_reached_through_parent(name)
        # With the dot, tools take a link for the folder itself, and refuse to move or remove it.
        return f"{path}/." if is_link and path.is_dir() else str(path)

    def output_text(self, name: str, node: int) -> str:
        """Return the path at which a node writes an output."""
        folder = self._output_folder(name, node)
        return str(folder / name if self.job.outputs[name].type == "uri_file" else folder)

    def _input_link(self, name: str) -> Path:
        """Return the path at which the job finds a data input."""
        data, own = Path(self.job.data_inputs[name].path), self.links / "inputs" / name
        if self._is_reached_through_parent(name):
            return own / data.resolve().name
        return own if data.is_dir() else own / plain_file_name(data.name)

    def _is_reached_through_parent(self, name: str) -> bool:
        """Return whether an input's path can end with the input itself, rather than with a link.

        It can't if the name needs quoting, or if a file is known by another name than its real one.
        It mustn't for a download, which a sound job may move or remove, since on Azure it's a copy.
        """
        data = self.job.data_inputs[name]
        given, real = Path(data.path), Path(data.path).resolve()
        is_plain = bool(real.name) and real.name == plain_file_name(real.name)
        return is_plain and not is_downloaded(data) and (real.is_dir() or real.name == given.name)

    def _output_folder(self, name: str, node: int) -> Path:
        # A mount is shared by all nodes; an upload is each node's own until the job ends.
        is_upload = self.job.outputs[name].mode == "upload"
        owner = self.links / "job" / "nodes" / str(node) if is_upload else self.links / "job"
        return owner / NAMED_OUTPUTS / name
