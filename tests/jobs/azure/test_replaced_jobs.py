"""What later commands know of a job that was retried, moved or resumed, on the stand-in."""

import pytest

import amlstack
from amlstack_runtime._monitor.gpus import LACKS_GPUS
from jobs.azure._submit.links import EARLIER_JOBS_PROPERTY, link_properties
from tests.jobs.azure.fates import MOVING, Script, alive
from tests.stand_in.history import default_output


@pytest.mark.slow
def test_both_ends_of_a_series_are_named_and_only_its_newest_job_is_resumed(azure):
    script = Script(azure)
    script.fates = ["Queued", script.fails(), script.fails()]
    script.submit(*MOVING, "--retries", 1, status=1)
    assert "has no log" not in script.result.stderr
    moved, evicted, last = azure.service.jobs

    shown = azure.cli("show", moved).stdout
    assert "It was canceled by --max-wait, as it had been queued on t4 for 0.01 s." in shown
    assert f"{evicted}, then {last}" in shown
    middle = azure.json("show", evicted)
    assert (middle["earlier_jobs"], middle["later_jobs"]) == ([moved], [last])
    shown = azure.cli("show", last).stdout
    assert f"{moved}, {evicted}" in shown
    assert "That is for this job alone." in shown
    assert f"{moved} has no log of rank 0" in azure.cli("logs", moved).stderr

    for name in (moved, evicted):
        said = azure.cli("rerun", name, "--resume", status=2).stderr
        assert f"Resume {last} instead" in said
        assert ("write over the same output folders" in said) == (name == evicted)
    assert f"have since been given to {last}" in azure.cli("download", evicted).stderr
    assert "since been given" not in azure.cli("download", last).stderr

    script.fates = ["Completed", "Completed"]
    assert "taken its place" not in azure.cli("rerun", evicted).stderr
    said = azure.cli("rerun", evicted, "--resume", "--force").stderr
    assert f"warning: {last} has taken its place." in said
    assert "since been given" in azure.cli("download", last, "--download-path", "again").stderr


def test_a_cancel_from_elsewhere_stops_the_replacement(azure):
    script = Script(azure)
    script.fates = [script.fails(), "Running"]

    def leave(text):
        if "from the outputs of" in text:
            raise KeyboardInterrupt

    client = amlstack.Client(stack_outputs="dev.json", progress=leave)
    first = client.submit("job.yml", retries=1)
    with pytest.raises(amlstack.RefusedError, match="has yet to submit"):
        client.delete(first)
    with pytest.raises(KeyboardInterrupt):
        client.wait(first)
    [second] = alive(azure)
    assert f"{second} is Running" in azure.cli("rerun", first.name, "--resume", status=2).stderr
    result = azure.cli("cancel", first.name)
    assert f"{second} has taken the place of {first.name}. Canceling that." in result.stderr
    assert "already ended" not in result.stderr
    assert result.stdout.startswith(f"{second}: Canceled")
    assert alive(azure) == []


def test_a_job_that_was_resumed_by_hand_is_not_retried_and_a_second_resume_warns(azure):
    script, said = Script(azure), []
    script.fates = [script.fails(), "Running", "Completed"]
    client = amlstack.Client(stack_outputs="dev.json", progress=said.append)
    first = client.submit("job.yml", retries=1)
    second = azure.json("rerun", first.name, "--resume", "--detach")["name"]
    assert client.wait(first).name == first.name
    assert f"{first.name} isn't submitted again, as {second} continues it." in said

    result = azure.cli("cancel", first.name)
    assert f"{second}, which resumed it, is Running, and isn't canceled." in result.stderr
    script.history.set_status(second, "Completed")
    result = azure.cli("rerun", first.name, "--resume")
    assert f"warning: {second} has resumed it already. A new job would write" in result.stderr
    assert "since been given" in azure.cli("download", second).stderr


def test_a_job_that_azure_refused_took_no_place(azure):
    script = Script(azure)
    script.fates = [script.fails()]
    azure.fail("PUT .*/jobs/.*", 400, after=1)
    name = script.submit("--retries", 1, status=1)["name"]
    assert azure.json("show", name)["later_jobs"] == []
    script.fates = ["Completed"]
    assert f"{name}: warning" not in azure.cli("rerun", name, "--resume").stderr


def test_a_node_without_its_gpus_is_named_as_the_cause(azure):
    script = Script(azure)
    script.fates = [script.fails("User process exited.", log=f"{LACKS_GPUS} 1 GPU(s), but")]
    script.submit("--retries", 1, status=1)
    assert "isn't retried, as node 0 lacks its GPUs. That node stays" in script.result.stderr


def test_no_rank_is_blamed_where_nothing_points_to_one(azure):
    def fail(name):
        for rank in range(2):
            log = f"{default_output(name)}/user_logs/std_log_process_{rank}.txt"
            azure.storage.put(log, b"working")
        script.history.errors[name] = "The service had a fault."
        script.history.set_status(name, "Failed")

    script = Script(azure, fail)
    azure.project.job("command: echo\ndistribution: {type: pytorch}")
    assert script.submit("--nodes", 2, status=1)["reason"] == "The service had a fault."


def test_the_last_names_are_kept_where_a_property_has_no_room_for_all():
    names = [letter * 255 for letter in "abcde"]
    assert link_properties(names, None)[EARLIER_JOBS_PROPERTY].split(",") == names[2:]
