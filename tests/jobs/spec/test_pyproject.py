"""A project's pyproject.toml, as it is layered on the image."""

from importlib.metadata import requires

import pytest
from packaging.requirements import Requirement

from tests.jobs.spec.layers import IMAGE, MLFLOW, declare, layer, said


@pytest.fixture(autouse=True)
def script(project):
    project.write("train.py")


def test_dependencies_are_layered_without_groups_extras_and_amlstack(project):
    declare(
        project,
        "einops>=0.7",
        "requests[socks]; python_version >= '3.12'",
        "pywin32; sys_platform == 'win32'",
        "tomli; python_version < '3.11'",
        "amlstack[train] @ file:///somewhere",
        more="""
        [project.optional-dependencies]
        plots = ["seaborn"]
        all = ["my-app[plots,all]", "rich"]
        [dependency-groups]
        dev = ["pytest"]
        """,
    )
    own = ["einops>=0.7", 'requests[socks]; python_version >= "3.12"']
    assert layer(project) == own
    assert said(project, "warning") == ""
    project.write("requirements.txt", "amlstack")
    assert layer(project) == own
    project.write("requirements.txt", "einops==0.8.1\n-e .[all]")
    assert layer(project) == ["einops==0.8.1", own[1], "rich", "seaborn"]
    project.write("requirements.txt", "six")
    assert layer(project) == ["six"]
    assert "add the line `-e .`" in said(project, "note")


def test_a_project_with_nothing_to_install_keeps_the_image(project):
    declare(project, "amlstack", "torch>=2", "torchvision")
    assert layer(project) is None
    assert "torch" not in said(project, "note")
    declare(project, "six")
    assert layer(project, requirements=project.write("empty.txt")) is None
    assert said(project, "error", "environment.build.path=git+https://h.invalid/r.git") == ""


def test_a_job_file_takes_a_project_by_name(project):
    declare(project, "six")
    project.job("command: ls")
    assert layer(project, job="job.yml", requirements="pyproject.toml") == ["six"]
    project.write("pyproject.toml", "[project")
    assert "isn't valid TOML" in said(
        project, "error", job="job.yml", requirements="pyproject.toml"
    )


def test_the_image_s_torch_wins_with_a_note(azure):
    declare(azure.project, "Torch==2.3.1", "torchaudio==2.3.1", "six")
    assert layer(azure.project) == ["torchaudio", "six"]
    note = f"keeps its own torch {IMAGE.torch['torch']}, in place of Torch==2.3.1"
    assert note in azure.cli("submit", "train.py", "--dry-run").stderr
    assert layer(azure.project, "environment.image=mine")[0] == "Torch"


@pytest.mark.parametrize(
    ("line", "layered"),
    [
        ("mlflow==9.1", f"mlflow=={MLFLOW}"),
        (f"mlflow-skinny>{MLFLOW}", f"mlflow-skinny=={MLFLOW}"),
        ("mlflow==2.9.2", None),
        ("mlflow>=2", None),
        ("mlflow==9.1\nazureml-mlflow>=9", None),
    ],
)
def test_mlflow_stays_within_what_the_plugin_allows(project, line, layered):
    project.write("requirements.txt", line)
    assert layer(project) == (layered or line).splitlines()
    assert ("allows no newer one" in said(project, "warning")) == bool(layered)


def test_the_lock_has_the_newest_mlflow_that_the_plugin_allows():
    (limit,) = (each for each in requires("azureml-mlflow") if each.startswith("mlflow-skinny"))
    assert str(Requirement(limit).specifier) == f"<={MLFLOW}"


def test_sources_are_followed_where_a_build_can_reach_them(project):
    declare(
        project,
        *("public", "private", "near", "indexed", "guarded"),
        more="""
        [tool.uv.sources]
        public = {git = "https://h.invalid/o/public", tag = "v1", subdirectory = "lib"}
        private = {git = "ssh://git@h.invalid/o/private"}
        near = {path = "../near", editable = true}
        indexed = [{index = "no", marker = "os_name == 'nt'"}, {index = "open"}]
        guarded = {index = "closed"}
        [[tool.uv.index]]
        name = "open"
        url = "https://open.invalid/simple"
        explicit = true
        [[tool.uv.index]]
        name = "closed"
        url = "https://me:hunter2@closed.invalid/simple"
        """,
    )
    assert layer(project) == [
        "--index-url https://open.invalid/simple",
        "public @ git+https://h.invalid/o/public@v1#subdirectory=lib",
        "indexed",
        *(f"# Left out: {name}" for name in ("private", "near", "guarded")),
    ]
    project.write("train.py", "import near")
    private, guarded, near = said(project, "warning").splitlines()
    assert "private is left out of the image. The image's build has no SSH key." in private
    assert "guarded is left out of the image. This URL's login" in guarded
    assert "hunter2" not in guarded
    assert near.startswith("train.py:1: warning: The job imports near")


@pytest.mark.parametrize(
    ("entry", "line"),
    [
        ('"^1.2.3"', "a<2,>=1.2.3"),
        ('"^0.0.3"', "a<0.0.4,>=0.0.3"),
        ('"~1.5"', "a<1.6,>=1.5"),
        ('"1.2.*"', "a==1.2.*"),
        ('">= 1, < 3"', "a<3,>=1"),
        ('"^1 || ^3"', "a"),
        ('{version = "*", extras = ["b"]}', "a[b]"),
        ('{git = "https://h.invalid/a.git", rev = "abc"}', "a @ git+https://h.invalid/a.git@abc"),
        (
            '[{version = "1", python = "<3.12"}, {version = "2", python = "3.12"}]',
            'a==2; python_version == "3.12"',
        ),
        ('{version = "1", optional = true}', None),
        ('{version = "1", platform = "darwin"}', None),
    ],
)
def test_poetry_s_notation_is_translated(project, entry, line):
    table = f'[tool.poetry.dependencies]\npython = "^3.10"\na = {entry}\n'
    project.write("pyproject.toml", table + '[tool.poetry.group.dev.dependencies]\npytest = "*"')
    assert layer(project) == (line and [line])


