"""Find the imports in a job's code, and tell those that must succeed from optional ones."""

import ast
import functools
import posixpath
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

_MAX_FILES, _MAX_FILE_BYTES = 500, 512 * 1024  # What lies past these isn't looked at.
_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}
_ANY_ERROR = {"BaseException", "Exception"}
_ASKS_IF_INSTALLED = re.compile(r"(?i)find_spec|find_loader|available|installed|\bha(s|ve)_")
_MENTIONS_PIP = re.compile(rb"\bpip3?\b[\s\S]{1,40}\binstall\b")
_STARTS_A_PROGRAM = ("Popen", "call", "check_call", "check_output", "main", "run", "system")
_CHANGES_PATH = re.compile(rb"sys\.(path|modules|meta_path)\b|addsitedir|(root|pyroot)utils")


@dataclass(frozen=True)
class Import:
    """One name that a statement imports. `from a import b` gives `a.b`, a module or not."""

    module: str  # It starts with a dot for each level of a relative import.
    line: int


@dataclass(frozen=True)
class Source:
    """The imports of one Python file."""

    every: tuple[Import, ...] = ()
    needed: tuple[Import, ...] = ()  # those that run whenever the file is imported
    needed_as_main: tuple[Import, ...] = ()  # those that run whenever it is the program
    guarded: tuple[range, ...] = ()  # the lines where the code copes with a missing package
    installs_packages: bool = False
    changes_path: bool = False

    def is_guarded(self, line: int) -> bool:
        return any(line in lines for lines in self.guarded)


class Code:
    """A job's Python files, by their names in its snapshot. Each is read when it is needed."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files = files
        self._read: dict[str, Source] = {}

    @property
    def installs_packages(self) -> bool:
        """Whether a file that has been read runs pip."""
        return any(source.installs_packages for source in self._read.values())

    @property
    def changes_path(self) -> bool:
        """Whether a file that has been read changes where Python looks for modules."""
        return any(source.changes_path for source in self._read.values())

    def source(self, name: str) -> Source:
        """Return a file's imports. One that is missing, too large or not Python has none."""
        if name not in self._read:
            try:
                file = self._files[name]
                fits = len(self._read) < _MAX_FILES and file.stat().st_size <= _MAX_FILE_BYTES
                self._read[name] = _parse(file.read_bytes()) if fits else Source()
            except (KeyError, OSError):
                self._read[name] = Source()
        return self._read[name]

    def has_module(self, name: str, roots: Collection[str] | None) -> bool:
        """Return whether a top-level module is the job's own, in one of `roots` or anywhere."""
        folders = self._modules.get(name, set())
        return bool(folders if roots is None else folders & set(roots))

    def folder_with(self, name: str) -> str | None:
        """Return the topmost folder that has a module of this name, if any has."""
        return min(sorted(self._modules.get(name, ())), key=len, default=None)

    @functools.cached_property
    def _modules(self) -> dict[str, set[str]]:
        """The folders that have a module, or a folder with modules, of each name."""
        found: dict[str, set[str]] = {}
        paths = (name for name in self._files if name.endswith((".py", ".pyc", ".pyx", ".so")))
        for path in paths:
            folder, _, name = path.rpartition("/")
            found.setdefault(name.partition(".")[0], set()).add(folder)
            while folder:
                folder, _, name = folder.rpartition("/")
                found.setdefault(name, set()).add(folder)
        return found

    def files_of(self, module: str, importer: str, roots: Iterable[str]) -> list[str]:
        """Return the job's files that run when `importer` imports a module, outermost first."""
        for names in possible_files(module, importer, roots):
            found = [name for name in names if name in self._files]
            if found:
                return found
        return []

    def needed_by(
        self, programs: Sequence[str], roots: Sequence[str]
    ) -> Iterator[tuple[str, Import]]:
        """Yield the file's name and the import, for each import that these programs must run."""
        reached = list(dict.fromkeys(programs))
        seen = set(reached)
        for name in reached:  # It grows as more files are reached.
            source = self.source(name)
            for each in source.needed_as_main if name in programs else source.needed:
                own = self.files_of(each.module, name, roots)
                reached += [file for file in own if file not in seen]
                seen.update(own)
                yield name, each

    def optional_among(self, ran: Collection[str], roots: Sequence[str]) -> set[str]:
        """Return the files that ran only because of imports whose failure the code copes with."""
        importers: dict[str, list[tuple[str, bool]]] = {}
        for name in ran:
            source = self.source(name)
            for each in source.every:
                for file in set(self.files_of(each.module, name, roots)) - {name}:
                    importers.setdefault(file, []).append((name, source.is_guarded(each.line)))
        optional: set[str] = set()
        while True:
            found = {
                file
                for file, uses in importers.items()
                if all(is_guarded or name in optional for name, is_guarded in uses)
            }
            if found == optional:
                return optional
            optional = found


