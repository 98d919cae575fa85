"""Gather what the nodes wrote into the job's folder, losing nothing.

A job's command can delete, replace or lock any of the folders around it, so nothing here takes
their shape for granted, and nothing is moved or deleted through a link.
"""

import os
from collections import defaultdict
from pathlib import Path

from jobs.findings import RefusedError
from jobs.local import _trees
from jobs.local._nodes.left_behind import keep_left_behind
from jobs.local._nodes.links import repair_links
from jobs.local._nodes.merging import Source, merge
from jobs.local._nodes.pruning import drop_pipes, drop_unchanged
from jobs.local.store import NAMED_OUTPUTS, JobFolder
from jobs.plan._files.sources import RESULT_FOLDERS
from jobs.spec.script import launches_a_script


def collect(folder: JobFolder) -> list[str]:
    """Move the nodes' results to the job's folder, remove their folders, and return warnings."""
    return _Collection(folder).run()


def collect_logs(folder: JobFolder, attempt: Path) -> None:
    """Move the nodes' ./logs to an evicted attempt's folder, as Azure has uploaded them by then."""
    _Collection(folder).move_logs(attempt)


class _Collection:
    """The collection of one job's files."""

    def __init__(self, folder: JobFolder) -> None:
        self._top = folder.path.resolve()
        self._working = self._top / "nodes"
        record = folder.read()
        run, self._keeps_scratch = record.run, record.keeps_scratch
        self._node_count = run.nodes
        code = run.versions.code
        self._snapshot = folder.home / "snapshots" / code if code else None
        try:
            self._is_script = launches_a_script(folder.single_plan().job)
        except RefusedError:  # Without the plan, the safe guess is the one that keeps more.
            self._is_script = True

    def run(self) -> list[str]:
        nodes = self._node_folders()
        results = {
            root: (node.name, target) for node in nodes for root, target in self._results(node)
        }
        # All links are repaired before anything moves, while they still lead somewhere.
        named = self._top / NAMED_OUTPUTS
        _trees.unlock(named)
        for mounted in _trees.entries(named) or [named]:
            repair_links(mounted, self._working)
            drop_pipes(mounted)
        for root in results:
            repair_links(root, self._working, copy_root=True)
        clashes = self._move_results(results)
        warnings = keep_left_behind(
            self._working,
            nodes,
            self._snapshot,
            is_script=self._is_script,
            keeps_scratch=self._keeps_scratch,
        )
        _trees.remove_tree(self._working)
        if clashes:
            warnings.append(
                f"Several nodes wrote different files of the same name, {len(clashes)} in all. The "
                "first node's file keeps the name, and the others are set aside, for example as "
                f"{clashes[0].relative_to(self._top)}. On Azure one may replace another, so write "
                "from rank 0 alone."
            )
        return warnings

    def move_logs(self, attempt: Path) -> None:
        results = {
            root: (node.name, attempt.resolve() / "logs")
            for node in self._node_folders()
            for root, target in self._results(node)
            if target == self._top / "logs"
        }
        for root in results:
            repair_links(root, self._working, copy_root=True)
        self._move_results(results)

    def _node_folders(self) -> list[Path]:
        """Return the nodes' own folders in order, without those that the job made beside them."""
        _trees.unlock(self._working)
        numbered = [
            path
            for path in _trees.entries(self._working)
            if path.name.isdecimal() and int(path.name) < self._node_count
        ]
        return sorted(filter(_trees.is_folder, numbered), key=lambda path: int(path.name))

    def _results(self, node: Path) -> list[tuple[Path, Path]]:
        """Return each of a node's folders that Azure keeps, with the folder that it goes to."""
        code, uploads = node / "code", node / NAMED_OUTPUTS
        for each in (node, code, uploads):
            _trees.unlock(each)
        return [
            *(
                (at, self._top / at.name)
                for at in _trees.entries(code)
                if at.name in RESULT_FOLDERS
            ),
            *((at, self._top / NAMED_OUTPUTS / at.name) for at in _trees.entries(uploads)),
        ]

    def _move_results(self, results: dict[Path, tuple[str, Path]]) -> list[Path]:
        """Merge each result with the other nodes', and return what was set aside for a clash."""
        sources = defaultdict(list)
        for root, (node, target) in results.items():
            drop_pipes(root)
            drop_unchanged(root, self._working / node / "code", self._snapshot)
            if _trees.is_folder(root):
                sources[target].append(Source(node, root, _trees.entries(root)))
            elif os.path.lexists(root):  # The job has put a file in the folder's place.
                sources[target].append(Source(node, root.parent, [root]))
        clashes = []
        for target in sources:
            _trees.make_folder(target.parent)
            clashes += merge(sources[target], target)
        for root in results:  # Only duplicates are still there.
            _trees.remove_tree(root)
        return clashes
