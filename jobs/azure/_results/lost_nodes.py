"""Tell whether a job in Azure failed because it lost a node.

Users have reported this error for an eviction, under the code UserError, so the code says nothing:

    AzureMLCompute job failed.
    PreemptionError: Nodes of this job got pre-empted. Check if the run has failed or restarted.

No source shows the error for a node that broke. For that case, the pattern looks for the words with
which Azure describes broken nodes elsewhere.
"""

import re

from jobs.azure._results.description import JobDescription
from jobs.azure._service.workspace import Workspace
from jobs.backend import Failure, unless_refused
from jobs.logs import lost_a_peer

_BROKEN = r"(unusable|unhealthy|unresponsive|unreachable|lost|evicted|deallocated|not ?ready)"
_LOST_NODE = re.compile(
    rf"\bpre-?empt(ed|ion)|\b(spot|nodes?|VMs?) ?eviction|\bnode ?failure|\b{_BROKEN} ?nodes?\b"
    rf"|\b(nodes?|VMs?)( [^.\n]{{0,120}} | )?{_BROKEN}(error)?\b",
    re.IGNORECASE,
)
# From here on, Azure quotes the job's own output, which may have any words.
_BLAMES_THE_JOB = re.compile(r"(?i)User (process|program|script)|Submitted script|Traceback \(")


def how_node_was_lost(
    workspace: Workspace, job: JobDescription, failure: Failure | None
) -> str | None:
    """Return Azure's words for the loss of a failed job's node, or None if it shows none.

    Azure might instead blame a rank that outlived the node. That rank has only lost a peer, as
    after any other rank's crash, so it counts only while the cluster has a preempted node.
    """
    details = workspace.runs.find_run_details(job.name)
    said = words_for_lost_node((details.error.message or "") if details and details.error else "")
    if said:
        return f'Azure says: "{said}"'
    cluster = job.cluster
    if not cluster or not failure or failure.diagnosis or not lost_a_peer(failure.log_tail):
        return None
    state = unless_refused(lambda: workspace.find_cluster_state(cluster))
    if state and state.node_state_counts and state.node_state_counts.preempted_node_count:
        return f"Its ranks lost a peer, and Azure has preempted a node of {cluster}."
    return None


def words_for_lost_node(message: str) -> str | None:
    """Return the line of a job's error in which Azure itself speaks of a lost node."""
    lines = _BLAMES_THE_JOB.split(message, maxsplit=1)[0].splitlines()
    return next((line.strip()[:300] for line in lines if _LOST_NODE.search(line)), None)
