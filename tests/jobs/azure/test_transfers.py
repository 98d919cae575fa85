"""Transfers keep what was versioned, outlast passing failures, and stop when they are told to."""

import contextlib
import hashlib
import math
import os
import signal
from pathlib import Path

import pytest

import amlstack
from jobs.azure._service.blocks import PARALLEL_BLOCKS
from jobs.azure._service.workspace import OUR_FILES
from jobs.azure.backend import AzureBackend
from jobs.progress import Progress
from jobs.stacks.outputs import read_stack
from tests.images import write_images
from tests.jobs.azure.test_staging import PATH, UPLOADS, declare
from tests.links import repoint, write_folds, write_maze
from tests.project import eventually

BLOCK = 8 * 2**20
DOWNLOADS = "^GET /standin/.*/outputs/a"
WITH_INPUT = "command: ls\ninputs: {d: {path: data}}"


class Meddling(Progress):
    """Calls a function as the transfer with a certain label begins."""

    def __init__(self, label, meddle):
        self._label, self._meddle = label, meddle

    @contextlib.contextmanager
    def transfer(self, label, total_bytes):
        if label.startswith(self._label):
            self._meddle()
        yield lambda count: None


def client_that(label, meddle):
    return amlstack.Client(stack_outputs="dev.json", progress=Meddling(label, meddle))


def backend_of(azure):
    return AzureBackend(read_stack(None, Path("dev.json")), azure.project.home, Progress())


def uploaded_input(azure):
    return azure.storage.files(azure.submit()["properties"]["inputs"]["d"]["uri"])


def ended_job_with(azure, content):
    azure.project.job("command: ls")
    job = azure.submit()
    job["properties"]["status"] = "Completed"
    azure.storage.put(f"{job['properties']['outputs']['default']['uri']}/outputs/a", content)
    return job["name"]


def requests_after_ctrl_c(azure, command, pattern, after=1):
    """Interrupts a command once it has sent so many of these requests, and counts the rest."""
    process = azure.project.start(*command, "--stack-outputs", "dev.json")
    eventually(lambda: len(azure.requests(pattern)) >= after)
    process.send_signal(signal.SIGINT)
    before = len(azure.requests(pattern))
    _, stderr = process.communicate()
    assert (process.returncode, "Traceback" in stderr) == (130, False)
    return len(azure.requests(pattern)) - before


@pytest.mark.slow
def test_folders_that_links_reach_twice_go_up_and_secrets_are_named(azure):
    files = write_folds(azure.project)
    azure.project.write("data/settings.env", "x")
    azure.project.job(WITH_INPUT)
    declare(azure, "data")
    assert uploaded_input(azure) == files
    for command in (["data", "push"], ["data", "push"], ["submit", "job.yml", "--detach"]):
        assert azure.cli(*command).stderr.count("named like secrets: settings.env.") == 1
    assert azure.storage.files(PATH) == files
    repoint("data/train", "fold2")
    assert uploaded_input(azure) == files | {"train/a": b"fold2"}
    assert "was staged from other data" in azure.cli("data", "push", status=2).stderr
    write_maze("data/maze")
    assert "error: Links in" in azure.cli("data", "push", status=2).stderr


def test_secrets_are_also_named_in_data_that_is_too_large_to_check_first(azure, monkeypatch):
    monkeypatch.setattr("jobs.plan._files.data.MAX_VERSIONED_FILES", 2)
    for name in ("a", "b", "c", "d/run.p12"):
        azure.project.write(f"data/{name}")
    azure.project.job(WITH_INPUT)
    assert azure.cli("submit", "job.yml", "--detach").stderr.count("secrets: d/run.p12.") == 1


@pytest.mark.parametrize(
    ("before", "after"), [(3, 4), (3, 3), (3, 0), (BLOCK + 1, BLOCK + 2)], ids=str
)
def test_an_asset_that_changes_during_its_upload_is_refused(azure, before, after):
    file = azure.project.write("data/a", b"1" * before)
    declare(azure, "data")
    with pytest.raises(amlstack.RefusedError, match="data/a: error: It changed while"):
        client_that("Uploading", lambda: file.write_bytes(b"2" * after)).push_data()
    assert not azure.storage.has_any("azureml://datastores/datasets/paths/")
    assert azure.cli("data", "push").stdout == "things:1: uploaded\n"
    assert azure.storage.files(PATH) == {"a": b"2" * after}
    blob = azure.storage.client.get_blob_client("datasets", "things/1/a").get_blob_properties()
    assert blob.metadata == {"sha256": hashlib.sha256(b"2" * after).hexdigest()}


def test_images_that_change_while_they_are_packed_are_refused(azure):
    write_images(azure.project.folder / "data", 6)
    image = next(Path("data").rglob("*.*"))
    original = image.read_bytes()
    declare(azure, "data", "images")
    with pytest.raises(amlstack.RefusedError, match="changed while"):
        client_that("Packing", lambda: image.write_bytes(b"other")).push_data()
    image.write_bytes(original)
    azure.cli("data", "push")
    assert original in azure.storage.files(PATH)["train-00000.arrow"]


