"""Choose the files of a snapshot, which is the copy of its code that a job runs."""

import os
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from jobs import settings
from jobs.findings import Findings
from jobs.plan._files.credentials import is_credential_path
from jobs.plan._files.ignore import IGNORE_FILE_HINT, IgnoreRules, is_clutter, is_secret
from jobs.plan._files.links import is_loop, list_folder

MAX_FILES = 50_000
MAX_DEPTH = 64
_MOST_NAMED = 50

Tree = dict[str, Path]  # a file's path in the snapshot, and where it is now


def select_files(
    root: Path, where: str, findings: Findings, without: Collection[Path] = ()
) -> Tree:
    """Return the files below `root` that are neither ignored, clutter nor secret."""
    if not root.is_dir():
        tree = {root.name: root}
    else:
        walk = _Walk(root, where, findings, without)
        tree = walk.run()
        if walk.secrets:
            findings.note(
                where,
                f"Left out of the snapshot as secret: {name_some(walk.secrets)}. To upload one "
                f"anyway, add a line !NAME to {IGNORE_FILE_HINT}.",
            )
    _check_size(tree, where, findings)
    return tree


def all_files(root: Path, most: int = sys.maxsize) -> Tree:
    """Return every file below `root`, ignored or not, but stop soon after `most` of them."""
    listing = list_folder(root, [".amlstack"], most)
    return {name: root / name for name in listing.files + listing.irregular}


def package_files(package: Path) -> Tree:
    """Return the Python files of one of our own packages, whatever the ignore files say."""
    return {file.relative_to(package.parent).as_posix(): file for file in package.rglob("*.py")}


class _Walk:
    """One walk through a folder, which never enters a folder that is left out."""

    def __init__(
        self, root: Path, where: str, findings: Findings, without: Collection[Path]
    ) -> None:
        self.secrets: list[str] = []
        self._root, self._where, self._findings = root, where, findings
        self._without, self._home = without, settings.home()
        self._entries_left = MAX_FILES + 1
        self._skipped: dict[str, str] = {}  # what each entry is

    def run(self) -> Tree:
        try:
            rules = IgnoreRules.above(self._root)
            tree = dict(self._files(self._root, "", rules, (os.path.realpath(self._root),)))
        except OSError as error:
            self._findings.refuse(
                self._where,
                f"Can't read {error.filename} ({error.strerror}). Fix that, or add the path to "
                f"{IGNORE_FILE_HINT}.",
            )
            return {}
        if self._entries_left <= 0:
            fullest = Counter(name.partition("/")[0] for name in tree).most_common(3)
            self._findings.refuse(
                self._where,
                f"The snapshot has over {MAX_FILES:,} files and folders, most of them so far in "
                f"{', '.join(name for name, _ in fullest)}. Pass data as an input, and add what "
                f"the job doesn't need to {IGNORE_FILE_HINT}.",
            )
            return tree  # In a maze of links, the warnings would run to thousands.
        for name, what in self._skipped.items():
            self._findings.warn(
                self._where,
                f"{name} is {what}, and is left out. Remove it, or add it to {IGNORE_FILE_HINT}.",
            )
        return tree

    def _files(
        self, folder: Path, prefix: str, rules: IgnoreRules, real_parents: tuple[str, ...]
    ) -> Iterator[tuple[str, Path]]:
        rules, real_folder = rules.entering(folder), Path(real_parents[-1])
        with os.scandir(folder) as listing:
            names = sorted(entry.name for entry in listing)
        for name in names:
            if self._entries_left <= 0:
                return
            path, relative = folder / name, prefix + name
            is_folder = path.is_dir()
            if self._is_left_out(path, real_folder / name, relative, rules, is_folder):
                continue
            self._entries_left -= 1
            if path.is_file():
                yield relative, path
                continue
            if not is_folder:
                self._skipped[relative] = "a dangling link or a special file"
                continue
            real = os.path.realpath(real_folder / name)
            if Path(real) == self._home:
                continue
            if is_loop(real, real_parents):
                self._skipped[relative] = "a link to a folder that contains it"
            elif len(real_parents) > MAX_DEPTH:
                self._findings.refuse(
                    self._where,
                    f"{relative.partition('/')[0]} is over {MAX_DEPTH} folders deep. Add it to "
                    f"{IGNORE_FILE_HINT}.",
                )
            else:
                yield from self._files(path, f"{relative}/", rules, (*real_parents, real))

    def _is_left_out(
        self, path: Path, real: Path, relative: str, rules: IgnoreRules, is_folder: bool
    ) -> bool:
        """Return whether to skip an entry. A `!` rule that names it exactly always keeps it.

        `real` is its path without the links to folders that led to it.
        """
        if self._without and (path.resolve() if path.is_symlink() else path) in self._without:
            return True
        rule = rules.match(path, is_folder=is_folder)
        if rule and (rule.ignores or rule.exact):
            return rule.ignores
        if is_clutter(path, is_folder=is_folder):
            return True
        is_disguised = not is_folder and real != path and is_credential_path(real)
        if path.exists() and (is_disguised or is_secret(path, is_folder=is_folder)):
            self.secrets.append(relative)
            return True
        return False


def _check_size(tree: Tree, where: str, findings: Findings) -> None:
    sizes: Counter[str] = Counter()
    for name, file in tree.items():
        top, slash, _ = name.partition("/")
        sizes[top + slash] += file.stat().st_size
    limit = settings.max_snapshot_mb()
    if sizes.total() > limit * 10**6:
        largest = ", ".join(f"{name} ({size / 1e6:.1f} MB)" for name, size in sizes.most_common(5))
        findings.refuse(
            where,
            f"The snapshot is {sizes.total() / 1e6:.0f} MB, over the limit of {limit} MB. "
            f"Largest: {largest}. Add what the job doesn't need to {IGNORE_FILE_HINT}, pass data "
            "as an input, or raise AMLSTACK_MAX_SNAPSHOT_MB.",
        )


def name_some(names: list[str], most: int = _MOST_NAMED) -> str:
    """Return the first of the names, and the number of the others."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
