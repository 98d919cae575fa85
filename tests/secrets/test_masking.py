"""The node's script masks a secret however it is printed, and otherwise stays out of the way."""

import ast
import base64
import functools
import json
import os
import shlex
import signal
import string
import subprocess
import urllib.parse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amlstack_runtime._secrets import Masker
from jobs.spec._secrets import NODE_SCRIPT, unwrap_command, wrap_command
from tests.project import REPOSITORY

VALUE = "pa\"ss' wörd/+\\0123456789"


def through(masker, chunks):
    return b"".join(map(masker.feed, chunks)) + masker.finish()


@given(
    st.lists(st.text("ab", min_size=1, max_size=4), min_size=1, max_size=3),
    st.lists(st.text("abc", max_size=6).map(str.encode), max_size=8),
)
def test_where_a_stream_is_cut_changes_nothing(values, chunks):
    result = through(Masker(values), chunks)

    assert result == Masker(values).mask(b"".join(chunks))
    assert not any(value.encode() in result for value in values)


def test_only_what_may_begin_a_secret_is_held_back():
    masker = Masker(["hunter2"])

    assert masker.feed(b"epoch 1: 40%\r") == b"epoch 1: 40%\r"
    assert (masker.feed(b"a hunt"), masker.feed(b"ress")) == (b"a ", b"huntress")


@pytest.mark.parametrize(
    "printed",
    [
        *(str, repr, ascii, json.dumps, shlex.quote, urllib.parse.quote_plus),
        functools.partial(json.dumps, ensure_ascii=False),
    ],
)
def test_an_escaped_secret_is_masked(printed):
    assert Masker([VALUE]).mask(printed(VALUE).encode()).strip(b"'\"") == b"***"


@pytest.mark.parametrize("user", ["", "a:", "ab:", "abc:"])
def test_a_secret_in_a_basic_login_is_masked(user):
    left = Masker([VALUE]).mask(base64.b64encode(f"{user}{VALUE}".encode()))

    assert b"***" in left
    assert len(left) <= len(b"***") + 12


def test_wrapped_base64_is_masked_to_its_end():
    key = string.ascii_letters * 2

    assert Masker([key]).mask(base64.encodebytes(f"{key}\n".encode())) == b"***\n***\n"


def test_each_long_line_of_a_key_is_masked():
    key = '{\n  "private": "0123456789"\n}\n'

    assert Masker([key]).mask(b'[0] "private": "0123456789"\r\n[0] }') == b"[0] ***\r\n[0] }"


def start(command, shell="bash", **options):
    wrapped = wrap_command(command, {"KEY": "KEY"})
    assert unwrap_command(wrapped) == command
    return subprocess.Popen(
        [shell, "-c", wrapped],
        cwd=REPOSITORY,
        env=os.environ | {"KEY": VALUE},
        stdout=subprocess.PIPE,
        text=True,
        **options,
    )


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_the_command_runs_as_it_is_written(shell):
    command = """echo '$KEY' \\\n  "`echo $KEY`" >&2; cat; cat <<EOF\n$KEY\nEOF\nexit 7 # it's"""

    process = start(command, shell)

    assert (process.communicate()[0], process.returncode) == ("$KEY ***\n***\n", 7)


def test_a_signal_reaches_the_command_and_a_crash_is_reported_as_one():
    process = start("trap 'echo saved; kill -ABRT $$' TERM; echo up; while :; do sleep .05; done")
    assert process.stdout.readline() == "up\n"

    process.terminate()

    printed = process.communicate()[0]
    assert (printed.splitlines()[-1], process.returncode) == ("saved", -signal.SIGABRT)


def test_a_daemon_that_keeps_the_output_open_does_not_keep_the_job():
    lines = start("sleep 900 & echo $!; seq 100000").communicate()[0].splitlines()

    os.kill(int(lines[0]), signal.SIGKILL)
    assert lines[-1] == "100000"


def test_the_script_is_for_any_python(python_310):
    script = REPOSITORY / NODE_SCRIPT
    ast.parse(script.read_text(), feature_version=(3, 7))

    done = subprocess.run(
        [python_310, "-I", "-S", script, "KEY=KEY"],
        input=b"echo $KEY",
        env={"KEY": "hunter2"},
        capture_output=True,
    )

    assert (done.stdout, done.stderr) == (b"***\n", b"")
