"""The client, with a method for each verb of the command line."""

import builtins
import contextlib
import copy
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar, Unpack

from amlstack import (
    _connecting,
    _following,
    _outputs,
    _preparing,
    _registering,
    _secrets,
    _submitting,
)
from amlstack._accepting import STRICT_ERROR, Accepted, has_warning, refuse_warnings
from amlstack._connecting import Connection
from amlstack._options import (
    JobOptions,
    Pairs,
    StrPath,
    SubmitOptions,
    as_number,
    as_path,
    as_request,
    as_words,
    check_names,
    name_of,
)
from amlstack._registering import RegisteredModel
from amlstack._reporting import ProgressMessages, log_finding, log_message, refusing_file_errors
from amlstack._results import BuiltImage, CheckResult, Diagnosis, DryRun, PushedAsset
from amlstack._secrets import Secret
from amlstack._stack import ChosenStack, address_of
from amlstack._verify.outcomes import Outcome, Verification
from jobs import settings
from jobs.backend import Backend, MetricPoint, Run
from jobs.comparison import ComparedJob, Comparison, compare_jobs, metrics_of
from jobs.findings import Finding, Findings, RefusedError, refusal
from jobs.plan.planner import draft_plan
from jobs.progress import Progress
from jobs.spec.load import Request

T = TypeVar("T")


