"""Metrics, baselines, significance tests and plots."""
