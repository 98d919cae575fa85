"""Find from a program's source how it takes a named value. The source is read, and never run.

Only a sure sign counts, and with none the style is argparse's `--name value`.
"""

import ast
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from jobs.findings import refusal, suggest
from jobs.spec._script.entry import Entry, find_module, import_roots
from jobs.spec.text import decode

_PARSER = re.compile(r"\w*ArgumentParser|add_argument|parse_(known_)?args|Fire|Typer|LightningCLI")
_PROGRAM = re.compile(r"(?<!\S)-m +([\w.]+)|([\w./-]+\.py)\b")
_PASSES_ARGUMENTS_ON = re.compile(r"\$\{?[@*]")
_RUN_FOLDER = re.compile(r"\brun\.dir\b|\brun:[^\n]*\bdir:|\brun:.*\n(\s*#.*\n)*\s+dir:")


class Style(StrEnum):
    """How a program takes a named value."""

    SPACE = "space"  # --name value
    EQUALS = "equals"  # --name=value
    PLAIN = "plain"  # name=value
    HYDRA = "hydra"  # name=value, in Hydra's grammar


class Parsing(NamedTuple):
    """What is known of how a program reads its arguments."""

    style: Style = Style.SPACE
    configs: Path | None = None  # Hydra's folder of configs

    @property
    def has_hydras_own_folder(self) -> bool:
        """Whether the program surely writes to the folder that Hydra names after the time."""
        if not self.configs or not os.path.isdir(self.configs):  # noqa: PTH112
            return False
        files = filter(Path.is_file, self.configs.rglob("*.y*ml"))
        texts = (decode(file.read_bytes(), errors="replace") for file in files)
        return not any(map(_RUN_FOLDER.search, texts))


def parsing_of(entry: Entry, arguments: Sequence[str], chosen: str | None) -> Parsing:
    """Return how an entry's program reads its arguments. `chosen` is from `--arg-style`."""
    if chosen is not None and chosen not in list(Style):
        remedy = suggest(chosen, list(map(str, Style)), f"Give one of {', '.join(Style)}.")
        raise refusal("--arg-style", f"There is no style '{chosen}'. {remedy}")
    file = _python_file(entry, arguments)
    found = _read(file, [file.parent, *import_roots(entry.folder)]) if file else Parsing()
    return found if chosen in (None, found.style) else Parsing(Style(str(chosen)))


def _python_file(entry: Entry, arguments: Sequence[str]) -> Path | None:
    """Return the Python file of the code that gets the words at the end of the job's command."""
    if not entry.is_shell_code:
        return entry.file
    text = re.split(r"&&|\|\||;|(?<!\\)\n", " ".join([entry.text, *arguments]))[-1]
    shell_script = re.search(r"[\w./-]+\.(ba)?sh\b", text)
    file = entry.file or (entry.folder / shell_script[0] if shell_script else None)
    if file and os.path.isfile(file):  # noqa: PTH113, as a name may be too long
        lines = decode(file.read_bytes(), errors="replace").replace("\\\n", " ").splitlines()
        text = " ".join(filter(_PASSES_ARGUMENTS_ON.search, lines))
    for module, script in _PROGRAM.findall(text):
        file = find_module(module, import_roots(entry.folder)) if module else entry.folder / script
        if file and os.path.isfile(file):  # noqa: PTH113
            return file
    return None


def _read(file: Path, roots: Sequence[Path]) -> Parsing:
    """Look for a sign in a file, and then in those to which it may leave its arguments."""
    tree = _parse(file)
    if any(_PARSER.fullmatch(name.rpartition(".")[2]) for name in _calls(tree)):
        return Parsing()
    own = _hydras_parsing(file, tree) or _parsing_by_hand(tree)
    if own or _mentions_argv(tree):
        return own or Parsing()
    for other, names in _files_used(file, tree, roots):
        other_tree = _parse(other)
        # Of an imported file, only what runs at once and the functions that are called count.
        other_tree.body = [
            node
            for node in other_tree.body
            if not _is_main_guard(node)
            and (not isinstance(node, ast.FunctionDef | ast.ClassDef) or node.name in names)
        ]
        found = _hydras_parsing(other, other_tree) or _parsing_by_hand(other_tree)
        if found:
            return found
    return Parsing()


