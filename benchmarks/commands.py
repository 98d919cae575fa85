"""Run whole commands, and see what they cost."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# The command is started from a small process, since a child's peak memory starts at its parent's.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the most that it had in memory


def python(
    *arguments: object, cwd: Path, variables: dict[str, str] | None = None, status: int = 0
) -> Cost:
    """Run Python with these arguments and extra variables. It must exit with `status`."""
    env = {name: value for name, value in os.environ.items() if name != "AMLSTACK_HOME"}
    env |= variables or {}
    command = [sys.executable, "-S", "-c", _MEASURE, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, errors="replace")
    if done.returncode != status:
        raise RuntimeError(f"{arguments} failed:\n{done.stderr[-2000:]}")
    seconds, peak = map(float, done.stdout.split())
    return Cost(seconds, peak / (1e6 if sys.platform == "darwin" else 1e3))


def amlstack(*arguments: object, cwd: Path) -> Cost:
    return python("-m", "jobs", *arguments, cwd=cwd)
