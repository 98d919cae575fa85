"""The MLflow runs of local jobs."""
