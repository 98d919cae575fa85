"""Warn of results that an eviction took away, and that the restarted job didn't write again.

The usual case is a best model: the job resumes with its best score, and never beats it.
"""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from jobs.local import _trees
from jobs.local._nodes.folders import Nodes
from jobs.local._watch.evidence import Concern
from jobs.plan._files.tree import name_some

_MOST_FILES = 10_000  # in one folder of one node
# The eviction may have come while a file was being written under a name like these.
_TEMPORARY = re.compile(r"(^|/)(\.|tmp)|\.(te?mp|part|partial|lock)($|/)")


class ResultsOnNodes:
    """The files that a job keeps on its nodes until it ends: in ./outputs, or in an upload."""

    def __init__(self, nodes: Nodes) -> None:
        every = range(nodes.job.nodes)
        self._folders = {"outputs": [nodes.working_folder(node) / "outputs" for node in every]}
        for key, output in nodes.job.outputs.items():
            if output.mode == "upload":
                paths = [Path(nodes.output_text(key, node)) for node in every]
                self._folders[f"${{{{outputs.{key}}}}}"] = paths
        self._noted: set[tuple[str, Path]] = set()  # a folder's name, and a path below it

    def note(self) -> None:
        """Remember the files that the nodes have now, to look for them after the restart."""
        for name, folders in self._folders.items():
            for folder in folders:
                files = filter(_trees.is_file, _trees.walk(folder, unlocking=False))
                paths = (file.relative_to(folder) for file in itertools.islice(files, _MOST_FILES))
                self._noted |= {(name, path) for path in paths if not _TEMPORARY.search(str(path))}

    def concerns(self) -> Iterator[Concern]:
        """Yield a warning if no node of the completed job has one of the files that were noted."""
        lost = sorted(
            str(name / path)
            for name, path in self._noted
            if not any(os.path.lexists(folder / path) for folder in self._folders[name])
        )
        if lost:
            yield Concern(
                "lost results",
                "",
                f"The eviction lost {name_some(lost)}, which the job didn't write again after its "
                "restart. Only a mounted output outlasts an eviction. Write such files to one, as "
                "you do with checkpoints.",
            )
