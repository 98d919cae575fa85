"""Upload what a plan needs, and create the job."""
