"""Text in a column's own character set, to UTF-8."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tailrace.model.arrow import stored_bytes
from tailrace.model.errors import BadValue
from tailrace.model.schema import Column, TableName
from tailrace.wire.kernel import Bytes, Ints, OutBytes, OutInts, kernel, load8, load_big, store8

_UTF8 = frozenset({"utf8", "utf8mb3", "utf8mb4", "binary", ""})
# These encode Unicode itself, so Python's codecs agree with the server. The codecs for legacy
# sets don't, and the server's own code table is used for those.
_CODECS = {
    "ucs2": "utf-16-be",
    "utf16": "utf-16-be",
    "utf16le": "utf-16-le",
    "utf32": "utf-32-be",
    "gb18030": "gb18030",
}


@dataclass
class Glossary:
    """What only the source server knows about its text. It is filled in on demand."""

    # For each code of one or two bytes, its UTF-8 bytes as a little-endian number, or -1.
    code_tables: dict[str, Ints] = field(default_factory=dict)
    # The true text of labels that the catalogue may have garbled, or None if no row shows it.
    labels: dict[tuple[TableName, Column, int], str | None] = field(default_factory=dict)


class NeedCodeTable(Exception):
    def __init__(self, charset: str) -> None:
        self.charset = charset


class NeedLabel(Exception):
    def __init__(self, table: TableName, column: Column, index: int) -> None:
        self.key = table, column, index


@kernel
def _translate(data: Bytes, ends: Ints, table: Ints, out: OutBytes, offsets: OutInts) -> int:
    """Returns the first row with a code that isn't in the table, or -1."""
    written = offsets[0] = 0
    for row in range(len(ends) - 1):
        at, end = ends[row], ends[row + 1]
        while at < end:
            encoded = table[load8(data, at)]
            if encoded < 0 and at + 1 < end:
                encoded, at = table[load_big(data, at, 2)], at + 1
            if encoded < 0:
                return row
            written, at = store8(out, written, encoded), at + 1
            while encoded > 0xFF:
                encoded >>= 8
                written = store8(out, written, encoded)
        offsets[row + 1] = written
    return -1


def to_utf8(raw: pa.Array, charset: str, glossary: Glossary) -> pa.Array:
    """Convert a large_binary array, whose buffer holds nothing but its values."""
    ends, data = stored_bytes(raw)
    if charset in _CODECS:
        return _decode_each(raw, charset, _CODECS[charset])
    # swe7 has letters where ASCII has brackets, and no other set departs from ASCII.
    if data.max(initial=0) < 0x80 and charset != "swe7":
        return raw.view(pa.large_string())
    if charset in _UTF8:
        text = raw.view(pa.large_string())
        try:
            text.validate(full=True)
        except pa.ArrowInvalid:
            return _decode_each(raw, charset, "utf-8")  # Finds the row.
        return text
    if charset not in glossary.code_tables:
        raise NeedCodeTable(charset)
    out, offsets = np.empty(3 * len(data), np.uint8), np.empty(len(ends), np.int64)
    if (row := _translate(data, ends, glossary.code_tables[charset], out, offsets)) >= 0:
        raise _unreadable(row, charset)
    buffers = [raw.buffers()[0], pa.py_buffer(offsets), pa.py_buffer(out[: offsets[-1]].copy())]
    return pa.Array.from_buffers(pa.large_string(), len(raw), buffers)


def _decode_each(raw: pa.Array, charset: str, codec: str) -> pa.Array:
    texts: list[str | None] = []
    try:
        for value in raw.to_pylist():
            texts.append(None if value is None else value.decode(codec))
    except UnicodeDecodeError:
        raise _unreadable(len(texts), charset) from None
    return pa.array(texts, pa.large_string())


def _unreadable(row: int, charset: str) -> BadValue:
    return BadValue(
        row,
        f"holds {charset} bytes that have no Unicode form here",
        hint="correct the value on the source, or convert the column to utf8mb4",
    )
