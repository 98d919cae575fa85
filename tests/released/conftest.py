import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.released.source import RELEASE, extract_release


@pytest.fixture(scope="session")
def release(tmp_path_factory, git):
    """A folder with the source of the release whose names and formats we keep."""
    folder = tmp_path_factory.mktemp("release")
    try:
        extract_release(folder)
    except subprocess.CalledProcessError:
        pytest.skip(f"This checkout's history lacks the release {RELEASE}")
    return folder


@pytest.fixture
def as_released(release):
    """The variables with which `python -m jobs` is the release's."""
    return {"PYTHONPATH": f"{release}{os.pathsep}{os.environ['PYTHONPATH']}"}


@pytest.fixture
def as_released_on_azure(as_released, azure, tmp_path):
    """The same, with the stand-in's cloud less the key that the release doesn't know."""
    cloud = json.loads(Path(os.environ["AMLSTACK_CLOUD"]).read_text())
    del cloud["vault_endpoint"]
    (tmp_path / "cloud.json").write_text(json.dumps(cloud))
    return as_released | {"AMLSTACK_CLOUD": str(tmp_path / "cloud.json")}
