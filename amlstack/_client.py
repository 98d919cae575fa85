"""The client, which has a method for each verb of the command line.

The methods that start jobs are here. It inherits the others from the `_client_` modules.
"""

import contextlib
import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import Unpack

from amlstack import _submitting
from amlstack._accepting import STRICT_ERROR, Accepted, has_warning
from amlstack._choosing import Choice
from amlstack._client_costs import CostMethods
from amlstack._client_housekeeping import HousekeepingMethods
from amlstack._client_inspecting import InspectMethods
from amlstack._client_jobs import JobMethods
from amlstack._client_setup import SetupMethods
from amlstack._client_starting import Starting
from amlstack._options import (
    JobOptions,
    StrPath,
    SubmitOptions,
    as_number,
    as_path,
    as_request,
    as_words,
    check_names,
    name_of,
)
from amlstack._reporting import ProgressMessages, log_finding, log_message, refusing_file_errors
from amlstack._results import CheckResult, DryRun
from amlstack._retry_policy import RetryPolicy
from amlstack._stack import ChosenStack, address_of
from amlstack._starting_models import CheckedModels
from amlstack._verify.outcomes import Outcome, Verification
from jobs import settings
from jobs._claims import holding_claims
from jobs.backend import Run
from jobs.findings import Finding, Findings, RefusedError
from jobs.plan.planner import draft_plan
from jobs.progress import Progress


