"""The shared nouns. No I/O."""
