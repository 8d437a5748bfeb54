"""Bytes to Arrow and back. No I/O."""
