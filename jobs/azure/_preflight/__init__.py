"""The checks that a job passes before anything is uploaded."""
