"""Check a job before anything is uploaded. Start at `stages`, which runs all the checks.

`checks` needs only the stack's outputs, and so also serves a dry run. It draws on `clusters`,
`processes`, `gpu_builds` and the plan's objections, and for a team's own workspace on
`own_computes`. After it, `pinning`, `quota` and `secrets` ask Azure. `datastores` has some checks
that ask Azure and some that don't. `gpu_count` tells the nodes how many GPUs they must have.
"""
