import io
import subprocess
import tarfile

import pytest

from tests.project import REPOSITORY

RELEASE = "5dd674a"  # docs/compatibility.md names it too


@pytest.fixture(scope="session")
def release(tmp_path_factory, git):
    """A folder with the source of the release whose names and formats we keep."""
    try:
        archive = git("-C", REPOSITORY, "archive", RELEASE)
    except subprocess.CalledProcessError:
        pytest.skip(f"This checkout's history lacks the release {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder
