"""Connections, TLS, AWS clients and secrets."""
