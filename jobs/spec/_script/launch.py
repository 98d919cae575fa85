"""The text with which a job's command starts `amlstack_runtime.launch`."""

import re

from jobs.spec.document import Document
from jobs.spec.job import BaseJob, CommandJob

LAUNCHER_MODULE = "amlstack_runtime.launch"
LAUNCHER = f"python -m {LAUNCHER_MODULE}"
BEFORE_PYTHON = f"{LAUNCHER} --nodes ${{{{inputs.num_machines}}}}"
# The user's shell code follows this as it was typed. Inside `bash -c`, its inputs would be code.
BEFORE_SHELL_CODE = f'eval "$({BEFORE_PYTHON} --export || echo exit 1)";'
EXPORTING = re.compile(
    rf'eval "\$\({re.escape(LAUNCHER)} --nodes (?P<nodes>\S+) --export \|\| echo exit 1\)"'
)


def has_no_job_file(command: str, document: Document) -> bool:
    """Return whether a command was made from flags, so that a remedy must name flags, not YAML."""
    return LAUNCHER in command and not document.place().lines and not document.place("command").line


def runs_shell_code(job: BaseJob) -> bool:
    """Return whether a job was made from `--command` or a shell script, or from its printed file.

    Such a job starts once on each node, whereas a Python script starts once for each GPU.
    """
    return isinstance(job, CommandJob) and bool(EXPORTING.search(job.command))
