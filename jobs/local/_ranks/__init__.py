"""The processes that run a job's command, one for each rank."""
