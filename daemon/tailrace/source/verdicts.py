"""Decides which rows of a batch lie in a share, exactly as the load's SQL would.

Numbers and dates are compared here. For the rest, such as text under its collation, the server is
asked once about each distinct value.
"""

import math
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.connect.mysql import MySql, Refused, quote
from tailrace.connect.pool import Pool
from tailrace.model.arrow import MICROS_PER_DAY, ZERO_DATE, ZERO_DATETIME, flags, stored_numbers
from tailrace.model.errors import BadValue, ConfigError
from tailrace.model.schema import DATE_KINDS, Column, Kind, TableSchema
from tailrace.model.share import Share, Span, Test, choice_sql
from tailrace.source.literals import hexadecimal, moment, time_literal, typed

Mask = NDArray[np.bool_]

_ASKED_AT_ONCE, _ASKED_BYTES = 500, 1 << 20
_REMEMBERED, _REMEMBERED_LENGTH = 200_000, 500
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)


class Judge:
    def __init__(self, pool: Pool[MySql]) -> None:
        self._pool = pool
        self._known: dict[tuple[str, str], bool] = {}

    async def try_filters(self, table: TableSchema, share: Share) -> None:
        """The server refuses a text that the column's character set can't hold."""
        sql = f"SELECT 1 FROM {quote(*table.name)} WHERE {choice_sql(share.filters)} LIMIT 0"
        try:
            async with self._pool.borrow() as connection:
                await connection.query(sql)
        except Refused as error:
            message = f"a filter on {table.name} doesn't fit its column: {error.message}"
            raise ConfigError(message, hint="correct the filter's value") from None

    async def admits(self, table: TableSchema, share: Share, rows: pa.RecordBatch) -> Mask:
        """`rows` needs only the share's columns."""
        admitted = np.ones(len(rows), np.bool_)
        for choice in share.choices:
            chosen = np.zeros(len(rows), np.bool_)
            for tests in choice:
                passed = admitted & ~chosen
                for test in tests:
                    passed &= await self._passes(table, test, rows)
                chosen |= passed
            admitted = chosen
        return admitted

    async def _passes(self, table: TableSchema, test: Test, rows: pa.RecordBatch) -> Mask:
        column, values = table.column(test.columns[0]), rows.column(test.columns[0])
        if test.spans is not None and (within := _within(column, values, test.spans)) is not None:
            return np.where(flags(values.is_valid()), within, test.takes_null)
        choices, selects = _distinct([table.column(name) for name in test.columns], rows)
        verdicts = {select: self._known.get((test.sql, select)) for select in selects}
        unknown = [select for select, verdict in verdicts.items() if verdict is None]
        while unknown:
            fitting = _ASKED_BYTES // max(map(len, unknown[-_ASKED_AT_ONCE:]))
            asked = unknown[-max(1, min(_ASKED_AT_ONCE, fitting)) :]
            del unknown[-len(asked) :]
            verdicts |= await self._ask(test, asked)
        return np.array([verdicts[select] for select in selects], np.bool_)[choices]

    async def _ask(self, test: Test, selects: list[str]) -> dict[str, bool]:
        rows = " UNION ALL ".join(f"SELECT {n} AS `#`, {each}" for n, each in enumerate(selects))
        async with self._pool.borrow() as connection:
            found = await connection.query(f"SELECT `#`, ({test.sql}) IS TRUE FROM ({rows}) t")
        verdicts = {selects[number]: bool(verdict) for number, verdict in found}
        if len(self._known) > _REMEMBERED:
            self._known.clear()
        self._known |= {
            (test.sql, s): v for s, v in verdicts.items() if len(s) < _REMEMBERED_LENGTH
        }
        return verdicts

    async def overlap(self, table: TableSchema, one: Share, other: Share) -> bool:
        """False only where no row can be in both."""
        if one.partitions and other.partitions and set(one.partitions).isdisjoint(other.partitions):
            return False
        if not other.columns <= set(table.column_names):  # It comes from another table.
            return True
        meetings = []
        for ours, theirs in product(one.filters, other.filters):
            pairs = [(a, b) for a, b in product(ours, theirs) if a.columns == b.columns]
            sql = " AND ".join(_meet(table.column(a.columns[0]), a, b) for a, b in pairs)
            meetings.append(sql or "TRUE")
        async with self._pool.borrow() as connection:
            return bool(await connection.value(f"SELECT {' OR '.join(meetings)}"))


