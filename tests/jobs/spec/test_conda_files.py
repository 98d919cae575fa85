"""Conda files are read and checked as job files are."""

import pytest
from azure.ai.ml import load_job

from jobs.plan.job_file import dump_yaml

CLEAN = """\
# Größe
name: null
dependencies:
  - python=3.10
  - pip:
      - six
variables: {N: 1}
"""
ENVIRONMENT = "environment: {image: a, conda_file: envs/conda.yml}"
JOBS = {
    "job": f"command: ls\n{ENVIRONMENT}",
    "environment file": "command: ls\nenvironment: file:envs/env.yml",
    "step": f"jobs: {{a: {{command: ls, {ENVIRONMENT}}}}}",
    "parallel step": f"jobs: {{a: {{type: parallel, task: {{{ENVIRONMENT}}}}}}}",
    "trial": f"""
        trial: {{command: "ls ${{{{search_space.a}}}}", {ENVIRONMENT}}}
        sampling_algorithm: grid
        search_space: {{a: {{type: choice, values: [1]}}}}
        objective: {{goal: minimize, primary_metric: loss}}
        limits: {{max_total_trials: 1}}
        """,
}


@pytest.fixture(autouse=True)
def files(project):
    project.write("job.yml", JOBS["job"])
    project.write("envs/env.yml", "image: a\nconda_file: conda.yml")


def read_by_the_sdk(project):
    """Return the conda file's keys as the SDK has them, once it has loaded the printed plan."""
    printed = project.write("elsewhere/plan.yml", dump_yaml(project.plan().to_data()).encode())
    return load_job(printed).environment.conda_file


def test_a_clean_file_keeps_the_version_that_the_first_release_gave_it(project):
    project.write("envs/conda.yml", CLEAN)
    assert project.plan().versions.environment == "83c1015aea41aa0d4933"
    project.write(
        "job.yml",
        "command: ls\nenvironment: {image: a, conda_file: {dependencies: [a], variables: {N: 1}}}",
    )
    assert project.plan().versions.environment == "5c917b1dd087da71bab2"


