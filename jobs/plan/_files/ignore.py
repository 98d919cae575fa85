"""Decide which files are left out of a snapshot: ignored ones, clutter and secrets.

The ignore rules are those of `.amlignore` if the code has one at its top, and else git's.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from jobs.plan._files.credentials import is_credential_path, is_settings_with_login
from jobs.spec.text import decode

ACCEPT_FILE = ".amlaccept"  # Accepting a warning mustn't give the code a new version.
# For remedies. Whoever adds an .amlignore unwarned would upload all that .gitignore kept back.
IGNORE_FILE_HINT = ".gitignore (or .amlignore, which replaces it)"
CLUTTER = (".git", ".amlstack", "__pycache__", ".DS_Store")
# These are also left out of data, so adding a name here would change versions that users have.
_SECRET_NAME = re.compile(
    r"\.env(\..+)?|.+\.env|\.envrc|\.netrc|\.git-credentials|\.ssh|\.azure"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.+\.(p12|pfx|ppk)|credentials.*\.ya?ml",
    re.IGNORECASE,
)
# This wants a body after the header, so that code which only names the header isn't a key.
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----(\s|\\[rn])+([A-Za-z0-9+/]{16}|[\w-]+: )"
)
_KEY_SUFFIXES = (".key", ".pem")
_LARGEST_KEY_FILE = 64 * 1024


@dataclass(frozen=True)
class Rule:
    """One pattern of an ignore file."""

    base: str  # the ignore file's folder, ending in a slash
    regex: re.Pattern[str]
    ignores: bool  # False after `!`
    folders_only: bool
    exact: bool  # it spells out the entry's name, with no wildcard


@dataclass(frozen=True)
class IgnoreRules:
    """The rules that apply in one folder, with the strongest last."""

    file_names: tuple[str, ...]
    rules: tuple[Rule, ...] = ()

    @classmethod
    def above(cls, root: Path) -> Self:
        """Return the rules that `root` inherits, before its own ignore file is read."""
        if (root / ".amlignore").is_file():
            return cls((".amlignore",))
        empty = cls((".gitignore",))
        chain = [root, *root.parents]
        top = next((folder for folder in chain if (folder / ".git").exists()), chain[-1])
        rules = empty._with_file(top / ".git" / "info" / "exclude", top)
        for folder in reversed(chain[: chain.index(top)]):
            rules = rules.entering(folder.parent)
            rule = rules.match(folder, is_folder=True)
            if rule and rule.ignores:
                # The user named this folder, so it is no part of the project that ignores it.
                rules = empty
        return cls((".gitignore", ".amlignore"), rules.rules)

    def entering(self, folder: Path) -> Self:
        """Return these rules with those of a folder's own ignore files added."""
        rules = self
        for name in self.file_names:
            rules = rules._with_file(folder / name, folder)
        return rules

    def match(self, path: Path, *, is_folder: bool) -> Rule | None:
        """Return the rule that decides about an entry, assuming that its parents are kept."""
        text = path.as_posix()
        for rule in reversed(self.rules):
            applies = is_folder or not rule.folders_only
            if applies and rule.regex.fullmatch(text[len(rule.base) :]):
                return rule
        return None

    def _with_file(self, file: Path, folder: Path) -> Self:
        if not file.is_file():
            return self
        base = folder.as_posix().rstrip("/") + "/"
        lines = decode(file.read_bytes(), errors="replace").split("\n")
        rules = filter(None, (_parse(line, base) for line in lines))
        return type(self)(self.file_names, (*self.rules, *rules))


def _parse(line: str, base: str) -> Rule | None:
    """Return the rule on a line of an ignore file, or None if the line has none."""
    # pathspec's patterns also match all that lies below a match, which would let `!src/` bring
    # back src/.env. So each is rewritten into a form whose full match is the entry itself.
    line = re.sub(r"(?<!\\) +$", "", line)
    text = line.removesuffix("/")
    name = text.removeprefix("!").rpartition("/")[2]
    if name in ("*", "**"):
        text = text.removesuffix(name) + ("**/?*" if name == "**" else "?*")
    try:
        pattern = GitIgnoreSpecPattern(text)
    except (ValueError, re.error):  # Git also ignores a broken pattern.
        return None
    if pattern.regex is None or pattern.include is None:
        return None
    return Rule(
        base, pattern.regex, pattern.include, line.endswith("/"), not set("*?[") & set(name)
    )


def is_clutter(path: Path, *, is_folder: bool) -> bool:
    """Return whether this is version control, a cache or a virtual environment of any name."""
    if path.name in (*CLUTTER, ACCEPT_FILE) or (is_folder and path.name == ".venv"):
        return True
    return is_folder and ((path / "pyvenv.cfg").exists() or (path / "conda-meta").exists())


def is_never_data(name: str) -> bool:
    """Return whether a name is that of clutter or a secret.

    Data has too many files to read each one in search of a private key.
    """
    return name in CLUTTER or bool(_SECRET_NAME.fullmatch(name))


def is_secret(path: Path, *, is_folder: bool) -> bool:
    """Return whether an entry has the name of a secret, or holds a private key or a login."""
    paths = [path, path.resolve()] if path.is_symlink() else [path]
    if any(_SECRET_NAME.fullmatch(each.name) for each in paths):
        return True
    if not is_folder and any(map(is_credential_path, paths)):
        return True
    if is_folder or not path.is_file() or path.stat().st_size > _LARGEST_KEY_FILE:
        return False
    content = path.read_bytes()
    if path.suffix.lower() in _KEY_SUFFIXES or content.startswith(b"-----BEGIN"):
        return b"PRIVATE KEY" in content
    return bool(_PRIVATE_KEY.search(content)) or is_settings_with_login(path.name, content)
