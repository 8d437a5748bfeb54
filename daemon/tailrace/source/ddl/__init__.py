"""Understands MySQL's and MariaDB's DDL exactly, or says why not. No I/O."""
