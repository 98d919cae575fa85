"""Sweep the options of a built-in training job with `--sweep`, as a script's are swept."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jobs.findings import Findings, refusal, suggest
from jobs.spec._builtin.models import ModelFinder
from jobs.spec._builtin.options import flag_of, option_names, why_not_compressed, why_rejected
from jobs.spec._script.styles import Style
from jobs.spec._script.sweeping import Parameter, declare_sweep, move_into_trial, read_parameters
from jobs.spec.document import Document
from jobs.spec.load import LoadedJob, LoadedPipeline, Request, load_document, read_job
from jobs.spec.overrides import apply_overrides
from jobs.spec.sweep import SWEEP_FLAG

_TRAINING_JOBS = ("finetune", "imagenette", "quickstart")
_SHARED_BY_TRIALS = ("data", "labels", "model", "weights")  # They are staged once for all.


def is_builtin_sweep(request: Request) -> bool:
    """Return whether a request sweeps one of the built-in training jobs."""
    return bool(request.sweep) and request.job in _TRAINING_JOBS and not Path(request.job).is_file()


def load_builtin_sweep(
    request: Request, findings: Findings, models: ModelFinder | None
) -> LoadedJob | LoadedPipeline:
    """Return the checked sweep, each of whose trials is the built-in job."""
    parameters = read_parameters(request, Style.SPACE)
    for parameter in parameters:
        _check(parameter)
    # A swept option is no longer an input, and a rate of the file's would overrule `base_lr`.
    unset = {each.key for each in parameters}
    if "base_lr" in unset:
        unset.add("lr")
    overrides = [pair.removeprefix("trial.") for pair in request.overrides]
    of_inputs = [pair for pair in overrides if pair.startswith("inputs.")]
    both = unset.intersection(pair.partition("=")[0].split(".")[1] for pair in of_inputs)
    if both:
        raise refusal(f"--set inputs.{min(both)}", "The sweep decides this value. Leave it out.")
    unsetting = [f"inputs.{name}=null" for name in sorted(unset)]
    document, *_ = read_job(replace(request, overrides=of_inputs + unsetting), findings, models)
    _check_compression(parameters, document)

    document.data["command"] += "".join(f" {flag_of(e.key)} {e.spelling}" for e in parameters)
    limits = document.data["limits"]
    limits["trial_timeout"] = limits.pop("timeout")
    declare_sweep(document, parameters, request, findings)
    apply_overrides(document, [pair for pair in overrides if pair not in of_inputs], findings)
    move_into_trial(document)
    return load_document(document, replace(request, overrides=()), findings, builtin=True)


def _check(parameter: Parameter) -> None:
    """Refuse a name that is no option to sweep, and a listed value that the trainer rejects."""
    where = f"{SWEEP_FLAG} {parameter.name}"
    names = [name for name in option_names() if name not in _SHARED_BY_TRIALS]
    if parameter.key in _SHARED_BY_TRIALS:
        raise refusal(where, "All trials share this input. Submit a sweep for each of its values.")
    if parameter.key not in names:
        remedy = suggest(parameter.key, names, f"It has: {', '.join(names)}.")
        raise refusal(where, f"The trainer has no such option. {remedy}")
    for value in parameter.expression.get("values", []):
        reason = why_rejected(parameter.key, value)
        if reason:
            raise refusal(where, f"The trainer can't take this '{parameter.key}': {reason}.")


def _check_compression(parameters: Sequence[Parameter], document: Document) -> None:
    """Refuse a sweep in which some trial's strategy couldn't compress its gradients."""
    for swept in parameters:
        if swept.key not in ("compress_gradients", "strategy"):
            continue
        listed = {each.key: each.expression.get("values", []) for each in parameters}
        compressions, strategies = (
            listed.get(name, [document.get("inputs", name) or default])
            for name, default in (("compress_gradients", "none"), ("strategy", "ddp"))
        )
        for pair in itertools.product(compressions, strategies):
            reason = why_not_compressed(*pair)
            if reason:
                raise refusal(f"{SWEEP_FLAG} {swept.name}", reason)
