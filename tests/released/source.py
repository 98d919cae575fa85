"""Take the release's source from git's history, for the tests and the benchmarks."""

import io
import subprocess
import tarfile
from pathlib import Path

RELEASE = "5dd674a"  # docs/compatibility.md names it too


def extract_release(folder):
    """Write the release's files into a folder. Raise CalledProcessError if git lacks the commit."""
    command = ["git", "-C", Path(__file__).parents[2], "archive", RELEASE]
    archive = subprocess.run(command, check=True, capture_output=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
