"""The client's methods for jobs that have been submitted."""

import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Literal

from amlstack import _following, _later_jobs, _outputs, _registering
from amlstack._accepting import Accepted
from amlstack._client_base import ClientBase
from amlstack._logs.reader import as_rank
from amlstack._options import StrPath, as_path, as_words, name_of
from amlstack._registering import RegisteredModel
from amlstack._reporting import refusing_file_errors
from jobs import settings
from jobs.backend import Backend, MetricPoint, Run
from jobs.comparison import ComparedJob, Comparison, compare_jobs, metrics_of
from jobs.findings import Findings, refusal


class JobMethods(ClientBase):
    """Follows and stops jobs, and reads their results."""

    def wait(
        self,
        name: str | Run,
        *,
        timeout: float | None = None,
        on_log: Callable[[str], object] | None = None,
        rank: int | Literal["all"] = 0,
    ) -> Run:
        """Wait until a job has completed, failed or been canceled, and return it.

        If this client submitted the job with `retries` or `max_wait`, this method submits the later
        jobs. It then returns the last one, whose `earlier_jobs` names the others.

        Args:
            name: The job's name, or its Run.
            timeout: The seconds after which to raise TimeoutError. Neither that nor an interrupt
                stops the job, so you can wait again.
            on_log: A function, such as `sys.stdout.write`, that gets the log's text as it grows.
            rank: The rank whose log `on_log` gets, or "all", as for `logs`.
        """
        name, followed = name_of(name), as_rank(rank) if on_log else None

        def log() -> Generator[str, None, Run]:
            # `on_log` is called outside this, so that an error of its own stays as it is.
            with refusing_file_errors():
                series, progress = self._series_of(name), self._progress
                follow = functools.partial(_following.follow, rank=followed, progress=progress)
                if series:
                    run = yield from series.follow(follow, timeout)
                else:
                    run = yield from follow(self._stack.backend(), name, timeout=timeout)
                return Accepted.of_project().applied_to(run)

        return _following.drain(log(), on_log)

    def logs(
        self, name: str | Run, *, rank: int | Literal["all"] = 0, follow: bool = False
    ) -> Iterator[str]:
        """Yield a rank's log in pieces of text. With `follow`, go on until the job ends.

        With `rank="all"`, it yields the whole lines of all ranks, with `[rank N]` before each. A
        pipeline's log is that of its steps, with `[STEP]` or `[STEP rank N]` before each line. The
        text is as the job wrote it, so it may hold a terminal's control characters.
        """
        with refusing_file_errors():
            read = _following.follow if follow else _following.read_logs
            yield from read(self._stack.backend(), name_of(name), as_rank(rank), self._progress)

    @refusing_file_errors()
    def get(self, name: str | Run) -> Run:
        """Return a job as it is now, with each metric's last value, and why it waits or failed."""
        backend = self._stack.backend()
        run = backend.get(name_of(name), detailed=True)
        return Accepted.of_project().applied_to(_later_jobs.with_later_jobs(backend, run))

    @refusing_file_errors()
    def metrics(
        self, name: str | Run, names: Sequence[str] | None = None
    ) -> dict[str, list[MetricPoint]]:
        """Return every logged point of a job's metrics, or of those in `names`, sorted by step.

        A sweep's metrics are those of its best trial. A pipeline's are those of its steps, each
        named STEP.NAME. A job that restarted may have logged a step twice.

        If the job logged nothing to MLflow, this returns its TensorBoard scalars instead. A name
        that MLflow lacks is also looked for among those.
        """
        backend = self._stack.backend()
        if isinstance(name, Run) and name.status.is_final and name.metrics:
            run = name  # It can't be out of date.
        else:
            run = backend.get(name_of(name), detailed=True)
        logged = metrics_of(run)
        wanted = list(logged) if names is None else as_words("names", names)
        missing = None if names is None else [each for each in wanted if each not in logged]
        scalars = self._read_scalars(backend, run, missing)
        histories = _outputs.read_metrics(backend, run, [each for each in wanted if each in logged])
        found = histories | {each: scalars[each] for each in scalars if each not in histories}
        return found if names is None else {each: found[each] for each in wanted}

    @refusing_file_errors()
    def scalars(
        self, name: str | Run, names: Sequence[str] | None = None
    ) -> dict[str, list[MetricPoint]]:
        """Return the scalars in a job's TensorBoard event files, in the same form as `metrics`.

        `names` chooses among them. They are left out of `Run.metrics`, since Azure neither lists
        them nor ranks a sweep's trials by them.
        """
        backend = self._stack.backend()
        run = name if isinstance(name, Run) and name.attempts else None
        run = run if run and not run.has_children else backend.get(name_of(name), detailed=True)
        wanted = None if names is None else as_words("names", names)
        return self._read_scalars(backend, _without_metrics(run), wanted)

    def _read_scalars(
        self, backend: Backend, run: Run, names: Sequence[str] | None
    ) -> dict[str, list[MetricPoint]]:
        """Return the named scalars, or with no names those of each job with no MLflow metrics."""
        from amlstack._scalars import read_scalars

        findings = Findings()
        scalars = read_scalars(backend, run, findings, names)
        self._report(findings)
        _outputs.require_metrics(run, names or (), scalars)
        return scalars if names is None else {each: scalars[each] for each in names}

    @refusing_file_errors()
    def cancel(self, name: str | Run) -> Run:
        """Stop a job, and return it once it has stopped. A job that has ended stays as it is.

        If `retries` or `max_wait` has replaced the job, the newest job in its place is stopped and
        returned.
        """
        backend, name = self._stack.backend(), name_of(name)
        series = self._series_of(name)
        name = series.stop() if series else name  # Another job may have taken its place.
        run = _later_jobs.newest_in_place_of(backend, backend.get(name), self._progress)
        if run.status.is_final:
            self._progress.say("The job had already ended.")
        run = _following.cancel_and_wait(backend, run.name)
        return Accepted.of_project().applied_to(series.described(run) if series else run)

    @refusing_file_errors()
    def download(self, name: str | Run, folder: StrPath | None = None) -> Path:
        """Copy an ended job's outputs and logs to a new or empty folder, and return that folder.

        The default is `./NAME`. That folder gets an `.amlignore`, so that later jobs don't upload
        it with your code.
        """
        backend, findings = self._stack.backend(), Findings()
        run = _outputs.run_to_download(backend, name_of(name), findings)
        if not run.status.is_final:
            raise refusal(
                run.name,
                f"The job is {run.status}, and outputs are collected at its end. "
                f"Wait for it with: {self._stack.command('logs', run.name, '--follow')}",
            )
        target = as_path(folder or run.name)
        _later_jobs.warn_of_later_writers(backend, run, findings)
        _outputs.download(backend, run, target, findings, hide_from_snapshots=not folder)
        self._report(findings)
        return target

    @refusing_file_errors()
    def compare(self, first: str | Run, second: str | Run) -> Comparison:
        """Return what differs between two jobs' code, image, data, settings and last metrics.

        On a client for Azure, either job may also be a local one, so that you can compare a job
        with its rehearsal.
        """
        chosen = self._stack.backend()
        rehearsals = [] if self.is_local else settings.local_job_names(self._stack.home)

        def load(name: str) -> ComparedJob:
            backend = self._stack.local_backend() if name in rehearsals else chosen
            return ComparedJob.load(backend, name)

        return compare_jobs(load(name_of(first)), load(name_of(second)))

    @refusing_file_errors()
    def register(
        self, name: str | Run, model: str, *, output: str | None = None
    ) -> RegisteredModel:
        """Register a completed job's output as the next version of `model`, and return it.

        `output` names one of the job's outputs, or a path in one. The default is the output that
        looks like a model. A sweep's outputs are those of its best trial. A later job can take the
        model as the input `azureml:MODEL@latest`.
        """
        findings = Findings()
        registered = _registering.register(self._stack, name_of(name), model, output, findings)
        self._report(findings)
        return registered


def _without_metrics(run: Run) -> Run:
    """Return a job as if neither it nor its children had logged anything to MLflow."""
    children = {key: _without_metrics(child) for key, child in run.children.items()}
    return run.replace(metrics={}, children=children)
