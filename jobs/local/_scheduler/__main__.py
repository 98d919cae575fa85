"""The scheduler's entry point: `python -m jobs.local._scheduler FOLDER [--attached]`."""

import sys
from pathlib import Path

from jobs.local._tracking.connection import start_server_early

with start_server_early(Path(sys.argv[1])) as server:
    from jobs.local._lifecycle import run_and_finish
    from jobs.local._scheduler.scheduling import schedule

    run_and_finish(schedule, server)