@pytest.mark.parametrize(
    "saved",
    [
        *[CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")],
        CLEAN.replace("\n", "\r\n").encode(),
        f"---\n{CLEAN}---\n".encode(),
    ],
    ids=lambda saved: "",
)
def test_a_file_as_people_save_it_has_the_same_packages(project, saved):
    project.write("envs/conda.yml", saved)
    assert project.findings() == []
    assert read_by_the_sdk(project)["dependencies"] == ["python=3.10", {"pip": ["six"]}]


def test_values_stay_as_typed_in_a_file_and_in_place(project):
    keys = "{dependencies: [python=3.10], variables: {A: 3.10, B: no, C: 010, D: True}}"
    project.write("envs/conda.yml", keys)
    for conda_file in ("envs/conda.yml", keys):
        project.write("job.yml", JOBS["job"].replace("envs/conda.yml", conda_file))
        variables = read_by_the_sdk(project)["variables"]
        assert variables == {"A": "3.10", "B": "no", "C": "010", "D": "True"}


@pytest.mark.parametrize(
    ("content", "start", "said"),
    [
        ("", ": error", "holds no keys. Write `key: value` lines, such as `dependencies:`"),
        ("# nothing\n", ": error", "holds no keys"),
        ("numpy==2.0\nsix\n", ": error", "holds no keys"),
        ("dependencies:\n\t- a\n", ":2: error", "indented with a tab"),
        ("dependencies:\n- a\t# b\n", ":2: error", "has a tab"),
        ("dependencies:\n-\u00a0a\n", ":2: error", "no-break space"),
        ("dependencies: [a]\ndependencies: [b]\n", ":2: error", "given twice"),
        ("dependencies: [a]\n# é\n".encode("cp1252"), ":2: error", "neither UTF-8 nor UTF-16"),
        ("#" * 300_000, ": error", "over 256 KiB"),
        ("name: a\n", ": error", "no list of `dependencies`"),
        ("name: a\ndependencies: python\n", ":2: error", "no list of `dependencies`"),
        ("dependencies:\n- python: 3.10\n", ":2: error", "as in python=3.10"),
        ("dependencies:\n- [a]\n", ":2: error", "as in python=3.10"),
        ("dependencies:\n- pip: six\n", ":2: error", "must be a list"),
        ("dependencies:\n- pip:\n  - six: 1\n", ":3: error", "must be a single value"),
        ("dependencies: [a]\nchannels: {a: b}\n", ":2: error", "must be a list"),
        ("dependencies: [a]\nvariables: [A=1]\n", ":2: error", "must be a mapping"),
        ("dependencies: [a]\nvariables: {A: [1]}\n", ":2: error", "must be a single value"),
        ("dependencies:\n- pip:\n  - -r none.txt\n", ":3: error", "none.txt is missing"),
        ("dependencies: [a]\nchanels: [b]\n", ":2: warning", "Did you mean 'channels'?"),
        ("dependencies: [a]\npip: [b]\n", ":2: warning", "item of `dependencies`"),
        ("dependencies:\n- pip:\n- six\n", ":2: warning", "Indent"),
        ("dependencies:\n- pip\n  - six\n", ":2: warning", "under `pip:`"),
        ("dependencies:\n- -r a.txt\n", ":2: warning", "under `pip:`"),
        ("dependencies:\n- pip:\n  - -r ${HOME}/a.txt\n", ":3: warning", "machine's files"),
        ("dependencies:\n- pip:\n  - -e .\n", ":3: warning", "can't see this machine's files"),
        ("dependencies:\n- pip:\n  - six=1\n", ":3: warning", "pip can't read this"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_mistake_gets_one_finding_with_its_line(project, content, start, said):
    project.write("envs/conda.yml", content)
    (finding,) = project.findings()
    assert finding.startswith(f"envs/conda.yml{start}"), finding
    assert said in finding


@pytest.mark.parametrize("value", ["{}", "[a]", "3", "https://example.invalid/c.yml", "{name: a}"])
def test_a_conda_file_in_place_is_checked_too(project, value):
    project.write("job.yml", JOBS["job"].replace("envs/conda.yml", value))
    (finding,) = project.findings()
    assert finding.startswith("job.yml:2: error: ")


@pytest.mark.parametrize("kind", JOBS)
def test_included_requirements_are_in_the_plan_and_in_its_version(project, kind):
    project.write("job.yml", JOBS[kind])
    project.write("envs/conda.yml", "dependencies: [pip, pip: [first, -r ../needs.txt, last]]")
    project.write("needs.txt", "six  # a comment\r\n-e .\r\n-r more.txt\r\n".encode("utf-16"))
    versions = set()
    for package in ("einops==0.8", "einops==0.7"):
        project.write("more.txt", package)
        (plan,) = project.plan().all_jobs.values()
        pip = {"pip": ["first", "six", package, "last"]}
        assert plan.job.environment.conda_file == {"dependencies": ["pip", pip]}
        versions.add(plan.versions.environment)
    assert len(versions) == 2


@pytest.mark.parametrize("line", ["-r a.txt", "-ra.txt", "--requirement=a.txt", "-r file:a.txt"])
def test_an_include_in_place_starts_from_the_job_file(project, line):
    project.write("a.txt", "six")
    keys = f"{{dependencies: [pip: ['{line}', '-r https://example.invalid/b.txt']]}}"
    project.write("job.yml", JOBS["job"].replace("envs/conda.yml", keys))
    pip = ["six", "-r https://example.invalid/b.txt"]
    assert read_by_the_sdk(project) == {"dependencies": [{"pip": pip}]}


def test_a_login_in_an_included_file_is_refused_and_not_shown(project):
    project.write("envs/conda.yml", "dependencies: [pip: [-r a.txt]]")
    project.write("envs/a.txt", "six\n--index-url https://me:hunter2@host.invalid\n")
    (finding,) = project.findings()
    assert "a.txt:2: error: This URL's login" in finding
    assert "hunter2" not in finding


def test_an_included_file_may_include_as_the_conda_file_does(project):
    project.write("envs/conda.yml", "dependencies: [pip: [-r a.txt]]")
    project.write("envs/a.txt", '-r "b c.txt"\n-r file:d.txt\n')
    project.write("envs/b c.txt", "six")
    project.write("envs/d.txt", "idna")
    assert read_by_the_sdk(project) == {"dependencies": [{"pip": ["six", "idna"]}]}


@pytest.mark.parametrize("login", ["${TOKEN}", "me:${TOKEN}"])
def test_a_login_that_pip_takes_from_a_variable_is_no_secret(project, login):
    project.write("envs/conda.yml", "dependencies: [pip: [-r a.txt]]")
    project.write("envs/a.txt", f"--index-url https://{login}@host.invalid\nsix\n")
    (finding,) = project.findings()
    assert "a.txt:1: warning: The image's build can't see this machine's variables" in finding
