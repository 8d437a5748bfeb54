"""The rules of a table mapping, applied to tables."""