class Client:
    """Submits jobs and reads their results, on this machine or on one stack in Azure.

        client = amlstack.Client()
        run = client.submit("train.py", nodes=2, args=["--lr", "0.1"])
        run = client.wait(run.name)
        client.download(run.name, "result")

    With no arguments, jobs run on this machine and nothing reaches Azure. `stack` names a Pulumi
    stack, and `stack_outputs` is a file of its saved outputs, which needs no Pulumi. The outputs
    are read once, at first use, so make a new client after `pulumi up`.

    `resource_group` and `workspace` name a workspace that you have already. It is in
    `subscription`, by default the Azure CLI's, and `vault` names a key vault for its jobs' secrets.
    `connect` saves all that under a name, which `stack` then takes.

    The client prints nothing and never exits. A request that is turned down raises RefusedError,
    whose `findings` say why. A job that fails raises nothing: its Run has the status Failed.
    Warnings and notes go to `on_finding`, and messages about long work to `progress`, such as
    `print`. By default both go to the logger "amlstack", with all but warnings at the level INFO.

    Wherever a method takes a job's name, it also takes the Run.
    """

    def __init__(
        self,
        stack: str | None = None,
        *,
        stack_outputs: StrPath | None = None,
        resource_group: str | None = None,
        workspace: str | None = None,
        subscription: str | None = None,
        vault: str | None = None,
        on_finding: Callable[[Finding], object] | None = None,
        progress: Progress | Callable[[str], object] | None = None,
    ) -> None:
        self._on_finding = on_finding or log_finding
        if not isinstance(progress, Progress):
            progress = ProgressMessages(progress or log_message)
        self._progress = progress
        saved = as_path(stack_outputs) if stack_outputs else None
        address = address_of(resource_group, workspace, subscription)
        self._stack = ChosenStack(stack, saved, settings.home(), self._progress, address, vault)

    def __repr__(self) -> str:
        if self._stack.address:
            given = dataclasses.asdict(self._stack.address) | {"vault": self._stack.vault}
            arguments = (f"{name}={value!r}" for name, value in given.items() if value)
            return f"amlstack.Client({', '.join(arguments)})"
        if self._stack.saved_outputs:
            return f"amlstack.Client(stack_outputs={str(self._stack.saved_outputs)!r})"
        return f"amlstack.Client(stack={self._stack.name or 'local'!r})"

    @property
    def is_local(self) -> bool:
        """Whether this client's jobs run on this machine."""
        return self._stack.is_local

    @refusing_file_errors()
    def submit(
        self,
        job: StrPath | None = None,
        *,
        detach: bool = True,
        on_submitting: Callable[[Run], object] | None = None,
        **options: Unpack[SubmitOptions],
    ) -> Run:
        """Start a job, and return it without waiting for it to end.

        `job` is a Python script, a job file, a Kedro project's folder or a built-in job's name. By
        default it is "quickstart" locally, and "imagenette" on Azure. The job outlives an
        interrupted cell and this process. With `detach=False`, a local job is canceled when this
        process ends.

        `on_submitting` is given the job as soon as it may exist, which on Azure is just before it
        is sent. If it stays open whether Azure took it, this raises UnconfirmedJobError.

        Options for any job:
            nodes: The number of nodes. The process and worker counts are adjusted to match.
            compute: The cluster, which a local job ignores.
            set: Keys to change, as in {"inputs.lr": 0.1, "limits.timeout": 600}. None removes
                a key, but as the value of an input or a variable it is the text "null".
            requirements: A file of packages to layer on the job's image.
            force: Turn the preflight's refusals into warnings.
            strict: Refuse the job if there is a warning before it starts. Those that come later
                are in its `all_warnings`.
            variables: Environment variables, as in {"LOG_LEVEL": "debug"}. A name alone, in a
                list, takes this process's value.
            variable_files: Files of NAME=VALUE lines, as `.env` files are written.
            secrets: The names of variables whose values are never stored or shown. A local job
                takes them from this process's environment, and a stack's from its vault.

        For a script:
            args: Its arguments, as in ["--lr", 0.1].
            data: Paths or assets, as in {"images": "./photos"}. It gets `--images PATH`.
            outputs: Folders that outlive an eviction, as in ["checkpoints"]. It gets
                `--checkpoints PATH`.

        For a Kedro project:
            pipeline: The name of the pipeline to run.
            params: Its parameters, as in {"model.epochs": 3}.

        For a local job:
            env: "host" to run in this Python, which is the default, "conda" or "container".
            preempt_after: Rehearse an eviction after this many seconds.
            preempt_on: Rehearse an eviction once the job has written a file that matches this
                pattern below its outputs, as in "checkpoints/*/complete.json".
            isolate: On Linux, give each node its own files, variables, host name and address.
            link: With `isolate`, the speed of each node's network, as in "1gbit".
        """
        backend, request = self._backend_and_request(job, options, dry_run=False)
        force = options.get("force", False)
        report = functools.partial(self._report, strict=options.get("strict", False))
        _, plan = _submitting.plan_job(
            backend, request, self._stack.home, report, force=force, dry_run=False
        )
        return _submitting.start(backend, plan, detach=detach, on_submitting=on_submitting)

    @refusing_file_errors()
    def plan(self, job: StrPath | None = None, **options: Unpack[SubmitOptions]) -> DryRun:
        """Return a job as `submit` would start it, and run nothing. It takes the same options.

        This stages the snapshot on this machine, and needs no login to Azure, except to describe a
        workspace that was given by `resource_group` and `workspace`.
        """
        backend, request = self._backend_and_request(job, options, dry_run=True)
        force = options.get("force", False)
        report = functools.partial(self._report, strict=options.get("strict", False))
        return _submitting.dry_run(backend, request, self._stack.home, report, force=force)

    @refusing_file_errors()
    def check(
        self, job: StrPath, *, strict: bool = False, **options: Unpack[JobOptions]
    ) -> CheckResult:
        """Return the mistakes in a job and its snapshot, whatever the stack. It writes nothing.

        A mistake is a finding in the result, and doesn't raise. The options are those of `submit`
        that shape the job. With `strict`, any warning brings an error with it.
        """
        check_names(options, JobOptions)
        findings = Findings()
        with contextlib.suppress(RefusedError):  # its findings are among the others
            draft_plan(as_request(job, options), findings)
        found = Accepted.of_project().left_of(findings)
        if strict and has_warning(found):
            found.append(STRICT_ERROR)
        return CheckResult(found, os.fspath(job))

    @refusing_file_errors()
    def rerun(
        self,
        name: str | Run,
        *,
        resume: bool = False,
        nodes: int | None = None,
        force: bool = False,
        strict: bool = False,
        detach: bool = True,
        preempt_after: float | None = None,
        preempt_on: str | None = None,
        isolate: bool | None = None,
        link: str | None = None,
        on_submitting: Callable[[Run], object] | None = None,
    ) -> Run:
        """Start a job again under a new name, with the code, image and data that it ran with.

        With `resume`, a failed or canceled job goes on from its mounted outputs. An isolated job is
        isolated again, at the same `link`, unless `isolate` is False. The other arguments are as
        for `submit`.
        """
        backend = self._stack.backend(
            None, preempt_after, preempt_on, isolate, link, report=self._report
        )
        name, nodes = name_of(name), None if nodes is None else as_number(int, "--nodes", nodes)
        report = functools.partial(self._report, strict=strict)
        plan = _submitting.plan_rerun(
            backend, name, self._stack.home, report, nodes=nodes, resume=resume, force=force
        )
        resumed = name if resume else None
        return _submitting.start(
            backend, plan, detach=detach, resume=resumed, on_submitting=on_submitting
        )

    def wait(
        self,
        name: str | Run,
        *,
        timeout: float | None = None,
        on_log: Callable[[str], object] | None = None,
        rank: int = 0,
    ) -> Run:
        """Wait until a job has ended, however it ends, and return it.

        `on_log`, such as `sys.stdout.write`, is given the log of `rank` as it grows. After
        `timeout` seconds this raises TimeoutError. Neither that nor an interrupt stops the job, so
        you can wait again.
        """
        name, followed = name_of(name), rank if on_log else None

        def log() -> Generator[str, None, Run]:
            # `on_log` is called outside this, so that an error of its own stays as it is.
            with refusing_file_errors():
                backend, progress = self._stack.backend(), self._progress
                run = yield from _following.follow(backend, name, followed, progress, timeout)
                return Accepted.of_project().applied_to(run)

        return _following.drain(log(), on_log)

    def logs(self, name: str | Run, *, rank: int = 0, follow: bool = False) -> Iterator[str]:
        """Yield a rank's log in pieces of text. With `follow`, go on until the job ends.

        A pipeline's log is that of its steps, with `[STEP]` before each line. The text is as the
        job wrote it, so it may hold a terminal's control characters.
        """
        with refusing_file_errors():
            read = _following.follow if follow else _following.read_logs
            yield from read(self._stack.backend(), name_of(name), rank, self._progress)

    @refusing_file_errors()
    def get(self, name: str | Run) -> Run:
        """Return a job as it is now, with each metric's last value, and why it waits or failed."""
        run = self._stack.backend().get(name_of(name), detailed=True)
        return Accepted.of_project().applied_to(run)

    @refusing_file_errors()
    def list(self, *, max_results: int = 100) -> builtins.list[Run]:
        """Return the stack's jobs, the newest first. Steps and trials aren't listed separately.

        On Azure a listed job lacks what is slow to read, such as its metrics. `get` has that.
        """
        findings = Findings()
        found = self._stack.backend().runs(findings)
        runs = builtins.list(itertools.islice(found, max(0, max_results)))
        if next(found, None):
            findings.note("", f"These are the newest {len(runs)}. Raise --max-results for more.")
        self._report(findings)
        return builtins.list(map(Accepted.of_project().applied_to, runs))

    @refusing_file_errors()
    def metrics(
        self, name: str | Run, names: Sequence[str] | None = None
    ) -> dict[str, builtins.list[MetricPoint]]:
        """Return every logged point of a job's metrics, or of those named, in the order of steps.

        A sweep's metrics are its best trial's, and a pipeline's are its steps', each as STEP.NAME.
        A job that restarted may have logged a step twice.
        """
        backend = self._stack.backend()
        if isinstance(name, Run) and name.status.is_final and name.metrics:
            run = name  # It can't be out of date.
        else:
            run = backend.get(name_of(name), detailed=True)
        wanted = builtins.list(metrics_of(run)) if names is None else as_words("names", names)
        _outputs.require_metrics(run, wanted)
        return _outputs.read_metrics(backend, run, wanted)

    @refusing_file_errors()
    def cancel(self, name: str | Run) -> Run:
        """Stop a job, and return it once it has stopped. A job that has ended stays as it is."""
        backend, name = self._stack.backend(), name_of(name)
        if backend.get(name).status.is_final:
            self._progress.say("The job had already ended.")
        return Accepted.of_project().applied_to(_following.cancel_and_wait(backend, name))

    @refusing_file_errors()
    def download(self, name: str | Run, folder: StrPath | None = None) -> Path:
        """Copy an ended job's outputs and logs to a new or empty folder, and return that folder.

        The default is `./NAME`, which gets an `.amlignore` to keep it out of later snapshots.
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
        _outputs.download(backend, run, target, findings, hide_from_snapshots=not folder)
        self._report(findings)
        return target

    @refusing_file_errors()
    def compare(self, first: str | Run, second: str | Run) -> Comparison:
        """Return what differs between two jobs' files, data and settings, beside their metrics.

        On a stack, either name may be a local job's, to compare a job with its rehearsal.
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
        """Make a completed job's output the next version of a model, and return that version.

        A sweep's output is that of its best trial. `output` chooses among several. A later job can
        take the model as the input `azureml:MODEL@latest`.
        """
        findings = Findings()
        registered = _registering.register(self._stack, name_of(name), model, output, findings)
        self._report(findings)
        return registered

    @refusing_file_errors()
    def set_secret(self, name: str, value: str) -> None:
        """Store a secret in the stack's vault, for jobs that name it in `secrets`."""
        _secrets.set_secret(self._stack, name, value, self._report)

    @refusing_file_errors()
    def list_secrets(self) -> builtins.list[Secret]:
        """Return the secrets in the stack's vault, without their values."""
        return _secrets.list_secrets(self._stack)

    @refusing_file_errors()
    def delete_secret(self, name: str) -> None:
        """Remove a secret from the stack's vault."""
        _secrets.delete_secret(self._stack, name, self._report)

    @refusing_file_errors()
    def push_data(
        self, assets: Sequence[str] = (), *, on_done: Callable[[PushedAsset], object] | None = None
    ) -> builtins.list[PushedAsset]:
        """Upload the stack's declared data assets, each as NAME or NAME:VERSION, unless present.

        The default is each asset's newest version. `on_done` is called after each.
        """
        return _collect(_preparing.push_data(self._stack, as_words("assets", assets)), on_done)

    @refusing_file_errors()
    def pack_data(self, source: StrPath, target: StrPath) -> int:
        """Pack class folders of images, or an archive of them, into shards in a new folder.

        Returns the number of images.
        """
        return _preparing.pack_data(as_path(source), as_path(target), self._progress)

    @refusing_file_errors()
    def build_images(
        self,
        job: StrPath = "imagenette",
        *,
        set: Pairs = (),
        requirements: StrPath | None = None,
        on_done: Callable[[BuiltImage], object] | None = None,
    ) -> builtins.list[BuiltImage]:
        """Build a job's image, or each of a pipeline's, on this machine. The default is our own.

        On a stack, each is also pushed, and later jobs use it. `on_done` is called after each.
        """
        request = as_request(job, {"set": set, "requirements": requirements})
        return _collect(_preparing.build_images(self._stack, request, self._report), on_done)

    @refusing_file_errors()
    def connect(
        self,
        name: str,
        *,
        resource_group: str | None = None,
        workspace: str | None = None,
        subscription: str | None = None,
        config: StrPath | None = None,
        vault: str | None = None,
        compute: str | None = None,
    ) -> Connection:
        """Save the description of a workspace in the project, so that `Client(name)` means it.

        The workspace is the one that the arguments name, or that `config` does, which is the
        studio's `config.json`. Otherwise it is this client's, or the one that is saved under this
        name already, or the one in the nearest `config.json`.

        `vault` holds its jobs' secrets, and `compute` takes the jobs that name none. Each stays as
        it was saved unless it is given, and "" removes it.
        """
        own = self._stack.address
        if own and resource_group is None and workspace is None and not config:
            resource_group, workspace = own.resource_group, own.workspace
            subscription = subscription or own.subscription
            vault = self._stack.vault if vault is None else vault
        file = None if config is None else as_path(config)
        source = _connecting.Source(resource_group, workspace, subscription, file)
        findings = Findings()
        connection = _connecting.connect(name, source, vault, compute, findings)
        if name == self._stack.name:
            self._stack = dataclasses.replace(self._stack)  # The copy hasn't read the old file.
        self._report(findings)
        return connection

    @refusing_file_errors()
    def doctor(self, *, on_passed: Callable[[str], object] | None = None) -> Diagnosis:
        """Check the tools, login, providers, roles and quota that the stack needs.

        It also works before the stack's first `pulumi up`. For a workspace that you had already, it
        checks what a submitter needs, and the saved description. What is wrong is a finding in the
        result, and doesn't raise. `on_passed` is told of each thing that is in order.
        """
        return _preparing.diagnose(self._stack, on_passed)

    @refusing_file_errors()
    def verify(
        self,
        *,
        compute: str | None = None,
        gpu: bool | str = False,
        only: Sequence[str] = (),
        timeout: float = 7200,
        confirm: Callable[[str], bool] | None = None,
        on_outcome: Callable[[Outcome], object] | None = None,
    ) -> Verification:
        """Try the stack with small jobs, which cost money, and judge each assumption about Azure.

        They run on `compute`, by default the cheapest cluster. `gpu` adds the cheapest GPU cluster,
        or the one that it names. `only` names the assumptions to try. `confirm` is given the likely
        cost in words, and returns whether to go on. `on_outcome` gets each verdict as it comes.
        After `timeout` seconds, an error or an interrupt, any job that still runs is canceled.
        """
        from amlstack._verify.workflow import verify

        if self._stack.is_own_workspace:
            self._stack.azure_backend(self._report)  # so that it chooses among today's clusters
        quiet = copy.copy(self)
        quiet._on_finding = lambda _: None  # Those about our own jobs are of no use to the user.
        return verify(
            quiet,
            self._stack,
            compute=compute,
            gpu=gpu,
            only=as_words("only", only),
            timeout=timeout,
            confirm=confirm,
            on_outcome=on_outcome,
        )

    @refusing_file_errors()
    def init(self, folder: StrPath, *, github: bool = False) -> builtins.list[str]:
        """Write a small project into a folder, and return the names of the files written.

        No file is replaced. `github` adds a workflow and the policy pack.
        """
        from jobs.starter import write_project  # importlib.metadata is slow to import

        findings = Findings()
        written = write_project(as_path(folder), findings, github=github)
        self._report(findings)
        return written

    @refusing_file_errors()
    def ui_command(self, *, port: int = 5000) -> builtins.list[str]:
        """Return the command that serves MLflow's UI for the local jobs, for you to start."""
        from jobs.local._tracking.database import ui_command

        return ui_command(self._stack.home, port)

    def _backend_and_request(
        self, job: StrPath | None, options: SubmitOptions, *, dry_run: bool
    ) -> tuple[Backend, Request]:
        check_names(options, SubmitOptions)
        backend = self._stack.backend(
            options.get("env"),
            options.get("preempt_after"),
            options.get("preempt_on"),
            options.get("isolate"),
            options.get("link"),
            report=None if dry_run else self._report,
        )
        return backend, as_request(job or backend.default_job, options)

    def _report(self, findings: Findings, *, strict: bool = False) -> None:
        """Raise if any finding refuses. Otherwise pass on all that the project hasn't accepted."""
        found = Accepted.of_project().left_of(findings)
        if findings.refused:
            raise RefusedError(found)
        if strict:
            refuse_warnings(found)
        for finding in found:
            self._on_finding(finding)


def _collect(results: Iterable[T], on_each: Callable[[T], object] | None) -> list[T]:
    collected = []
    for result in results:
        collected.append(result)
        if on_each:
            on_each(result)
    return collected
