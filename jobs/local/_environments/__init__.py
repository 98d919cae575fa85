"""What stands in for a job's image on this machine: conda, a container, and an mpirun."""
