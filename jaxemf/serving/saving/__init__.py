"""The model file: what it holds, how values are spelled, and the zip around them."""
