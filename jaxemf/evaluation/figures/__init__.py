"""The plots, which alone import matplotlib."""
