"""Turn a document into a model, with a line and a remedy for each of its mistakes."""

import copy
import re
from typing import Any, TypeVar

from pydantic import ValidationError

from infra._problems import Problem, quoted, translate
from jobs.findings import Findings
from jobs.spec.document import Document, KeyPath, dotted
from jobs.spec.job import Model, take
from jobs.spec.known_keys import PLACEHOLDERS

P = TypeVar("P", bound=Model)

_EXAMPLES = {
    "command": "command: python train.py",
    "environment": "environment: {image: python:3.11}",
    "path": "path: ./data",
    "distribution": "distribution: {type: pytorch}",
    "sampling_algorithm": "sampling_algorithm: random",
    "search_space": "search_space: {lr: {type: uniform, min_value: 0.01, max_value: 0.1}}",
    "objective": "objective: {goal: minimize, primary_metric: loss}",
    "early_termination": "early_termination: {type: median_stopping}",
    "limits": "limits: {max_total_trials: 20}",
}


def validate(model: type[P], document: Document, findings: Findings) -> P:
    """Return the document as a `model`, and refuse each key that doesn't fit.

    A refused key gets a placeholder, so the result is then good only for finding more mistakes.
    """
    data = copy.deepcopy(document.data)
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        problems = translate(invalid, model)
    for problem in problems:
        findings.refuse(document.where(*problem.path), _message(problem))
        _replace_with_placeholder(data, problem.path)
    try:
        return model.model_validate(data)
    except ValidationError:
        # One mistake hid another, so keep only the required keys that have no placeholder.
        required = [key for key, field in model.model_fields.items() if field.is_required()]
        return model.model_validate(take(data, required) | PLACEHOLDERS)


def _replace_with_placeholder(data: dict[str, Any], path: KeyPath) -> None:
    """Replace or remove a refused value, so that the rest of the job can be checked."""
    section = str(path[0])
    if section in PLACEHOLDERS:
        data[section] = PLACEHOLDERS[section]
    elif len(path) == 1:
        data.pop(section, None)
    elif section in ("inputs", "outputs") and re.fullmatch(r"[a-zA-Z_]\w*", str(path[1]), re.ASCII):
        data[section][path[1]] = "0" if section == "inputs" else None
    elif isinstance(data.get(section), dict):
        data[section].pop(path[1], None)


def _message(problem: Problem) -> str:
    """Return a problem's message, with what we know about the keys of a job file added."""
    path, key, remedy = problem.path, dotted(problem.path), problem.remedy
    if problem.type == "missing":
        example = _EXAMPLES.get(str(path[-1])) or _EXAMPLES[str(path[0])]
        return f"{key} is missing. Add it, as in `{example}`."
    if problem.type == "value_error" and isinstance(problem.value, dict):
        return f"{key}: {remedy}"  # The remedy names the keys that don't go together.
    if problem.is_in_name:
        return f"{quoted(problem.value)} isn't a valid name under {path[0]}. {remedy}"
    if problem.type.startswith("int_") and path[-1] == "timeout":
        remedy = "Give a whole number of seconds."
    return f"{key} {problem.cause}. {remedy}"
