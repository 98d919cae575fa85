"""`python -m jobs.submit` is `amlstack submit`."""

import sys

from amlstack.__main__ import run

if __name__ == "__main__":
    run(["submit", *sys.argv[1:]])
