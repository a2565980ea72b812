"""Ways to minimize a loss. No solver knows a model's name."""
