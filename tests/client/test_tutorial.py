"""Follow docs/tutorial.md as a reader would, with the stand-in as the team's workspace."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.project import REPOSITORY
from tests.stand_in.cluster import Cluster


class Reader:
    """Saves the page's script, makes its edits, and runs its commands in a shell."""

    def __init__(self, home):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.variables = os.environ | {"HOME": str(home), "PATH": path}
        self.script, self.job, self.outputs = Path("train.py"), "", []

    def edit(self, diff):
        lines = diff.splitlines()
        old, new = (
            "".join(f"{line[1:]}\n" for line in lines if not line.startswith(left_out))
            for left_out in "+-"
        )
        assert self.script.read_text().count(old) == 1, old
        self.script.write_text(self.script.read_text().replace(old, new))

    def type_in(self, console):
        """Run each command, and check that the lines which the page shows are in its output."""
        for entry in console.replace("\\\n", "").removeprefix("$ ").split("\n$ "):
            command, *shown = entry.splitlines()
            output = self._run(command.replace("NAME", self.job))
            output = output.replace(self.variables["HOME"], "/home/me")
            for line in shown:
                pattern = re.escape(line).replace(re.escape("..."), ".*")
                assert re.search(f"(?m)^{pattern}$", output), f"{line}\n{output}"

    def _run(self, command):
        exported = re.fullmatch(r"export (\w+)=(.*)", command)
        if exported:
            self.variables[exported[1]] = exported[2]
        done = subprocess.run(
            ["bash", "-c", f"{command} 2>&1"], env=self.variables, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}"
        if command.startswith("amlstack submit"):
            self.job = re.search(r"(?m)^(\S+): Completed", done.stdout)[1]
            self.outputs.append(done.stdout)
        return done.stdout


@pytest.mark.slow
def test_the_tutorial_takes_a_script_from_a_mistake_to_azure(
    local, azure, python_310, empty_mlflow_database, tmp_path
):
    azure.provision_existing()
    azure.service.vaults.add("ml-secrets")
    database = shutil.copy(empty_mlflow_database, tmp_path)
    cluster = Cluster(azure.service, tmp_path / "nodes", python_310.parent, database)
    reader = Reader(tmp_path / "home")
    follow = {"python": reader.script.write_text, "diff": reader.edit, "console": reader.type_in}
    try:
        page = (REPOSITORY / "docs/tutorial.md").read_text()
        for kind, text in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page):
            follow[kind](text)
    finally:
        cluster.stop()

    _, *after_the_fixes = reader.outputs
    assert [output for output in after_the_fixes if "warning" in output] == []
    first, second = re.findall(r"Starting at epoch (\d+)", reader.outputs[-2])
    assert int(first) == 0 < int(second)
    assert Path(reader.job, "outputs/model.pt").is_file()