def _hydras_parsing(file: Path, tree: ast.Module) -> Parsing | None:
    names = {"hydra.main", "hydra_runner"}  # The latter is NeMo's wrapper.
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module == "hydra":
            names |= {each.asname or each.name for each in node.names if each.name == "main"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and _name_of(node.func) in names:
            given = [*node.args, *(k.value for k in node.keywords if k.arg == "config_path")]
            paths = [each.value for each in given[:1] if isinstance(each, ast.Constant)]
            has_path = paths and isinstance(paths[0], str)
            return Parsing(Style.HYDRA, file.parent / str(paths[0]) if has_path else None)
    return None


def _parsing_by_hand(tree: ast.Module) -> Parsing | None:
    """Return the style of code that splits each word of `sys.argv` at its =, as nanoGPT's does."""
    calls = set(_calls(tree))
    if any(_PARSER.fullmatch(name.rpartition(".")[2]) for name in calls):
        return None
    if "OmegaConf.from_cli" in calls:
        return Parsing(Style.PLAIN)
    for node in ast.walk(tree):
        loops = [node] if isinstance(node, ast.For) else getattr(node, "generators", [])
        words = {_name_of(loop.target) for loop in loops if _is_argv(loop.iter)} - {""}
        if words and any(_splits_at_equals(each, words) for each in ast.walk(node)):
            strips_dashes = re.search(r"'-|\[2:\]", ast.unparse(node))
            has_dashes = strips_dashes or re.search(r"'--\w*=?'", ast.unparse(tree))
            return Parsing(Style.EQUALS if has_dashes else Style.PLAIN)
    return None


def _splits_at_equals(node: ast.AST, words: set[str]) -> bool:
    match node:
        case ast.Call(ast.Attribute(text, "split" | "partition"), [ast.Constant("="), *_]):
            return any(_name_of(each) in words for each in ast.walk(text))
    return False


def _files_used(
    file: Path, tree: ast.Module, roots: Sequence[Path]
) -> Iterator[tuple[Path, set[str]]]:
    """Yield the code's files that a file imports or runs with `exec`, and what it calls of each."""
    called = {name.rpartition(".")[2] for name in _calls(tree)}
    for node in ast.walk(tree):
        found: list[Path | None] = []
        if isinstance(node, ast.Import):
            found = [find_module(each.name, roots, init="__init__.py") for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            folders = file.parents[node.level - 1 : node.level] if node.level else roots
            names = [node.module or "__init__"]
            names += [f"{node.module or ''}.{each.name}".lstrip(".") for each in node.names]
            found = [find_module(name, folders, init="__init__.py") for name in names]
        elif isinstance(node, ast.Call) and _name_of(node.func) == "exec":
            texts = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
            scripts = [text for text in texts if isinstance(text, str) and text.endswith(".py")]
            found = [root / script for script in scripts for root in roots]
        yield from ((each, called) for each in found if each and os.path.isfile(each))  # noqa: PTH113


def _parse(file: Path) -> ast.Module:
    """Return a file's syntax tree, or an empty one if this Python can't read it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def _calls(tree: ast.AST) -> Iterator[str]:
    return (_name_of(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call))


def _name_of(node: ast.AST) -> str:
    """Return a name with at most one dot, such as `hydra.main`, or "" for any other expression."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name(owner) | ast.Attribute(_, owner), name):
            return f"{owner}.{name}"
        case ast.Attribute(_, name):
            return f".{name}"
    return ""


def _is_argv(node: ast.AST) -> bool:
    """Return whether an expression is `sys.argv`, or a slice of it."""
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice):
        node = node.value
    return _name_of(node) in ("argv", "sys.argv")


def _mentions_argv(tree: ast.AST) -> bool:
    return any(map(_is_argv, ast.walk(tree)))


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__name__" in map(_name_of, ast.walk(node.test))
