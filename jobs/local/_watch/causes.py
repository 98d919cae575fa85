"""Explain a failure from what only a rehearsal knows: the project's folder and the other nodes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from jobs.backend import Failure
from jobs.local._nodes.site._amlstack_watcher.zones import Zone, is_within, working_folder
from jobs.local._watch.evidence import Evidence
from jobs.local._watch.peers import remedy_for_unshared_file, writers_by_path
from jobs.plan._files.ignore import is_secret

_SAYS_MISSING = re.compile(
    r"No such file|[Nn]ot ?[Ff]ound|(does ?n[o']t|not) exist|[Cc](an ?not|an't|ould ?n[o']t) "
    r"(access|find|open|stat)|[Ff]ailed to open|[Uu]nable to open"
)
_MISSING_MODULE = re.compile(r"No module named '?([\w.]+)")
_PATH = re.compile(r"'([^'\n]+)'|\"([^\"\n]+)\"|\u2018([^\u2019\n]+)\u2019|([^\s:'\"()]+)")
_LAST_LINES = 8


def cause_of(evidence: Evidence, failure: Failure) -> str | None:
    """Return why the file that the failed rank's log asks for isn't on its node, if we know."""
    working = working_folder(evidence.settings, failure.node)
    for missing in _missing_paths(failure.log_tail):
        path = os.path.realpath(Path(working, missing))
        name = os.path.relpath(path, working) if is_within(path, working) else None
        cause = (
            _why_not_in_the_code(evidence, name) if name and not os.path.lexists(path) else None
        ) or _why_not_on_this_node(evidence, path, name, failure.node)
        if cause:
            return cause
    return None


def _missing_paths(tail: str) -> Iterator[str]:
    """Yield what may be the path of a missing file or module, from a log's last error on."""
    lines = [line for line in tail.split("\n") if not line.lstrip().startswith('File "')]
    complaints = [line for line in lines if _SAYS_MISSING.search(line) or "No module" in line]
    for line in reversed(complaints[-_LAST_LINES:]):
        module = _MISSING_MODULE.search(line)
        if module:
            yield from (module[1].replace(".", "/") + end for end in (".py", ""))
            continue
        for found in _PATH.finditer(line[:2000]):
            text = found[found.lastindex or 0].rstrip(".,")
            is_plain_word = found[4] and text.isalpha() and f"{text}:" not in line
            if text and "\0" not in text and not is_plain_word:
                yield text


def _why_not_in_the_code(evidence: Evidence, name: str) -> str | None:
    """Return why the snapshot lacks a file of the project's, or the folder that it goes in."""
    project = evidence.settings.project
    folder = Path(name).parent
    if project and folder.name and not os.path.lexists(f"{project}/{name}"):
        return _why_not_in_the_code(evidence, str(folder))
    if not project or evidence.in_snapshot(name) or not os.path.lexists(f"{project}/{name}"):
        return None
    file = Path(project, name)
    key = evidence.input_holding(str(file))
    if key:
        return (
            f"{name} belongs to the input '{key}', and so isn't in the job's code. Use the path "
            "that the job is given for that input."
        )
    if is_secret(file, is_folder=file.is_dir()):
        return (
            f"{name} is in your project, but the snapshot left it out as a secret. If it isn't "
            f"one, add the line !{name} to your .amlignore, or to .gitignore if you use that."
        )
    if file.is_dir() and not any(file.iterdir()):
        return (
            f"{name} is an empty folder, and a snapshot leaves those out. Have your code create "
            "the folder."
        )
    return (
        f"{name} is in your project, but the snapshot ignored it because of a rule in .gitignore "
        "or .amlignore. Change that rule, or pass the file as an input."
    )


def _why_not_on_this_node(evidence: Evidence, path: str, name: str | None, node: int) -> str | None:
    """Return which other node has a missing file. `name` is its path in the working folder."""
    if name:
        others = (each for each in range(evidence.job.nodes) if each != node)
        folders = {each: working_folder(evidence.settings, each) for each in others}
        having = [each for each, at in folders.items() if os.path.lexists(f"{at}/{name}")]
        writers = [] if os.path.lexists(path) else having
    else:
        is_private = evidence.record.isolation and evidence.zone_of(path) is not Zone.SHARED
        writers = list(writers_by_path(evidence).get(path, ())) if is_private else []
    if not writers or node in writers:
        return None
    return (
        f"Node {writers[0]} wrote {name or path} to its own disk, which node {node} doesn't see. "
        f"{remedy_for_unshared_file(evidence)}"
    )
