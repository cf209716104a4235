"""Conducts a run: stages, launches, rounds, deadlines and resuming."""
