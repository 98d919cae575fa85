"""What the ranks of a node share: an unpacked archive, and the cache of pixels."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.images import write_images
from tests.project import REPOSITORY

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nodes")
    write_images(folder / "data", 24)
    shutil.make_archive(folder / "data", "zip", root_dir=folder / "data")
    (folder / "broken.zip").write_bytes((folder / "data.zip").read_bytes()[:5000])
    (folder / "work").mkdir()
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.training.node_sharing"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(REPOSITORY), "GLOO_SOCKET_IFNAME": "lo"},
        timeout=300,
    )
    return json.loads(output.splitlines()[-1])


def details(events, kind):
    return sorted(detail for event, detail in events if event == kind)


def test_each_node_unpacks_once_and_decodes_each_image_once(results):
    run = results["share"]
    assert run["statuses"] == [0] * 4
    assert details(run["events"], "unpack") == [0, 1]
    in_epochs = run["events"][run["events"].index(["measured", None]) :]
    assert details(in_epochs, "decode") == [0] * 18 + [1] * 18


def test_the_files_last_until_the_last_rank_ends_and_the_cache_has_no_name(results):
    run = results["share"]
    assert details(run["events"], "named") == [[]]
    assert (details(run["events"], "read at the end"), run["left"]) == ([3], [])
    assert not Path(results["alone"]).parent.exists()


def test_every_rank_reports_a_broken_archive(results):
    run = results["fail"]
    assert (details(run["events"], "refused"), run["left"]) == (
        ["This isn't a complete tar"] * 4,
        [],
    )


def test_a_rank_that_dies_while_it_unpacks_is_replaced(results):
    run = results["die"]
    assert run["statuses"] == [-signal.SIGKILL, 0, 0, 0]
    assert (details(run["events"], "found"), run["left"]) == ([["blue", "green", "red"]] * 3, [])
