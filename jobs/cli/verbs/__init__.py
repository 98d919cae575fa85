"""A module for each verb, whose `run` takes the parsed arguments and returns the exit status."""
