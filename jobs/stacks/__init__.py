"""What `jobs` knows of a stack: its outputs once it is up, and its config file before."""
