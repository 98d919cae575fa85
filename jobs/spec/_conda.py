"""Read and check conda files, and put the requirements files that they include into them.

Azure gets only the conda file's own text, as the SDK reads and rewrites it. So the plan names
the file only if the SDK reads it as we do. Otherwise the plan holds its keys, safely quoted.
"""

import json
from pathlib import Path
from typing import Any, TypeVar

from jobs.findings import Findings, RefusedError, suggest
from jobs.spec.document import NULLS, Document, KeyPath, Unquoted, dotted
from jobs.spec.job import BaseJob, Data, Environment, is_remote
from jobs.spec.paths import label_of
from jobs.spec.requirements import conda_pip_lines
from jobs.spec.yaml_reader import read_document

J = TypeVar("J", bound=BaseJob)

_AT = ("environment", "conda_file")
# The last two are conda-lock's.
_KEYS = ("name", "prefix", "channels", "dependencies", "variables", "platforms", "category")
_FORMS: dict[type, str] = {list: "a list", dict: "a mapping", str: "a single value"}


class CondaFiles:
    """Checks jobs' conda files, each of them once however many steps use it."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._for_plan: dict[str, str | Data] = {}

    def resolve(self, job: J, document: Document) -> J:
        """Return the job with a `conda_file` that means the same on both back ends."""
        environment = job.environment
        if not isinstance(environment, Environment) or environment.conda_file is None:
            return job
        given = environment.conda_file
        if isinstance(given, dict):
            given = _checked(document.below(*_AT), self._findings)
        elif not isinstance(given, str) or is_remote(given):
            self._findings.refuse(
                document.where(*_AT),
                "conda_file takes a local file. Give its path, or write its contents under this "
                "key.",
            )
        elif Path(given).is_absolute() and Path(given).is_file():  # Or else it has been reported.
            if given not in self._for_plan:
                self._for_plan[given] = self._file_or_keys(Path(given))
            given = self._for_plan[given]
        return job.replace(environment=environment.replace(conda_file=given))

    def _file_or_keys(self, file: Path) -> str | Data:
        try:
            keys = read_conda_file(file, self._findings)
        except RefusedError as refused:
            self._findings.extend(refused.findings)
            return str(file)
        return str(file) if _sdk_reads_the_same(file, keys) else keys


def read_conda_file(file: Path, findings: Findings) -> Data:
    """Return a conda file's checked keys, with each value as the text that was typed."""
    document = read_document(file, findings, label_of(file), example="dependencies")
    document.data = as_text(document.data)
    return _checked(document, findings)


def as_text(value: Any) -> Any:
    """Return YAML data with each number and boolean as text, and each null as None."""
    if isinstance(value, dict):
        return {as_text(key) or key: as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_text(item) for item in value]
    if value is None or (isinstance(value, Unquoted) and value in NULLS):
        return None
    return json.dumps(value) if isinstance(value, int | float) else str(value)


def _sdk_reads_the_same(file: Path, keys: Data) -> bool:
    import yaml  # This is the SDK's reader. Only a job with a conda file needs it.

    try:
        return bool(as_text(yaml.safe_load(file.read_text(encoding="utf-8-sig"))) == keys)
    except (yaml.YAMLError, ValueError):
        return False


def _checked(document: Document, findings: Findings) -> Data:
    """Report a conda file's mistakes, and return its keys with the `-r FILE` lines replaced."""
    for key in document.data:
        if key == "pip":
            findings.warn(
                document.where(key), "conda ignores `pip` here. Make it an item of `dependencies`."
            )
        elif key not in _KEYS:
            remedy = suggest(key, _KEYS, "Remove it.")
            findings.warn(document.where(key), f"conda ignores the key '{key}'. {remedy}")
    _items(document, ("channels",), list, findings)
    _items(document, ("variables",), dict, findings)
    dependencies = document.get("dependencies")
    if not isinstance(dependencies, list):
        findings.refuse(
            document.where("dependencies"),
            "The conda file has no list of `dependencies`. Add one, with python in it.",
        )
        return document.data
    for index, item in enumerate(dependencies):
        at = ("dependencies", index)
        if isinstance(item, dict) and item.keys() == {"pip"}:
            item["pip"] = _pip_section(document, (*at, "pip"), findings)
        elif isinstance(item, dict | list) and not any(map(_is_selector, document.names(*at))):
            findings.refuse(
                document.where(*at),
                "A dependency is a package, as in python=3.10, or `pip:` with a list. Rewrite "
                "this one in either form.",
            )
        elif isinstance(item, str) and " -" in f" {item}":
            # Without the colon of `pip:`, YAML joins the items below it into one line.
            findings.warn(
                document.where(*at),
                "conda would take all of this for one package's name. Put pip's lines under "
                "`pip:`, with its colon, and indent the other items alike.",
            )
    return document.data


def _is_selector(key: str) -> bool:
    """Return whether this is micromamba's way to name a package for one platform."""
    return key.startswith("sel(")


def _pip_section(document: Document, at: KeyPath, findings: Findings) -> Any:
    """Return the lines under `pip:`, with those of the files that they include."""
    if document.get(*at) is None:
        findings.warn(document.where(*at), "`pip:` has no packages. Indent them under it.")
        return None
    paths = _items(document, at, list, findings)
    lines = [(document.where(*path), str(document.get(*path))) for path in paths]
    return conda_pip_lines(lines, document.place(*at).folder, findings)


def _items(document: Document, at: KeyPath, form: type, findings: Findings) -> list[KeyPath]:
    """Check that a key is blank or holds single values in this form, and return their paths."""
    value = document.get(*at)
    if not _has_form(document, at, form, findings):
        return []
    paths = [(*at, key) for key in (value if form is dict else range(len(value)))]
    return [path for path in paths if _has_form(document, path, str, findings)]


def _has_form(document: Document, at: KeyPath, form: type, findings: Findings) -> bool:
    """Return whether a key has a value of this form, and refuse it if it has one of another."""
    value = as_text(document.get(*at))
    if value is not None and not isinstance(value, form):
        findings.refuse(
            document.where(*at),
            f"{dotted(at)} is {_FORMS[type(value)]}, but must be {_FORMS[form]}. Rewrite it.",
        )
    return isinstance(value, form)
