"""`verify` asks before it spends, and cancels what it started however it ends."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import amlstack
from amlstack._verify.experiments import starting
from tests.stand_in.server import ServiceError

COMMAND = [sys.executable, "-m", "jobs", "verify", "--stack-outputs", "dev.json"]


def statuses(azure):
    return [job["properties"]["status"] for job in azure.service.jobs.values()]


def end_as(azure, status):
    """Have Azure put each job in a status at once, and run nothing."""
    azure.service.on_job = lambda job: job["properties"].update(status=status)


def broken_in(result):
    return [each["name"] for each in result["outcomes"] if each["verdict"] == "broken"]


def reports(azure):
    return [json.loads(file.read_text()) for file in azure.project.home.glob("verify/*.json")]


@pytest.fixture
def answer(monkeypatch):
    """Return a function that types a line at a terminal which is the standard input."""
    keyboard, terminal = pty.openpty()
    with os.fdopen(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield lambda line: os.write(keyboard, line.encode())
    os.close(keyboard)


@pytest.mark.parametrize("line", ["\n", "no\n", "\x04"])
def test_it_states_the_cost_and_starts_nothing_without_a_yes(azure, answer, line):
    answer(line)

    said = azure.cli("verify", "--gpu", status=2).stderr

    assert "12 small job(s) on cpu (up to 2 x Standard_D4s_v3) and 2 small job(s) on t4" in said
    # That is (12 x 2 x $0.192 + 2 x 2 x $0.526) x 5 minutes, and 2 x $0.526 x 2 hours.
    assert "about $0.56, and at most $2.10" in said
    assert azure.requests("^(PUT|POST)") == []


def test_a_yes_starts_it_and_each_verdict_is_a_line(azure, answer):
    end_as(azure, "Completed")
    answer(" Y\n")

    lines = azure.cli("verify", "--only", "nodes").stdout.splitlines()

    assert "held       nodes           The cluster gives a job its nodes." in lines
    assert lines[-2] == "3 held, 0 broken, 25 not tried."
    assert Path(lines[-1].partition(": ")[2]).is_file()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--yes: error: There is no terminal"),
        (["--compute", "big"], "Name one of: t4, nv24, cpu"),
        (["--gpu", "cpu"], "Name one of: t4, nv24"),
        (["--gpu", ""], "Name one of: t4, nv24"),
        (["--only", "reuses"], "Did you mean 'reuse'"),
        (["--only", "driver"], "Add --gpu"),
    ],
)
def test_what_it_refuses_before_anything_is_sent(azure, flags, message):
    assert message in azure.cli("verify", *flags, status=2).stderr
    assert azure.requests("^(PUT|POST)") == []


def test_it_needs_a_stack_with_a_cluster(azure):
    assert "Name one, as in --stack dev" in azure.cli("verify", stack=(), status=2).stderr
    azure.provision(azure.outputs | {"clusters": {}, "default_cluster": None})
    assert "has no cluster" in azure.cli("verify", "--yes", status=2).stderr


def test_neither_an_unknown_price_nor_a_single_node_counts_as_the_cheapest(azure):
    clusters = azure.outputs["clusters"]
    clusters["single"] = clusters["cpu"] | {"max_nodes": 1}
    clusters["odd"] = clusters["cpu"] | {"size": clusters["cpu"]["size"] | {"usd_per_hour": None}}
    azure.provision(azure.outputs | {"clusters": dict(reversed(clusters.items()))})

    assert "job(s) on cpu" in azure.cli("verify", status=2).stderr
    assert "has no list price" in azure.cli("verify", "--compute", "odd", status=2).stderr


def test_a_family_that_the_quota_listing_lacks(azure):
    azure.service.subscription.quota.pop("Standard NCASv3_T4 Family")

    printed = azure.cli("verify", "--only", "quota", status=1).stdout

    assert printed.startswith("broken     quota")
    assert "It has no row for Standard_NC4as_T4_v3." in printed
    assert azure.service.jobs == {}


def test_a_job_that_azure_turns_down(azure):
    azure.fail("PUT .*/jobs/", 400, code="NotAllowedByPolicy")

    result = azure.json("verify", "--yes", status=1)

    (broken,) = [each for each in result["outcomes"] if each["verdict"] == "broken"]
    assert (broken["name"], broken["job"], result["left_running"]) == ("submit", None, [])
    assert "NotAllowedByPolicy" in broken["evidence"]
    refusal = reports(azure)[0]["replies"]["PUT /WORKSPACE/jobs/* 400"]
    assert refusal == {"$.error.code": "'NotAllowedByPolicy'", "$.error.message": "string"}


@pytest.mark.parametrize(
    ("status", "message", "broken", "remedy"),
    [
        ("Failed", "Failed to pull Docker image a due to: unauthorized", ["image"], "registry"),
        ("Failed", "The cluster has no capacity.", ["nodes"], "quota"),
        ("Canceled", "Somebody canceled it.", [], ""),
    ],
)
def test_a_first_job_that_never_runs(azure, status, message, broken, remedy):
    def end(job):
        azure.service.history.errors[job["name"]] = message
        job["properties"]["status"] = status

    azure.service.on_job = end

    result = azure.cli("verify", "--yes", status=1)

    assert re.findall(r"(?m)^broken +(\S+)", result.stdout) == broken
    assert message in result.stdout + result.stderr
    assert (remedy in result.stdout, len(azure.service.jobs)) == (True, 1)


@pytest.mark.parametrize(
    ("only", "broken", "stopped"),
    [
        ("logs", ["mounts"], None),
        ("resume", [], "A job ended as Failed before it had a log."),
        ("all-reduce", [], "A job ended as Failed before it had a log."),
    ],
)
def test_a_later_job_that_never_runs_breaks_nothing_that_it_was_to_show(
    azure, only, broken, stopped
):
    azure.service.on_job = lambda job: job["properties"].update(
        status="Completed" if len(azure.service.jobs) == 1 else "Failed"
    )

    result = azure.json("verify", "--yes", "--only", only, status=1)

    assert (broken_in(result), result["stopped"]) == (broken, stopped)


@pytest.mark.parametrize(
    ("status", "long_wait", "broken"),
    [("Queued", 0, ["nodes"]), ("Preparing", 0, ["image"]), ("Preparing", 3600, [])],
)
def test_a_job_that_still_waits_when_the_time_is_up(azure, monkeypatch, status, long_wait, broken):
    monkeypatch.setattr(starting, "SECONDS_OF_A_LONG_WAIT", long_wait)
    end_as(azure, status)

    result = azure.json("verify", "--yes", "--only", "sweep", "--timeout", "0.001", status=1)

    assert (broken_in(result), statuses(azure)) == (broken, ["Canceled"])
    assert result["stopped"] == "The time was up. Raise --timeout."


def test_a_cancellation_that_shows_only_later_is_waited_for(azure):
    stale = ["Queued", "Queued"]

    def lag(job):
        if job["properties"]["status"] == "Canceled" and stale:
            job["properties"]["status"] = stale.pop()

    end_as(azure, "Queued")
    azure.service.alter_replies("GET .*/jobs/", lag)

    result = azure.json("verify", "--yes", "--only", "nodes", "--timeout", "0.001", status=1)

    assert (result["left_running"], stale) == ([], [])


def test_a_report_that_cannot_be_written_is_no_refusal(azure):
    def complete(job):
        (azure.project.home / "verify").rmdir()
        job["properties"]["status"] = "Completed"

    azure.service.on_job = complete

    assert "couldn't be written" in azure.cli("verify", "-y", "--only", "nodes", status=1).stderr


def test_a_job_that_cannot_be_canceled_is_named(azure):
    end_as(azure, "Queued")
    azure.fail("POST .*/cancel", 403, times=99)

    said = azure.cli("verify", "--yes", "--only", "nodes", "--timeout", "0.001", status=3).stderr

    (name,) = azure.service.jobs
    assert f"may still be running, and costing money. Run: amlstack cancel {name} --stack-o" in said


def test_an_error_of_the_callers_own_still_cancels_and_reports(azure):
    def crash(outcome):
        if outcome.name == "submit":
            raise BrokenPipeError

    end_as(azure, "Queued")

    with pytest.raises(BrokenPipeError):
        amlstack.Client(stack_outputs="dev.json").verify(on_outcome=crash)

    assert statuses(azure) == ["Canceled"]
    assert [report["stopped"] for report in reports(azure)] == [
        "An interrupt or an error ended it."
    ]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_before_azure_has_even_replied_cancels_the_job(azure, number):
    created, signalled = threading.Event(), threading.Event()
    azure.service.on_job = lambda job: (created.set(), signalled.wait())

    with subprocess.Popen([*COMMAND, "--yes"], stdout=subprocess.DEVNULL) as command:
        assert created.wait(120)
        command.send_signal(number)
    signalled.set()

    assert (command.returncode, statuses(azure)) == (128 + number, ["Canceled"])
    assert reports(azure)[0]["assumptions"]["sweep"]["verdict"] == "not tried"


@pytest.mark.slow
def test_a_second_ctrl_c_does_not_stop_the_canceling(azure):
    answer, awaited = azure.service.answer, ["GET .*/jobs/", "POST .*/cancel$"]

    def interrupt_twice(request):
        if awaited and request.matches(awaited[0]):
            awaited.pop(0)
            command.send_signal(signal.SIGINT)
            raise ServiceError(503, "Busy")
        return answer(request)

    azure.service.answer = interrupt_twice
    command = subprocess.Popen([*COMMAND, "--yes"], stdout=subprocess.DEVNULL)

    assert (command.wait(), awaited, statuses(azure)) == (130, [], ["Canceled"])


def test_no_more_jobs_are_started_once_one_cannot_be_followed(azure):
    def complete_only_the_first(job):
        job["properties"]["status"] = "Completed" if len(azure.service.jobs) == 1 else "Queued"
        if len(azure.service.jobs) == 2:
            azure.fail(f"GET .*/jobs/{job['name']}$", 403)

    azure.service.on_job = complete_only_the_first

    result = azure.json("verify", "--yes", status=1)

    assert result["stopped"] == "A job couldn't be followed to its end."
    assert (broken_in(result), statuses(azure)) == ([], ["Completed", "Canceled"])
