"""Start, watch and end the processes that run a job's command.

Each rank runs under a rank runner (`runner`), a small process that reports how the command ended
and leaves none of its descendants behind. `group` is the supervisor's side of that. In an MPI job
one rank runner runs mpirun (`mpi_group`), which starts an `mpi_runner` for each rank.
"""
