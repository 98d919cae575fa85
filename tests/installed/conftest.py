"""amlstack as a user installs it, far from the checkout. Only installs reach a package mirror."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.project import REPOSITORY

UV = Path(sys.executable).with_name("uv")


def pytest_addoption(parser):
    parser.addoption(
        "--newest", action="store_true", help="install the newest versions, not the locked ones"
    )


def run_installer(*command):
    """Run an installer without the socket guard, and leave bytecode to the first import."""
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "UV_COMPILE_BYTECODE")}
    subprocess.run([*map(str, command)], env=env, check=True)


def uv(*args):
    run_installer(UV, "--quiet", *args)


class Installation:
    """A virtual environment, which either `install_` method makes."""

    def __init__(self, folder):
        self.folder, self.python = folder, folder / "bin" / "python"

    def install_with_uv(self, *sources, newest):
        # `--no-config` keeps out the constraints that pyproject.toml has for the lock.
        versions = (
            ["--upgrade", "--no-config"] if newest else ["-c", REPOSITORY / "requirements.txt"]
        )
        uv("venv", "--seed", "--python", sys.executable, self.folder)
        uv("pip", "install", "--python", self.folder, *versions, *sources)

    def install_with_pip(self, source):
        """Install as the README says, with the pip that comes with Python, however old that is."""
        run_installer(sys.executable, "-m", "venv", self.folder)
        run_installer(self.python, "-m", "pip", "install", "--quiet", "--no-compile", source)

    def lend_training_stack(self):
        """Put the tests' own packages behind these, as installing them would take minutes."""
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
def newest(request):
    return request.config.getoption("--newest")


@pytest.fixture(scope="session")
def installed(tmp_path_factory, wheel, newest):
    installation = Installation(tmp_path_factory.mktemp("venv"))
    if newest:
        of_the_example = ("--requirements", REPOSITORY / "examples/kedro/pyproject.toml")
        installation.install_with_uv(f"{wheel}[kedro,onnx,train]", *of_the_example, newest=True)
    else:
        installation.install_with_uv(wheel, newest=False)
        installation.lend_training_stack()
    return installation