def _meet(column: Column, one: Test, other: Test) -> str:
    """A condition that holds if some value passes both."""

    def reaches(lower: Span, upper: Span) -> str:
        if not (lower.low and upper.high):
            return "TRUE"
        operator = "<" if lower.low_open or upper.high_open else "<="
        return f"{typed(column, lower.low)} {operator} {upper.high}"

    pairs = product(one.spans or (), other.spans or ())
    ways = [f"{reaches(a, b)} AND {reaches(b, a)}" for a, b in pairs]
    return f"({' OR '.join([*ways, str(one.takes_null and other.takes_null)])})"


def _within(column: Column, values: pa.Array, spans: tuple[Span, ...]) -> Mask | None:
    """None where the server has to say. The result for a NULL means nothing."""
    within = np.zeros(len(values), np.bool_)
    for span in spans:
        low = _at_least(column, values, span.low, strictly=span.low_open) if span.low else True
        past = span.high and _at_least(column, values, span.high, strictly=not span.high_open)
        if low is None or (span.high and past is None):
            return None
        within |= low & ~np.asarray(past if span.high else False)
    return within


def _at_least(column: Column, values: pa.Array, literal: str, *, strictly: bool) -> Mask | None:
    def least(bound: Fraction) -> int:
        return math.floor(bound) + 1 if strictly else math.ceil(bound)

    if column.kind is Kind.INTEGER:
        numbers = stored_numbers(values).view(str(values.type))
        return np.asarray(numbers >= least(Fraction(literal)))
    if column.kind is Kind.DECIMAL:
        units = least(Fraction(literal) * 10**column.scale)
        if abs(units) >= 10**column.length:
            return np.full(len(values), units < 0)
        bound = pa.scalar(Decimal(f"{units}E-{column.scale}"), values.type)
        return flags(pc.greater_equal(values, bound).fill_null(False))
    if column.kind in DATE_KINDS and (time := moment(literal.strip("'"))):
        numbers, unit = stored_numbers(values), MICROS_PER_DAY if column.kind is Kind.DATE else 1
        micros = (time - _EPOCH) // _MICROSECOND
        # Dates that no calendar has are stored apart, in their own order.
        day, zero = (time.year * 13 + time.month) * 32 + time.day, int(np.iinfo(numbers.dtype).min)
        irregular = zero + least(Fraction(day * MICROS_PER_DAY + micros % MICROS_PER_DAY, unit))
        regular = least(Fraction(micros, unit))
        return np.where(numbers < zero // 2, numbers >= irregular, numbers >= regular)
    return None


def _distinct(columns: list[Column], rows: pa.RecordBatch) -> tuple[NDArray[np.int64], list[str]]:
    """A select list for each distinct row, and which of them each row is."""
    choices = np.zeros(len(rows), np.int64)
    for column in columns:
        codes = rows.column(column.name).dictionary_encode(null_encoding="encode").indices
        combined = choices * len(rows) + stored_numbers(codes)
        _, firsts, choices = np.unique(combined, return_index=True, return_inverse=True)
    fields = [
        [
            f"{typed(column, _spelt(column, value, row))} AS {quote(column.name)}"
            for row, value in zip(firsts, _plain(column, rows, firsts), strict=True)
        ]
        for column in columns
    ]
    return choices, [", ".join(row) for row in zip(*fields, strict=True)]


def _plain(column: Column, rows: pa.RecordBatch, indexes: NDArray[np.int64]) -> list[Any]:
    values = rows.column(column.name).take(indexes)
    is_time = column.kind in DATE_KINDS or column.kind is Kind.TIME
    return list((values.view(f"int{values.type.bit_width}") if is_time else values).to_pylist())


def _spelt(column: Column, value: Any, row: int) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, str | bytes):
        return hexadecimal(column, value.encode() if isinstance(value, str) else value)
    if column.kind is Kind.TIME:
        return time_literal(value)
    if column.kind in DATE_KINDS:
        if value in (ZERO_DATE, ZERO_DATETIME):
            return "'0000-00-00'"
        try:
            unit = MICROS_PER_DAY if column.kind is Kind.DATE else 1
            return f"'{_EPOCH + value * unit * _MICROSECOND}'"
        except OverflowError:
            message = f"column {column.name} holds a date that no calendar has, so no partition"
            raise BadValue(int(row), message, hint="correct it on the source") from None
    return f"{value:.17e}" if isinstance(value, float) else f"{Decimal(value):f}"