def possible_files(module: str, importer: str, roots: Iterable[str]) -> Iterator[list[str]]:
    """Yield, for each folder in which Python looks, the files that an import would run if there."""
    parts = module.lstrip(".").split(".")
    levels = len(module) - len(module.lstrip("."))
    for root in ["/".join(importer.split("/")[:-levels])] if levels else roots:
        stems = (posixpath.join(root, *parts[: end + 1]) for end in range(len(parts)))
        yield [stem + suffix for stem in stems for suffix in ("/__init__.py", ".py")]


@functools.lru_cache(maxsize=_MAX_FILES)  # A pipeline's steps share files.
def _parse(text: bytes) -> Source:
    try:
        with warnings.catch_warnings(action="ignore"):  # such as of a bad escape in a string
            tree = ast.parse(text)
        statements = list(_statements(tree.body))
        return Source(
            every=tuple(each for statement in statements for each in _imports(statement)),
            needed=_Run(tree, as_main=False).imports,
            needed_as_main=_Run(tree, as_main=True).imports,
            guarded=tuple(_guarded(statements)),
            installs_packages=bool(_MENTIONS_PIP.search(text)) and _starts_a_program(tree),
            changes_path=bool(_CHANGES_PATH.search(text)),
        )
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return Source()


def _starts_a_program(tree: ast.Module) -> bool:
    calls = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    # A bare main() or run() is the file's own.
    return any(
        _name(each) in _STARTS_A_PROGRAM and getattr(each, "id", "") not in ("main", "run")
        for each in calls
    )


def _statements(body: Iterable[ast.AST], *, in_functions: bool = True) -> Iterator[ast.AST]:
    """Yield statements at any depth. Leaving out expressions makes it far quicker than a walk."""
    for node in body:
        yield node
        if in_functions or not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            for field in ("body", "handlers", "orelse", "finalbody", "cases"):
                yield from _statements(getattr(node, field, ()), in_functions=in_functions)


def _imports(node: ast.AST) -> list[Import]:
    if isinstance(node, ast.Import):
        return [Import(each.name, node.lineno) for each in node.names]
    if isinstance(node, ast.ImportFrom):
        prefix = "." * node.level + (f"{node.module}." if node.module else "")
        return [
            Import(f"{prefix}{each.name}".removesuffix(".*"), node.lineno) for each in node.names
        ]
    return []


