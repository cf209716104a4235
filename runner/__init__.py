"""evenbench: which way of running a model to ship, what it gains, what it costs, and how sure that is."""

__version__ = "0.1.0"
