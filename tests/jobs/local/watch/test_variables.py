"""The variables that a job has only because the user's shell had them."""

import pytest

from jobs.backend import Status


@pytest.fixture(autouse=True)
def shell(monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "hunter2-hunter2")
    monkeypatch.setenv("TEAM", "vision")


def test_each_way_of_reading_a_variable_is_noticed_once_without_its_value(rehearse, monkeypatch):
    for name in "ABCDE":
        monkeypatch.setenv(name, "hunter2")
    script = """
        import os
        os.environ["HUB_TOKEN"], os.environ["HUB_TOKEN"]
        os.getenv("A", "default")
        "B" in os.environ
        os.path.expandvars("$C/data")
        os.environ.setdefault("D", "x")
        [os.environ.get(name) for name in ("E", "UNSET")]
    """

    warnings = rehearse(script, nodes=2).warnings

    assert [warning.partition(",")[0] for warning in warnings] == [
        f"train.py:{line}: The job reads the variable {name}"
        for line, name in enumerate(["HUB_TOKEN", *"ABCDE"], start=2)
    ]
    assert "hunter2" not in str(warnings)


def test_passing_on_or_listing_all_variables_reads_none(rehearse):
    script = """
        import os, subprocess
        subprocess.run(["true"], env={**os.environ, "A": "1"})
        dict(os.environ), os.environ.copy(), os.environ | {}, repr(os.environ)
        next(value for name, value in os.environ.items() if name == "PATH")
        for name in sorted(os.environ):
            os.environ[name]
        os.environ["HOME"], os.environ["PATH"], os.environ.get("UNSET")
    """

    assert rehearse(script).warnings == []


def test_a_variable_that_the_job_sets_itself_is_not_the_shells(rehearse, monkeypatch):
    monkeypatch.setenv("MODE", "fast")
    monkeypatch.setenv("SEED", "1")
    script = """
        import os
        os.environ["HUB_TOKEN"] = "hunter2-hunter2"
        os.environ["HUB_TOKEN"], os.environ["TEAM"], os.environ["MODE"], os.environ["SEED"]
    """
    command = "export SEED=1; TEAM=speech python train.py"

    assert rehearse(script, command, "environment_variables: {MODE: fast}\n").warnings == []


def test_a_variable_that_the_conda_file_sets_is_not_the_shells(rehearse, project, monkeypatch):
    project.write("conda.yml", "dependencies: [python=3.11]\nvariables: {TEAM: speech}\n")
    environment = "environment: {image: python, conda_file: conda.yml}\n"
    monkeypatch.setattr("tests.project.ENVIRONMENT", environment)

    (warning,) = rehearse(command="echo $TEAM $HUB_TOKEN").warnings

    assert warning.startswith("The job reads the variable HUB_TOKEN,")


def test_the_command_and_its_inline_python_are_the_users_code(rehearse):
    command = "python -c \"import os; os.environ['HUB_TOKEN']\" --team $TEAM"

    assert [warning.partition(",")[0] for warning in rehearse(command=command).warnings] == [
        "The job reads the variable HUB_TOKEN",
        "The job reads the variable TEAM",
    ]


def test_a_traceback_has_no_frame_of_the_watcher(rehearse):
    log = rehearse("import os\nos.environ['UNSET']", status=Status.FAILED).log

    assert "KeyError: 'UNSET'" in log
    assert "watcher" not in log


def test_a_variable_may_be_removed_and_all_may_be_sent_to_a_worker(rehearse, monkeypatch):
    monkeypatch.setenv("TERM_PROGRAM", "vscode")
    script = """
        import os, pickle, cloudpickle
        os.environ.pop("TEAM", None), os.environ["TERM_PROGRAM"]
        assert pickle.loads(cloudpickle.dumps(os.environ))["HOME"] == os.environ["HOME"]
    """

    assert [each for each in rehearse(script).warnings if "variable" in each] == []
