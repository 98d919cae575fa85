"""Start the command line, even where PYTHONPATH has a user's own `jobs` or `training`."""

import importlib
import sys
from pathlib import Path
from typing import NoReturn


def run() -> NoReturn:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    for package in ("amlstack_runtime", "infra", "jobs", "training"):
        importlib.import_module(package)
    del sys.path[0]

    from jobs.cli import main

    main.run()


if __name__ == "__main__":
    run()
