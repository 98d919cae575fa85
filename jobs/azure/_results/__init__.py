"""Read a submitted job.

`description` says what Azure reports of one job, and `job` adds what takes more requests, with the
help of `logs`, `failures`, `lost_nodes`, `reports` and `outputs`. `history` looks jobs up with
their steps and trials. `listing`, `metrics`, `downloads`, `reruns`, `models` and `archiving` each
serve one command.
"""
