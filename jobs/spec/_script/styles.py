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

from amlstack_runtime.launch import import_roots
from jobs.findings import refusal, suggest
from jobs.spec._script.entry import find_module
from jobs.spec.text import decode

# These match a call's whole name, as it would be written after a plain `import`.
_PARSES = re.compile(
    r"(.*\.)?(parse_(known_)?(intermixed_)?args\w*|Fire|LightningCLI|docopt|(gnu_)?getopt)"
    r"|(rich_)?click\.(command|group|option)|absl\.(app\.run|flags\.FLAGS)|tyro\.cli|plac\.call"
    r"|(typer|defopt|clize|cyclopts)\.run|(draccus|pyrallis|simple_parsing)\.(parse|wrap)"
    r"|jsonargparse\.(CLI|auto_cli)|argh\.dispatch\w*"
)
_MAKES_PARSER = re.compile(
    r"(.*\.)?(\w*ArgumentParser|OptionParser|add_argument|Typer|DEFINE_[a-z_]+)|cyclopts\.App"
)
_RUN_FOLDER = re.compile(r"\brun\.dir\b|\brun:[^\n]*\bdir:|\brun:.*\n(\s*#.*\n)*\s+dir:")
_Use = tuple[Path | None, set[str]]  # a file, and the names of it that are called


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


def parsing_of(file: Path | None, folder: Path, chosen: str | None) -> Parsing:
    """Return how a program in `folder` reads its arguments. `chosen` is from `--arg-style`."""
    if chosen is not None and chosen not in list(Style):
        remedy = suggest(chosen, list(map(str, Style)), f"Give one of {', '.join(Style)}.")
        raise refusal("--arg-style", f"There is no style '{chosen}'. {remedy}")
    found = _read(file, [file.parent, *import_roots(folder)]) if file else Parsing()
    return found if chosen in (None, found.style) else Parsing(Style(str(chosen)))


def _read(file: Path, roots: Sequence[Path]) -> Parsing:
    """Look for a sign in a file, and then in those to which it may leave its arguments.

    A parser such as argparse outweighs the other signs, as it gets the arguments first.
    """
    tree = _parse(file)
    others = [(each, _part_run(each, names)) for each, names in _files_used(file, tree, roots)]
    parsed = (_has_call(each, _PARSES) for each in (tree, *(part for _, part in others)))
    if _has_call(tree, _MAKES_PARSER) or any(parsed):
        return Parsing()
    for each, its_tree in [(file, tree), *([] if _mentions_argv(tree) else others)]:
        found = _hydras_parsing(each, its_tree) or _parsing_by_hand(its_tree)
        if found:
            return found
    return Parsing()


def _part_run(file: Path, called: set[str]) -> ast.Module:
    """Return what an import of a file runs at once, with the functions that are called."""
    tree = _parse(file)
    tree.body = [
        node
        for node in tree.body
        if not _is_main_guard(node)
        and (not isinstance(node, ast.FunctionDef | ast.ClassDef) or node.name in called)
    ]
    return tree


def _has_call(tree: ast.Module, pattern: re.Pattern[str]) -> bool:
    """Return whether any call's full name matches, with the aliases of imports resolved."""
    imported: dict[str, str] = {}
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {each.asname or each.name: prefix + each.name for each in node.names}
        elif isinstance(node, ast.Call):
            names.append(_whole_name(node.func).partition("."))
    return any(pattern.fullmatch(imported.get(top, top) + dot + rest) for top, dot, rest in names)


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
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and _name_of(node.func) == "OmegaConf.from_cli":
            # Given another list, it reads what some parser has left over.
            given = [*node.args, *(each.value for each in node.keywords)]
            if all(ast.unparse(each) == "sys.argv[1:]" for each in given):
                return Parsing(Style.PLAIN)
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
    calls = set(_calls(tree))
    called = {name.rpartition(".")[2] for name in calls}

    def module(alias: ast.alias, name: str, folders: Sequence[Path]) -> _Use:
        owner = f"{alias.asname or alias.name.rpartition('.')[2]}."
        its_own = {each.removeprefix(owner) for each in calls if each.startswith(owner)}
        return find_module(name.lstrip("."), folders, init="__init__.py"), its_own

    for node in ast.walk(tree):
        found: list[_Use] = []
        if isinstance(node, ast.Import):
            found = [module(each, each.name, roots) for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            folders = file.parents[node.level - 1 : node.level] if node.level else roots
            names = {each.name for each in node.names if (each.asname or each.name) in called}
            source = find_module(node.module or "__init__", folders, init="__init__.py")
            found = [(source, called if node.names[0].name == "*" else names)]
            found += [module(n, f"{node.module or ''}.{n.name}", folders) for n in node.names]
        elif isinstance(node, ast.Call) and _name_of(node.func) == "exec":
            texts = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
            scripts = [text for text in texts if isinstance(text, str) and text.endswith(".py")]
            found = [(root / script, called) for script in scripts for root in roots]
        yield from ((each, used) for each, used in found if each and os.path.isfile(each))  # noqa: PTH113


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


def _whole_name(node: ast.AST) -> str:
    """Return a name with all its dots, such as `absl.app.run`."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([_name_of(node), *reversed(parts)])


def _is_argv(node: ast.AST) -> bool:
    """Return whether an expression is `sys.argv`, or a slice of it."""
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice):
        node = node.value
    return _name_of(node) in ("argv", "sys.argv")


def _mentions_argv(tree: ast.AST) -> bool:
    return any(map(_is_argv, ast.walk(tree)))


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__name__" in map(_name_of, ast.walk(node.test))
