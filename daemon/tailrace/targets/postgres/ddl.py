"""How PostgreSQL spells the source's constants, defaults and tables."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime

from tailrace.model.schema import BYTE_KINDS, DATE_KINDS, TEXT_KINDS, Column, Kind, TableSchema
from tailrace.targets.postgres.layout import column_name
from tailrace.targets.postgres.session import quote
from tailrace.wire.pg_copy import postgres_type

_NUMBER_KINDS = (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT, Kind.DOUBLE)
_NOW = re.compile(r"(?i)\(?(?:current_timestamp|localtimestamp|now)(?:\((\d?)\))?\)?")
_TEXT = re.compile(r"\((?:_\w+)?'((?:[^'\\]|'')*)'\)")
_NUMBER = re.compile(r"\((-?)\(?(\d+(?:\.\d+)?)\)?\)")
_EMPTY_JSON = {"(json_object())": "'{}'", "(json_array())": "'[]'"}


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def sql_name(column: str) -> str:
    return quote(column_name(column))


def constant(column: Column, value: str | None) -> str:
    """From the form of `Default.value`. Raises ValueError if the column's type has no such."""
    if value is None or (column.kind in DATE_KINDS and not value.strip("0-:. ")):
        return "NULL"
    if column.kind in DATE_KINDS:
        datetime.fromisoformat(value)
    elif column.kind is Kind.BIT:
        value = f"{int(value):0{column.length}b}"
    elif column.kind in BYTE_KINDS:
        value = f"\\x{value}"
    elif "\0" in value or (column.kind is Kind.JSON and "\\u0000" in json.dumps(json.loads(value))):
        raise ValueError("it holds NUL")
    return literal(value)


def default_sql(column: Column) -> str | None:
    """None if the column has no default, or one that can't be translated."""
    if column.default is None:
        return None
    value, expression, kind = column.default.value, column.default.expression, column.kind
    if (text := _TEXT.fullmatch(expression)) and kind in TEXT_KINDS:
        value = text[1].replace("''", "'")
    elif (number := _NUMBER.fullmatch(expression)) and kind in _NUMBER_KINDS:
        value = None if kind is Kind.INTEGER and "." in number[2] else number[1] + number[2]
    if value is not None:
        with suppress(ValueError):
            return None if (sql := constant(column, value)) == "NULL" else sql
    if (now := _NOW.fullmatch(expression)) and kind in DATE_KINDS:
        clock = "CURRENT_TIMESTAMP" if kind is Kind.TIMESTAMP else "LOCALTIMESTAMP"
        # MySQL cuts off the digits that PostgreSQL would round, and so into the future.
        unit = {0: "second", 3: "milliseconds"}.get(digits := int(now[1] or 0))
        return f"date_trunc('{unit}', {clock})" if unit else f"{clock}({digits})"
    match expression.lower(), kind:
        case "(curdate())" | "(current_date)" | "(current_date())", Kind.DATE:
            return "CURRENT_DATE"
        case "(uuid())", Kind.TEXT:
            return "gen_random_uuid()"
        case call, Kind.JSON | Kind.TEXT:
            return _EMPTY_JSON.get(call)
    return None


def is_nullable(table: TableSchema, column: Column) -> bool:
    # The all-zero date becomes NULL.
    return column.nullable or (column.kind in DATE_KINDS and column.name not in table.key)


def create_table(name: str, table: TableSchema, types: Mapping[str, str], fillfactor: int) -> str:
    """`types` has those that are not the columns' own."""
    columns = ", ".join(
        f"{sql_name(c.name)} {types.get(c.name) or postgres_type(c)}"
        + ("" if is_nullable(table, c) else " NOT NULL")
        for c in table.columns
    )
    return f"CREATE TABLE {name} ({columns}) WITH (fillfactor = {fillfactor})"


def set_default(name: str, column: Column) -> str:
    default = default_sql(column)
    change = f"SET DEFAULT {default}" if default else "DROP DEFAULT"
    return f"ALTER TABLE {name} ALTER {sql_name(column.name)} {change}"


def trimmings(name: str, table: TableSchema, was: Mapping[str, Column] | None) -> Iterator[str]:
    """Sets the columns' defaults and comments where they differ from `was`, or else all."""
    for column in table.columns:
        old = was and was.get(column.name)
        has = default_sql(old) if old else None
        # After a cutover, the default of an AUTO_INCREMENT column is its counter.
        if (was is None or has != default_sql(column)) and not column.auto_increment:
            yield set_default(name, column)
        if was is None or (old.comment if old else "") != column.comment:
            yield comment(f"COLUMN {name}.{sql_name(column.name)}", column.comment)


def comment(on: str, text: str) -> str:
    return f"COMMENT ON {on} IS {literal(text.replace(chr(0), ''))}"
