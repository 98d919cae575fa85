"""Find the mistakes that span several keys of a command job."""

from collections.abc import Callable

from jobs.findings import Findings, nearest, suggest
from jobs.spec import expressions
from jobs.spec._script.launch import has_no_job_file
from jobs.spec.document import Document
from jobs.spec.job import BaseJob, CommandJob, is_remote

_RANK_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT")


def check_job(job: CommandJob, document: Document, findings: Findings) -> None:
    """Report where a job's command, inputs, outputs, variables and nodes don't fit together."""
    _check_expressions(job, document, findings)
    _check_overridden_inputs(job, document, findings)
    _check_variables(job, document, findings)
    check_parameter_servers(job, document.where, findings.warn)
    if job.nodes > 1 and job.distribution is None:
        findings.refuse_unless_forced(
            document.where("resources", "instance_count"),
            f"The job asks for {job.nodes} nodes but has no distribution, so all but one would "
            "sit idle. Add `distribution: {type: pytorch}`, or use one node.",
        )
    for key, output in job.outputs.items():
        if output.path and not is_remote(output.path):
            findings.warn(
                document.where("outputs", key, "path"),
                f"Output '{key}' has a local path, which a cluster can't write to. "
                "Remove it, and fetch the output with `amlstack download`.",
            )


def check_parameter_servers(
    job: BaseJob, where: Callable[..., str], report: Callable[[str, str], None]
) -> bool:
    """Return whether the job's nodes can have its parameter servers, and report it if not."""
    servers = job.distribution.parameter_servers if job.distribution else 0
    do_fit = servers is not None and 0 <= servers <= job.nodes
    if not do_fit:
        report(
            where("distribution", "parameter_server_count"),
            "A node has at most one parameter server. "
            f"Make parameter_server_count a whole number from 0 to {job.nodes}, or add nodes.",
        )
    return do_fit


def _check_expressions(job: CommandJob, document: Document, findings: Findings) -> None:
    """Check that each `${{...}}` in the command is well formed, declared and has a value."""
    for piece in expressions.malformed(job.command):
        findings.refuse(
            document.where_in_text(("command",), piece),
            f"'{piece}' isn't a complete expression. Write ${{{{inputs.NAME}}}}, "
            "${{outputs.NAME}} or $[[--flag ${{inputs.NAME}}]].",
        )
    required = expressions.slots(expressions.resolve_optional(job.command, ()))
    # These come from the document, since the job lacks the names that were refused.
    declared = {section: list(document.get(section) or ()) for section in ("inputs", "outputs")}
    unused = [name for name in _unused_inputs(job) if not document.place("inputs", name).overridden]
    is_from_flags = has_no_job_file(job.command, document)
    for slot in expressions.slots(job.command):
        where = document.where_in_text(("command",), f"{slot.section}.{slot.name}")
        optional = slot not in required and slot.section == "inputs"
        if slot.section not in declared:
            remedy = suggest(slot.section, declared, "A command can use inputs and outputs.")
            if slot.section == "parent":
                remedy = "Bind it to one of the step's inputs or outputs, and use that."
            elif slot.section == "search_space" and is_from_flags:
                remedy = f"Give its values with --sweep {slot.name}=A,B."
            findings.refuse(where, f"{slot} means nothing in a command. {remedy}")
        elif slot.name not in declared[slot.section]:
            remedy = f"Add it under {slot.section}."
            if is_from_flags:  # There an output needs no declaring.
                remedy = f"Give it with --data {slot.name}=PATH, or write a value in its place."
            remedy = suggest(slot.name, declared[slot.section], remedy)
            if not optional:
                findings.refuse(where, f"The command uses {slot}, which isn't declared. {remedy}")
            elif nearest(slot.name, unused):
                findings.warn(
                    where,
                    f"{slot} isn't declared, so its $[[...]] is left out of the command. {remedy}",
                )
        elif slot.section == "inputs" and job.inputs.get(slot.name, "") is None and not optional:
            findings.refuse(
                document.where("inputs", slot.name),
                f"Input '{slot.name}' has no value. "
                "Give it one, or wrap its part of the command in $[[...]].",
            )


def _unused_inputs(job: CommandJob) -> list[str]:
    used = {slot.name for slot in expressions.slots(job.command) if slot.section == "inputs"}
    return [name for name in job.inputs if name not in used]


def _check_overridden_inputs(job: CommandJob, document: Document, findings: Findings) -> None:
    """Report a `--set inputs.X` that the command ignores, as a typo would go unnoticed."""
    used = [slot.name for slot in expressions.slots(job.command) if slot.section == "inputs"]
    for name in _unused_inputs(job):
        place = document.place("inputs", name)
        if place.overridden:
            message = f"The command doesn't use an input '{name}'."
            match = nearest(name, used)
            if match and place.replaced is None:  # It is no typo if the file has this input too.
                findings.refuse(place.label, f"{message} Did you mean '{match}'?")
            else:
                findings.warn(place.label, f"{message} It uses: {', '.join(used) or 'none'}.")


def _check_variables(job: CommandJob, document: Document, findings: Findings) -> None:
    for name, value in job.environment_variables.items():
        where = document.where("environment_variables", name)
        if job.distribution and job.distribution.type == "pytorch" and name in _RANK_VARIABLES:
            findings.warn(where, f"The distribution sets {name} for each process. Remove it here.")
        if expressions.slots(value):
            findings.warn(
                where,
                f"Expressions are filled in only in the command, so {name} gets this one as text. "
                f"Start the command with `export {name}=...;` instead.",
            )
