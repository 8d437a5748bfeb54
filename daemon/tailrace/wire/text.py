"""Text in a column's own character set, to UTF-8."""

from bisect import bisect_left
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tailrace.model.arrow import stored_bytes
from tailrace.model.errors import BadValue
from tailrace.model.schema import Column, TableName
from tailrace.wire.kernel import (
    Bytes,
    Ints,
    OutBytes,
    OutInts,
    helper,
    kernel,
    load8,
    load16,
    load_big,
    store8,
)

_UTF8 = frozenset({"utf8", "utf8mb3", "utf8mb4", "binary", ""})
# How characters are framed. The first three need the server's own code table, since other
# people's tables for the legacy sets differ from it.
_SHORT, _EUC, _GB18030, _UTF16, _UTF16LE, _UTF32 = range(6)
_FORMS = {"ujis": _EUC, "eucjpms": _EUC, "gb18030": _GB18030, "utf32": _UTF32}
_FORMS |= {"ucs2": _UTF16, "utf16": _UTF16, "utf16le": _UTF16LE}
# Where a code table's longer codes begin: EUC's 8F xx xx by its last two bytes, and GB18030's
# four bytes by their rank.
LONG_CODES = 1 << 16
GB18030_BMP, _GB18030_BEYOND_BMP = 39420, 189000
_NO_TABLE = np.empty(0, np.int64)


@dataclass
class Glossary:
    """What only the source server knows about its text. It is filled in on demand."""

    # For each code, its Unicode code point or -1.
    code_tables: dict[str, Ints] = field(default_factory=dict)
    # The true text of labels that the catalogue may have garbled, or None if no row shows it.
    labels: dict[tuple[TableName, Column, int], str | None] = field(default_factory=dict)


class NeedCodeTable(Exception):
    def __init__(self, charset: str) -> None:
        self.charset = charset


class NeedLabel(Exception):
    def __init__(self, table: TableName, column: Column, index: int) -> None:
        self.key = table, column, index


@helper
def _next_unicode(data: Bytes, at: int, end: int, form: int) -> tuple[int, int]:
    """The next code point or -1, and its size."""
    size = 4 if form == _UTF32 else 2
    if at + size > end:
        return -1, 0
    point = load16(data, at) if form == _UTF16LE else load_big(data, at, size)
    if size == 2 and point >> 10 == 0x36 and at + 4 <= end:
        low = load16(data, at + 2) if form == _UTF16LE else load_big(data, at + 2, 2)
        if low >> 10 == 0x37:
            return 0x10000 + ((point & 1023) << 10 | low & 1023), 4
    return point, size


@helper
def _next_multibyte(data: Bytes, at: int, end: int, form: int, table: Ints) -> tuple[int, int]:
    if at + 2 > end:
        return -1, 0
    first, second = load8(data, at), load8(data, at + 1)
    if form == _EUC and first == 0x8F and at + 3 <= end:
        return table[LONG_CODES + load_big(data, at + 1, 2)], 3
    if form != _GB18030 or not 0x30 <= second <= 0x39 or at + 4 > end:
        return table[first << 8 | second], 2
    rank = ((first - 0x81) * 10 + second - 0x30) * 126 + load8(data, at + 2) - 0x81
    rank = rank * 10 + load8(data, at + 3) - 0x30
    if rank >= _GB18030_BEYOND_BMP:
        return rank - _GB18030_BEYOND_BMP + 0x10000, 4
    return table[LONG_CODES + rank] if 0 <= rank < GB18030_BMP else -1, 4


@kernel
def _translate(
    data: Bytes, ends: Ints, form: int, table: Ints, out: OutBytes, offsets: OutInts
) -> int:
    """Returns the first row with a code that has no Unicode form, or -1."""
    written = offsets[0] = 0
    for row in range(len(ends) - 1):
        at, end = ends[row], ends[row + 1]
        while at < end:
            if form >= _UTF16:
                point, size = _next_unicode(data, at, end, form)
            else:
                point, size = table[load8(data, at)], 1
                if point < 0:
                    point, size = _next_multibyte(data, at, end, form, table)
            at += size
            if 0 <= point < 0x80:
                written = store8(out, written, point)
                continue
            if not 0 <= point < 0x110000 or point >> 11 == 0x1B:  # That is a surrogate.
                return row
            more = 1 if point < 0x800 else 2 if point < 0x10000 else 3
            written = store8(out, written, 0xFF80 >> more | point >> 6 * more)
            for shift in range(6 * more - 6, -1, -6):
                written = store8(out, written, 0x80 | point >> shift & 63)
        offsets[row + 1] = written
    return -1


def to_utf8(raw: pa.Array, charset: str, glossary: Glossary) -> pa.Array:
    """Convert a large_binary array, whose buffer holds nothing but its values."""
    ends, data = stored_bytes(raw)
    form = _FORMS.get(charset, _SHORT)
    # swe7 has letters where ASCII has brackets, and no other narrow set departs from ASCII.
    if form < _UTF16 and data.max(initial=0) < 0x80 and charset != "swe7":
        return raw.view(pa.large_string())
    if charset in _UTF8:
        text = raw.view(pa.large_string())
        if not _is_valid(text):
            rows = range(len(text))
            row = bisect_left(rows, True, key=lambda last: not _is_valid(text[: last + 1]))
            raise _unreadable(row, charset)
        return text
    if form < _UTF16 and charset not in glossary.code_tables:
        raise NeedCodeTable(charset)
    table = glossary.code_tables.get(charset, _NO_TABLE)
    out, offsets = np.empty(3 * len(data), np.uint8), np.empty(len(ends), np.int64)
    if (row := _translate(data, ends, form, table, out, offsets)) >= 0:
        raise _unreadable(row, charset)
    buffers = [raw.buffers()[0], pa.py_buffer(offsets), pa.py_buffer(out[: offsets[-1]].copy())]
    return pa.Array.from_buffers(pa.large_string(), len(raw), buffers)


def _is_valid(text: pa.Array) -> bool:
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _unreadable(row: int, charset: str) -> BadValue:
    return BadValue(
        row,
        f"holds {charset} bytes that have no Unicode form here",
        hint="correct the value on the source, or convert the column to utf8mb4",
    )
