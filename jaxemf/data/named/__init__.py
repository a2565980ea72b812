"""Data sets by name: generated, or published by others."""
