"""Translation and summarization: a text for a text, held against references."""