class Client(Starting, JobMethods, InspectMethods, HousekeepingMethods, CostMethods, SetupMethods):
    """Submits jobs and reads their results, on this machine or on one stack in Azure.

        client = amlstack.Client()
        run = client.submit("train.py", nodes=2, args=["--lr", "0.1"])
        run = client.wait(run.name)
        client.download(run.name, "result")

    With no arguments, jobs run on this machine and nothing reaches Azure.

    The client prints nothing and never exits. A request that is turned down raises RefusedError,
    whose `findings` say why. A job that fails raises nothing: its Run has the status "Failed".
    Wherever a method takes a job's name, it also takes the job's Run.

    Args:
        stack: A Pulumi stack, or a workspace that `connect` has saved. A stack's outputs are read
            once, at first use, so make a new client after `pulumi up`.
        stack_outputs: A file from `pulumi stack output --json`, so that Pulumi isn't needed.
        resource_group: With `workspace`, the resource group of an existing Azure ML workspace.
        workspace: The name of that workspace, which the client then uses in place of a stack.
        subscription: The id or the name of its subscription. The default is the Azure CLI's.
        vault: The key vault that has the secrets of that workspace's jobs.
        on_finding: A function that gets each warning and note. By default they go to the logger
            "amlstack", the notes at the level INFO.
        progress: A function such as `print`, or a Progress, that gets messages about long work.
            By default they go to the same logger, at the level INFO.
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
        self._series = []

    def __repr__(self) -> str:
        if self._stack.address:
            given = dataclasses.asdict(self._stack.address) | {"vault": self._stack.vault}
            arguments = (f"{name}={value!r}" for name, value in given.items() if value)
            return f"amlstack.Client({', '.join(arguments)})"
        if self._stack.saved_outputs:
            return f"amlstack.Client(stack_outputs={str(self._stack.saved_outputs)!r})"
        return f"amlstack.Client(stack={self._stack.name or 'local'!r})"

    @refusing_file_errors()
    @holding_claims()
    def submit(
        self,
        job: StrPath | None = None,
        *,
        detach: bool = True,
        on_submitting: Callable[[Run], object] | None = None,
        **options: Unpack[SubmitOptions],
    ) -> Run:
        """Start a job, and return it without waiting for it to end.

            run = client.submit("train.py", nodes=2, outputs=["checkpoints"], args=["--lr", 0.1])

        Args:
            job: A Python or shell script, an Azure ML job file, a Kedro project's folder or a
                built-in job's name. The default is "quickstart", or on a Pulumi stack "imagenette".
            detach: Whether a local job outlives this process. A job on Azure always does.
            on_submitting: A function that gets the Run as soon as the job may exist. On Azure,
                that is just before the job is sent.

        Options for any job:
            nodes: The number of nodes. The process and worker counts are adjusted to match.
            compute: The cluster, which a local job ignores. Of several, as in ["t4", "nv24"] or
                "t4,nv24", the first that suits the job and has quota is used.
            set: Keys to change, as in {"inputs.lr": 0.1, "limits.timeout": 600}. None removes
                a key, but as the value of an input or a variable it is the text "null".
            requirements: Python packages to add to the job's image, from a requirements file, a
                pyproject.toml or its lock file.
            force: Start a valid job even if the checks expect it to fail or to waste money.
            strict: Refuse the job if there is a warning before it starts. Later warnings are in
                the ended Run's `all_warnings`.
            variables: Environment variables, as in {"LOG_LEVEL": "debug"}. Given a list of names,
                their values are taken from this process.
            variable_files: Files of NAME=VALUE lines, such as ".env".
            secrets: The names of variables whose values are never stored or shown. A local job
                takes them from this process's environment, and a job on Azure from the key vault.
            monitor: Whether the nodes report when and where the job hangs. By default they do,
                except for your own job file on Azure.
            max_idle: Stop the job once no rank has made progress for this many seconds.

        Options that submit the job again, which happens only during this client's `wait`:
            retries: How many times to resume a job that failed because it lost a node. Each retry
                is a job with a new name. The default is 0.
            max_wait: Move a job that has been queued for this many seconds to the next cluster in
                `compute`.

        Options for a script:
            args: The script's arguments, as in ["--lr", 0.1].
            data: Files, folders or data assets, as in {"images": "./photos"}. The script then gets
                `--images PATH`.
            outputs: Folders that all nodes share and that survive an eviction, as in
                ["checkpoints"]. The script then gets `--checkpoints PATH`.
            module: In place of `job`, a module to run with `python -m`.
            command: In place of `job`, shell code to run once on each node.
            arg_style: How the script takes the values of `data`, `outputs` and `sweep`: "space",
                "equals", "plain" or "hydra". By default this is detected from its source.

        Options for a sweep of a script or of a built-in training job:
            sweep: Values to try, as in {"lr": "loguniform(1e-5,1e-2)", "width": [64, 128]}.
            maximize: The best trial has the highest value of this metric.
            minimize: The best trial has the lowest value of this metric.
            max_trials: The most trials to run. The default is every combination if all values are
                listed, and otherwise 10.
            max_concurrent_trials: The most trials to run at a time. The default is 4.

        Options for a Kedro project:
            pipeline: The name of the pipeline to run.
            params: Parameters to override, as in {"model.epochs": 3}.

        Options for a local job:
            env: Where the job runs: "host" for this Python, which is the default, "conda" for its
                conda environment, or "container" for its image.
            preempt_after: Rehearse the eviction of a spot node after this many seconds.
            preempt_on: Rehearse an eviction once the job has written a file that matches this
                pattern. It starts with an output's name, as in "checkpoints/*/complete.json".
            isolate: On Linux, give each node its own files, variables, host name and network.
            link: With `isolate`, the speed of each node's network, as in "1gbit".

        Raises:
            RefusedError: The job wasn't started, so it is safe to submit it again.
            UnconfirmedJobError: Azure may have taken the job, but hasn't confirmed that.
        """
        planned = self._plan_job(job, options, dry_run=False)
        return self._start(planned.backend, planned.choices, planned.policy, detach, on_submitting)

    @refusing_file_errors()
    def plan(self, job: StrPath | None = None, **options: Unpack[SubmitOptions]) -> DryRun:
        """Return a job as `submit` would start it, and run nothing. The options are `submit`'s.

        This makes the snapshot of the code on this machine. It needs no login to Azure, unless the
        client was given `resource_group` and `workspace`.
        """
        planned = self._plan_job(job, options, dry_run=True)
        best = planned.choices[0]
        assert best.asked
        return _submitting.as_dry_run(planned.backend, planned.request, best.asked, best.plan)

    @refusing_file_errors()
    def check(
        self, job: StrPath = "", *, strict: bool = False, **options: Unpack[JobOptions]
    ) -> CheckResult:
        """Return the mistakes in a job and its files, without running or writing anything.

        A mistake doesn't raise: it is one of the result's `findings`, and an error makes `ok`
        False. With `strict`, a warning does so too. The options are those of `submit` that shape
        the job. The client's stack plays no part.
        """
        check_names(options, JobOptions)
        findings = Findings()
        with contextlib.suppress(RefusedError):  # its findings are among the others
            draft_plan(as_request(job, options), findings, models=CheckedModels())
        found = Accepted.of_project().left_of(findings)
        if strict and has_warning(found):
            found.append(STRICT_ERROR)
        named = job or options.get("module") or options.get("command") or ""
        return CheckResult(found, os.fspath(named))

    @refusing_file_errors()
    @holding_claims()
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
        retries: int | None = None,
        on_submitting: Callable[[Run], object] | None = None,
    ) -> Run:
        """Start a job again under a new name, with the code, image and data that it ran with.

        With `resume`, a failed or canceled job continues from its mounted outputs, such as its
        checkpoints. If `retries` or `max_wait` has already replaced the job, that needs `force`.
        `nodes`, `isolate` and `link` are by default as they were. The other arguments are as for
        `submit`.
        """
        policy, local = RetryPolicy.given(retries), (preempt_after, preempt_on, isolate, link)
        is_retried = bool(policy.retries)
        backend = self._stack.backend(None, *local, is_retried=is_retried, report=self._report)
        name, nodes = name_of(name), None if nodes is None else as_number(int, "--nodes", nodes)
        report = functools.partial(self._report, strict=strict)
        home = self._stack.home
        plan = _submitting.plan_rerun(
            backend, name, home, report, nodes=nodes, resume=resume, policy=policy, force=force
        )
        resumed = name if resume else None
        return self._start(backend, [Choice(None, plan)], policy, detach, on_submitting, resumed)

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
        """Test the stack with small jobs, and report which assumptions about Azure hold there.

        The jobs cost money. After a timeout, an error or an interrupt, any that still runs is
        canceled.

        Args:
            compute: The cluster to run on. The default is the cheapest, preferably without GPUs.
            gpu: True to test the cheapest GPU cluster too, or the name of another.
            only: The names of the assumptions to test, such as ["logs"]. The default is all.
            timeout: The limit for all the jobs together, in seconds.
            confirm: A function that gets the likely cost in words, and returns whether to go on.
                Without it, nothing is asked.
            on_outcome: A function that gets each assumption's Outcome as soon as it is known.
        """
        from amlstack._verify.workflow import verify

        if self._stack.is_own_workspace:
            self._stack.azure_backend(self._report)  # so that it chooses among today's clusters
        quiet = copy.copy(self)
        quiet._on_finding = lambda _: None  # The user can't act on findings about our own jobs.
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
