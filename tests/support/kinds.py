"""Decorators that run a test on several kinds of source or target."""

import pytest

SOURCES = ("mysql", "mysql-gtid", "mariadb")
DATABASE_TARGETS = ("postgres", "mysql", "mariadb")
FILE_TARGETS = ("s3-parquet", "s3-csv", "file-parquet")
TARGETS = DATABASE_TARGETS + FILE_TARGETS


def on_sources(*kinds):
    """With no kind named, on all of them."""
    return pytest.mark.parametrize("source", kinds or SOURCES, indirect=True)


def on_targets(*kinds):
    """With no kind named, on all of them."""
    return pytest.mark.parametrize("target", kinds or TARGETS, indirect=True)
