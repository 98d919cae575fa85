"""amlstack as a user installs it, far from the checkout. Only uv reaches a package mirror."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.project import REPOSITORY

UV = Path(sys.executable).with_name("uv")


def uv(*args):
    # Without the socket guard and with lazy bytecode, as few of these files are ever imported.
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "UV_COMPILE_BYTECODE")}
    subprocess.run([UV, "--quiet", *map(str, args)], env=env, check=True)


class Installation:
    def __init__(self, folder, source):
        self.folder, self.python = folder, folder / "bin" / "python"
        uv("venv", "--seed", "--python", sys.executable, folder)
        uv("pip", "install", "--python", folder, "-c", REPOSITORY / "requirements.txt", source)

    def lend_training_stack(self):
        """The tested one, behind its own packages. Installing it again would take minutes."""
        (theirs,) = self.folder.glob("lib/*/site-packages")
        (ours,) = Path(sys.prefix).glob("lib/*/site-packages")
        (theirs / "training-stack.pth").write_text(f"{ours}\n")

    def variables(self):
        env = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        return env | {"PATH": f"{self.folder / 'bin'}{os.pathsep}{env['PATH']}"}

    def run(self, line, cwd=None):
        done = subprocess.run(
            ["bash", "-c", line], cwd=cwd, env=self.variables(), capture_output=True, text=True
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--out-dir", folder, REPOSITORY)  # by way of the source archive
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def installed(tmp_path_factory, wheel):
    installation = Installation(tmp_path_factory.mktemp("venv"), wheel)
    installation.lend_training_stack()
    return installation