def test_an_input_that_changes_after_it_got_its_version_is_refused(azure):
    file = azure.project.write("data/a", "1")
    azure.project.job(WITH_INPUT)
    plan = azure.project.plan(stack_outputs="dev.json")
    file.write_text("22")
    with pytest.raises(amlstack.RefusedError, match="changed while"):
        backend_of(azure).submit(plan, detach=True)
    with pytest.raises(amlstack.RefusedError, match="changed while"):
        client_that("Uploading the input", lambda: file.write_text("333")).submit("job.yml")
    assert not azure.service.jobs
    assert not azure.storage.has_any(f"{OUR_FILES}/inputs")


def test_a_blob_that_is_shorter_than_its_checksum_says_is_not_taken_for_whole(azure):
    azure.project.write("data/a", "1234")
    azure.project.job(WITH_INPUT)
    declare(azure, "data")
    for uri in (PATH, f"{OUR_FILES}/inputs/{azure.project.plan().versions.data['d']}/"):
        blob = azure.storage.client.get_blob_client(*azure.storage.locate(f"{uri}a"))
        blob.upload_blob(b"12", metadata={"sha256": hashlib.sha256(b"1234").hexdigest()})
    assert uploaded_input(azure) == {"a": b"1234"}
    assert "staged incompletely" in azure.cli("data", "push", status=2).stderr


def test_a_dropped_request_for_an_upload_is_sent_again(azure):
    azure.project.write("src/train.py")
    azure.project.job("command: ls\ncode: src")
    azure.fail("startPendingUpload", "drop")
    azure.fail("startPendingUpload", "lose")
    azure.submit()
    assert len(azure.requests("startPendingUpload")) == 3


@pytest.mark.slow
def test_every_kind_of_request_to_storage_outlasts_throttling(azure):
    folder = backend_of(azure).workspace.folder(PATH)
    content = {"small": b"1", "large": os.urandom(BLOCK + 1)}
    files = {name: azure.project.write(name, data) for name, data in content.items()}

    def throttled(action, *args, after=0):
        azure.fail("/standin/", 429, times=2, after=after)
        result = action(*args)
        assert azure.server.faults[-1].times == 0
        return result

    for after in (0, 1, 3):  # the small file, a block, and the list of blocks
        throttled(folder.upload, files, "", Progress(), after=after)
    assert azure.storage.files(PATH) == content
    throttled(folder.write, "plan", b"23")
    assert throttled(folder.read, "plan", 1) == b"3"
    assert len(throttled(folder.list)) == 3
    throttled(folder.download, {"large": Path("copy")}, lambda count: None)
    assert Path("copy").read_bytes() == content["large"]


def test_ctrl_c_stops_a_large_upload_within_the_blocks_that_are_on_their_way(azure):
    os.truncate(azure.project.write("data/a"), 30 * BLOCK)
    declare(azure, "data")
    assert requests_after_ctrl_c(azure, ["data", "push"], UPLOADS) <= PARALLEL_BLOCKS + 2
    assert not azure.storage.has_any(PATH)


@pytest.mark.slow
def test_ctrl_c_stops_a_large_download_and_leaves_no_files(azure):
    name = ended_job_with(azure, bytes(20 * BLOCK))
    before = set(Path().iterdir())
    azure.fail(DOWNLOADS, 503, after=1)  # The other blocks mustn't go on while this one waits.
    assert requests_after_ctrl_c(azure, ["download", name], DOWNLOADS, 6) <= 2 * PARALLEL_BLOCKS
    assert set(Path().iterdir()) == before


@pytest.mark.slow
def test_ctrl_c_during_an_outage_does_not_wait_for_all_the_retries(azure):
    azure.project.write("data/a", "1")
    declare(azure, "data")
    name = ended_job_with(azure, b"1")
    for command, pattern in ((["data", "push"], UPLOADS), (["download", name], DOWNLOADS)):
        azure.fail(pattern, 503, math.inf)
        assert requests_after_ctrl_c(azure, command, pattern) <= 1


def test_a_name_that_storage_cannot_hold_is_refused_before_anything_is_sent(azure):
    for name in (b"data/a", b"data/caf\xe9.txt"):  # as from an old zip archive
        azure.project.write(os.fsdecode(name), "1")
    declare(azure, "data")
    azure.project.job(WITH_INPUT)
    azure.project.write("code.yml", "command: ls\ncode: data\nenvironment: {image: python}")
    for command in (["data", "push"], ["submit", "job.yml"], ["submit", "code.yml"]):
        assert "aren't UTF-8: caf\\udce9.txt." in azure.cli(*command, status=2).stderr
    assert not azure.requests("^PUT /standin/.*/a$")


def test_an_input_of_which_nothing_goes_up_is_warned_of(azure):
    azure.project.write("data/settings.env", "1")
    azure.project.job(WITH_INPUT)
    assert "has no files to upload" in azure.cli("submit", "job.yml", "--detach").stderr
