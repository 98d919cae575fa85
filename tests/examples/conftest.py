"""For `make test-examples`: real conda environments, kept in the user's cache between runs."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from jobs.local._environments.conda import build_once
from jobs.progress import Progress

# Our guard sees only Python's sockets, and TensorFlow's server listens on every interface. In a
# network namespace of its own, a job has no interface but loopback.
ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && "$@"', "sh"]


@pytest.fixture
def rehearse(local):
    """Return a function that builds a conda environment, and runs a job in it with no network."""
    if not shutil.which("unshare") or subprocess.call([*ISOLATED, "true"]):
        pytest.skip("unshare and ip can't make a network namespace here")

    def rehearse(conda_file, *arguments, status=0):
        build_once(str(conda_file), Progress())
        submit = [sys.executable, "-m", "jobs.submit", *arguments, "--env", "conda", "--json"]
        result = subprocess.run(
            [*ISOLATED, *map(str, submit)],
            env=os.environ | {"NO_GCE_CHECK": "true"},
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return json.loads(result.stdout)

    return rehearse


@pytest.fixture
def assert_trained_together():
    """Return a check that two workers trained one model, each on its half of the images.

    No example seeds its weights, so independent copies would end with different ones.
    """

    def check(run, images):
        files = sorted(Path(run["dir"], "outputs").glob("worker*.json"))
        first, second = workers = [json.loads(file.read_text()) for file in files]
        assert first["world_size"] == second["world_size"] == 2
        assert not set(first["samples"]) & set(second["samples"])
        assert len(set(first["samples"])) == len(set(second["samples"])) == images // 2
        assert first["weights"] == second["weights"]
        for losses in (worker["losses"] for worker in workers):
            third = len(losses) // 3
            assert statistics.mean(losses[-third:]) < 0.8 * statistics.mean(losses[:third])

    return check
