"""Puts the guard in every Python process that a test starts, through PYTHONPATH."""

import loopback_guard

loopback_guard.install()
