"""The console script, and the files that `amlstack init` copies. The program is `jobs.cli`."""
