"""Build images on a Debian base, so that none is pulled, and keep them in a store of their own."""

import os
import re
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

from tests.project import REPOSITORY

CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


class Base:
    """A Debian file system that stands in for PyTorch's base image."""

    def __init__(self, root):
        self.root = root
        self.packages = next(root.glob("usr/local/lib/python3.*/dist-packages"))

    def commit(self, name):
        """Make an image of this name from the file system as it is now."""
        container = subprocess.check_output(["buildah", "from", "scratch"], text=True).strip()
        for command in (
            ["add", "--quiet", container, self.root, "/"],
            [
                "config",
                f"--env=PIP_CERT={CERTIFICATES}",
                "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin",
                container,
            ],
            ["commit", "--quiet", "--rm", "--disable-compression", container, name],
        ):
            subprocess.run(["buildah", *command], check=True, stdout=subprocess.DEVNULL)

    @staticmethod
    def context(target, **arguments):
        """Copy docker/ to `target`, with other defaults for its build arguments."""
        shutil.copytree(REPOSITORY / "docker", target, ignore=shutil.ignore_patterns("__pycache__"))
        text = (target / "Dockerfile").read_text()
        for name, value in arguments.items():
            text, count = re.subn(rf"(?m)^ARG {name}=.*", f"ARG {name}={value}", text)
            assert count == 1
        (target / "Dockerfile").write_text(text)
        return target


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    missing = [
        tool for tool in ("buildah", "debootstrap", "podman", "runc") if not shutil.which(tool)
    ]
    if missing or os.geteuid() != 0:
        pytest.skip(f"this needs root and {', '.join(missing) or 'container tools'}")
    folder = tmp_path_factory.mktemp("containers")
    store = f'driver = "overlay"\ngraphroot = "{folder}/store"\nrunroot = "{folder}/run"'
    (folder / "storage.conf").write_text(f"[storage]\n{store}\n")
    # Podman's own defaults ask for more than a CI machine may have.
    limits = 'default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]'
    (folder / "containers.conf").write_text(
        f'[containers]\n{limits}\n[engine]\nruntime = "runc"\ntmp_dir = "{folder}/tmp"\n'
    )
    packages = "--include=ca-certificates,python-is-python3,python3-pip"
    command = ["debootstrap", "--variant=minbase", packages, "bookworm", folder / "root"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    # Use the host's certificates, in case its package mirror has one of its own.
    shutil.copy(
        ssl.get_default_verify_paths().cafile or CERTIFICATES, f"{folder}/root{CERTIFICATES}"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONTAINERS_STORAGE_CONF", str(folder / "storage.conf"))
        patch.setenv("CONTAINERS_CONF", str(folder / "containers.conf"))
        patch.setenv("BUILDAH_ISOLATION", "chroot")
        yield Base(folder / "root")
        subprocess.run(["podman", "rmi", "--all", "--force"], capture_output=True)
    shutil.rmtree(Path(folder, "root"))
