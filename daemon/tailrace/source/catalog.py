"""Reads table definitions from the source."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from tailrace.connect.mysql import MySql, Refused, quote
from tailrace.model.errors import TableError
from tailrace.model.schema import Action, Cascade, Column, Kind, TableName, TableSchema
from tailrace.source.tokens import Cursor, tokenize

_INTEGER_BYTES = {"tinyint": 1, "smallint": 2, "mediumint": 3, "int": 4, "bigint": 8}
_TYPES = {
    Kind.INTEGER: " ".join(_INTEGER_BYTES),
    Kind.TEXT: "char varchar tinytext text mediumtext longtext",
    Kind.BINARY: "binary varbinary tinyblob blob mediumblob longblob vector",
    Kind.GEOMETRY: "geometry point linestring polygon multipoint multilinestring multipolygon"
    " geomcollection geometrycollection",
}
_KINDS = {name: kind for kind in Kind for name in _TYPES.get(kind, kind.value).split()}

# A generated invisible key is in the binlog, so it has to be in the catalogue.
CATALOG_SESSION = (
    "SET autocommit = 1 /*!80030 , show_gipk_in_create_table_and_information_schema = 1 */"
)
OF_TABLE = "WHERE table_schema = %s AND table_name = %s"
_COLUMNS = f"""
    SELECT column_name, data_type, column_type, is_nullable = 'YES', character_maximum_length,
        numeric_precision, coalesce(numeric_scale, datetime_precision), character_set_name,
        collation_name, extra LIKE '%%VIRTUAL GENERATED%%' OR extra LIKE '%%STORED GENERATED%%'
    FROM information_schema.columns {OF_TABLE} ORDER BY ordinal_position"""
_UNIQUE_KEYS = f"""
    SELECT index_name, column_name FROM information_schema.statistics {OF_TABLE} AND non_unique = 0
    ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index"""
_COUNTER = re.compile(r"(\n\)[^\n]*?ENGINE=\w+) AUTO_INCREMENT=\d+")


async def list_tables(connection: MySql) -> list[tuple[TableName, bool]]:
    """Every table that the user can see, and whether it is a view."""
    rows = await connection.query(
        "SELECT table_schema, table_name, table_type LIKE '%VIEW' FROM information_schema.tables"
        " WHERE table_type <> 'SEQUENCE'"
    )
    return sorted((TableName(schema, table), bool(is_view)) for schema, table, is_view in rows)


async def describe(connection: MySql, name: TableName) -> TableSchema:
    try:
        definition = await _definition(connection, name)
        await connection.query(f"SELECT 1 FROM {quote(*name)} LIMIT 0")
        columns = tuple(_column(name, *row) for row in await connection.query(_COLUMNS, *name))
        cascades = await _reaching_cascades(connection, name, definition)
    except Refused as error:
        hint = (
            "grant the source user SELECT on it and on the tables that it refers to, or exclude it"
        )
        raise TableError(name, error.message, hint=hint) from None
    required = {column.name for column in columns if not column.nullable}
    indexes = groupby(await connection.query(_UNIQUE_KEYS, *name), key=lambda row: row[0])
    keys = (tuple(column for _, column in rows) for _, rows in indexes)
    key = next((key for key in keys if required.issuperset(key)), ())
    transactional = re.search(r"\n\)[^\n]*?ENGINE=(?!InnoDB|ROCKSDB)", definition) is None
    return TableSchema(name, columns, key, cascades, definition, transactional)


async def _definition(connection: MySql, name: TableName) -> str:
    kind = f"SELECT table_type FROM information_schema.tables {OF_TABLE}"
    if await connection.value(kind, *name) == "VIEW":
        return ""
    rows = await connection.query(f"SHOW CREATE TABLE {quote(*name)}")
    return _COUNTER.sub(r"\1", rows[0][1], count=1)


def _column(table: TableName, name: str, data_type: str, declared: str, *details: Any) -> Column:
    nullable, characters, precision, scale, charset, collation, generated = details
    kind = _KINDS.get(data_type)
    tokens = list(tokenize(declared))
    # The server writes a label that isn't text in hexadecimal: x'ff'.
    has_labels = kind in (Kind.ENUM, Kind.SET)
    if kind is None or (has_labels and any(token.keyword == "X" for token in tokens)):
        message = f"column {name} has the type {declared}, which is not supported"
        raise TableError(table, message, hint="exclude the table, or change that column's type")
    return Column(
        name,
        kind,
        data_type,
        declared,
        nullable=bool(nullable),
        unsigned=any(token.keyword == "UNSIGNED" for token in tokens),
        length=_INTEGER_BYTES.get(data_type) or int(characters or precision or 0),
        scale=int(scale or 0),
        charset=charset or "",
        collation=collation or "",
        labels=tuple(token.text for token in tokens if token.kind == "string"),
        generated=bool(generated),
    )


def _own_cascades(table: TableName, definition: str) -> Iterator[Cascade]:
    """From the definition, since some servers hide foreign keys from a user who can only read."""
    cursor = Cursor(tokenize(definition if "FOREIGN KEY" in definition else ""))
    while cursor.skip_to("CONSTRAINT"):
        name = cursor.advance().text
        if not cursor.accept("FOREIGN", "KEY"):
            continue
        columns = cursor.name_list()
        cursor.accept("REFERENCES")
        parent = TableName(*cursor.qualified_name(table.schema))
        parent_columns = cursor.name_list()
        actions = {"DELETE": Action.NONE, "UPDATE": Action.NONE}
        while cursor.accept("ON"):
            event = cursor.advance().keyword
            cursor.accept("SET", "NO")
            known = {"CASCADE": Action.CASCADE, "NULL": Action.SET_NULL}
            actions[event] = known.get(cursor.advance().keyword, Action.NONE)
        if set(actions.values()) != {Action.NONE}:
            yield Cascade(name, table, columns, parent, parent_columns, (), *actions.values())


async def _reaching_cascades(
    connection: MySql, table: TableName, definition: str
) -> tuple[Cascade, ...]:
    """The table's own cascades, then its ancestors' with only the actions that reach it."""
    found = {(table, cascade.name): cascade for cascade in _own_cascades(table, definition)}
    unexplored = list(found.values())
    while unexplored:
        lower = unexplored.pop()
        for upper in _own_cascades(lower.parent, await _definition(connection, lower.parent)):
            idle = replace(upper, on_delete=Action.NONE, on_update=Action.NONE)
            known = found.get((upper.child, upper.name), idle)
            widened = replace(
                known,
                on_delete=upper.on_delete if lower.follows(upper, True) else known.on_delete,
                on_update=upper.on_update if lower.follows(upper, False) else known.on_update,
            )
            if widened != known:
                found[upper.child, upper.name] = widened
                unexplored.append(widened)
    return tuple([await _with_parent_columns(connection, c) for c in found.values()])


async def _with_parent_columns(connection: MySql, cascade: Cascade) -> Cascade:
    names = [row[0] for row in await connection.query(_COLUMNS, *cascade.parent)]
    folded = [name.lower() for name in names]
    if not set(folded).issuperset(name.lower() for name in cascade.parent_columns):
        message = f"the foreign key {cascade.name} names columns that {cascade.parent} lacks"
        raise TableError(cascade.child, message, hint="repair or drop that foreign key")
    indexes = tuple(folded.index(name.lower()) for name in cascade.parent_columns)
    return replace(cascade, parent_columns=tuple(names[i] for i in indexes), parent_indexes=indexes)
