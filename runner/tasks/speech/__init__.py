"""The words that a clip speaks."""
