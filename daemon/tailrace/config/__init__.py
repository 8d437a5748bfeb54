"""DMS documents, read into frozen and validated objects."""
