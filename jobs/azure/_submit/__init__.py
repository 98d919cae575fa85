"""Upload what a plan needs, and create the job.

In order, `assets` stages the declared data, `uploads` sends the code, the environment and local
inputs, `creation` creates the job with its `labels`, and `plans` stores its plan for a rerun.
`sending` does the first two for several plans at once. `images` pushes an image that is built on
this machine, which a later job then uses. `links` records which job replaced or resumed which.
"""
