"""Read a submitted job: its status, its steps and trials, its logs and its files."""
