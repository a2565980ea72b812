"""All that is particular to `fit`: its two losses, with their graphs, scorers and tuning."""
