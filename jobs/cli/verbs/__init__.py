"""A module for each verb. Its `run` calls the client, prints, and returns the exit status."""
