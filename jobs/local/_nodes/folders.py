"""The nodes' folders: what is laid out before the command starts."""

import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jobs.local.store import NAMED_OUTPUTS, JobFolder
from jobs.plan._command.values import pasted_text
from jobs.spec import expressions
from jobs.spec.job import CommandJob

COLLECTED = ("outputs", "logs")
LINKS_PREFIX = "amlstack-"
_LONGEST_PARENT = 30  # MPI jobs keep sockets there, whose paths may have only 100 bytes or so
_UNSAFE = re.compile(r"[^A-Za-z0-9_./-]")


def make_links_folder() -> Path:
    """A private folder whose path needs no quoting, like the mount points on a node."""
    usual = tempfile.gettempdir()
    suits = len(usual) <= _LONGEST_PARENT and not _UNSAFE.search(usual)
    return Path(tempfile.mkdtemp(prefix=LINKS_PREFIX, dir=usual if suits else "/tmp"))


@dataclass(frozen=True)
class Nodes:
    job: CommandJob
    folder: JobFolder
    links: Path

    def link(self) -> None:
        (self.links / "job").symlink_to(self.folder.path)
        for name, data in self.job.data_inputs.items():
            if pasted_text(data) is None:
                self._input_link(name).parent.mkdir(parents=True, exist_ok=True)
                self._input_link(name).symlink_to(data.path)

    def inherit_outputs(self, earlier: JobFolder) -> None:
        """As copies, so that the earlier job keeps its own."""
        for name, output in self.job.outputs.items():
            if output.is_mounted and (source := earlier.named_output(name)).is_dir():
                shutil.copytree(source, self._output_folder(name, 0), symlinks=True)

    def clear_after_eviction(self, attempt: int) -> None:
        """Only mounted outputs survive it. The logs are kept aside for the user."""
        kept = self.folder.path / "attempts" / str(attempt)
        kept.mkdir(parents=True)
        (self.folder.path / "user_logs").rename(kept / "user_logs")
        shutil.rmtree(self.folder.path / "nodes")

    def lay_out(self) -> None:
        (self.folder.path / "user_logs").mkdir(exist_ok=True)
        for node in range(self.job.nodes):
            if self.job.code:
                shutil.copytree(self.job.code, self.working_folder(node))
            for name in COLLECTED:
                if not (self.working_folder(node) / name).exists():
                    (self.working_folder(node) / name).mkdir(parents=True)
            for name in self.job.outputs:
                self._output_folder(name, node).mkdir(parents=True, exist_ok=True)

    def working_folder(self, node: int) -> Path:
        return self.links / "job" / "nodes" / str(node) / "code"

    def mounts(self) -> Iterator[tuple[Path, bool]]:
        """What a container must see of this machine, and whether it may write there."""
        for data in self.job.data_inputs.values():
            if pasted_text(data) is None:
                yield Path(data.path), False
        for path in (self.links, self.folder.path, self.folder.home / "mlflow"):
            yield path, True

    def python_folder(self) -> Path:
        """A folder in which `python` is the host's."""
        folder = Path(sys.executable).parent
        if (folder / "python").exists() and (folder / "python").samefile(sys.executable):
            return folder
        shim = self.links / "bin" / "python"
        shim.parent.mkdir(exist_ok=True)
        shim.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
        shim.chmod(0o755)
        return shim.parent

    def command(self, node: int) -> str:
        """The plan's command, filled in as Azure does it: as text."""

        def fill(slot: expressions.Slot) -> str:
            if slot.section == "outputs":
                folder = self._output_folder(slot.name, node)
                is_file = self.job.outputs[slot.name].type == "uri_file"
                return str(folder / slot.name if is_file else folder)
            text = pasted_text(self.job.inputs[slot.name])
            return str(self._input_link(slot.name)) if text is None else text

        return expressions.substitute(self.job.command, fill)

    def _input_link(self, name: str) -> Path:
        data = Path(self.job.data_inputs[name].path)
        link = self.links / "inputs" / name
        # A file keeps its suffix, from which many readers take its format.
        return link if data.is_dir() else link / _UNSAFE.sub("_", data.name)

    def _output_folder(self, name: str, node: int) -> Path:
        # A mount is shared by all nodes; an upload is each node's own until the job ends.
        is_upload = self.job.outputs[name].mode == "upload"
        owner = self.links / "job" / "nodes" / str(node) if is_upload else self.links / "job"
        return owner / NAMED_OUTPUTS / name
