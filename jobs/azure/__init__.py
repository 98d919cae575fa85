"""The Azure ML back end, and the only importer of the Azure SDKs.

Start at `backend`, which takes a job through three stages:

    _preflight    Choose the cluster, pin each `@latest`, and refuse what can't work.
    _submit       Upload the data, the code and the environment, and create the job.
    _results      Read its status, steps, trials, logs and files.

All three reach Azure through `_service`, which logs in, sends the requests and parses the replies.
`doctor` checks the tools, roles and quota that a stack needs, with `_doctor` and `_stack_quota`.
`_inside_network` tells `doctor` and the preflight whether a private workspace can be reached, and
`_costs` prices jobs.

`backend`, `_service.cloud` and all of `_preflight` but `quota` load no SDK, so a dry run needs no
login and no network.
"""
