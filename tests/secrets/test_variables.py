"""What `--var`, `--var-file` and `--secret` put in a job, and what is said of tokens."""

import contextlib
import hashlib

import pytest

import amlstack
from jobs.cli.main import main

TOKEN = "hf_" + "aB3" * 11 + "x"
HEX_KEY = hashlib.sha1(b"key").hexdigest()
REFERENCE = "@Microsoft.KeyVault(SecretName=HF-TOKEN)"
FILE = """\
# Settings
export LEVEL=debug  # for now

GREETING="grüß dich"
EMPTY=
PRICE='${NOT_EXPANDED}'
"""
READ = {"LEVEL": "debug", "GREETING": "grüß dich", "EMPTY": "", "PRICE": "${NOT_EXPANDED}"}


@pytest.fixture
def job(project, monkeypatch):
    monkeypatch.delenv("HF_TOKEN", raising=False)
    project.job("command: env\nenvironment_variables: {KEPT: file, LEVEL: info}")
    return project


def test_flags_win_over_files_and_files_over_the_job(job, monkeypatch):
    monkeypatch.setenv("FROM_SHELL", "shell")
    job.write("a.env", f"LEVEL=a\nFIRST=a\nSECOND=a\nHF_TOKEN={TOKEN}")
    job.write("b.env", "FIRST=b\nSECOND=b")
    options = {"variable_files": ["a.env", "b.env"], "secrets": ["HF_TOKEN"]}
    options["variables"] = ["SECOND=null=$(x)", "FROM_SHELL"]

    assert job.plan(**options).job.environment_variables == {
        "KEPT": "file",
        "LEVEL": "a",
        "FIRST": "b",
        "SECOND": "null=$(x)",
        "FROM_SHELL": "shell",
        "HF_TOKEN": REFERENCE,
    }
    assert job.findings(**options) == [
        "a.env:4: note: This value isn't used, since HF_TOKEN is a secret."
    ]


def test_a_secret_s_value_in_a_file_of_variables_gets_no_further(job):
    job.write("src/vars.txt", f"KEY={HEX_KEY}")
    job.write(".env", f"KEY={HEX_KEY}\nSAME={HEX_KEY}")

    def found(file):
        return job.findings("code=src", variable_files=[file], secrets=["KEY"])[1]

    assert found("src/vars.txt").startswith("vars.txt: warning: This file has the value of")
    assert found(".env").startswith(".env:2: error: The variable SAME has the value of")


@pytest.mark.parametrize(
    "flags",
    [
        ["--secret", "KEY", HEX_KEY],
        ["--env", f"HF_TOKEN={TOKEN}"],
        ["--secret=KEY", "--set", "tags.a=b", HEX_KEY],
        ["--secret", "KEY", "--force", "--var", f"OTHER={HEX_KEY}"],
    ],
)
def test_no_slip_on_the_command_line_shows_a_value(job, monkeypatch, capsys, flags):
    monkeypatch.setenv("KEY", HEX_KEY)

    with contextlib.suppress(SystemExit):
        main(["submit", "job.yml", "--dry-run", *flags])

    printed = "".join(capsys.readouterr())
    assert ("error" in printed, HEX_KEY in printed, TOKEN in printed) == (True, False, False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_is_saved(job, encoding, newline):
    job.write(".env", FILE.replace("\n", newline).encode(encoding))

    assert job.plan(variable_files=[".env"]).job.environment_variables == {"KEPT": "file", **READ}
    assert job.findings(variable_files=[".env"]) == []


@pytest.mark.parametrize(
    ("content", "finding"),
    [
        (f'A=1\n\n\nKEY="{HEX_KEY}', ".env:4: error: This isn't NAME=VALUE."),
        (f"KEY: {HEX_KEY}", ".env:1: error: This isn't NAME=VALUE."),
        (f"A=1\n{TOKEN}", ".env:2: error: This isn't a variable's name."),
        ("DATA=${HOME}/data", ".env:1: warning: The job gets this $ as text"),
        ("NO_SUCH_VARIABLE", ".env:1: error: The shell has no NO_SUCH_VARIABLE."),
        ("A=abcd\0", ".env:1: error: The value isn't UTF-8 text."),
        ("A=" + "x" * 200_000, ".env:1: error: The value is over 100 kB."),
        (b"A=gr\xfc\xdf", ".env: error: This isn't UTF-8 text."),
        ("#" * 2**21, ".env: error: This is over 1 MiB."),
    ],
    ids=range(9),
)
def test_a_bad_file_is_named_by_its_line_and_never_quoted(job, content, finding):
    job.write(".env", content)

    (found,) = job.findings(variable_files=[".env"])

    assert found.startswith(finding)
    assert TOKEN not in found
    assert HEX_KEY not in found


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--secret", f"HF_TOKEN={TOKEN}"], "Give only the name."),
        (["--secret", TOKEN], "This looks like the secret's value."),
        (["--secret", HEX_KEY], "This looks like the secret's value."),
        (["--var", HEX_KEY], "This isn't a variable's name."),
        (["--secret", "HF-TOKEN"], "Give the name of the job's variable"),
        (
            ["--secret", "KEY", "--var", f"KEY={HEX_KEY}"],
            "This variable is also given by --secret.",
        ),
        (["--secret", "API_KEY", "--secret", "api_key"], "would both get the secret"),
        (["--secret", "KEY", "--var", f"URL=https://{HEX_KEY}@x"], "has the value of the secret"),
        (["--secret", "KEY", "--set", f"tags.key={HEX_KEY}"], "has the value of the secret"),
        (["--secret", "KEY", "--set", "code=git+https://x/y"], "needs local code"),
    ],
)
def test_a_mistake_is_refused_without_showing_the_value(job, monkeypatch, capsys, flags, message):
    monkeypatch.setenv("KEY", HEX_KEY)

    status = main(["check", "job.yml", *flags])

    printed = "".join(capsys.readouterr())
    assert (status, message in printed) == (2, True), printed
    assert TOKEN not in printed
    assert HEX_KEY not in printed


