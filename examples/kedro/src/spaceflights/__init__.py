"""Predict the price of a space flight."""
