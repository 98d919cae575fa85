"""The real Dockerfile, with a stand-in torch and one small requirement, so that it is quick."""

import json
import re
import subprocess
import urllib.request

import pytest

from tests.project import PYTORCH, eventually, read

IMAGE = "environment={build: {path: image}}"
pytestmark = pytest.mark.timeout(1800)  # The first test also waits for debootstrap.


@pytest.fixture(scope="module")
def small_base(base):
    (base.packages / "torch.py").write_text("class version:\n    cuda = '12.6'\n")
    base.commit("localhost/small-base")
    return base


@pytest.fixture
def context(project, small_base):
    folder = small_base.context(
        project.folder / "image", BASE_IMAGE="localhost/small-base", IMPORTS="filelock"
    )
    lock = folder / "requirements.txt"
    lock.write_text(re.search(r"(?m)^filelock==.*", lock.read_text())[0])
    return folder


def test_buildah_builds_pushes_and_pins_the_image(azure, endpoints, registry, context, monkeypatch):
    monkeypatch.setenv("AMLSTACK_CONTAINER_TOOL", "buildah")
    monkeypatch.setenv("SSL_CERT_FILE", str(endpoints.authority))
    result = azure.cli("image", "build", "--json", "--set", IMAGE)
    image = json.loads(result.stdout)["image"]
    assert image.startswith(f"{azure.server.address}/amlstack@sha256:")
    assert "a-refresh-token" not in result.stderr
    accept = {"Accept": "application/vnd.docker.distribution.manifest.v2+json"}
    manifest = urllib.request.Request(
        f"{registry}/v2/amlstack/manifests/{image.partition('@')[2]}", headers=accept
    )
    assert len(json.load(urllib.request.urlopen(manifest))["layers"]) > 2

    azure.server.requests.clear()
    assert azure.json("image", "build", "--set", IMAGE)["image"] == image
    azure.project.job("command: ls")
    environment = azure.submit("--set", IMAGE)["properties"]["environmentId"]
    assert azure.service.asset(environment)["image"] == image
    assert azure.requests("/v2/|/contexts/") == []


def test_the_last_step_fails_a_base_with_another_cuda(project, context):
    dockerfile = context / "Dockerfile"
    dockerfile.write_text(
        dockerfile.read_text().replace("EXPECTED_CUDA=12.6", "EXPECTED_CUDA=12.8")
    )
    said = project.cli(
        "image", "build", "--set", IMAGE, status=2, env={"AMLSTACK_CONTAINER_TOOL": "buildah"}
    )
    assert "torch is built for CUDA 12.6, not 12.8" in said.stderr


def test_the_check_runs_again_after_a_layer(project, context):
    with (context / "Dockerfile").open("a") as dockerfile:
        dockerfile.write("RUN python -m pip uninstall --yes filelock\n")
    project.write("more.txt", "six")
    flags = ("--set", IMAGE, "--requirements", "more.txt")
    said = project.cli(
        "image", "build", *flags, status=2, env={"AMLSTACK_CONTAINER_TOOL": "podman"}
    )
    assert "filelock can't be imported. If your requirements changed" in said.stderr


def test_a_job_is_rehearsed_in_its_image_with_requirements_on_top(local, context):
    local.write("more.txt", "six==1.16.0")
    local.write('my "data", here/a.txt', "1")
    local.job(
        """
        command: >-
          python -c "import six, torch; print(six.__version__, torch.version.cuda)";
          echo $RANK/$WORLD_SIZE "${{inputs.text}}" ${ON_THE_HOST-unset} $MLFLOW_DISABLE_TELEMETRY;
          echo $KEY ${#KEY};
          mpirun -n 1 cat ${{inputs.data}}/a.txt > outputs/$RANK; ! touch ${{inputs.data}}/b 2>&-
        inputs:
          text: $(touch ran)
          data:
            path: my "data", here
        """,
        PYTORCH,
    )
    flags = ("--nodes", 2, "--env", "container", "--requirements", "more.txt", "--set", IMAGE)
    run = local.submit(*flags, "--secret", "KEY", env={"ON_THE_HOST": "1", "KEY": "hunter2"})
    printed = read(run, "user_logs/std_log_process_1.txt")
    assert printed == "1.16.0 12.6\n1/2 $(touch ran) unset true\n*** 7\n"
    assert read(run, "outputs/0") == read(run, "outputs/1") == "1"

    stubborn = local.submit(*flags, "command=trap '' TERM; echo up; sleep 600", "--detach")
    eventually(lambda: "up" in local.cli("logs", stubborn["name"]).stdout)
    assert local.json("cancel", stubborn["name"])["status"] == "Canceled"
    assert subprocess.check_output(["podman", "ps", "--all", "--quiet"]) == b""
