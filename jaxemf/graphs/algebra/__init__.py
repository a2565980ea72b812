"""Products, searches and top-k on plain matrices, in blocks of bounded size."""
