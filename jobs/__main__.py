"""`python -m jobs` is `amlstack`."""

from amlstack.__main__ import run

run()
