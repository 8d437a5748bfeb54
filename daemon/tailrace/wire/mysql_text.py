"""Arrow to the text that MySQL reads: lines for LOAD DATA, or tuples for INSERT."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.arrow import (
    MICROS_PER_DAY,
    ZERO_DATE,
    ZERO_DATETIME,
    stored_bytes,
    stored_numbers,
)
from tailrace.model.schema import Column, Kind
from tailrace.wire.kernel import Bytes, Ints, OutBytes, OutInts, helper, kernel, load8, store8

_DATE, _DATETIME, _TIME = range(3)
_FORMS = {Kind.DATE: _DATE, Kind.DATETIME: _DATETIME, Kind.TIMESTAMP: _DATETIME, Kind.TIME: _TIME}
_LONGEST_TIME = len("2024-01-02 03:04:05.678901")
_SECOND = 1_000_000
_BYTES = pa.large_binary()


def _escapes(letters: dict[str, str]) -> Bytes:
    """For each byte, what follows the backslash that stands for it, or 0."""
    return np.array([ord(letters.get(chr(byte), "\0")) for byte in range(256)], np.uint8)


_IN_LINES = _escapes({"\\": "\\", "\t": "t", "\n": "n"})
_IN_QUOTES = _escapes({"\\": "\\", "'": "'", "\0": "0"})


@kernel
def _count_escapes(data: Bytes, escapes: Bytes) -> int:
    count = 0
    for byte in data:
        count += escapes[byte] != 0
    return count


@kernel
def _escape(data: Bytes, ends: Ints, escapes: Bytes, out: OutBytes, offsets: OutInts) -> None:
    at = offsets[0] = 0
    for row in range(len(ends) - 1):
        for index in range(ends[row], ends[row + 1]):
            byte = load8(data, index)
            if escapes[byte]:
                at, byte = store8(out, at, ord("\\")), load8(escapes, byte)
            at = store8(out, at, byte)
        offsets[row + 1] = at


@helper
def _pair(out: OutBytes, at: int, value: int) -> int:
    return store8(out, store8(out, at, ord("0") + value // 10 % 10), ord("0") + value % 10)


@helper
def _print_date(out: OutBytes, at: int, days: int, regular: bool) -> int:
    if regular:
        # Counting years from March puts the leap day last.
        century, rest = divmod(4 * (days + 719468) + 3, 146097)
        year, rest = divmod(rest | 3, 1461)
        month, rest = divmod(5 * (rest >> 2) + 2, 153)
        year, month, day = 100 * century + year + (month > 9), (month + 2) % 12 + 1, rest // 5 + 1
    else:
        year, month, day = (days >> 5) // 13, (days >> 5) % 13, days & 31
    at = store8(out, _pair(out, _pair(out, at, year // 100), year), ord("-"))
    return _pair(out, store8(out, _pair(out, at, month), ord("-")), day)


@helper
def _print_clock(out: OutBytes, at: int, micros: int) -> int:
    seconds, micros = divmod(micros, _SECOND)
    if seconds >= 100 * 3600:
        at = store8(out, at, ord("0") + seconds // (100 * 3600) % 10)
    at = store8(out, _pair(out, at, seconds // 3600), ord(":"))
    at = _pair(out, store8(out, _pair(out, at, seconds // 60 % 60), ord(":")), seconds % 60)
    if micros:
        at = _pair(out, store8(out, at, ord(".")), micros // 10000)
        at = _pair(out, _pair(out, at, micros // 100), micros)
    return at


@kernel
def _print_times(values: Ints, form: int, out: OutBytes, offsets: OutInts) -> None:
    at = offsets[0] = 0
    zero = ZERO_DATE if form == _DATE else ZERO_DATETIME
    for row in range(len(values)):
        value = values[row]
        regular = value >= zero >> 1
        value -= 0 if regular else zero
        if form == _DATE:
            at = _print_date(out, at, value, regular)
        elif form == _DATETIME:
            at = store8(out, _print_date(out, at, value // MICROS_PER_DAY, regular), ord(" "))
            at = _print_clock(out, at, value % MICROS_PER_DAY)
        else:
            at = _print_clock(out, store8(out, at, ord("-")) if value < 0 else at, abs(value))
        offsets[row + 1] = at


def _like(array: pa.Array, offsets: Ints, data: Bytes) -> pa.Array:
    validity = array.is_valid().buffers()[1] if array.null_count else None
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(_BYTES, len(array), buffers)


def _escaped(array: pa.Array, escapes: Bytes) -> pa.Array:
    ends, data = stored_bytes(array)
    data, ends = data[ends[0] : ends[-1]], ends - ends[0]
    if count := _count_escapes(data, escapes):
        out, offsets = np.empty(len(data) + count, np.uint8), np.empty_like(ends)
        _escape(data, ends, escapes, out, offsets)
        return _like(array, offsets, out)
    return _like(array, ends, data)


def _printed(column: Column, array: pa.Array, escapes: Bytes) -> pa.Array:
    if array.type in (_BYTES, pa.large_string()):
        return _escaped(array, escapes)
    if column.kind in _FORMS:
        out = np.empty(_LONGEST_TIME * len(array), np.uint8)
        offsets = np.empty(len(array) + 1, np.int64)
        values = stored_numbers(array).astype(np.int64, copy=False)
        _print_times(values, _FORMS[column.kind], out, offsets)
        return _like(array, offsets, out)
    if column.kind is Kind.FLOAT:  # The server reads a double, and then narrows it.
        array = array.cast(pa.float64())
    text = array.cast(pa.large_string())
    if column.kind is Kind.YEAR:  # "0" would be the year 2000.
        text = pc.ascii_lpad(text, 4, "0")
    return text.view(_BYTES)


def _constant(text: bytes) -> pa.Scalar:
    buffers = [None, pa.py_buffer(np.array([0, len(text)])), pa.py_buffer(text)]
    return pa.Array.from_buffers(_BYTES, 1, buffers)[0]


def _join(parts: Sequence[pa.Array | bytes], separator: bytes = b"", null: str = "") -> pa.Array:
    values = [_constant(part) if isinstance(part, bytes) else part for part in [*parts, separator]]
    handling = "replace" if null else "emit_null"
    return pc.binary_join_element_wise(*values, null_handling=handling, null_replacement=null)


def lines(columns: Sequence[Column], rows: pa.RecordBatch) -> memoryview:
    """In LOAD DATA's default format, with text in UTF-8 and a BIT as a decimal number."""
    fields = [_printed(column, rows.column(column.name), _IN_LINES) for column in columns]
    ends, data = stored_bytes(_join([_join(fields, b"\t", r"\N"), b"\n"]))
    return data[: ends[-1]].data


def literals(column: Column, array: pa.Array) -> pa.Array:
    """Each value as SQL. NULL stays null."""
    text = _printed(column, array, _IN_QUOTES)
    if column.kind in (Kind.INTEGER, Kind.BIT):
        return text
    return _join([b"_binary'" if array.type == _BYTES else b"'", text, b"'"])


def tuples(fields: Sequence[pa.Array]) -> tuple[Ints, Bytes]:
    """`(a,b),` for each row of these literals: the offsets, and the bytes."""
    return stored_bytes(_join([b"(", _join(fields, b",", "NULL"), b"),"]))
