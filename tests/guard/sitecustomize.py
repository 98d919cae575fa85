"""Puts the guard in every Python process that a test starts, through PYTHONPATH."""

import atexit
import gc
import os

import loopback_guard

loopback_guard.install()
gc.set_threshold(50_000)  # Otherwise an eighth of importing torch goes to looking for garbage.

# Python's last garbage collection takes a second or two once torch or MLflow is loaded. The long
# tests start hundreds of such processes, and skip it. The other tests' processes end as users' do.
if os.environ.get("PYTEST_LONG_TEST"):
    atexit.register(gc.freeze)
