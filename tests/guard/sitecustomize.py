"""Puts the guard in every Python process that a test starts, through PYTHONPATH."""

import gc

import loopback_guard

loopback_guard.install()
gc.set_threshold(50_000)  # Otherwise an eighth of importing torch goes to looking for garbage.
