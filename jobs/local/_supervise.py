"""The supervisor's entry point: `python -m jobs.local._supervise FOLDER [--attached]`."""

import sys
from pathlib import Path

from jobs.local._tracking.connection import start_server_early


def main() -> None:
    """Run the command job that the command line names."""
    with start_server_early(Path(sys.argv[1])) as server:
        from jobs.local._lifecycle import run_and_finish
        from jobs.local.supervisor import supervise

        run_and_finish(supervise, server)


if __name__ == "__main__":
    main()
