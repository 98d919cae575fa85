"""Assets that the release staged: whole ones stay valid, and `data push` notices the others."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.jobs.azure.test_staging import declare
from tests.links import write_folds

pytestmark = pytest.mark.slow

# The argument is a statement, which runs after the files were measured and before they are read.
PUSH = """
import contextlib, sys
from pathlib import Path
import jobs.azure.staging
from jobs.azure.backend import AzureBackend
from jobs.progress import Progress
from jobs.stacks.outputs import read_stack

class Meddling(Progress):
    @contextlib.contextmanager
    def transfer(self, label, total_bytes):
        exec(sys.argv[1])
        yield lambda count: None

assert jobs.azure.staging.__file__.endswith("azure/staging.py")
backend = AzureBackend(read_stack(None, Path("dev.json")), Path(".amlstack").resolve(), Meddling())
backend.stage(backend.assets.named("things"))
"""


@pytest.fixture
def push_as_released(azure, as_released_on_azure):
    def push(meddling="", check=True):
        env = os.environ | as_released_on_azure
        return subprocess.run([sys.executable, "-c", PUSH, meddling], env=env, check=check)

    declare(azure, "data")
    return push


def test_a_whole_asset_stays_valid_and_is_left_as_it_is(azure, push_as_released):
    for name in ("a.csv", "kaggle.json", ".env-prod", ".aws/credentials", "settings.env", "b/c"):
        azure.project.write(f"data/{name}", name)
    azure.project.write("elsewhere/d")
    for link, target in {"linked": "../elsewhere", "b/loop": "..", "e": "a.csv"}.items():
        Path("data", link).symlink_to(target)
    push_as_released()
    azure.server.requests.clear()
    assert azure.cli("data", "push").stdout == "things:1: already there\n"
    assert not azure.requests("^PUT")


def test_an_asset_with_a_link_to_the_folder_above_it_stays_valid(azure, push_as_released):
    azure.project.write("sets/data/a")
    azure.project.write("sets/sibling")
    Path("sets/data/up").symlink_to("..")
    declare(azure, "sets/data")
    push_as_released()
    assert azure.cli("data", "push").stdout == "things:1: already there\n"


def test_a_missing_folder_is_noticed(azure, push_as_released):
    write_folds(azure.project)
    push_as_released()
    said = azure.cli("data", "push", status=2).stderr
    assert "staged incompletely: it lacks fold2/a, train/a" in said
    assert "Declare the source as a new version" in said


def test_a_file_that_was_cut_short_is_noticed_even_without_the_source(azure, push_as_released):
    azure.project.write("data/a", "12")
    push_as_released("Path('data/a').write_text('1234')")
    for _ in range(2):
        said = azure.cli("data", "push", status=2).stderr
        assert "staged incompletely: a changed during the upload" in said
        assert "Declare the source as a new version" in said
        shutil.rmtree("data", ignore_errors=True)


def test_a_file_that_appeared_during_the_upload_is_noticed(azure, push_as_released):
    azure.project.write("data/a")
    push_as_released("Path('data/b').touch()")
    assert "staged incompletely: b changed" in azure.cli("data", "push", status=2).stderr


def test_a_large_upload_that_the_release_left_unfinished_is_finished(azure, push_as_released):
    os.truncate(azure.project.write("data/a"), 9 * 2**20)
    azure.fail("^PUT /standin/datasets/", 400, after=2)  # the list of its two blocks
    assert push_as_released(check=False).returncode
    assert azure.cli("data", "push").stdout == "things:1: uploaded\n"
