"""How a job ends early and goes on: a failed rank, a cancellation, and resuming."""

from amlstack._verify.assumptions import CANCEL, FAILURE, LIVE_LOGS, LIVE_REPORTS, RESUME
from amlstack._verify.experiments.evidence import explain, is_recorded, require_a_start
from amlstack._verify.outcomes import BrokenError, Judge, expect
from amlstack._verify.runner import Runner
from amlstack._verify.scope import nodes_on
from jobs.azure._preflight.clusters import Target
from jobs.backend import Run, Status, UnreachableError, unless_refused
from jobs.findings import RefusedError

SECONDS_TO_BE_STOPPED = 300  # how long a process waits for Azure to end it


def fail(runner: Runner, judge: Judge, target: Target) -> None:
    """Have the second rank fail while the first is still at work."""
    if nodes_on(target) < 2:
        judge.skip(FAILURE, "The cluster has only one node.")
        return

    def check() -> str:
        changes = {"inputs.seconds": SECONDS_TO_BE_STOPPED}
        run = runner.run("fail", target, changes, nodes_on(target))
        require_a_start(runner, run)
        expect(run.status is Status.FAILED, f"The job ended as {run.status}.", explain(run))
        if not run.failure:
            raise BrokenError("No rank was named.", explain(run))
        blamed = run.failure.rank
        expect(blamed == 1, f"Rank 1 failed, and rank {blamed} was named.", explain(run))
        expect(runner.marker in run.failure.log_tail, "The end of its log lacks the error.")
        outlived = f"{runner.marker} outlived" in "".join(runner.client.logs(run))
        expect(not outlived, "The other rank went on, so a failed job would keep its nodes.")
        code = run.failure.exit_code
        return "Azure gave no exit code." if code is None else f"Azure gave the exit code {code}."

    judge.check(FAILURE, check)


def cancel_and_resume(runner: Runner, judge: Judge, target: Target) -> None:
    """Cancel a job once its log says that it has a checkpoint, and then resume it."""
    submitted = runner.submit("hold", target, {"inputs.seconds": SECONDS_TO_BE_STOPPED})
    canceler = _Canceler(runner, submitted, awaits_report=True)
    stopped = runner.wait(submitted, canceler.read)
    require_a_start(runner, stopped)

    def check_live_logs() -> None:
        expect(canceler.saw_it_waiting, "The job's line never reached its log.", explain(stopped))
        expect(canceler.has_tried, "The job's line came only after the job had ended.")

    def check_live_reports() -> None:
        expect(canceler.saw_a_report, "No report of the monitor came while the job ran.")

    def check_cancel() -> None:
        if canceler.refusal:
            raise canceler.refusal
        expect(stopped.status is Status.CANCELED, f"The job ended as {stopped.status}.")

    def check_resume() -> None:
        submitted = runner.resume(stopped)
        resumed = runner.wait(submitted, _Canceler(runner, submitted).read)
        require_a_start(runner, resumed)
        detail = f"The job found no checkpoint, and ended as {resumed.status}."
        expect(resumed.status is Status.COMPLETED, detail, explain(resumed))

    judge.check(LIVE_LOGS, check_live_logs)
    judge.check(LIVE_REPORTS, check_live_reports)
    judge.check(CANCEL, check_cancel)
    judge.check(RESUME, check_resume)


class _Canceler:
    """Follows a job's log, and cancels the job when the probe says that it waits for that."""

    def __init__(self, runner: Runner, run: Run, *, awaits_report: bool = False) -> None:
        self._runner, self._name, self._log = runner, run.name, ""
        self._awaits_report = awaits_report
        self.saw_it_waiting = self.has_tried = self.saw_a_report = False
        self.refusal: RefusedError | None = None

    def read(self, text: str) -> None:
        self._log += text
        if self.saw_it_waiting or f"{self._runner.marker} is waiting" not in self._log:
            return
        self.saw_it_waiting = True
        backend = self._runner.stack.backend()
        has_given_up = "Nobody canceled" in self._log
        if has_given_up or backend.get(self._name).status.is_final:
            return
        self.has_tried = True
        if self._awaits_report:
            self.saw_a_report = is_recorded(self._runner, self._has_a_report)
        try:
            backend.cancel(self._name)
        except UnreachableError:
            raise
        except RefusedError as refused:  # The job ends by itself, and can still be resumed.
            self.refusal = refused

    def _has_a_report(self) -> bool:
        seen = unless_refused(lambda: self._runner.client.inspect(self._name))
        return bool(seen and seen.reported and not seen.status.is_final)
