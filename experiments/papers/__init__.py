"""Reproductions of the three papers: `python -m experiments.papers.tags`, `.asemf`, `.etimf`."""
