"""Run whole commands, and see what they cost."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# From a small process, since a child's peak memory starts at its parent's.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the most that it had in memory


def python(*arguments: object, cwd: Path) -> Cost:
    env = {name: value for name, value in os.environ.items() if name != "AMLSTACK_HOME"}
    command = [sys.executable, "-S", "-c", _MEASURE, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"{arguments} failed:\n{done.stderr[-2000:]}")
    seconds, peak = map(float, done.stdout.split())
    return Cost(seconds, peak / (1e6 if sys.platform == "darwin" else 1e3))


def amlstack(*arguments: object, cwd: Path) -> Cost:
    return python("-m", "jobs", *arguments, cwd=cwd)
