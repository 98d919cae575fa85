"""A job's nodes as processes on this machine.

`backend` records a job and starts a `supervisor`, which starts a `warden` for each rank. Each holds
a pipe from the one above, and ends all that is below it when that pipe closes. In an MPI
job the one warden runs `mpirun`, which starts an `mpi_rank` for each rank.

A pipeline or a sweep has a `conductor` instead, which starts a supervisor for each step or trial.
"""
