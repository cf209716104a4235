"""The part of a report that the operators scenario fills."""

from runner.records import Record


class OperatorResults(Record):
    """How a backend did on the operator calls of a trace."""
