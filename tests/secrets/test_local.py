"""A local job takes its secrets from the shell, and nothing that is kept or printed has them."""

import json
from pathlib import Path

import pytest

from tests.project import PYTORCH, eventually, read
from tests.secrets.leaks import SCRIPT, files_below, leaks, new_secret


def test_a_job_reads_a_secret_that_is_found_nowhere_afterwards(local, monkeypatch):
    value, digest = new_secret()
    monkeypatch.setenv("HF_TOKEN", value)
    local.write("src/train.py", SCRIPT)
    local.job("command: python train.py fail\ncode: src")
    submit = ["submit", "job.yml", "--secret", "HF_TOKEN"]

    first = local.cli(*submit, "--json", status=1)
    run = json.loads(first.stdout)
    monkeypatch.setenv("HF_TOKEN", rotated := new_secret()[0])
    again = local.json("rerun", run["name"], status=1)

    log = read(run, "user_logs/std_log.txt")
    assert {digest, "slowly ***", "in arguments: False"} < set(log.splitlines())
    assert run["failure"]["log_tail"].rstrip().endswith("PermissionError: *** was refused")
    assert run["warnings"] == []
    assert digest not in read(again, "user_logs/std_log.txt")
    printed = [
        first,
        local.cli(*submit, "--dry-run"),
        local.cli("compare", run["name"], again["name"]),
    ]
    contents = files_below(local.folder) | {
        str(each.args): each.stdout + each.stderr for each in printed
    }
    assert leaks(value, contents) == leaks(rotated, contents) == []

    monkeypatch.delenv("HF_TOKEN")
    for refused in (submit, ["rerun", run["name"]]):
        assert "from the shell, which has no value" in local.cli(*refused, status=2).stderr


def test_the_rehearsal_still_watches_and_its_warnings_are_masked(local, monkeypatch, tmp_path):
    value = new_secret()[0].replace("/", "-")
    monkeypatch.setenv("HF_TOKEN", value)
    monkeypatch.setenv("ONLY_MINE", "1")
    (tmp_path / value).write_text("")
    script = f"import os\nos.environ['ONLY_MINE']\nopen('{tmp_path}/' + os.environ['HF_TOKEN'])"
    local.write("src/train.py", script)
    local.job("command: python train.py\ncode: src", PYTORCH)

    run = local.submit("--secret", "HF_TOKEN")

    warnings = "\n".join(run["warnings"])
    assert f"{tmp_path}/***" in warnings
    assert "with --var ONLY_MINE, or with --secret ONLY_MINE if it is a secret" in warnings
    assert leaks(value, files_below(local.folder)) == []


@pytest.mark.slow
def test_a_canceled_job_is_signalled_once_and_has_time_to_save(local):
    script = """
        import signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        print("ready", flush=True)
        first = signal.sigwaitinfo([signal.SIGTERM])
        sender = open(f"/proc/{first.si_pid}/cmdline").read()
        print("by the wrapper:", "_secrets.py" in sender)
        print("again:", bool(signal.sigtimedwait([signal.SIGTERM], 0.5)))
        """
    local.write("src/train.py", script)
    local.job("command: python train.py; true\ncode: src")
    run = local.submit("--secret", "KEY", "--detach", env={"KEY": "hunter2"})
    log = Path(run["dir"], "user_logs/std_log.txt")
    eventually(lambda: log.exists() and "ready" in log.read_text())

    local.cli("cancel", run["name"])

    assert log.read_text() == "ready\nby the wrapper: False\nagain: False\n"


@pytest.mark.slow
def test_a_step_that_names_no_secret_is_not_given_another_s(local):
    local.write(
        "job.yml",
        """
        jobs:
          with_it:
            command: echo $MINE ${KEY-unset}
            environment: {image: python}
            environment_variables: {MINE: "@Microsoft.KeyVault(SecretName=KEY)"}
          without: {command: env, environment: {image: python}}
        """,
    )
    value, _ = new_secret()

    run = local.submit(env={"KEY": value})

    assert read(run["children"]["with_it"], "user_logs/std_log.txt") == "*** unset\n"
    assert leaks(value, files_below(local.folder)) == []
