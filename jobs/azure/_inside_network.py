"""Find out whether a private workspace can be reached from here, without changing anything."""

from collections.abc import Callable

from jobs.azure._service.private_network import OutsideNetworkError
from jobs.azure._service.workspace import Workspace
from jobs.findings import Findings, RefusedError


def refuse_from_outside(workspace: Workspace, findings: Findings) -> None:
    """Refuse a job before anything is sent, if the workspace's private storage is out of reach.

    Resource Manager may accept the job all the same. The job would then have no stored plan, and
    its user couldn't read its logs. `--force` submits it anyway.
    """
    if not workspace.outputs.private:
        return
    try:
        reaches_storage(workspace)
    except OutsideNetworkError as outside:
        findings.refuse_unless_forced(outside.findings[0].where, outside.findings[0].message)


def reaches_storage(workspace: Workspace) -> bool:
    """Return whether storage admits the user, and raise OutsideNetworkError for an outsider."""
    workspace.read()  # A missing role and a missing workspace each have their own message.
    return _works(lambda: workspace.folder(workspace.our_files).list(most=1))


def reaches_run_history(workspace: Workspace) -> bool:
    """Return whether the run history admits the user. Its private endpoint isn't storage's."""
    return _works(lambda: workspace.runs.find_run("amlstack-doctor"))


def _works(ask: Callable[[], object]) -> bool:
    """Return whether a request works. Only the refusal of an outsider is raised."""
    try:
        ask()
    except OutsideNetworkError:
        raise
    except RefusedError:
        return False
    return True
