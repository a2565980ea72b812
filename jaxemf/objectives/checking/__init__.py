"""Gradients derived by hand, and their comparison with autodiff."""
