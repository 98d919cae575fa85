"""Runs a pipeline or a sweep, by starting each step or trial as a local job of its own."""
