"""Values as MySQL's SQL spells them."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import ROUND_FLOOR, Context, Decimal
from typing import NamedTuple

from tailrace.connect.mysql import quote
from tailrace.model.errors import ConfigError
from tailrace.model.schema import DATE_KINDS, Column, Kind, TableSchema

_NUMERIC = {Kind.INTEGER, Kind.DECIMAL, Kind.BIT, Kind.FLOAT, Kind.DOUBLE}
_NUMBER = re.compile(r"[+-]?\d{1,65}(\.\d{1,30})?", re.ASCII)
# The server takes 24 for 2024 when it compares a YEAR, though not always.
_YEAR = re.compile(r"0|\d{4}", re.ASCII)
_TIME = re.compile(r"-?\d{1,3}:[0-5]\d:[0-5]\d(\.\d{1,6})?", re.ASCII)
_DATE = re.compile(
    r"(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[ T](\d\d?):(\d\d)(?::(\d\d)(?:\.(\d{1,6}))?)?Z?)?", re.ASCII
)
_FIRST_TIMESTAMP = datetime(1970, 1, 1, 0, 0, 1)
_LONGEST_TIME = Decimal(839 * 3600 - 1)
_FLOOR = Context(prec=100, rounding=ROUND_FLOOR)


class Neighbour(NamedTuple):
    literal: str
    is_below: bool


def named_column(table: TableSchema, name: str, rule: str) -> Column:
    column = next((c for c in table.columns if c.name.lower() == name.strip().lower()), None)
    if column is None:
        raise ConfigError(
            f"{rule} names the unknown column {name}",
            hint=f"its columns are: {', '.join(table.column_names)}",
        )
    return column


def literal(column: Column, text: str, rule: str) -> str:
    """A value that a user wrote for this column. Whatever it holds, it stays one literal."""
    spelt: object
    if column.kind in _NUMERIC:
        example, spelt = "1000", _NUMBER.fullmatch(text.strip()) and text.strip()
    elif column.kind is Kind.YEAR:
        example, spelt = "2024", _YEAR.fullmatch(text.strip()) and text.strip()
    elif column.kind in DATE_KINDS:
        example, spelt = "2024-05-01 08:00:00", (time := moment(text)) and f"'{time}'"
    elif column.kind is Kind.TIME:
        example, spelt = "08:00:00", _TIME.fullmatch(text.strip()) and f"'{text.strip()}'"
    else:
        return hexadecimal(column, text.encode())
    if not spelt:
        raise ConfigError(
            f"{rule} has the value {text!r} for {column.name}, a {column.data_type}",
            hint=f"write it like {example}",
        )
    return str(spelt)


def nearest(column: Column, literal: str) -> Neighbour | None:
    """The column's closest value, unless it can hold this one.

    The server rounds a bound to the column's type, and doesn't always make up for it.
    """
    step, text = Decimal(1).scaleb(-column.scale), literal.strip("'")
    if column.kind in DATE_KINDS and (time := moment(text)):
        if column.kind is Kind.TIMESTAMP and time < _FIRST_TIMESTAMP:
            return Neighbour(f"'{_FIRST_TIMESTAMP}'", is_below=False)
        unit = timedelta(1) if column.kind is Kind.DATE else timedelta(seconds=float(step))
        excess = (time - datetime(1, 1, 1)) % unit
        return Neighbour(f"'{time - excess}'", is_below=True) if excess else None
    if column.kind is Kind.TIME:
        hours, minutes, seconds = map(Decimal, text.lstrip("-").split(":"))
        given = ((hours * 60 + minutes) * 60 + seconds) * (-1 if text[0] == "-" else 1)
        held = max(-_LONGEST_TIME, min(_FLOOR.quantize(given, step), _LONGEST_TIME))
        return None if held == given else Neighbour(time_literal(int(held * 10**6)), held < given)
    if column.kind is Kind.YEAR:
        year = 0 if int(text) < 1901 else min(int(text), 2155)
        return None if year == int(text) else Neighbour(str(year), is_below=True)
    if column.kind in (Kind.INTEGER, Kind.DECIMAL, Kind.BIT):
        number = _FLOOR.quantize(Decimal(text), step)
        return None if number == Decimal(text) else Neighbour(f"{number:f}", is_below=True)
    return None


def time_literal(micros: int) -> str:
    seconds, fraction = divmod(abs(micros), 10**6)
    clock = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:06}"
    return f"'{'-' * (micros < 0)}{clock}'"


def moment(text: str) -> datetime | None:
    if not (found := _DATE.fullmatch(text.strip())):
        return None
    *parts, fraction = found.groups("0")
    year, month, day, hour, minute, second = map(int, parts)
    with suppress(ValueError):
        return datetime(year, month, day, hour, minute, second, int(fraction.ljust(6, "0")))
    return None


def hexadecimal(column: Column, value: bytes) -> str:
    return f"_{'binary' if column.kind is Kind.BINARY else 'utf8mb4'} X'{value.hex()}'"


def typed(column: Column, literal: str) -> str:
    """An expression that compares as the column would if it held this value."""
    if column.charset:
        return f"CONVERT({literal} USING {quote(column.charset)}) COLLATE {quote(column.collation)}"
    if column.kind is Kind.DATE:
        return f"CAST({literal} AS DATE)"
    if column.kind in DATE_KINDS:
        return f"CAST({literal} AS DATETIME(6))"
    return f"CAST({literal} AS TIME(6))" if column.kind is Kind.TIME else literal
