"""How good a model is: metrics, baselines, significance and plots."""
