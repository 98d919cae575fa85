"""The steps of the starter's GitHub workflow, run by bash against the stand-in."""

import math
import os
import subprocess
import sys

import pytest
import yaml

from jobs.shipped import STARTER_FOLDER

WAIT, SMOKE = "Wait until the new roles work", "Run a smoke job"
STORAGE, WORKSPACE = "^GET /standin", "^GET .*/workspaces/[^/]+$"


@pytest.fixture
def run_steps(azure):
    """Return a function that runs those of the named steps that exist, until one fails."""
    steps = yaml.safe_load((STARTER_FOLDER / "workflow.yml").read_text())["jobs"]["stack"]["steps"]
    for name, arguments in (("amlstack", "-m jobs"), ("python", "")):
        script = f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n'
        azure.project.write(f".venv/bin/{name}", script).chmod(0o755)
    azure.project.write("outputs.json", (azure.project.folder / "dev.json").read_text())
    azure.project.job("command: ls")
    azure.service.on_job = lambda job: job["properties"].update(status="Completed")

    def run_steps(*names, attempts):
        variables = {"RUNNER_TEMP": azure.project.folder, "ATTEMPTS": attempts, "PAUSE_SECONDS": 0}
        for step in (each for each in steps if each.get("name") in names):
            assert step["if"] == "github.event_name == 'push'"
            env = os.environ | step.get("env", {}) | variables
            done = subprocess.run(
                ["bash", "-e", "-c", step["run"]],  # GitHub's shell, where a step names none
                cwd=azure.project.folder,
                env={name: str(value) for name, value in env.items()},
                capture_output=True,
                text=True,
            )
            if done.returncode:
                break
        return done

    return run_steps


@pytest.mark.slow
def test_the_smoke_job_starts_once_each_new_role_works(azure, run_steps):
    azure.service.subscription.permissions = None
    azure.fail(STORAGE, 403, times=2, code="AuthorizationPermissionMismatch")
    azure.fail(WORKSPACE, 403, times=2, code="AuthorizationFailed")
    done = run_steps(WAIT, SMOKE, attempts=5)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(azure.service.jobs) == 1
    assert [fault.times for fault in azure.server.faults] == [0, 0]


@pytest.mark.slow
def test_roles_that_never_work_fail_the_run_before_any_job(azure, run_steps):
    azure.fail(STORAGE, 403, times=math.inf, code="AuthorizationPermissionMismatch")
    done = run_steps(WAIT, SMOKE, attempts=2)
    assert done.returncode == 1
    assert "::error::" in done.stdout
    assert "You lack a role" in done.stderr
    assert len(azure.requests(STORAGE)) == 2
    assert azure.service.jobs == {}


@pytest.mark.slow
def test_a_role_that_may_not_submit_yet_is_waited_for_and_quota_is_not(azure, run_steps):
    azure.service.subscription.quota["Standard NCASv3_T4 Family"] = 0
    replies = iter([{"value": [{"actions": ["*/read"]}]}])
    azure.service.alter_replies("/permissions$", lambda _: next(replies, None))
    done = run_steps(WAIT, attempts=5)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(azure.requests("/permissions$")) == 2