class _Run:
    """Follows the statements that run whatever the job's arguments are, and collects imports."""

    def __init__(self, tree: ast.Module, *, as_main: bool) -> None:
        self._as_main = as_main
        self._functions = {n.name: n for n in tree.body if isinstance(n, ast.FunctionDef)}
        self.imports = tuple(self._follow(tree.body))

    def _follow(self, body: Sequence[ast.stmt]) -> Iterator[Import]:
        for node in body:
            yield from _imports(node)
            if isinstance(node, ast.If):
                if self._as_main and _asks_if_main(node.test):
                    yield from self._follow(node.body)
            elif isinstance(node, ast.Try | ast.With | ast.ClassDef):
                if not _errors_survived(node):
                    yield from self._follow(node.body)
            elif isinstance(node, ast.Expr | ast.Assign | ast.Return | ast.Raise):
                yield from self._follow_calls(
                    node.exc if isinstance(node, ast.Raise) else node.value
                )
            if any(map(_may_end_well, _statements([node], in_functions=False))):
                return

    def _follow_calls(self, value: ast.expr | None) -> Iterator[Import]:
        """Follow a call of one of the file's own functions, also as in `sys.exit(main())`."""
        if not isinstance(value, ast.Call):
            return
        for argument in value.args:
            yield from self._follow_calls(argument)
        function = self._functions.pop(_name(value.func), None)
        if function and isinstance(value.func, ast.Name):
            is_generator = any(isinstance(n, ast.Yield | ast.YieldFrom) for n in ast.walk(function))
            yield from () if is_generator else self._follow(function.body)


def _name(node: ast.AST | None) -> str:
    """Return the last part of a name such as `sys.exit`, or "" for any other expression."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _asks_if_main(test: ast.expr) -> bool:
    return ast.unparse(test) in ("__name__ == '__main__'", "'__main__' == __name__")


def _exit_arguments(node: ast.AST) -> list[ast.expr] | None:
    """Return the arguments of a statement such as `sys.exit(1)`, or None for any other."""
    call = node.exc if isinstance(node, ast.Raise) else getattr(node, "value", None)
    if isinstance(call, ast.Call) and _name(call.func) in ("exit", "quit", "SystemExit"):
        return call.args
    return [] if _name(call) == "SystemExit" else None


def _may_end_well(node: ast.AST) -> bool:
    """Return whether a statement may leave a function or a program without a failure."""
    arguments = _exit_arguments(node)
    if arguments is None:
        return isinstance(node, ast.Return)
    return not any(isinstance(each, ast.Constant) and each.value for each in arguments)


def _errors_survived(node: ast.AST) -> set[str]:
    """Return the names under which a `try` or a `suppress` catches a failed import, and goes on."""
    caught: list[ast.AST] = []
    if isinstance(node, ast.Try):
        for handler in node.handlers:
            last = handler.body[-1]
            stops = isinstance(last, ast.Raise) or _exit_arguments(last) is not None
            if not stops or any(map(_may_end_well, _statements(handler.body))):
                caught += ast.walk(handler.type or ast.Name("BaseException"))
    elif isinstance(node, ast.With):
        for call in (item.context_expr for item in node.items):
            if isinstance(call, ast.Call) and _name(call.func) == "suppress":
                caught += call.args
    return set(map(_name, caught)) & (_IMPORT_ERRORS | _ANY_ERROR)


def _guarded(statements: Sequence[ast.AST]) -> Iterator[range]:
    """Yield the lines that run only if a package is there, or that may fail for want of one."""
    called: set[str] = set()
    for node in statements:
        if isinstance(node, ast.Try | ast.With | ast.If):
            errors = _errors_survived(node)
            asks = isinstance(node, ast.If) and _asks_if_installed(node.test)
            if errors or asks:
                last = [*node.body, *(node.orelse if isinstance(node, ast.Try) else ())][-1]
                yield range(node.lineno, (last.end_lineno or last.lineno) + 1)
            if errors & _IMPORT_ERRORS or asks:
                inside = (each for statement in node.body for each in ast.walk(statement))
                called |= {_name(each.func) for each in inside if isinstance(each, ast.Call)}
    for node in statements:
        if isinstance(node, ast.FunctionDef):
            lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            leaves = (
                each.lineno
                for each in node.body
                if isinstance(each, ast.If)
                and isinstance(each.body[-1], ast.Return)
                and _asks_if_installed(each.test)
            )
            yield lines if node.name in called else range(next(leaves, lines.stop), lines.stop)


def _asks_if_installed(test: ast.expr) -> bool:
    # torch.cuda.is_available() asks for a device, and has no package's name.
    names = (_name(each) for each in ast.walk(test))
    return any(_ASKS_IF_INSTALLED.search(name) for name in names if name != "is_available")
