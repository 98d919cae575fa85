import shutil

import pytest

from infra.config import parse_config
from jobs.findings import RefusedError
from jobs.stacks.outputs import read_stack
from jobs.stacks.project import read_stack_file
from tests.infra.mocked import stack_file
from tests.project import REPOSITORY


def refusal(action, *args):
    with pytest.raises(RefusedError) as raised:
        action(*args)
    return str(raised.value)


@pytest.mark.slow
def test_each_thing_that_the_real_pulumi_wants_has_its_own_message(
    new_stack, monkeypatch, tmp_path
):
    stack = new_stack("dev")
    for name, value in stack.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    assert "There is no Pulumi.yaml here" in refusal(read_stack, "dev", None)
    (stack.folder / "sub").mkdir()
    monkeypatch.chdir(stack.folder / "sub")
    assert "no such stack. See `pulumi stack ls`" in refusal(read_stack, "staging", None)
    assert "isn't up yet. Run `pulumi up --stack dev`" in refusal(read_stack, "dev", None)
    stack.up()
    assert read_stack("dev", None).outputs == stack.outputs()

    # This Pulumi reads outputs with no passphrase, unlike older ones. So its complaints about one
    # are taken from another command, and replayed.
    secret = ("config", "set", "--secret", "name", "x")
    stack.env["PULUMI_CONFIG_PASSPHRASE"] = "wrong"
    complaints = {"passphrase is wrong": stack.pulumi(*secret, succeeds=False)}
    del stack.env["PULUMI_CONFIG_PASSPHRASE"]
    complaints["export PULUMI_CONFIG_PASSPHRASE"] = stack.pulumi(*secret, succeeds=False)
    complaints["Run `pulumi login`"] = "PULUMI_ACCESS_TOKEN must be set for login"
    replay = tmp_path / "bin" / "pulumi"
    replay.write_text('#!/bin/sh\necho "$COMPLAINT" >&2; exit 255')
    replay.chmod(0o755)
    for message, complaint in complaints.items():
        monkeypatch.setenv("COMPLAINT", complaint)
        assert message in refusal(read_stack, "dev", None)
    monkeypatch.setenv("PATH", "")
    assert "Pulumi CLI isn't on the PATH" in refusal(read_stack, "dev", None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Can't read this file"),
        ("Current stack outputs (3):", "isn't JSON"),
        ("[" * 100_000, "isn't JSON"),
        ("{}", "Run `pulumi up` first"),
        ('{"schema_version": 7}', "schema_version 7"),
    ],
    ids=range(5),
)
def test_saved_outputs_that_are_wrong(project, content, message):
    file = project.write("dev.json", content) if content else project.folder / "dev.json"
    assert message in refusal(read_stack, None, file)


@pytest.mark.parametrize("name", ["dev", "prod"])
def test_a_stack_file_reads_as_it_does_through_pulumi(project, name):
    text = (REPOSITORY / f"Pulumi.{name}.yaml").read_text()
    project.write(f"Pulumi.{name}.yaml", text.replace("\n", "\r\n").encode("utf-8-sig"))
    shutil.copy(REPOSITORY / "Pulumi.yaml", ".")
    assert read_stack_file(f"org/amlstack/{name}").config == parse_config(
        stack_file(name) | {"name": name}
    )


def test_a_mistake_in_a_stack_file_has_its_line(project):
    project.write(
        "Pulumi.dev.yaml", "config:\n  location: eastus\n  clusters:\n    a:\n      size: NV24\n"
    )
    assert "Pulumi.dev.yaml:5: error: clusters.a.size: Azure retired" in refusal(
        read_stack_file, "dev"
    )
    assert read_stack_file("dev", only="data_assets").config.data_assets == {}


@pytest.mark.parametrize("name", ["a.b", "a:b", "a: b", "a[0]", "2024", "int"])
def test_a_mistake_under_an_unusual_name_has_its_line(project, name):
    project.write(
        "Pulumi.dev.yaml",
        f"""
        config:
          location: eastus
          amlstack:tags:
            owner: me
            "{name}": [x]
          clusters:
            cpu: {{size: D4s_v3}}
            "{name}":
              size: D4s_v3
              max_nodes: 0
        """,
    )
    refused = refusal(read_stack_file, "dev")
    assert f"Pulumi.dev.yaml:5: error: tags.{name}: " in refused
    assert f"Pulumi.dev.yaml:10: error: clusters.{name}.max_nodes: " in refused
