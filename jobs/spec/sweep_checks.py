"""Put a sweep's document in the shape of a SweepJob, and find the mistakes that span its keys."""

import math

from jobs.findings import Findings, suggest
from jobs.spec import expressions
from jobs.spec._script.launch import has_no_job_file
from jobs.spec.document import Document
from jobs.spec.sweep import SWEEP_FLAG, UNSAMPLED, SweepJob

_SUPPORTED = {"grid": ("choice",), "bayesian": ("choice", "uniform", "quniform")}
_LARGEST_EXPONENT = 700  # e to a much larger power overflows a float


def sweep_as_inputs(document: Document, findings: Findings) -> None:
    """Add an input for each swept parameter, and make the command use those inputs."""
    space, command = document.names("search_space"), document.get("command")
    for name in space:
        if document.get("inputs", name) is not None:
            # A trial has one value under each name, so its command can't be given both.
            is_used = expressions.Slot("inputs", name) in expressions.slots(str(command))
            report = findings.refuse if is_used else findings.warn
            report(
                document.where("inputs", name),
                f"'{name}' is both an input and in the search space. Keep one.",
            )
        document.put(("inputs", name), UNSAMPLED, document.place("search_space", name))

    def as_input(slot: expressions.Slot) -> str:
        if slot.section != "search_space":
            return str(slot)
        if slot.name in space:
            return str(expressions.Slot("inputs", slot.name))
        remedy = "Add it under search_space."
        if has_no_job_file(str(command), document):
            remedy = f"Give its values with {SWEEP_FLAG} {slot.name}=A,B."
        remedy = suggest(slot.name, space, remedy)
        findings.refuse(
            document.where_in_text(("command",), f"search_space.{slot.name}"),
            f"The command uses {slot}, which isn't declared. {remedy}",
        )
        return UNSAMPLED

    if isinstance(command, str):
        document.data["command"] = expressions.substitute(command, as_input)


def check_sweep(sweep: SweepJob, document: Document, findings: Findings) -> None:
    """Report where a sweep's search space, sampling, policy and command don't fit together."""
    sampling, policy = sweep.sampling_algorithm.type, sweep.early_termination
    used = {slot.name for slot in expressions.slots(sweep.command) if slot.section == "inputs"}
    for name, expression in sweep.search_space.items():
        where = document.where("search_space", name)
        if expression.type not in _SUPPORTED.get(sampling, [expression.type]):
            findings.refuse(
                where,
                f"{sampling} sampling takes only {', '.join(_SUPPORTED[sampling])}, and '{name}' "
                f"is {expression.type}. Change its type, or set `sampling_algorithm: random`.",
            )
        if name not in used and not findings.refused:
            remedy = suggest(
                name, used - sweep.search_space.keys(), "Pass it to the program in the command."
            )
            findings.warn(
                where, f"The command doesn't use '{name}', so it changes nothing. {remedy}"
            )
        # The flag takes the values themselves, and has worked out their exponents.
        if expression.type.endswith("loguniform") and not where.startswith(SWEEP_FLAG):
            _check_exponents(sweep, name, where, findings)
        furthest = (expression.mu + 7 * expression.sigma) * math.log(sweep.sampling_algorithm.base)
        if expression.type.endswith("lognormal") and furthest > _LARGEST_EXPONENT:
            findings.refuse(
                where,
                f"mu and sigma describe the logarithm of '{name}', so its values would be too "
                "large. Make them smaller.",
            )
    if policy and sampling == "bayesian":
        findings.warn(
            document.where("early_termination"),
            "Azure documents early termination only for random and grid sampling. Remove it.",
        )
    if policy and not policy.evaluation_interval:
        findings.warn(
            document.where("early_termination"),
            "evaluation_interval defaults to 0, at which Azure may never apply the policy. Set it "
            "to 1 or more.",
        )


def _check_exponents(sweep: SweepJob, name: str, where: str, findings: Findings) -> None:
    """Report `loguniform` bounds that look like the wanted values rather than their logarithms."""
    low, high = sweep.search_space[name].min_value, sweep.search_space[name].max_value
    base = sweep.sampling_algorithm.base
    overflows = high * math.log(base) > _LARGEST_EXPONENT
    cause = f"The bounds of '{name}' are exponents"
    remedy = "Give their logarithms."
    if low > 0 and base > 1:
        exponents = f"{math.log(low, base):.4g} and {math.log(high, base):.4g}"
        remedy = f"For {low:g} to {high:g}, write {exponents}."
    if overflows:
        findings.refuse(where, f"{cause}, and too large. {remedy}")
    elif 0 < low < high < 1:
        findings.warn(
            where,
            f"{cause}, so its values are drawn from {base**low:.6g} to {base**high:.6g}. {remedy}",
        )
