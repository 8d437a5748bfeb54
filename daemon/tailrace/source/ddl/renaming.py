"""What else changes when a table or column gets a new name, or a table is copied."""

from collections.abc import Mapping
from dataclasses import replace

from tailrace.model.schema import TableName, TableSchema
from tailrace.source.ddl.context import Server


def renamed(table: TableSchema, name: TableName, server: Server) -> TableSchema:
    """The names that the server made from the table's follow it."""

    def following(own: str, infix: str) -> str:
        stem = table.name.table + infix
        return name.table + infix + own.removeprefix(stem) if own.startswith(stem) else own

    keys = [replace(key, name=following(key.name, "_ibfk_")) for key in table.foreign_keys]
    checks = [
        check if server.mariadb else replace(check, name=following(check.name, "_chk_"))
        for check in table.checks
    ]
    moved = replace(
        table,
        name=name,
        foreign_keys=tuple(sorted(keys, key=lambda key: key.name.lower())),
        checks=tuple(sorted(checks, key=lambda check: check.name.lower())),
    )
    return with_parent_name(moved, table.name, name)


def with_parent_name(table: TableSchema, old: TableName, new: TableName) -> TableSchema:
    keys = (replace(key, parent=new) if key.parent == old else key for key in table.foreign_keys)
    return replace(table, foreign_keys=tuple(keys))


def with_parent_columns(
    table: TableSchema, parent: TableName, names: Mapping[str, str]
) -> TableSchema:
    """`names` leads from the parent's old names, in lower case, to new ones."""
    keys = (
        replace(key, parent_columns=tuple(names.get(c.lower(), c) for c in key.parent_columns))
        if key.parent == parent
        else key
        for key in table.foreign_keys
    )
    return replace(table, foreign_keys=tuple(keys))


def copied(table: TableSchema, name: TableName, server: Server) -> TableSchema:
    """CREATE TABLE ... LIKE leaves out foreign keys, and MySQL names the checks anew."""
    checks = [
        check if server.mariadb else replace(check, name=f"{name.table}_chk_{number}")
        for number, check in enumerate(table.checks, 1)
    ]
    checks.sort(key=lambda check: check.name.lower())
    return replace(table, name=name, foreign_keys=(), cascades=(), checks=tuple(checks))
