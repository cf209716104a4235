"""Start, watch and stop a worker."""
