"""Compares a target with its source, and repairs it."""
