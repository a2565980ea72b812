"""Time every public call, and race the peers. Run `python -m experiments.speed --help`."""
