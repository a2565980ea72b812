"""The calls that turn a Dataset into a Model."""
