"""A user's own `jobs`, `infra` or `training` comes before ours on Python's path."""

import shutil
import subprocess
import sys

import pytest

from tests.images import write_images
from tests.project import REPOSITORY


def python(*args):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True)


@pytest.mark.parametrize("file", ["jobs/__init__.py", "jobs.py", "infra/__init__.py"])
def test_the_client_names_what_hides_a_package_that_it_needs(project, file):
    project.write(file, "raise SystemExit('the wrong one')")
    said = python("-c", "from amlstack import Client").stderr
    hiding, name = project.folder / file.partition("/")[0], file.partition("/")[0].partition(".")[0]
    assert said.splitlines()[-1].startswith(
        f"ImportError: {hiding} hides amlstack's `{name}` package. Rename yours"
    )
    assert said.count("Traceback") == 1


def test_a_program_that_imports_jobs_is_told_of_its_own_infra(project):
    project.write("infra/__init__.py")
    assert "hides amlstack's `infra` package" in python("-c", "import jobs.spec.load").stderr


def test_a_folder_of_job_files_hides_nothing(project):
    project.write("jobs/train.yml", "command: ls\nenvironment: {image: python}")
    code = "import amlstack; print(amlstack.Client().check('jobs/train.yml').ok)"
    assert python("-c", code).stdout == "True\n"


def test_a_notebook_keeps_its_own_training_package_until_it_packs_data(project):
    project.write("training/__init__.py", "WHOSE = 'mine'")
    write_images(project.folder / "photos", 6)
    done = python(
        "-c",
        "import amlstack, training\n"
        "client = amlstack.Client()\n"
        "print(training.WHOSE, client.plan('quickstart').stack)\n"
        "client.pack_data('photos', 'packed')",
    )
    assert done.stdout == "mine local\n"
    assert f"RefusedError: error: {project.folder / 'training'} hides amlstack's" in done.stderr


def test_python_m_jobs_works_beside_a_user_s_infra_and_training(project):
    for name in ("infra", "training"):
        project.write(f"{name}/__init__.py", "raise SystemExit('the wrong one')")
    write_images(project.folder / "photos", 6)
    assert project.json("submit", "--dry-run")["stack"] == "local"
    assert project.json("data", "pack", "photos", "packed")["images"] == 6


def test_the_pulumi_program_names_a_project_s_own_infra(project):
    project.write("infra/__init__.py")
    shutil.copy(REPOSITORY / "__main__.py", project.folder)
    said = python("__main__.py").stderr
    assert f"{project.folder / 'infra'} hides amlstack's `infra` package." in said
    assert "No module named" not in said
