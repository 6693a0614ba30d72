"""Sampling, metrics, export and the report."""
