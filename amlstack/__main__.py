"""Start the command line, even where a user's own `jobs`, `infra` or `training` comes first."""

from collections.abc import Sequence
from typing import NoReturn

from amlstack._packages import import_own_packages


def run(argv: Sequence[str] | None = None) -> NoReturn:
    """Run one command with our own packages, and exit."""
    import_own_packages()

    from jobs.cli import main

    main.run(argv)


if __name__ == "__main__":
    run()
