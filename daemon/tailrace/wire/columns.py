"""The table of types: how each kind is read from a result, and from the binlog."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.arrow import arrow_type, bitmap, from_numbers, stored_bytes
from tailrace.model.errors import BadValue
from tailrace.model.schema import Column, Kind, TableName
from tailrace.wire import fields
from tailrace.wire.addresses import FORMS, print_addresses
from tailrace.wire.envelopes import inflate
from tailrace.wire.json_text import print_json
from tailrace.wire.kernel import Bytes, Ints, OutBytes
from tailrace.wire.metadata import WireColumn
from tailrace.wire.packets import NULL
from tailrace.wire.rows import Malformed
from tailrace.wire.text import Glossary, NeedLabel, to_utf8

# The catalogue is in utf8mb3, and shows "?" for any character beyond it.
BEYOND_CATALOGUE = frozenset({"utf8mb4", "utf16", "utf16le", "utf32", "gb18030"})


@dataclass
class Fields:
    """One column's values, located in wire bytes."""

    table: TableName
    column: Column
    data: Bytes
    spans: Ints
    glossary: Glossary
    logged: WireColumn | None = None  # What the binlog says of the column.

    def validity(self) -> pa.Buffer | None:
        return bitmap(self.spans != NULL) if self.spans.min(initial=0) == NULL else None

    def array(self, type: pa.DataType, *buffers: object) -> pa.Array:
        wrapped = [self.validity(), *map(pa.py_buffer, buffers)]
        return pa.Array.from_buffers(type, len(self.spans), wrapped)


Reader = Callable[[Fields], pa.Array]


def _fixed(read: Callable[[Bytes, Ints, int, OutBytes, int], None], encoding: int) -> Reader:
    def reader(source: Fields) -> pa.Array:
        type = arrow_type(source.column)
        out = np.empty(len(source.spans) * type.byte_width, np.uint8)
        read(source.data, source.spans, encoding, out, type.byte_width)
        return source.array(type, out)

    return reader


def _number(encoding: int) -> Reader:
    return _fixed(fields.read_numbers, encoding)


def _time(encoding: int) -> Reader:
    return _fixed(fields.read_times, encoding)


_signed, _unsigned = _number(fields.SIGNED), _number(fields.UNSIGNED)


def _integer(source: Fields) -> pa.Array:
    return _unsigned(source) if source.column.unsigned else _signed(source)


def _text_decimal(source: Fields) -> pa.Array:
    type = arrow_type(source.column)
    out = np.zeros(len(source.spans) * type.byte_width, np.uint8)
    if not fields.read_text_decimals(source.data, source.spans, type.scale, out, type.byte_width):
        raise Malformed(f"column {source.column.name} is no longer {source.column.declared}")
    return source.array(type, out)


def _packed_decimal(source: Fields) -> pa.Array:
    type = arrow_type(source.column)
    out = np.zeros(len(source.spans) * type.byte_width, np.uint8)
    groups = np.array(fields.decimal_groups(type.precision, type.scale))
    fields.read_packed_decimals(source.data, source.spans, groups, out, type.byte_width)
    return source.array(type, out)


def raw_bytes(source: Fields) -> pa.Array:
    # The binlog leaves out the zero bytes that pad BINARY(n).
    padded_length = source.column.length if source.column.data_type == "binary" else 0
    raw = source.array(pa.large_binary(), *fields.gather(source.data, source.spans, padded_length))
    if source.logged and source.logged.compressed:
        return pa.array([value and inflate(value) for value in raw.to_pylist()], raw.type)
    return raw


def _text(source: Fields) -> pa.Array:
    return to_utf8(raw_bytes(source), source.column.charset, source.glossary)


def _logged_text(source: Fields) -> pa.Array:
    if source.column.data_type not in FORMS:
        return _text(source)
    printed = print_addresses(source.data, source.spans, source.column.data_type)
    return source.array(pa.large_string(), *printed)


