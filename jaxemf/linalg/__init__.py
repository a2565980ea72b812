"""One of each: sparse product, top-k, lookup, SVD and nearest rows. They pick their own routes."""
