"""The local back end, which rehearses a job with its nodes as processes on this machine.

A job passes through these modules, in this order:

1. `backend` takes the request. `checks` refuses what can't run here, and `_environments` finds or
   builds what stands in for the job's image.
2. `_lifecycle` writes the job's record in a folder of its own (see `store`), and starts the job's
   supervisor as a separate process (`_supervise`). From then on, the back end follows the job
   through that folder.
3. `supervisor` makes each node's folders and variables (`_nodes`), opens the MLflow run
   (`_tracking`), and starts a rank runner for each rank (`_ranks`). It watches until the ranks end,
   the job is canceled, or it is time to rehearse an eviction (`_eviction`). With `--isolate`, the
   ranks run in their nodes' namespaces (`_isolation`). `_watch` warns of what they have used that
   a node won't have. Each rank's command first starts the node's monitor (`_monitor`).
4. `_lifecycle` ends what is left, collects the outputs and writes the final status.

`_reading` tells a job's state at any time, also when its supervisor or its record is gone. `_trees`
walks, copies and removes whatever a job has written. `_housekeeping` deletes jobs, and frees what
no job needs.

A pipeline or a sweep has a `_scheduler` in place of a supervisor. It starts each step or trial as a
local job of its own, from point 2. On Linux, their supervisors are forks of the scheduler.

    amlstack -> supervisor -> rank runner -> the job's command
    amlstack -> supervisor -> rank runner -> mpirun -> MPI rank runner -> the job's command
    amlstack -> scheduler -> a supervisor for each step or trial -> ...
    the topmost supervisor or scheduler -> the tracking server

A supervisor, a scheduler and a rank runner each hold a pipe from the process that started them, and
end all that is below them when it closes. Only a detached job has no pipe from `amlstack`.
"""
