"""Choose the files of a job's code and image, and keep a copy of each version."""
