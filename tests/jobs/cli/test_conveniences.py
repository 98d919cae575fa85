import argparse
import contextlib
import os
import pty
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from jobs.cli.arguments import parse_arguments
from jobs.cli.flags import build_parser
from tests.images import write_images
from tests.project import REPOSITORY

AMLSTACK = Path(sys.executable).with_name("amlstack")


def all_parsers(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for below in action.choices.values():
                yield from all_parsers(below)


@pytest.mark.parametrize("parser", [*all_parsers(build_parser())], ids=lambda parser: parser.prog)
def test_each_help_describes_every_argument_and_has_examples_that_parse(parser, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = parser.format_help()
    assert [line for line in text.splitlines() if len(line) > 80] == []
    assert all(action.help or action.dest in ("verb", "action") for action in parser._actions)
    examples = text.split("\nexample")[1].splitlines()[1:]
    assert examples
    for example in examples:
        assert f"{example} ".startswith(f"  {parser.prog} ")
        if not example.endswith("--help"):
            assert parse_arguments(shlex.split(example.partition(">")[0])[1:]).verb


def test_help_lists_only_the_stack_flags_that_a_verb_can_use():
    helps = {parser.prog: parser.format_help() for parser in all_parsers(build_parser())}
    flags = ("--stack NAME", "--stack-outputs", "--workspace-name")
    for verb, listed in (("list", flags), ("drift", flags[:1]), ("clean", ())):
        assert tuple(flag for flag in flags if flag in helps[f"amlstack {verb}"]) == listed
        assert parse_arguments([verb, "--stack", "dev", "-w", "ours"]).workspace_name == "ours"


def test_the_console_script_works_beside_packages_named_like_ours(project):
    for name in ("infra", "jobs", "training"):
        project.write(f"{name}/__init__.py", "raise SystemExit('the wrong one')")
    env = os.environ | {"PYTHONPATH": f".{os.pathsep}{os.environ['PYTHONPATH']}"}
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    for words, said in (
        (["--version"], f"amlstack {version}"),
        (["check", "pipeline"], "pipeline: ok"),
    ):
        assert subprocess.check_output([AMLSTACK, *words], env=env, text=True) == f"{said}\n"


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("amlstack com", ["compare", "completion"]),
        ("amlstack show mi", ["mine-1"]),
        ("amlstack submit q", ["quickstart", "quiz.py"]),
        ("amlstack list --stack d", ["dev"]),
    ],
)
def test_bash_completes(project, line, offered):
    for name in (".amlstack/jobs/mine-1/job.json", "Pulumi.dev.yaml", "quiz.py", "quiz.txt"):
        project.write(name)
    script = f"""
        eval "$(amlstack completion bash)"
        COMP_LINE={shlex.quote(line)} COMP_POINT={len(line)} COMP_TYPE=9
        $(complete -p amlstack | sed 's/.*-F \\([^ ]*\\).*/\\1/') amlstack
        echo "${{COMPREPLY[@]}}"
        """
    env = os.environ | {"PATH": f"{AMLSTACK.parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
    assert sorted(done.stdout.split()) == offered


def on_a_terminal(*words, **env):
    ours, theirs = pty.openpty()
    env = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"} | env
    process = subprocess.Popen([AMLSTACK, *words], stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    chunks = []
    with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):  # at its end
        while chunk := terminal.read(4096):
            chunks.append(chunk)
    process.wait()
    return b"".join(chunks).decode()


@pytest.mark.slow
def test_a_terminal_gets_colour_unless_no_color_is_set(local):
    local.job("command: 'true'")
    local.submit()
    for words, colour in ((["list"], "\x1b[32m"), (["check", "none.yml"], "\x1b[31m")):
        assert colour in on_a_terminal(*words)
        assert "\x1b[3" not in on_a_terminal(*words, NO_COLOR="1")


def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(project):
    write_images(project.folder / "photos", 6)
    assert "━" in on_a_terminal("data", "pack", "photos", "a")
    assert project.cli("data", "pack", "photos", "b").stderr == "Packing 6 images of 3 classes\n"
