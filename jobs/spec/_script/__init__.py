"""The parts of a job that has no job file, which `jobs.spec.script` puts together.

`entry` finds what to run, and `launch` has the text that starts it. `arguments` passes values to it
in the style that `styles` finds in its code, and `sweeping` reads `--sweep`.
"""
