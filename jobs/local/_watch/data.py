"""Warn of inputs that a job has changed, and of outputs that it has left empty."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from jobs.findings import RefusedError
from jobs.local._nodes.folders import Nodes, is_downloaded
from jobs.local._nodes.site._amlstack_watcher.events import Kind
from jobs.local._nodes.site._amlstack_watcher.zones import is_within
from jobs.local._watch.evidence import Concern, Evidence
from jobs.plan._files.data import list_data
from jobs.plan._files.tree import name_some

State = dict[str, tuple[int, int]]  # the size and the time of each file, by its path
_MOST_NAMED = 10


class Inputs:
    """The sizes and times of the files of a job's inputs, as they were before it started."""

    def __init__(self, nodes: Nodes) -> None:
        self._job, self._home = nodes.job, str(nodes.folder.home)
        self._roots = {key: str(path) for key, path in nodes.local_inputs.items()}
        self._before = {key: self._state_of(root) for key, root in self._roots.items()}
        self.have_lost_files = False  # as far as `concerns` has found

    def has_linked(self, real: str) -> bool:
        """Return whether a link in an input leads to this path, so that it is uploaded too."""
        return real in self._linked

    @functools.cached_property
    def _linked(self) -> set[str]:
        linked = set()
        for state in self._before.values():
            for file in state or ():
                real = os.path.realpath(file)
                if real != file:
                    linked |= {real, os.path.realpath(Path(file).parent)}
        return linked - set(self._roots.values())

    def concerns(self, evidence: Evidence) -> Iterator[Concern]:
        """Yield a warning for each input that has changed, or that the job has tried to change."""
        events = evidence.of(Kind.WRITE, Kind.REMOVE)
        for key, root in self._roots.items():
            touched = {e.subject: e.place for e in reversed(events) if is_within(e.subject, root)}
            before, after = self._before[key], self._state_of(root)
            changes = _changes(before, after) if before is not None and after is not None else {}
            is_gone = not os.path.lexists(root)
            self.have_lost_files |= is_gone or "deleted" in changes.values()
            is_download = is_downloaded(self._job.data_inputs[key])
            # A mount is read-only, so even a file that the job has removed again counts.
            if after is None or not is_download:
                verb = "wrote to" if after is None else "tried to write"
                folders = {str(folder) for path in changes for folder in Path(path).parents}
                changes = dict.fromkeys(touched.keys() - folders, verb) | changes
            # Where Python can't keep its bytecode, it does without.
            changes = {path: verb for path, verb in changes.items() if "/__pycache__" not in path}
            if not changes:
                continue
            names = [f"{verb} {_below(root, path)}" for path, verb in sorted(changes.items())]
            on_azure = "is a node's own copy" if is_download else "is read-only"
            yield Concern(
                f"input {key}",
                next(filter(None, (touched.get(path) for path in sorted(changes))), ""),
                f"In its input '{key}', the job {name_some(names, _MOST_NAMED)}. On this "
                f"machine that input is your original, {root}. On Azure it {on_azure}. Write to an "
                "output or a temporary folder instead.",
            )

    def _state_of(self, root: str) -> State | None:
        """Return the state of an input, or None if it is too large or can't be listed."""
        try:
            data = list_data(Path(root), quickly=True)
        except (OSError, RefusedError):
            return None
        if data.has_too_many_files:
            return None
        state = {}
        holds_our_home = is_within(self._home, root)
        for file in map(str, (data.files | data.secrets).values()):
            if not (holds_our_home and is_within(file, self._home)):
                try:
                    status = Path(file).stat()
                except OSError:
                    continue
                state[file] = status.st_size, status.st_mtime_ns
        return state


def _changes(before: State, after: State) -> dict[str, str]:
    """Return a verb for each file that differs."""
    changed = {path for path, state in after.items() if before.get(path, state) != state}
    return {
        **dict.fromkeys(changed, "changed"),
        **dict.fromkeys(after.keys() - before.keys(), "added"),
        **dict.fromkeys(before.keys() - after.keys(), "deleted"),
    }


def _below(root: str, path: str) -> str:
    return Path(path).name if path == root else os.path.relpath(path, root)


def concerns_about_outputs(nodes: Nodes) -> Iterator[Concern]:
    """Yield a warning for each named output in which a completed job has left nothing."""
    for key in nodes.job.outputs:
        paths = {Path(nodes.output_text(key, node)) for node in range(nodes.job.nodes)}
        if all(map(_is_empty, paths)):
            yield Concern(
                f"output {key}",
                "",
                f"The job wrote nothing to its output '{key}'. Write to the path that the job is "
                "given for that output, or remove the output.",
            )


def _is_empty(path: Path) -> bool:
    try:
        return not any(path.iterdir())
    except FileNotFoundError:
        return True
    except OSError:  # It is a file, or the job has locked it.
        return False
