"""The places that a task can write to."""
