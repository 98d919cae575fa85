"""In a real shell, an input's value arrives as text, and an unset optional piece vanishes."""

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.plan._command.places import find_places
from jobs.plan._command.shell import simple_commands
from jobs.spec import expressions

SHOW = r"printf '%s\0'"
NASTY = [
    "$(touch ran)",
    "`touch ran`",
    "a;touch${IFS}ran",
    "a && touch ran",
    "a\ntouch ran",
    '"; touch ran; "',
    "'; touch ran; '",
    ">ran",
    "*",
    "* ?",
    "~",
    "#x",
    "a\\",
    "{a,b}",
    "$HOME",
    "${{inputs.x}}",
    "$[[x]]",
    '{"a": [1, 2]}',
]


def run(project, command, value, shell="/bin/sh"):
    """Paste the plan's inputs into its command as Azure does, and return what is printed."""
    project.job("command: ls")
    job = project.plan(f"command={command}", f"inputs.x={value}").job
    line = expressions.substitute(job.command, lambda slot: job.inputs[slot.name])
    done = subprocess.run(
        [shell, "-c", line], env=os.environ | job.environment_variables, capture_output=True
    )
    assert not (project.folder / "ran").exists()
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().split("\0")[:-1]


@pytest.mark.parametrize("value", [*NASTY, "two words", "a touch ran"])
def test_a_value_is_text_in_each_kind_of_slot(project, value):
    x = "${{inputs.x}}"
    assert run(project, f'{SHOW} "<{x}>"', value) == [f"<{value}>"]
    assert run(project, f"{SHOW} {x}", value) == value.split(" ")
    assert run(project, f"{SHOW} '<\"{x}\">'", value) == [f'<"{value}">']
    assert run(project, f'A={x} sh -c \'printf "%s\\0" "$A"\'', value) == [value]
    assert run(project, f'''{SHOW} "$(printf %s "{x}")"''', value) == [value]
    assert run(project, f'# it\'s {x}\n{SHOW} "{x}"', value) == [value]
    assert run(project, f"cat <<END; {SHOW} ''\nit's {x}\nEND", value) == [f"it's {value}\n"]


@settings(max_examples=150)
@given(
    st.text(" \t\n\\'\"`$(){}[]*?!#~&|;<>=-aé", min_size=1).filter(lambda text: text.strip(" ")),
    st.sampled_from(["/bin/sh", "bash"]),
)
def test_any_value_arrives_whole(project, value, shell):
    printed = run(
        project, SHOW + """ "${{inputs.x}}" '${{inputs.x}}' ${{inputs.x}}""", value, shell
    )
    assert printed == [value, value, *filter(None, value.split(" "))]


@pytest.mark.parametrize(
    ("value", "spelling"),
    [
        ("""'["age", "income"]'""", '["age", "income"]'),
        ('"two words"', "two words"),
        ("'word'", "word"),
    ],
)
def test_a_value_in_quotes_of_its_own_is_warned_of_with_a_spelling_that_works(
    project, value, spelling
):
    project.job("command: ls")
    (finding,) = project.findings("command=echo ${{inputs.x}}", f"inputs.x={value}")
    assert "warning: The value of 'x' has quotes of its own" in finding
    assert finding.endswith(
        f'Write "${{{{inputs.x}}}}" in the command, and give the value as: {spelling}'
    )
    as_on_azure = subprocess.check_output(["/bin/sh", "-c", f"{SHOW} {value}"], text=True)
    assert run(project, SHOW + ' "${{inputs.x}}"', spelling) == as_on_azure.split("\0")[:-1]


@pytest.mark.parametrize(
    ("slot", "value", "is_warned_of"),
    [
        ("${{inputs.x}}", '--note "two words" --lr 1', True),
        ("${{inputs.x}}", "--note='word'", True),
        ("note=${{inputs.x}}", '"two words"', True),
        ("${{inputs.x}}", '{"a":"b c"}', True),
        ("${{inputs.x}}", '{"a":1}', False),
        ("${{inputs.x}}", "it's", False),
        ("${{inputs.x}}", "a;b c", False),
        ('"${{inputs.x}}"', '"two words"', False),
        ("'${{inputs.x}}'", '["age", "income"]', False),
    ],
)
def test_only_quotes_that_a_shell_would_act_on_are_warned_of(project, slot, value, is_warned_of):
    project.job("command: ls")
    findings = project.findings(f"command=echo {slot}", f"inputs.x={value}")
    assert ["has quotes of its own" in finding for finding in findings] == [True] * is_warned_of


