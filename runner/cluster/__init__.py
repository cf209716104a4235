"""Splits comparisons among machines: tasks of a Slurm job array, or shards of a CI matrix."""
