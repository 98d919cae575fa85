"""Reading a process's stacks never harms it. Most tests make the probe write without a pause."""

import contextlib
import os
import subprocess
import sys
from unittest import mock

import pytest

from amlstack_runtime._monitor.probes import Probes
from amlstack_runtime._monitor.processes import ProcessTree
from jobs.shipped import PACKAGES_FOLDER
from tests.project import eventually

START = "import _amlstack_probe; _amlstack_probe.start()\n"
WITHOUT_A_PAUSE = "import _amlstack_probe; _amlstack_probe._PERIOD_SECONDS = 0; " + START

# As gloo's and NCCL's workers do, each thread joins the interpreter before it has the GIL.
NATIVE_THREADS = """
import ctypes, sys
sys.setswitchinterval(1e-5)
libc = ctypes.CDLL(None)
work = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(lambda _: None)
threads = [ctypes.c_ulong() for _ in range(8)]
for _ in range(2_000):
    for thread in threads:
        ctypes.pythonapi.pthread_create(ctypes.byref(thread), None, work, None)
    for thread in threads:
        libc.pthread_join(thread, None)
"""
# Freeing a thread-local value takes the lock that is held while the threads' frames are listed.
THREAD_LOCAL_GARBAGE = """
import gc, threading, time
def litter(threshold):
    gc.set_threshold(threshold)
    cycle = [threading.local()]
    cycle.append(cycle)
    del cycle
    time.sleep(0)
for count in range(20_000):
    litter(count % 10 + 1)
"""
A_CALL_THAT_IS_SEEN = """
import gc, os, time, weakref
gc.disable()
class Tensor: pass
def wait_until_seen(name):
    while name not in open(f"{os.environ['AMLSTACK_MONITOR_PROBES']}/{os.getpid()}.stacks").read():
        time.sleep(0.01)
def first_step():
    tensor = Tensor()
    wait_until_seen("first_step")
    return weakref.ref(tensor)
def second_step():
    wait_until_seen("second_step")
tensor = first_step()
second_step()
assert tensor() is None and not gc.isenabled()
"""


@pytest.fixture
def probes(tmp_path):
    (tmp_path / "probes").mkdir()
    return Probes(str(tmp_path / "probes"))


@pytest.fixture
def run(tmp_path, probes):
    """Starts a script that has a probe and no monitor, and ends it with the test."""
    site = PACKAGES_FOLDER / "amlstack_runtime/_monitor/site"
    env = os.environ | {"PYTHONPATH": str(site), "AMLSTACK_MONITOR_PROBES": str(probes.folder)}

    def run(script, name="train.py"):
        (tmp_path / name).write_text(script)
        process = subprocess.Popen([sys.executable, "-S", name], cwd=tmp_path, env=env)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    with contextlib.ExitStack() as stack:
        yield run


@pytest.fixture
def kill(run):
    """Counts the signals that are sent."""
    with mock.patch("os.kill", wraps=os.kill) as kill:
        yield kill


def innermost(probe):
    return probe.stack[0] if probe and probe.stack else {}


def wait_until_silent(probes, process):
    eventually(lambda: getattr(probes.read(process.pid), "is_silent", False))


@pytest.mark.slow
def test_native_threads_that_call_into_python_dont_crash_it(run):
    assert run(WITHOUT_A_PAUSE + NATIVE_THREADS).wait(120) == 0


def test_a_garbage_collection_doesnt_deadlock_it(run):
    assert run(WITHOUT_A_PAUSE + THREAD_LOCAL_GARBAGE).wait(120) == 0


def test_a_calls_variables_are_still_freed_when_it_returns(run):
    assert run(WITHOUT_A_PAUSE + A_CALL_THAT_IS_SEEN).wait(120) == 0


def test_a_python_that_is_too_old_for_a_probe_runs_without_one(run, probes):
    assert run("import _thread; del _thread.get_native_id; import sitecustomize").wait(120) == 0
    assert probes.pids() == set()


def test_any_letter_in_a_name_is_read_back(run, probes):
    process = run(
        START + "import time\ndef übe_模型():\n  time.sleep(1000)\nübe_模型()", "ü 🙂\n.py"
    )
    eventually(lambda: innermost(probes.read(process.pid)).get("line") == 4)
    frame = innermost(probes.read(process.pid))
    assert frame["function"] == "übe_模型"
    assert frame["file"].endswith("ü 🙂\\x0a.py")


def test_a_process_that_dies_while_it_is_read_is_left_out(run, probes, monkeypatch):
    """The process tree leaves out a process that is killed in the middle of being read.

    Its counts of bytes would otherwise seem to have changed, which the monitor takes for progress.
    """
    process = run(START + "import time; time.sleep(1000)")
    eventually(lambda: innermost(probes.read(process.pid)).get("line") == 2)
    tree, read = ProcessTree(process.pid, probes), probes.read
    assert [each.pid for each in tree.read()] == [process.pid]
    monkeypatch.setattr(probes, "read", lambda pid: (process.kill(), process.wait(), read(pid))[-1])
    assert tree.read() == []


def test_a_process_that_holds_the_gil_is_signalled_only_once_its_rank_is_idle(run, probes, kill):
    process = run(START + "sum(range(10**15))")
    wait_until_silent(probes, process)
    for _ in range(100):
        probes.read(process.pid)
    assert kill.call_count == 0
    probes.look_closely(True)
    eventually(lambda: innermost(probes.read(process.pid)).get("line") == 2)
    assert kill.call_count == 1


def test_a_running_process_isnt_signalled_when_its_probe_waits_for_the_disk(run, probes, kill):
    block = "os.mkfifo(f'probes/{os.getpid()}.new')"  # Opening this waits for ever.
    process = run(f"{START}import os; {block}\nwhile True: pass")
    wait_until_silent(probes, process)
    probes.look_closely(True)
    for _ in range(100):
        assert probes.read(process.pid).is_silent
    assert kill.call_count == 0