def test_two_variables_may_share_a_secret(job):
    assert job.findings(variables={"HUB_TOKEN": REFERENCE}, secrets=["HF_TOKEN"]) == []


def test_a_token_as_a_variable_or_an_argument_gets_a_warning(job):
    job.write("train.py", "")

    (variable,) = job.findings(f"environment_variables.HF_TOKEN={TOKEN}")
    _, argument = job.findings(job="train.py", args=[f"--token={TOKEN}"])

    assert "warning: The variable HF_TOKEN seems to hold a Hugging Face token" in variable
    assert variable.endswith("Pass it with --secret HF_TOKEN instead.")
    assert "warning: The input token seems to hold a Hugging Face token" in argument
    assert TOKEN not in variable + argument


@pytest.mark.parametrize(
    "text",
    [
        HEX_KEY,
        f"sha256:{hashlib.sha256(b'').hexdigest()}",
        f"task-{HEX_KEY}",
        f"runs/hf_{HEX_KEY}",
        f"sk-{HEX_KEY}",
        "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",
        "hf_transformers_tokenizer_with_a_long_name",
        "123e4567-e89b-12d3-a456-426614174000",
    ],
)
def test_a_mere_hash_gets_none(job, text):
    assert job.findings(variables={"WANDB_API_KEY": text}) == []


def test_a_reference_that_nothing_would_fetch_gets_a_warning(job):
    job.job("command: echo ${{inputs.key}}")

    by_uri = job.findings("inputs.key=1", variables={"A": "@Microsoft.KeyVault(SecretUri=x)"})
    as_input = job.findings(f"inputs.key={REFERENCE}")

    assert all("reaches the job as plain text" in each for (each,) in (by_uri, as_input))
    assert job.plan(f"inputs.key={REFERENCE}").job.code is None


def test_each_step_that_can_take_them_gets_them(project):
    project.write(
        "job.yml",
        """
        jobs:
          own: {command: env, environment: {image: python}}
          registered: {component: "azureml:tool:1"}
        """,
    )
    options = {"variables": {"LEVEL": 1}, "secrets": ["HF_TOKEN"]}

    steps = amlstack.Client(on_finding=id).plan("job.yml", **options).job["jobs"]

    assert steps["own"]["environment_variables"] == {"LEVEL": "1", "HF_TOKEN": REFERENCE}
    assert steps["registered"]["environment_variables"] == {"LEVEL": "1"}
    assert "goes only to the steps that have a command" in project.findings(**options)[0]
