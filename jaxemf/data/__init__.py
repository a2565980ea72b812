"""Raw ids and tables on the host: reading, the Dataset, named data sets and splits."""
