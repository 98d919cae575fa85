"""What counts as progress. The jobs of a test run side by side, since each takes seconds."""

import re
import signal

import pytest

from tests.project import eventually

LIMIT = 3
FOR_A_WHILE = f"""\
import itertools, os, subprocess, threading, time
end = time.monotonic() + {1.7 * LIMIT}
def goes_on():
    return time.monotonic() < end
"""
# Each waits at a single line nearly all the time, so that only the named sign shows.
QUIET_BUT_HEALTHY = {
    "output": "while goes_on(): print('.', end='', flush=True); time.sleep(1)",
    "output of a daemon thread": (
        # Python aborts if it exits while such a thread is inside `print`.
        "def talk():\n  while True: os.write(1, b'.'); time.sleep(1)\n"
        "threading.Thread(target=talk, daemon=True).start(); time.sleep(end - time.monotonic())"
    ),
    "a slow download": (
        "file = open('data', 'wb', buffering=0)\nwhile goes_on(): file.write(b'x'); time.sleep(1)"
    ),
    "a download in a thread": (
        "def fetch():\n  with open('data', 'wb', buffering=0) as file:\n"
        "    while goes_on(): file.write(b'x'); time.sleep(1)\n"
        "thread = threading.Thread(target=fetch); thread.start(); thread.join()"
    ),
    "a stream that is not kept": (
        "import socket; server = socket.create_server(('127.0.0.1', 0))\n"
        "def serve():\n  with server.accept()[0] as peer:\n"
        "    while goes_on(): peer.sendall(bytes(10_000)); time.sleep(0.2)\n"
        "threading.Thread(target=serve, daemon=True).start()\n"
        "stream = socket.create_connection(server.getsockname())\n"
        "while stream.recv(2**16): pass"
    ),
    "growing memory": "kept = []\nwhile goes_on(): kept.append(b'x' * 2**24); time.sleep(0.7)",
    "two lines in step with the samples": "while goes_on():\n  time.sleep(0.5)\n  time.sleep(0.5)",
    "a changing stack": "time.sleep(1.3)\n" * 4,
}
BUSY_AND_HEALTHY = {
    "a loop of one line": "for step in itertools.takewhile(end.__gt__, iter(time.monotonic, 0)): 0",
    "a long native call": (
        "import hashlib\n"
        "threading.Thread(target=lambda: (time.sleep(end - time.monotonic()), os._exit(0)), "
        "daemon=True).start()\n"
        "hashlib.pbkdf2_hmac('sha1', b'', b'', 2**31 - 1)"
    ),
    "a pool of daemon threads": (
        "from multiprocessing.pool import ThreadPool\n"
        "def work(_):\n"
        "  for step in itertools.takewhile(end.__gt__, iter(time.monotonic, 0)): pass\n"
        "ThreadPool(1).map(work, [0])"
    ),
    "a while loop that calls a solver": (
        "import zlib; data = bytes(10**7)\nwhile time.monotonic() < end: zlib.crc32(data)"
    ),
    "a compiler": f"subprocess.run(['timeout', '{1.7 * LIMIT}', 'awk', 'BEGIN {{for (;;) n++}}'])",
}
STUCK = {
    "a deadlock": ("lock = threading.Lock(); lock.acquire()\nlock.acquire()", 6),
    "polling for a file": ("while not os.path.exists('never'):\n    time.sleep(0.1)", "[56]"),
    "a heartbeat beside it": (
        "def beat():\n"
        "  while True: time.sleep(1); open('/proc/loadavg').read(); sum(range(10**6))\n"
        "threading.Thread(target=beat, daemon=True).start()\nthreading.Event().wait()",
        8,
    ),
    "a program that waits": ("subprocess.run(['sleep', '1000'])", 5),
}
SPINNING = {
    "in Python": ("n = 0\nwhile True: n += 1", 6),
    "in short native calls": ("import zlib\nwhile True: zlib.crc32(bytes(100_000))", 6),
    "with the GIL held": ("import re\nre.compile('(a+)+$').match('a' * 99 + 'b')", 6),
}


@pytest.mark.slow
@pytest.mark.parametrize("scripts", [QUIET_BUT_HEALTHY, BUSY_AND_HEALTHY])
def test_a_slow_job_is_neither_warned_of_nor_stopped(start, scripts):
    jobs = {
        name: start(FOR_A_WHILE + script, AMLSTACK_MAX_IDLE=LIMIT)
        for name, script in scripts.items()
    }
    for name, job in jobs.items():
        assert job.wait() == [0], f"{name}: {job.log()}"
        assert "amlstack" not in job.log(), name
        assert job.states()[-1]["reports"][0]["usage"]["seconds"] > LIMIT, name


@pytest.mark.parametrize("scripts", [STUCK, pytest.param(SPINNING, marks=pytest.mark.slow)])
def test_a_stuck_job_is_stopped_with_its_line(start, scripts):
    jobs = {
        name: (start(FOR_A_WHILE + script, AMLSTACK_MAX_IDLE=2), line)
        for name, (script, line) in scripts.items()
    }
    for name, (job, line) in jobs.items():
        assert job.wait() == [-signal.SIGKILL], name
        assert job.stall()["has_stopped_the_job"], name
        assert re.match(f"Rank 0 is at train.py:{line}", job.stall()["cause"]), name
        assert re.search(f"Rank 0: train.py:{line}\n", job.log()), name


def test_a_warning_stops_nothing_and_is_taken_back_when_the_job_goes_on(start):
    job = start(
        "open('gate').read()\nopen('gate2').read()\n",
        AMLSTACK_WARN_IDLE=2,
        command="mkfifo gate gate2; python train.py",
    )
    warning = eventually(lambda: re.search(r"warning: No rank .* progress for (\d+) s", job.log()))
    assert int(warning[1]) >= 2  # It is more if the monitor had to wait for a core.
    assert eventually(job.stall)["has_stopped_the_job"] is False
    (job.folder / "gate").write_text("open")
    eventually(lambda: "The job makes progress again." in job.log())
    are_stalls = [bool(state["stall"]) for state in job.states()]
    assert False in are_stalls[are_stalls.index(True) :]  # It may have stalled anew since.
    (job.folder / "gate2").write_text("open")
    assert job.wait() == [0]


def test_a_script_that_has_finished_names_the_thread_that_keeps_it(start):
    script = "import threading, time\nthreading.Thread(target=lambda: time.sleep(1000)).start()"
    job = start(script, AMLSTACK_MAX_IDLE=2)
    job.wait()
    assert job.stall()["cause"] == "Rank 0 has finished, but for a thread at train.py:2."


def test_a_job_that_ends_well_on_term_is_not_taken_for_a_success(start):
    script = "import signal, sys\nsignal.signal(15, lambda *_: sys.exit(0))\nsignal.pause()"
    job = start(script, command="python train.py || true", AMLSTACK_MAX_IDLE=2)
    assert job.wait() == [-signal.SIGKILL]
