"""The words that were hidden in a text."""