def test_setuptools_dynamic_dependencies_are_read(project):
    project.write("lists/base.txt", "six  # old")
    project.write(
        "pyproject.toml", '[tool.setuptools.dynamic]\ndependencies.file = "lists/base.txt"'
    )
    assert layer(project) == ["six"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("[project", "it isn't valid TOML"),
        ("project.dependencies = 'six'", "project.dependencies is missing or has the wrong form"),
        ("project.dependencies = ['six=1']", "the entry for 'six' isn't a valid requirement"),
        ("project.dependencies = ['six\\n--pre']", "the entry for 'six' isn't a valid requirement"),
        ("tool.poetry.dependencies.a = 'latest'", "'latest' isn't a version constraint"),
        ("#" * (17 << 20), "it is larger than 16 MiB"),
    ],
    ids=range(6),
)
def test_a_file_that_can_t_be_read_stops_no_script(project, text, reason):
    project.write("pyproject.toml", text.encode())
    assert said(project, "error") == ""
    assert f"can't be added to the image, as {reason}" in said(project, "warning")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(project, encoding):
    file = declare(project, "six")
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    assert layer(project) == ["six"]


@pytest.mark.parametrize(
    "keys",
    [
        "project.dependencies = ['a @ https://h.invalid/a.whl?sv=1&sig=SECRET']",
        "project.dependencies = ['a @ https://h.invalid/a.zip?private_token=SECRET']",
        "project.dependencies = ['a @ https://me:SECRET/x@h.invalid/a.whl']",
        "project.dependencies = ['a']\ntool.uv.index = [{url = 'https://me:SECRET@h.invalid'}]",
        "project.dependencies = ['a']\ntool.uv.index-url = 'https://h.invalid?token=SECRET'",
        "tool.poetry.dependencies.a = 'https://me:SECRET@h.invalid/a'",
    ],
)
def test_a_secret_in_a_url_is_warned_of_once_and_is_neither_shown_nor_layered(project, keys):
    project.write("pyproject.toml", keys)
    assert len(said(project, "warning").splitlines()) == 1
    assert "SECRET" not in str([project.findings(job="train.py"), layer(project)])


def test_a_token_in_a_requirements_file_is_layered_with_a_warning(project):
    lines = ["a @ https://h.invalid/a.whl?sig=SECRET", "b @ https://h.invalid/b.zip?ref=main"]
    project.write("requirements.txt", "\n".join(lines))
    assert layer(project) == lines
    [warning] = said(project, "warning").splitlines()
    assert "requirements.txt:1: warning: This URL's token" in warning
    assert "SECRET" not in warning


@pytest.mark.parametrize(
    ("keys", "option"),
    [
        ("[tool.uv]\nindex-url = 'https://h.invalid'", "--index-url"),
        ("[tool.uv]\nextra-index-url = ['https://h.invalid']", "--extra-index-url"),
        ("[[tool.pdm.source]]\nname = 'ours'\nurl = 'https://h.invalid'", "--extra-index-url"),
    ],
)
def test_other_ways_to_declare_an_index(project, keys, option):
    declare(project, "inhouse", more=keys)
    assert layer(project) == [f"{option} https://h.invalid", "inhouse"]


def test_hatch_s_paths_and_poetry_s_wildcards_are_read(project):
    declare(project, "lib @ {root:uri}/lib")
    assert "lib comes from a path" in said(project, "note")
    assert not said(project, "warning")
    project.write("pyproject.toml", "tool.poetry.dependencies.a = '>=1.2.*, !=1.4.*'")
    assert layer(project) == ["a!=1.4.*,>=1.2"]


def test_only_a_torch_that_a_node_would_install_is_objected_to(project):
    version = IMAGE.torch["torch"]
    ours = f"torch=={version}{IMAGE.torch_build}"
    assert "+cu" in ours
    project.write("requirements.txt", f"torch==2.2.2; sys_platform == 'darwin'\n{ours}")
    assert not said(project, "warning")
    project.write("requirements.txt", f"torch=={version}+cpu")
    assert "The requirements ask for torch" in said(project, "warning")


@pytest.mark.parametrize(
    ("name", "text", "level"),
    [
        ("pyproject.toml", "a = " + "9" * 5000, "warning"),
        ("pyproject.toml", f"tool.setuptools.dynamic.dependencies.file = '{'a' * 300}'", "warning"),
        ("requirements.txt", "-r a\0b", "error"),
    ],
    ids=["long number", "long name", "null"],
)
def test_an_odd_file_gets_a_finding(project, name, text, level):
    project.write(name, text)
    assert name in said(project, level)


def test_a_project_in_a_subfolder_of_the_code_has_its_dependencies_layered(project):
    declare(project, "flask")
    project.write("ml/pyproject.toml", "project.dependencies = ['wandb']")
    project.write("ml/scripts/fit.py")
    assert layer(project, job="ml/scripts/fit.py") == ["wandb"]
