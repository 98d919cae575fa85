"""Retries as they are rehearsed on this machine, and what is refused on either back end."""

import pytest

import amlstack
from jobs.cli.main import main
from tests.project import read

# The first start saves a file and waits for its eviction, and a resumed one saves another.
WORK = "cd ${{outputs.saved}}; test -e one || { touch one; sleep 600; }; touch two; echo resumed"
STEP = f"command: '{WORK}', outputs: {{saved: }}, environment: {{image: python}}"


@pytest.mark.slow
def test_a_rehearsed_eviction_ends_the_job_and_a_new_one_resumes_it(project):
    project.write("job.yml", f"{{name: mine, {STEP}}}")
    flags = ("--preempt-on", "saved/*", "--retries", 2, "--compute", "a,b", "--max-wait", 1)
    run = project.submit(*flags, "--strict")
    assert (run["status"], run["attempts"], run["earlier_jobs"]) == ("Completed", 1, ["mine"])
    assert read(run, "user_logs/std_log.txt") == "resumed\n"
    first = amlstack.Client().get("mine")
    assert (first.status, first.attempts) == ("Failed", 1)
    assert "evicted" in first.reason
    assert project.left_running() == []

    other = amlstack.Client()
    assert (first.later_jobs, other.get(run["name"]).earlier_jobs) == ([run["name"]], ["mine"])
    with pytest.raises(amlstack.RefusedError, match=f"{run['name']} has taken its place"):
        other.rerun("mine", resume=True)
    assert other.cancel("mine").name == run["name"]
    assert not list(other.download("mine", "fetched").glob(".later"))
    other.delete(run["name"])
    assert other.get("mine").later_jobs == []


@pytest.mark.slow
def test_a_job_is_kept_until_it_is_replaced_and_a_stop_for_idling_is_named(project):
    project.write("job.yml", f"{{{STEP.replace('touch two', 'sleep 600')}}}")
    said = []
    client = amlstack.Client(progress=said.append)
    first = client.submit("job.yml", preempt_on="saved/*", retries=2, max_idle=3)
    assert amlstack.Client().wait(first).status == "Failed"
    with pytest.raises(amlstack.RefusedError, match="has yet to submit the job that takes its"):
        client.delete(first)
    last = client.wait(first)
    assert f"{last.name} isn't retried, as --max-idle stopped it" in " ".join(said)
    assert client.delete(first, last).done


@pytest.mark.slow
def test_a_pipeline_is_resumed_and_then_an_error_of_its_own_is_not_retried(project):
    after = "command: 'exit 3', environment: {image: python}"
    after += ", inputs: {x: '${{parent.jobs.a.outputs.saved}}'}"
    project.write("job.yml", f"jobs: {{a: {{{STEP}}}, b: {{{after}}}}}")
    client = amlstack.Client()
    first = client.submit("job.yml", preempt_on="saved/*", retries=3)
    run = client.wait(first)
    assert [step.status for step in run.steps.values()] == ["Completed", "Failed"]
    assert run.earlier_jobs == [first.name]
    assert client.wait(first).name == run.name
    assert len(client.list()) == 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("submit --retries 1 --detach", "--detach: error: It doesn't go with --retries, as this"),
        ("rerun x --retries 1 --detach", "has to keep running"),
        ("submit --compute a,b --max-wait 5 --detach", "It doesn't go with --max-wait"),
        ("submit --retries -1", "--retries: error: It is -1. Give 0 or more."),
        ("submit --compute a,a --max-wait 5", "List two or more"),
        ("submit --compute a,", "--compute: error: A name in it is empty."),
        ("submit pipeline --compute a,b --max-wait 5", "A pipeline's steps queue one by one"),
        ("submit a.py --sweep x=1,2 --minimize y --retries 1", "A sweep can't be retried"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(project, capfd, flags, words):
    project.write("a.py")
    assert main(flags.split()) == 2
    assert words in capfd.readouterr().err
    assert not (project.home / "jobs").exists()


def test_check_takes_a_list_of_clusters(project):
    project.job("command: echo")
    assert project.findings(compute="t4,nv24") == project.findings(compute=["t4", "nv24"]) == []
