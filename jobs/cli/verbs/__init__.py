"""A module for each verb. Its `run` calls the client, prints, and returns the exit status.

A flag that is newer than the first release is read with `getattr` and a default. A program written
for that release may call `run` with arguments that lack it.
"""
