"""Read a submitted job.

`description` says what Azure reports of one job, `job` reads its logs and metrics, and `failures`
finds the rank that failed. `history` looks jobs up with their steps and trials, and `downloads`
fetches their files.
"""
