"""Read a job's shell command, check it, and put the inputs' values in it safely."""
