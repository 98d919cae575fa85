"""The SDK names its cloud in an environment variable, which must never reach the process's own."""

import os

import pytest

import amlstack
from jobs.azure._service import sdk

VARIABLE = "AZUREML_CURRENT_CLOUD"


@pytest.mark.parametrize("users_own", [None, "AzureChinaCloud"])
def test_a_thread_that_reads_the_environment_during_a_submission_sees_no_change(
    azure, monkeypatch, users_own
):
    """A request in another thread goes through `os.environ` like this, to look for a proxy."""
    monkeypatch.delenv(VARIABLE, raising=False)
    if users_own:
        monkeypatch.setenv(VARIABLE, users_own)
    readings, on_request = [], sdk.CreationTries.on_request

    def start_reading(tries, exchange):
        rest = iter(os.environ.items())
        readings.append(([next(rest)], rest, os.environ.get(VARIABLE)))
        on_request(tries, exchange)

    monkeypatch.setattr(sdk.CreationTries, "on_request", start_reading)
    azure.project.job("command: ls")
    run = amlstack.Client(stack_outputs="dev.json").submit("job.yml")

    assert run.name in azure.service.jobs
    assert readings
    for first, rest, meanwhile in readings:
        assert dict([*first, *rest]).get(VARIABLE) == meanwhile == users_own
