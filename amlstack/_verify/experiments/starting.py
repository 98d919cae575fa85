"""Whether a job can start at all: the quota, the image, the nodes and their GPUs."""

import re

from amlstack._verify.assumptions import DRIVER, GPU_NODES, IMAGE, NODES, QUOTA, SUBMIT, Assumption
from amlstack._verify.experiments.evidence import explain, logged_report, require_a_start
from amlstack._verify.outcomes import BrokenError, Judge, NotTriedError, expect
from amlstack._verify.runner import Runner
from amlstack._verify.scope import nodes_on
from jobs.azure._preflight.clusters import Target
from jobs.backend import Run, Status

SECONDS_OF_A_LONG_WAIT = 3600  # A healthy build, or a queue behind others, may take nearly as long.
_FAILED_PULL = re.compile(r"(?i)pull(ing)? (the )?(docker )?image|image ?pull")
_WAITING_FOR_NODES = (Status.QUEUED, Status.PROVISIONING)


def read_quota(runner: Runner, judge: Judge, target: Target) -> None:
    """Look for each dedicated cluster's family in the quota. As the cluster exists, it has some."""
    from jobs.azure._preflight.quota import Quota

    def check() -> None:
        workspace = runner.stack.azure_backend().workspace
        outputs = workspace.outputs
        quota = Quota(workspace.session, outputs.subscription_id, outputs.location)
        if not quota.was_read:
            raise NotTriedError("Your login can't read the subscription's quota.")
        sizes = (each.size for each in outputs.clusters.values() if each.priority == "dedicated")
        pools = ((size, pool) for size in sizes for pool in quota.pools(size, "dedicated").values())
        missing = sorted({size.name for size, pool in pools if pool and not pool.is_listed})
        expect(not missing, f"It has no row for {', '.join(missing)}.")

    judge.check(QUOTA, check)


def start(runner: Runner, judge: Judge, target: Target) -> None:
    """Run a job that only prints, so that a fault of the image or the cluster is seen by itself."""
    run = runner.submit("start", target, {}, nodes_on(target))
    judge.hold(SUBMIT)
    run = _wait_for_start(runner, judge, run, NODES)
    if run.status is Status.COMPLETED:
        judge.hold(IMAGE)
        judge.hold(NODES, f"The job ran on {run.nodes} x {target.cluster.size.name}.")
    elif run.failure or run.build_failure:
        what = "Python failed in it." if run.failure else "Its build failed."
        judge.fail(IMAGE, BrokenError(what, explain(run)))
    elif _FAILED_PULL.search(run.reason or ""):
        remedy = "The cluster's identity needs AcrPull on the registry, which takes some minutes."
        judge.fail(IMAGE, BrokenError("A node couldn't pull it.", explain(run), remedy))
    else:
        judge.skip(IMAGE, "No node started.")
        judge.fail(NODES, _no_nodes(run))


def use_gpus(runner: Runner, judge: Judge, target: Target) -> None:
    """Run a kernel on each GPU of one node."""
    size = target.cluster.size
    run = runner.submit("gpus", target, {"inputs.count": size.gpus})
    run = _wait_for_start(runner, judge, run, GPU_NODES)
    if run.status is not Status.COMPLETED and not run.failure:
        judge.fail(GPU_NODES, _no_nodes(run))
        return
    judge.hold(GPU_NODES, f"The job ran on a {size.name}.")

    def check() -> str:
        seen = logged_report(runner, "".join(runner.client.logs(run))) or {}
        driver, cuda = (_version(seen.get(key)) for key in ("driver", "cuda"))
        versions = f"The driver is {driver}, and the image's CUDA {cuda}."
        expect(run.status is Status.COMPLETED, f"A GPU can't be used. {versions}", explain(run))
        return versions

    judge.check(DRIVER, check)


def _wait_for_start(runner: Runner, judge: Judge, run: Run, nodes: Assumption) -> Run:
    """Return a cluster's first job once it has ended. A long wait in vain breaks an assumption."""
    try:
        ended = runner.wait(run)
    except TimeoutError:
        waiting = runner.client.get(run) if runner.timeout >= SECONDS_OF_A_LONG_WAIT else None
        if waiting and waiting.status is Status.PREPARING:
            judge.fail(IMAGE, BrokenError("It was still being built when the time was up."))
        elif waiting and waiting.status in _WAITING_FOR_NODES:
            judge.fail(nodes, _no_nodes(waiting))
        raise
    if ended.status is Status.CANCELED:  # by somebody else
        require_a_start(runner, ended)
    return ended


def _no_nodes(run: Run) -> BrokenError:
    return BrokenError(f"The job was {run.status}, and no node had run it.", explain(run))


def _version(text: object) -> str:
    return str(text) if re.fullmatch(r"[\d.]+", str(text)) else "unknown"
