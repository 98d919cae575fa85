"""Run whole commands, and see what they cost."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the most that it had in memory


def python(*arguments: object, cwd: Path) -> Cost:
    env = {name: value for name, value in os.environ.items() if name != "AMLSTACK_HOME"}
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile() as said:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=cwd, env=env, stdout=subprocess.DEVNULL, stderr=said
        )
        _, status, usage = os.wait4(process.pid, 0)
        elapsed, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if process.returncode:
            said.seek(0)
            raise RuntimeError(f"{command} failed:\n{said.read().decode(errors='replace')[-2000:]}")
    return Cost(elapsed, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))


def amlstack(*arguments: object, cwd: Path) -> Cost:
    return python("-m", "jobs", *arguments, cwd=cwd)
