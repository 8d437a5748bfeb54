"""The type that each column has in a file, and values as text."""

import base64

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.model.arrow import arrow_type, flags, from_numbers, stored_bytes, stored_numbers
from tailrace.model.errors import BadValue
from tailrace.model.schema import Column, Kind

TEXT = pa.large_string()
# Athena, Spark and Redshift read no wider decimal.
MAX_DECIMAL_DIGITS = 38


def text(value: str) -> pa.Scalar:
    return pa.scalar(value, TEXT)


def joined(*pieces: pa.Array | str, separator: str = "") -> pa.Array:
    arrays = (text(piece) if isinstance(piece, str) else piece for piece in pieces)
    return pc.binary_join_element_wise(*arrays, text(separator))


def first_true(mask: pa.Array) -> int | None:
    return int(np.argmax(flags(mask.fill_null(False)))) if mask.true_count else None


def file_type(column: Column, milliseconds: bool) -> pa.DataType:
    match column.kind:
        case Kind.BIT:
            return pa.bool_() if column.length == 1 else pa.large_binary()
        case Kind.TIME:
            return TEXT
        case Kind.DECIMAL if column.length > MAX_DECIMAL_DIGITS:
            return TEXT
        case Kind.DATETIME | Kind.TIMESTAMP:
            # DMS marks both as UTC, and Spark takes an unmarked column for another type.
            return pa.timestamp("ms" if milliseconds else "us", "UTC")
    return arrow_type(column)


def to_file_type(values: pa.Array, column: Column, wanted: pa.DataType) -> pa.Array:
    if values.type == wanted:
        return values
    match column.kind:
        case Kind.BIT if column.length > 1:
            return _bit_bytes(values, (column.length + 7) // 8)
        case Kind.TIME:
            return _time_text(values, column.scale)
        case Kind.DECIMAL:
            return _decimal_text(values)
        case Kind.DATETIME | Kind.TIMESTAMP if wanted.unit == "ms":
            _require_whole_milliseconds(values, column)
    return values.cast(wanted)


def as_text(values: pa.Array) -> pa.Array:
    """Values of a file type, as CSV shows them."""
    if pa.types.is_large_binary(values.type):
        return _hex(values)
    if pa.types.is_decimal(values.type):
        return _decimal_text(values)
    if pa.types.is_timestamp(values.type):
        values = values.view(pa.timestamp("us"))
    return values.cast(TEXT)


def _with_nulls_of(values: pa.Array, offsets: NDArray[np.int64], data: bytes) -> pa.Array:
    present = values.is_valid().buffers()[1] if values.null_count else None
    buffers = [present, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(values), buffers)


def _hex(values: pa.Array) -> pa.Array:
    ends, data = stored_bytes(values)
    digits = base64.b16encode(data[ends[0] : ends[-1]].data)
    return _with_nulls_of(values, (ends - ends[0]) * 2, digits).view(TEXT)


def _bit_bytes(values: pa.Array, width: int) -> pa.Array:
    big_endian = stored_numbers(values).byteswap().view(np.uint8).reshape(-1, 8)
    offsets = np.arange(len(values) + 1, dtype=np.int64) * width
    return _with_nulls_of(values, offsets, big_endian[:, 8 - width :].tobytes())


def _sign(negative: pa.Array) -> pa.Array:
    return pc.if_else(negative, text("-"), text(""))


def _time_text(values: pa.Array, scale: int) -> pa.Array:
    def padded(numbers: NDArray[np.int64], width: int) -> pa.Array:
        return pc.ascii_lpad(from_numbers(numbers, pa.int64()).cast(TEXT), width, "0")

    seconds, micros = np.divmod(np.abs(stored_numbers(values)), 1_000_000)
    parts = (seconds // 3600, seconds // 60 % 60, seconds % 60)
    clock = joined(*(padded(part, 2) for part in parts), separator=":")
    fraction = (".", padded(micros // 10 ** (6 - scale), scale)) if scale else ()
    # The sign carries the NULLs.
    return joined(_sign(pc.less(values.view(pa.int64()), 0)), clock, *fraction)


def _decimal_text(values: pa.Array) -> pa.Array:
    precision, scale = values.type.precision, values.type.scale
    if scale <= 6:
        return values.cast(TEXT)
    # With more places, Arrow writes small values with an exponent.
    whole = pa.decimal128(precision) if values.type.byte_width == 16 else pa.decimal256(precision)
    digits = values.view(whole).cast(TEXT)
    padded = pc.ascii_lpad(pc.ascii_ltrim(digits, "-"), scale + 1, "0")
    pointed = pc.binary_replace_slice(padded, -scale, -scale, ".")
    return joined(_sign(pc.starts_with(digits, "-")), pointed)


def _require_whole_milliseconds(values: pa.Array, column: Column) -> None:
    cut = (stored_numbers(values) % 1000 != 0) & flags(values.is_valid())
    if cut.any():
        raise BadValue(
            int(np.argmax(cut)),
            f"column {column.name} holds a time that is finer than a millisecond",
            hint="remove ParquetTimestampInMillisecond from the target",
        )