@pytest.mark.parametrize(
    ("slot", "name", "is_warned_of"),
    [
        ("${{inputs.x}}", "rows (1).csv", True),
        ("${{inputs.x}}", "my rows.csv", True),
        ('"${{inputs.x}}"', "$(touch ran).csv", True),
        ('"${{inputs.x}}"', "rows (1).csv", False),
        ("'${{inputs.x}}'", "$(touch ran).csv", False),
        ("${{inputs.x}}", "a b/rows-1.csv", False),
    ],
)
def test_a_remote_files_name_is_warned_of_where_the_shell_would_read_it(
    project, slot, name, is_warned_of
):
    path = f"azureml://datastores/d/paths/{name}"
    project.job(f"inputs: {{x: {{type: uri_file, path: '{path}'}}}}\ncommand: cat {slot}")
    findings = project.findings()
    assert ["ends with the file's name" in each for each in findings] == [True] * is_warned_of


def test_a_plain_value_is_left_for_azure_to_paste(project):
    project.job("command: echo '${{inputs.x}}' ${{inputs.x}}\ninputs: {x: 1e-3 größe/a=b}")
    job = project.plan().job
    assert (job.command, job.environment_variables) == ("echo '${{inputs.x}}' ${{inputs.x}}", {})


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("echo $'${{inputs.x}}'", "inside $'...'"),
        ("echo \\${{inputs.x}}", "after a backslash"),
        ("cat <<'END'\n${{inputs.x}}\nEND", "here-document"),
        ('bash -c "echo a; echo ${{inputs.x}}"', "read as code"),
        ('cd .; /bin/sh -e -c "echo $(echo ${{inputs.x}})"', "read as code"),
        ("eval echo ${{inputs.x}}", "read as code"),
        ("echo $((1 + ${{inputs.x}}))", "read as code"),
    ],
)
def test_a_value_with_shell_syntax_is_refused_where_it_cannot_stay_text(project, command, reason):
    project.job("command: ls")
    assert project.findings(f"command={command}", "inputs.x=3") == []
    (finding,) = project.findings(f"command={command}", "inputs.x=$(touch ran)")
    assert finding.startswith("--set inputs.x: error: ")
    assert reason in finding


@pytest.mark.parametrize(
    ("overrides", "command"),
    [
        ([], "run  end"),
        (["inputs.a=", "inputs.b=2"], "run  end"),
        (["inputs.a=null", "inputs.b=2"], "run  end"),
        (["inputs.a=1"], "run  end"),
        (["inputs.a=1", "inputs.b=2"], "run --range [${{inputs.a}} ${{inputs.b}}] end"),
    ],
)
def test_an_optional_piece_needs_all_its_inputs(project, overrides, command):
    project.job("command: run $[[--range [${{inputs.a}} ${{inputs.b}}]]] end\ninputs: {a: }")
    job = project.plan(*overrides).job
    assert job.command == command
    assert None not in job.inputs.values()


@pytest.mark.parametrize(
    ("command", "commands"),
    [
        ("a 1; b|c && (d 2)\ne", [["a", "1"], ["b"], ["c"], ["d", "2"], ["e"]]),
        ("a \\\n  --b # it's c\nd#e", [["a", "--b"], ["d#e"]]),
        ("a ';' \"b # c\" d", [["a", ";", "b # c", "d"]]),
        ('a "$(b c; d)" e', [["a", "$(b c; d)", "e"], ["b", "c"], ["d"]]),
        ("a $(b) --c `d` 2>&1 >log e", [["a", "$(b)", "--c", "`d`", "e"], ["b"], ["d"]]),
        ("if a; then b 1; else ! c; fi", [["a"], ["b", "1"], ["c"]]),
        ("sh <<'E'\nit's\nb \\\n 1\nE\nc", [["sh"], ["its"], ["b", "1"], ["c"]]),
        ("a; b 'open; c", [["a"], ["b", "open; c"]]),
    ],
)
def test_a_command_is_split_into_simple_commands(command, commands):
    assert list(simple_commands(command)) == commands


WORD_PIECES = [
    "a",
    " ",
    "\t",
    "''",
    '""',
    "'b; #\\'",
    '"c & \'"',
    r'"\"\d\$"',
    r"\ ",
    r"\;",
    "\\\n",
]


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.sampled_from(WORD_PIECES), max_size=8).map("".join))
def test_a_commands_words_are_those_that_the_shell_passes(text):
    command = f"{SHOW} first {text}"
    passed = subprocess.check_output(["/bin/sh", "-c", command], text=True).split("\0")[:-1]
    (words,) = simple_commands(command)
    assert words[2:] == passed


SYNTAX = [
    *" \n\\'\"`$(){}[]#&|;<>=a",
    "<<E",
    "\nE\n",
    "[[ ",
    "if ",
    "for ",
    "case ",
    "f() ",
    "sh -c ",
]


@settings(max_examples=300, derandomize=True)
@given(st.lists(st.lists(st.sampled_from(SYNTAX), max_size=8).map("".join), min_size=1, max_size=3))
def test_every_value_has_a_place_in_any_text(pieces):
    values = ["a; b"] * (len(pieces) - 1)
    assert len(find_places(pieces, values, {})) == len(values)
