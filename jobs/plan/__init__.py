"""Everything that is decided before a job runs. Both back ends execute the same plan."""
