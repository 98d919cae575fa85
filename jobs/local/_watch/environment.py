"""Warn of the variables, the packages and the store of metrics that a node won't have."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from jobs.image.building import build_context
from jobs.local._environments.conda import conda_file_of
from jobs.local._nodes.site._amlstack_watcher.events import FOLDER_VARIABLE, Kind, checksum
from jobs.local._nodes.site._amlstack_watcher.zones import CACHE_VARIABLE, Zone
from jobs.local._nodes.variables import rehearsal_variables
from jobs.local._watch.evidence import Concern, Evidence
from jobs.plan._packages.comparison import compare_with_rehearsal
from jobs.spec.job import CommandJob

# A node has values of its own for these, or they only describe a terminal or a machine's network.
_OF_ANY_MACHINE = re.compile(
    r"_|COLORTERM|COLUMNS|CONDA_\w+|CUDA_\w+|DISPLAY|HOME|HOSTNAME|LANG|LANGUAGE|LC_\w+|LINES"
    r"|(DY)?LD_LIBRARY_PATH|LOGNAME|(FORCE|NO)_COLOR|NVIDIA_\w+|PATH|PWD|PYTHONPATH|SHELL|SHLVL"
    r"|TE?MP|TERM|TMPDIR|TZ|USER|USERNAME|VIRTUAL_ENV|XDG_\w+|\w+_(PROXY|proxy)|\w+_CA_BUNDLE"
    r"|SSL_CERT_\w+|(AMLSTACK|AZUREML|MLFLOW)_\w+|(MKL|OMP)_NUM_THREADS"
    r"|(LOCAL_|NODE_)?(RANK|WORLD_SIZE)|MASTER_PORT|SSH_(CLIENT|CONNECTION|TTY)|TERM_PROGRAM|TMUX"
)


def variables_of_the_shell(job: CommandJob, inherited: Mapping[str, str]) -> dict[str, int]:
    """Return the variables that the job has only because the user's shell had them."""
    given = {*job.environment_variables, *rehearsal_variables("")}
    return {
        name: checksum(value)
        for name, value in inherited.items()
        if name not in given
        and not _OF_ANY_MACHINE.fullmatch(name)
        and not CACHE_VARIABLE.fullmatch(name)
    }


def concerns_about_variables(evidence: Evidence) -> Iterator[Concern]:
    """Yield a warning for each of the shell's variables that the user's code has read."""
    if evidence.record.container:
        return
    reads = evidence.of(Kind.VARIABLE)
    reading_all = {event.place for event in reads if event.subject == FOLDER_VARIABLE}
    for event in reads:
        name = event.subject
        if event.place not in reading_all and not _is_set_by_the_image(evidence.job, name):
            yield Concern(
                f"variable {name}",
                event.place,
                f"The job reads the variable {name}, which only your shell has set. Give it to "
                f"the job with --var {name}, or with --secret {name} if it is a secret.",
            )


def _is_set_by_the_image(job: CommandJob, name: str) -> bool:
    """Return whether the job's Dockerfile or conda file names a variable."""
    build = build_context(job)
    source = str(Path(build.path, build.dockerfile_path)) if build else conda_file_of(job)
    is_a_file = isinstance(source, str) and Path(source).is_file()  # A conda file may be inline.
    text = Path(source).read_text(errors="replace") if is_a_file else str(source or "")
    return bool(re.search(rf"(?<![\w$]){re.escape(name)}\b", text))


def concerns_about_packages(evidence: Evidence) -> Iterator[Concern]:
    """Yield a warning for each imported package that a node lacks, or has at another version."""
    if evidence.record.env:  # The job has run with its own packages.
        return
    installed = [
        event
        for event in evidence.of(Kind.IMPORT, Kind.LOAD)
        if evidence.zone_of(event.detail) is Zone.NODE and not evidence.is_from_the_job(event)
    ]
    ran = dict.fromkeys(event.subject for event in evidence.of(Kind.RUN))
    loaded = {event.subject: Path(event.detail) for event in installed}
    places = {e.subject: e.place for e in reversed(installed) if e.kind is Kind.IMPORT}
    if loaded:
        for finding in compare_with_rehearsal(evidence.job, ran, loaded, places):
            yield Concern(finding.message, finding.where, finding.message)


def concerns_about_metrics(evidence: Evidence, tracking_uri: str) -> Iterator[Concern]:
    """Yield a warning for each MLflow store other than the job's to which it has logged."""
    for event in evidence.of(Kind.LOG_METRIC):
        address = event.subject
        if not address.startswith("azureml:") and not _is_same_server(address, tracking_uri):
            yield Concern(
                f"store {address}",
                event.place,
                f"The job logs metrics to its own MLflow store, {address}, so `show`, sweeps and "
                "Azure ML studio won't have them. Remove the tracking URI that your code sets, "
                "and MLflow will log to the job's run.",
            )


def _is_same_server(address: str, given: str) -> bool:
    """Return whether an address is the job's server. Isolated nodes reach it at another host."""
    ours = urlsplit(given)
    return address == given or (bool(ours.port) and address.endswith(f":{ours.port}{ours.path}"))
