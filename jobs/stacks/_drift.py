"""Find what was changed or deleted in Azure outside Pulumi, and write nothing.

This previews a refresh. A refresh only reads, and doesn't run the Pulumi program, whose resources
can depend on who runs it. `--expect-no-changes` would fail on an untouched stack: the provider
reports all that Azure adds, and in a refresh it disregards `ignore_changes`.
"""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jobs.findings import Finding, Level, RefusedError
from jobs.stacks._drift_settings import changed_settings
from jobs.stacks._pulumi import explain_failure, run_pulumi
from jobs.stacks.project import project_folder

_CHANGES = ("update", "delete")
_TIMEOUT_SECONDS = 30 * 60  # The first run may have to download the provider.


def find_drift(stack: str, ignored: Sequence[str]) -> tuple[int, list[tuple[str, str]]]:
    """Return how many resources were compared, and the changes that `ignored` doesn't match."""
    preview = _preview_refresh(stack)
    types = {step["urn"]: step.get("oldState", {}).get("type", "") for step in preview["steps"]}
    compared = [urn for urn, kind in types.items() if kind.startswith("azure-native:")]
    return len(compared), list(describe_drift(preview, ignored))


def describe_drift(preview: Mapping[str, Any], ignored: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the resource and a sentence for each change that counts in a refresh's preview."""
    steps = [step for step in preview["steps"] if step["op"] in _CHANGES]
    for step in sorted(steps, key=lambda step: step["urn"]):
        old = step["oldState"]
        resource = _name(step["urn"])
        if step["op"] == "delete":
            yield resource, f"It was deleted ({old.get('id')})."
        elif old["type"].startswith("azure-native:"):
            outputs = old.get("outputs", {}), step["newState"].get("outputs", {})
            patterns = [*ignored, *map(_as_pattern, old.get("ignoreChanges", []))]
            for change in changed_settings(old.get("inputs", {}), *outputs, patterns):
                yield resource, str(change)
        else:
            for setting in step.get("diffReasons") or ["It"]:
                if setting not in ignored:
                    yield resource, f"{setting} was changed."
    # Pulumi counts a change that its provider gives no details of, but doesn't list it.
    unnamed = sum(preview["changeSummary"].get(op, 0) for op in _CHANGES) - len(steps)
    if unnamed > 0:
        yield f"{unnamed} more", "They changed too. `pulumi refresh --preview-only` names them."


def _name(urn: str) -> str:
    """Return a resource's kind and its name in the program, such as `Compute amlstack-t4`."""
    _, _, types, name = urn.split("::", 3)
    return f"{types.rpartition(':')[2]} {name}"


def _as_pattern(path: str) -> str:
    """Return a path of `ignore_changes` with dots alone. One into a list means the whole list."""
    return re.sub(r'\["(.*?)"\]', r".\1", path).partition("[")[0].lstrip(".")


def _preview_refresh(stack: str) -> dict[str, Any]:
    """Return Pulumi's preview of a refresh, or refuse with Pulumi's own errors."""
    arguments, folder = ("refresh", "--preview-only", "--json"), project_folder() or Path.cwd()
    done = run_pulumi(*arguments, stack=stack, folder=folder, timeout=_TIMEOUT_SECONDS)
    printed = done.stdout.decode(errors="replace")
    preview: dict[str, Any] = {}
    with contextlib.suppress(ValueError):
        # Installing a plugin or an environment may print lines around the JSON.
        preview = json.JSONDecoder().raw_decode(printed, f"\n{printed}".index("\n{"))[0]
    if done.returncode == 0 and preview:
        return {"steps": [], "changeSummary": {}} | preview
    errors = [
        Finding(Level.ERROR, _name(each["urn"]) if each.get("urn") else "", each["message"].strip())
        for each in preview.get("diagnostics", [])
        if each["severity"] == "error"
    ]
    raise RefusedError(errors) if errors else explain_failure(stack, done)
