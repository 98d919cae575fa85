"""Against Microsoft's own SDK and job files."""

import json
import shutil
import subprocess
import sys

import pytest
from azure.ai.ml import load_job
from ruamel.yaml import YAML

from jobs.cli.main import main
from jobs.spec.known_keys import TABLE_FILE
from tests.microsoft_examples import example_jobs
from tests.project import REPOSITORY


def load_printed_plan(project, capfd, *args):
    capfd.readouterr()
    assert main(["submit", *args, "--dry-run"]) == 0
    return load_job(project.write("somewhere else/plan.yml", capfd.readouterr().out.encode()))


@pytest.mark.slow
def test_the_table_of_keys_is_that_of_the_installed_sdk():
    # Loading a sweep step changes the SDK's own schemas, so this needs a process of its own.
    code = "import json, tools.generate_known_keys as tool; print(json.dumps(tool.table()))"
    table = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=REPOSITORY))
    assert json.loads(TABLE_FILE.read_text()) == table, "run python -m tools.generate_known_keys"


def test_microsofts_command_jobs_pass_and_their_plans_load(project, conformance_dir, capfd):
    files = example_jobs(project, conformance_dir, "command")
    assert main(["check", *map(str, files)]) == 0
    for file in files:
        written = YAML(typ="safe").load(file)
        ours, theirs = load_printed_plan(project, capfd, str(file)), load_job(file)
        ours, theirs = ours._to_job()._to_dict(), theirs._to_job()._to_dict()
        for key in written.keys() - {"$schema", "code", "environment", "inputs"}:
            assert ours[key] == theirs[key], (file, key)
        assert ours.get("inputs", {}).keys() == theirs.get("inputs", {}).keys()


def test_all_of_microsofts_jobs_pass(project, conformance_dir):
    assert main(["check", *map(str, example_jobs(project, conformance_dir))]) == 0


def test_the_sdk_reads_values_from_the_plan_as_they_were_typed(project, capfd):
    values = [
        "010",
        "1.10",
        "12:30",
        "no",
        "1e-3",
        "On",
        "a: b",
        "a #b",
        "é\n\x1b",
        "=",
        "x\u2028y",
    ]
    project.job("command: ls\nenvironment_variables: {DEBUG: true}\ntags: {no: 1.10}")
    pairs = [f"inputs.v{index}={value}" for index, value in enumerate(values)]
    job = load_printed_plan(project, capfd, "job.yml", "--set", *pairs)
    sent = job._to_job()._to_rest_object().properties
    assert [sent["inputs"][f"v{index}"]["value"] for index in range(len(values))] == values
    assert (job.environment_variables, job.tags) == ({"DEBUG": "true"}, {"no": "1.10"})


def test_the_built_in_plans_load_from_any_folder(project, capfd):
    for name in ("quickstart", "imagenette", "allreduce"):
        job = load_printed_plan(project, capfd, name)
        assert job.resources.instance_count == 2
        assert job.environment.build.path.startswith(str(project.home))
        shutil.rmtree(project.home)
