"""Give the trainer a flag for each input of a built-in job, and check those inputs.

This works on the document after `--set`, so all that follows sees an ordinary job file.
"""

import re

from jobs.findings import Findings, nearest, refusal
from jobs.spec import expressions
from jobs.spec._builtin.models import ModelFinder, ModelInputs
from jobs.spec._builtin.options import flag_of, option_names, why_not_compressed, why_rejected
from jobs.spec.document import NULLS, Document, KeyPath
from jobs.spec.job import is_remote
from jobs.spec.paths import locate

_TRAINER = re.compile(r"-m\s+training\.launch\s+--num-machines\s.*\straining\.train(?!\S)", re.S)
_OTHER_NAMES = {"learning_rate": "lr", "freeze": "body_lr_scale", "early_stopping": "patience"}


def needs_flags(document: Document) -> bool:
    """Return whether a job or any of its steps leaves the trainer's flags to us.

    The sign is a trainer's command with no `--data`, which couldn't start as it is. So a user's
    copy of a built-in file is recognised too.
    """
    return any(_lacks_flags(document, job) for job in _jobs(document))


def complete(document: Document, name: str | None, finder: ModelFinder, findings: Findings) -> None:
    """Turn a built-in job into an ordinary one. `name` is the job's, or None for a copy."""
    trainers = [job for job in _jobs(document) if _lacks_flags(document, job)]
    if not trainers and name != "predict":  # It trains nothing, or --set gave a whole command.
        _bind_steps(document, trainers)
        return
    # A pipeline's options may be set on it, or on its training step.
    scopes = list(dict.fromkeys([(), *trainers]))
    for scope in scopes:
        _take_paths(document, scope)
        if trainers:
            _check_names(document, scope, findings, is_strict=name == "finetune")
    if "data" in document.names("inputs"):
        _check_data(document, findings)
    if trainers and not any(document.get(*job, "code") for job in trainers):
        for scope in scopes:  # A trainer in the user's own code may take other values.
            _check_values(document, scope, findings)
        for job in trainers:
            _check_compression(document, job, findings)
    # This comes after the checks, so that nothing is downloaded for a job that they refuse.
    scope = next((job for job in trainers if _has_own_model(document, job)), ())
    ModelInputs(document, name, finder, findings).resolve(scope)
    if trainers:
        _drop_unset(document, ())
    _bind_steps(document, trainers)
    for job in trainers:
        _drop_unset(document, job)
        _let_base_lr_count(document, job)
        _add_flags(document, job)


def _jobs(document: Document) -> list[KeyPath]:
    """Return the key of each of a pipeline's steps, or else that of the whole document."""
    return [("jobs", step) for step in document.names("jobs")] or [()]


def _used(document: Document, job: KeyPath) -> set[str]:
    """Return the inputs that a job's command mentions."""
    slots = expressions.slots(str(document.get(*job, "command")))
    return {slot.name for slot in slots if slot.section == "inputs"}


def _lacks_flags(document: Document, job: KeyPath) -> bool:
    command = document.get(*job, "command")
    if not isinstance(command, str) or not _TRAINER.search(command):
        return False
    return "--data" not in command and "data" not in _used(document, job)


def _has_own_model(document: Document, job: KeyPath) -> bool:
    model = document.get(*job, "inputs", "model")
    return model is not None and not expressions.slots(str(model))


def _is_unset(value: object) -> bool:
    return value is None or value in NULLS


def _take_paths(document: Document, scope: KeyPath) -> None:
    """Make data inputs of `data` and `labels`, which `--set` gives as text."""
    for name, keys in (("data", {}), ("labels", {"type": "uri_file"})):
        at = (*scope, "inputs", name)
        value = document.get(*at)
        if isinstance(value, str) and not _is_unset(value) and not expressions.slots(value):
            document.put(at, {"path": value, **keys}, document.place(*at))
        elif isinstance(value, dict):
            value.update(keys | value)


def _check_data(document: Document, findings: Findings) -> None:
    """Refuse a job that lacks its images."""
    path = document.get("inputs", "data", "path")
    if _is_unset(path):
        raise refusal(
            document.where("inputs", "data"),
            "The job needs images. Name their folder with --set inputs.data=FOLDER.",
        )
    if isinstance(path, str) and not is_remote(path):
        locate(document, ("inputs", "data", "path"), path, findings)


