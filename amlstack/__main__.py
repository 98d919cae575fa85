"""Start the command line, even where PYTHONPATH has a user's own `jobs` or `training`."""

from typing import NoReturn

from amlstack._packages import import_own_packages


def run() -> NoReturn:
    import_own_packages()

    from jobs.cli import main

    main.run()


if __name__ == "__main__":
    run()
