"""The parts of a job that has no job file, which `jobs.spec.script` puts together.

`entry` finds what to run, and `launch` has the text that starts it. `arguments` passes values to
the Python file that `program` finds, in the style that `styles` sees in its code. `sweeping` reads
`--sweep`.
"""
