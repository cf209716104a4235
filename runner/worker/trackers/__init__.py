"""Trackers: the clock, memory and energy."""
