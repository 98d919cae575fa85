"""The scheduler: the process that runs a pipeline or a sweep (`scheduling`).

It starts each step or trial as a local job of its own (`children`, `forking`). `pipeline` orders
the steps and asks `reuse` which need not run. `sweep` draws trials with `sampling`, and stops them
by `policies`.
"""
