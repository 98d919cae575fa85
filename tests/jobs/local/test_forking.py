"""A forked supervisor starts as a new Python would, with nothing of its scheduler's."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks supervisors.")

SCHEDULER = """
import gc, json, os, signal, sys
from pathlib import Path
from jobs.local._lifecycle import Cancellation, Launch
from jobs.local._scheduler import forking
from jobs.local.store import JobFolder

def report(*_, **__):
    descriptors = [n for n in range(200) if os.path.exists(f"/proc/self/fd/{n}")]
    own = [os.open(os.devnull, os.O_RDONLY) for _ in range(10)]
    gc.collect()
    print(json.dumps({
        "descriptors": descriptors,
        "lock": os.readlink("/proc/self/fd/3"),
        "own_stay_open": all(os.path.exists(f"/proc/self/fd/{n}") for n in own),
    }), flush=True)
    os.kill(os.getpid(), signal.SIGTERM)

folder = JobFolder(Path(sys.argv[1]))
Cancellation(folder, attached=False)
forking.run_job = report
with folder.lock() as lock, (folder.path / "log").open("ab") as log:
    os.dup2(log.fileno(), 150)
    gc.disable()
    garbage = [open(os.devnull)]
    garbage.append(garbage)
    del garbage
    print(forking.ForkedSupervisor(Launch(folder, False, True, lock, log, {})).wait())
"""


def test_a_fork_keeps_none_of_its_schedulers_descriptors_garbage_or_signal_handlers(tmp_path):
    status = subprocess.check_output([sys.executable, "-c", SCHEDULER, tmp_path], text=True)

    assert json.loads((tmp_path / "log").read_text()) == {
        "descriptors": [0, 1, 2, 3],
        "lock": str(tmp_path / ".lock"),
        "own_stay_open": True,
    }
    assert status == "-15\n"
