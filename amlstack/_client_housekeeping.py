"""The client's methods that look after many jobs at once."""

import builtins
import dataclasses
import itertools
import os
from collections.abc import Iterable, Sequence

from amlstack import _listing
from amlstack._accepting import Accepted
from amlstack._client_base import ClientBase
from amlstack._options import name_of
from amlstack._reporting import refusing_file_errors
from jobs._removal import Confirm, Deletion, Removal
from jobs.backend import Run
from jobs.findings import Findings, refusal


class HousekeepingMethods(ClientBase):
    """Lists and deletes jobs, and frees what they no longer need."""

    @refusing_file_errors()
    def list(
        self,
        *,
        max_results: int = 100,
        status: str | Iterable[str] | None = None,
        experiment: str | None = None,
        since: _listing.Since | None = None,
        metric: str | None = None,
        ascending: bool = False,
    ) -> builtins.list[Run]:
        """Return the jobs, the newest first. Steps and trials aren't listed separately.

        On Azure, a listed job lacks what is slow to read, such as why it failed. Unless `metric` is
        given, it also lacks its metrics. `get` returns all of that.

        Args:
            max_results: The most jobs to return, after filtering and sorting.
            status: Only jobs with this status, or one of several, as in ["failed", "canceled"].
            experiment: Only this experiment's jobs.
            since: Only jobs created since then: an age such as "2h", a timedelta or a date.
            metric: Sort by this metric's last value in MLflow, with the highest first.
            ascending: With `metric`, put the lowest value first.
        """
        _listing.check_types(
            max_results=max_results,
            experiment=experiment,
            since=since,
            metric=metric,
            ascending=ascending,
        )
        if ascending and metric is None:
            raise refusal("--ascending", "There is no metric to sort by. Add --metric NAME.")
        findings, wanted = Findings(), _listing.JobFilter(status, experiment, since)
        found, first = _listing.matching_runs(self._stack, wanted, findings), "newest"
        if metric is not None:
            runs = _listing.with_metrics(self._stack, builtins.list(found), findings)
            _listing.check_metric(runs, metric, findings)
            found = iter(_listing.sorted_by_metric(runs, metric, ascending=ascending))
            first = "first"
        runs = builtins.list(itertools.islice(found, max(0, max_results)))
        if next(found, None):
            findings.note("", f"These are the {first} {len(runs)}. Raise --max-results for more.")
        wanted.note_misspelling(findings)
        self._report(findings)
        return builtins.list(map(Accepted.of_project().applied_to, runs))

    @refusing_file_errors()
    def delete(
        self, *names: str | Run | Iterable[str | Run], confirm: Confirm | None = None
    ) -> Removal:
        """Delete local jobs for good, or archive jobs on Azure.

            client.delete(client.list(status="failed"))

        A local job goes with its steps, trials and MLflow runs. If any job is unknown, still
        running or needed by a job that stays, this refuses and removes nothing. `confirm` is a
        function that gets the planned Removal, and returns whether to go on. Without it, nothing
        is asked.
        """
        groups = ([each] if isinstance(each, str | Run) else each for each in names)
        unique = builtins.list(dict.fromkeys(name_of(job) for group in groups for job in group))
        deletion, findings = self._deletion_of(unique), Findings()
        for name in unique:
            series = self._series_of(name)
            if series and series.is_about_to_replace(name):
                findings.refuse(
                    name,
                    "This client has yet to submit the job that takes its place. First call "
                    "`wait` to let that happen, or `cancel` to prevent it.",
                )
        planned = deletion.plan(findings)
        self._report(findings)
        if planned.items and confirm and not confirm(planned):
            return planned
        findings = Findings()
        deletion.carry_out(findings)
        self._report(findings)
        return dataclasses.replace(planned, done=True)

    @refusing_file_errors()
    def clean(
        self,
        *,
        build_contexts: bool = False,
        conda: bool = False,
        dry_run: bool = False,
        confirm: Confirm | None = None,
    ) -> Removal:
        """Remove the copies of code and the cached data on this machine that no local job needs.

        Nothing in Azure is removed, whatever the client's stack.

        Args:
            build_contexts: Also remove the copies of Docker build contexts and conda files, which
                a job file saved from a dry run may still name.
            conda: Also remove the conda environments that amlstack built, for any project.
            dry_run: Only return what would be removed.
            confirm: A function that gets the planned Removal, and returns whether to go on.
        """
        if os.name != "posix":
            raise refusal("clean", "It needs Linux or macOS. On Windows, use WSL.")
        from jobs.local._housekeeping.cleaning import Cleaning

        findings = Findings()
        if not self.is_local:
            findings.note("", "This frees space on this machine, and removes nothing in Azure.")
        cleaning = Cleaning(self._stack.home, build_contexts=build_contexts, conda=conda)
        planned = cleaning.plan(findings)
        self._report(findings)
        if dry_run or (planned.items and confirm and not confirm(planned)):
            return planned
        findings = Findings()
        removed = cleaning.carry_out(planned, findings)
        self._report(findings)
        return removed

    def _deletion_of(self, names: Sequence[str]) -> Deletion:
        if self.is_local:
            self._stack.local_backend()  # This refuses on Windows, where the import would fail.
            from jobs.local._housekeeping.deleting import LocalDeletion

            return LocalDeletion(self._stack.home, names)
        from jobs.azure._results.archiving import Archiving

        azure = self._stack.azure_backend()
        return Archiving(azure.workspace, azure.submitted, names)