def _drop_unset(document: Document, scope: KeyPath) -> None:
    """Remove the options that are set to null, which leaves them at the trainer's defaults."""
    for name in document.names(*scope, "inputs"):
        if name in option_names() and _is_unset(document.get(*scope, "inputs", name)):
            del document.get(*scope, "inputs")[name]


def _check_names(
    document: Document, scope: KeyPath, findings: Findings, *, is_strict: bool
) -> None:
    """Refuse a misspelt option, and if `is_strict` any unknown input.

    Without `is_strict`, an unknown input only gets a warning later, as the release accepted it.
    """
    used = set().union(*(_used(document, job) for job in _jobs(document)))
    for name in document.names(*scope, "inputs"):
        place = document.place(*scope, "inputs", name)
        if name in option_names() or name in used or not place.overridden:
            continue
        match = nearest(name, option_names())
        if match or is_strict:
            hint = match or _OTHER_NAMES.get(name)
            remedy = (
                f"Did you mean '{hint}'?" if hint else f"It takes: {', '.join(option_names())}."
            )
            findings.refuse(place.label, f"The command doesn't use an input '{name}'. {remedy}")
            del document.get(*scope, "inputs")[name]


def _check_values(document: Document, scope: KeyPath, findings: Findings) -> None:
    for name in option_names():
        value = document.get(*scope, "inputs", name)
        if isinstance(value, str) and not _is_unset(value) and not expressions.slots(value):
            reason = why_rejected(name, value)
            if reason:
                where = document.where(*scope, "inputs", name)
                findings.refuse(where, f"The trainer can't take this '{name}': {reason}.")


def _check_compression(document: Document, job: KeyPath, findings: Findings) -> None:
    """Refuse compressed gradients under a strategy that can't send them."""
    keys = [
        (*(job if name in document.names(*job, "inputs") else ()), "inputs", name)
        for name in ("compress_gradients", "strategy")
    ]
    values = [document.get(*at) for at in keys]
    # An unset value, or one that is bound to another input, is no valid choice either.
    if not any(
        why_rejected(str(at[-1]), str(value)) for at, value in zip(keys, values, strict=True)
    ):
        reason = why_not_compressed(*values)
        if reason:
            findings.refuse(document.where(*keys[0]), reason)


def _bind_steps(document: Document, trainers: list[KeyPath]) -> None:
    """Pass each of a pipeline's inputs to the steps that take it, and have none of their own."""
    steps = [job for job in _jobs(document) if job]
    for step in steps:
        taken = _used(document, step)
        if step in trainers:
            taken |= set(option_names())
            if any("labels" in _used(document, other) for other in steps):
                taken.discard("labels")  # The packed images have their labels.
        for name in document.names("inputs"):
            if name in taken and name not in document.names(*step, "inputs"):
                binding = f"${{{{parent.inputs.{name}}}}}"
                document.put((*step, "inputs", name), binding, document.place("inputs", name))


def _let_base_lr_count(document: Document, job: KeyPath) -> None:
    """Remove the file's `lr` if the user set only `base_lr`, which `lr` would overrule."""
    lr, base_lr = (*job, "inputs", "lr"), (*job, "inputs", "base_lr")
    is_set = document.get(*base_lr) and document.place(*base_lr).overridden
    if is_set and document.get(*lr) and not document.place(*lr).overridden:
        del document.get(*job, "inputs")["lr"]


def _add_flags(document: Document, job: KeyPath) -> None:
    """Put a flag for each option among a job's inputs straight after the trainer's name."""
    command, used = document.get(*job, "command"), _used(document, job)
    flags = []
    for name in option_names():
        if name in document.names(*job, "inputs") and name not in used:
            slot = expressions.Slot("inputs", name)
            # A class's name may have a space in it, or start with a dash.
            value = f'="{slot}"' if name == "class_weights" else f" {slot}"
            flags.append(f" {flag_of(name)}{value}")
    with_flags = _TRAINER.sub(lambda match: match[0] + "".join(flags), command, count=1)
    document.get(*job)["command"] = with_flags
