"""Scores a model on a task of lm-evaluation-harness. The harness asks and judges, and our backend answers."""
