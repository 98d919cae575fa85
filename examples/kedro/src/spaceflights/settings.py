"""Kedro's defaults serve."""