def _printed_json(source: Fields) -> pa.Array:
    """The server breaks a long "base64:..." string with bare line feeds, which JSON forbids."""
    text = _text(source)
    has_breaks = (stored_bytes(text)[1] == ord("\n")).any()
    return pc.replace_substring(text, "\n", r"\n") if has_breaks else text


def _binary_json(source: Fields) -> pa.Array:
    raw = source.array(pa.large_binary(), *print_json(source.data, source.spans))
    return to_utf8(raw, "utf8mb4", source.glossary)


def _labels(source: Fields) -> pa.Array:
    """The binlog has an ENUM's ordinal and a SET's bit mask."""
    out = np.empty(len(source.spans) * 8, np.uint8)
    fields.read_numbers(source.data, source.spans, fields.UNSIGNED, out, 8)
    numbers = out.view(np.uint64)
    distinct, choices = np.unique(numbers, return_inverse=True)
    texts = []
    for number in distinct.tolist():
        if source.column.kind is Kind.ENUM:
            indexes = [number - 1] if number else []
        else:
            indexes = [bit for bit in range(number.bit_length()) if number >> bit & 1]
        labels = [_label(source, index) for index in indexes]
        if None in labels:
            raise BadValue(
                int(np.argmax(numbers == number)),
                "holds a label whose text neither the catalogue nor any row shows",
                hint="set binlog_row_metadata=FULL on the source, and reload the table",
            )
        texts.append(",".join(filter(None, labels)).encode())
    offsets = np.cumsum([0, *map(len, texts)])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(texts))]
    dictionary = pa.Array.from_buffers(pa.large_string(), len(texts), buffers)
    return dictionary.take(from_numbers(choices, pa.int64(), source.spans != NULL))


def _label(source: Fields, index: int) -> str | None:
    column = source.column
    if index >= len(column.labels):
        return None
    if "?" not in column.labels[index] or column.charset not in BEYOND_CATALOGUE:
        return column.labels[index]
    if source.logged and index < len(source.logged.labels):
        raw = pa.array([source.logged.labels[index]], pa.large_binary())
        return str(to_utf8(raw, column.charset, source.glossary)[0].as_py())
    key = source.table, column, index
    if key not in source.glossary.labels:
        raise NeedLabel(*key)
    return source.glossary.labels[key]


# Kind: (from a binary-protocol result, from a row image)
_READERS: dict[Kind, tuple[Reader, Reader]] = {
    Kind.INTEGER: (_integer, _integer),
    Kind.FLOAT: (_unsigned, _unsigned),
    Kind.DOUBLE: (_unsigned, _unsigned),
    Kind.DECIMAL: (_text_decimal, _packed_decimal),
    Kind.BIT: (_number(fields.BIG_ENDIAN), _number(fields.BIG_ENDIAN)),
    Kind.YEAR: (_unsigned, _number(fields.LOG_YEAR)),
    Kind.DATE: (_time(fields.RESULT_DATE), _time(fields.LOG_DATE)),
    Kind.DATETIME: (_time(fields.RESULT_DATETIME), _time(fields.LOG_DATETIME)),
    Kind.TIMESTAMP: (_time(fields.RESULT_DATETIME), _time(fields.LOG_TIMESTAMP)),
    Kind.TIME: (_time(fields.RESULT_TIME), _time(fields.LOG_TIME)),
    Kind.TEXT: (_text, _logged_text),
    Kind.BINARY: (raw_bytes, raw_bytes),
    Kind.ENUM: (_text, _labels),
    Kind.SET: (_text, _labels),
    Kind.JSON: (_printed_json, _binary_json),
    Kind.GEOMETRY: (raw_bytes, raw_bytes),
}


def read_column(source: Fields, *, from_log: bool) -> pa.Array:
    try:
        return _READERS[source.column.kind][from_log](source)
    except BadValue as bad:
        raise BadValue(bad.row, f"column {source.column.name} {bad}", hint=bad.hint) from None
    except IndexError:
        raise Malformed(f"a value of column {source.column.name} is cut short") from None
