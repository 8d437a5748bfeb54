"""MySQL's binary JSON, printed as the server prints it.

The kernel prints structure, strings and integers. It leaves a hole for each double and each
opaque value (decimals, times, bytes), which Python fills.
"""

import base64
import struct
from decimal import Decimal

import numpy as np

from tailrace.wire.fields import decimal_groups, read_packed_decimals
from tailrace.wire.kernel import (
    Bytes,
    Grid,
    Ints,
    OutBytes,
    OutInts,
    helper,
    kernel,
    load,
    load8,
    load16,
    signed,
    store8,
    store16,
    store32,
)
from tailrace.wire.packets import NULL, span_of, split_span

_SMALL_OBJECT, _LARGE_OBJECT, _SMALL_ARRAY, _LARGE_ARRAY, _LITERAL = range(5)
_INT16, _UINT16, _INT32, _UINT32, _INT64, _UINT64, _DOUBLE, _STRING = range(5, 13)
_OPAQUE = 15
_MAX_DEPTH = 256  # The server allows 100.

_TIMESTAMP, _DATE, _TIME, _DATETIME, _VAR_STRING, _DECIMAL = 7, 10, 11, 12, 253, 246


def _word(text: bytes) -> int:
    return int.from_bytes(text, "little")


_NULL, _TRUE, _FALS, _COMMA, _COLON = map(_word, (b"null", b"true", b"fals", b", ", b": "))
_UNICODE_ESCAPE = _word(b"\\u00")
_HEX_DIGITS = tuple(b"0123456789abcdef")
_SHORT_ESCAPES = tuple(b"\0\0\0\0\0\0\0\0btn\0fr")


@helper
def _read_size(data: Bytes, at: int) -> tuple[int, int]:
    size = shift = 0
    while True:
        byte = load8(data, at)
        size, shift, at = size | (byte & 0x7F) << shift, shift + 7, at + 1
        if byte < 0x80:
            return size, at


@helper
def _print_string(data: Bytes, start: int, length: int, out: OutBytes, at: int) -> int:
    at = store8(out, at, ord('"'))
    for index in range(start, start + length):
        byte = load8(data, index)
        if byte == ord('"') or byte == ord("\\"):
            at = store16(out, at, ord("\\") | byte << 8)
        elif byte >= 0x20:
            at = store8(out, at, byte)
        elif byte < len(_SHORT_ESCAPES) and _SHORT_ESCAPES[byte]:
            at = store16(out, at, ord("\\") | _SHORT_ESCAPES[byte] << 8)
        else:
            at = store32(out, at, _UNICODE_ESCAPE)
            at = store16(out, at, _HEX_DIGITS[byte >> 4] | _HEX_DIGITS[byte & 15] << 8)
    return store8(out, at, ord('"'))


@helper
def _print_integer(data: Bytes, start: int, type: int, out: OutBytes, at: int) -> int:
    size = 2 << ((type - _INT16) >> 1)
    value = load(data, start, size)
    if type & 1 and signed(value, size) < 0:
        value, at = -signed(value, size), store8(out, at, ord("-"))
    magnitude, ten = np.uint64(value), np.uint64(10)
    end, rest = at + 1, magnitude // ten
    while rest:
        end, rest = end + 1, rest // ten
    for index in range(end - 1, at - 1, -1):
        store8(out, index, ord("0") + np.int64(magnitude % ten))
        magnitude //= ten
    return end


@helper
def _print_literal(literal: int, out: OutBytes, at: int) -> int:
    if literal == 2:
        return store8(out, store32(out, at, _FALS), ord("e"))
    return store32(out, at, _TRUE if literal else _NULL)


@helper
def _next_member(
    data: Bytes, stack: Grid, depth: int, out: OutBytes, at: int
) -> tuple[int, int, int, int]:
    """Close finished containers. Returns the next value's type and start, the depth and `at`."""
    while depth:
        container, base, index = stack[depth - 1, 0], stack[depth - 1, 1], stack[depth - 1, 2]
        size = 4 if container & 1 else 2
        count, is_object = load(data, base, size), container <= _LARGE_OBJECT
        if index == count:
            at = store8(out, at, ord("}") if is_object else ord("]"))
            depth -= 1
            continue
        stack[depth - 1, 2] += 1
        if index:
            at = store16(out, at, _COMMA)
        entries = base + 2 * size
        # An edit in place leaves gaps, so keys and values are found by their stored offsets.
        if is_object:
            key = entries + index * (size + 2)
            at = _print_string(
                data, base + load(data, key, size), load16(data, key + size), out, at
            )
            at = store16(out, at, _COLON)
            entries += count * (size + 2)
        entry = entries + index * (size + 1)
        type = load8(data, entry)
        inline = _LITERAL <= type <= (_UINT32 if size == 4 else _UINT16)
        return type, entry + 1 if inline else base + load(data, entry + 1, size), depth, at
    return 0, 0, 0, at


@kernel
def _print_documents(
    data: Bytes, spans: Ints, stack: Grid, out: OutBytes, offsets: OutInts, holes: Grid
) -> int:
    at = hole = offsets[0] = 0
    for row in range(len(spans)):
        start, length = split_span(spans[row])
        if length == 0:  # What a NOT NULL column holds when it was given no value.
            at = store32(out, at, _NULL)
        elif spans[row] != NULL:
            type, start, depth = load8(data, start), start + 1, 0
            while True:
                if type <= _LARGE_ARRAY:
                    at = store8(out, at, ord("{") if type <= _LARGE_OBJECT else ord("["))
                    stack[depth, 0], stack[depth, 1], stack[depth, 2] = type, start, 0
                    depth += 1
                elif type == _LITERAL:
                    at = _print_literal(load8(data, start), out, at)
                elif type <= _UINT64:
                    at = _print_integer(data, start, type, out, at)
                elif type == _STRING:
                    length, start = _read_size(data, start)
                    at = _print_string(data, start, length, out, at)
                else:
                    length, subtype = 8, -1
                    if type == _OPAQUE:
                        subtype = load8(data, start)
                        length, start = _read_size(data, start + 1)
                    elif type != _DOUBLE:
                        raise ValueError("unknown type in binary JSON")
                    holes[hole, 0], holes[hole, 1] = row, at
                    holes[hole, 2], holes[hole, 3] = subtype, span_of(start, length)
                    hole += 1
                type, start, depth, at = _next_member(data, stack, depth, out, at)
                if depth == 0:
                    break
        offsets[row + 1] = at
    return hole


def print_json(data: Bytes, spans: Ints) -> tuple[Ints, bytes]:
    """The offsets and bytes of a string array."""
    size = int((spans[spans != NULL] & 0xFFFFFFFF).sum())
    out = np.empty(6 * size + 8 * len(spans), np.uint8)  # \u0001 is the largest growth.
    offsets = np.empty(len(spans) + 1, np.int64)
    holes = np.empty((size // 3 + 1, 4), np.int64)
    count = _print_documents(data, spans, np.empty((_MAX_DEPTH, 3), np.int64), out, offsets, holes)
    printed, source = out.data[: offsets[-1]], data.data
    parts: list[bytes | memoryview] = []
    growth, done = [0] * len(offsets), 0
    for row, at, subtype, span in holes[:count].tolist():
        start, length = split_span(span)
        value = bytes(source[start : start + length])
        text = _print_double(value) if subtype < 0 else _print_opaque(subtype, value)
        parts += printed[done:at], text
        growth[row + 1] += len(text)
        done = at
    return offsets + np.cumsum(growth), b"".join([*parts, printed[done:]])


def _print_double(value: bytes) -> bytes:
    text = repr(*struct.unpack("<d", value))
    if "e" not in text and text.index(".") < 16:
        return text.encode()
    # Python and the server switch to an exponent at different sizes, and write it differently.
    number = Decimal(text)
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    point = number.adjusted() + 1
    if -15 < point <= 15 or 0 < point < len(digits):
        return f"{number:f}".encode()
    mantissa = f"{digits[0]}.{digits[1:]}".rstrip(".")
    return f"{'-' * number.is_signed()}{mantissa}e{point - 1}".encode()


def _print_opaque(subtype: int, value: bytes) -> bytes:
    if subtype == _DECIMAL:
        return _print_decimal(value)
    if subtype in (_DATE, _TIME, _DATETIME, _TIMESTAMP):
        return f'"{_print_time(subtype, int.from_bytes(value, "little", signed=True))}"'.encode()
    if subtype == _VAR_STRING:
        document = np.frombuffer(bytes([_STRING, *_write_size(len(value))]) + value, np.uint8)
        return print_json(document, np.array([len(document)]))[1]
    lines = base64.encodebytes(value).splitlines()
    return b'"base64:type%d:%s"' % (subtype, rb"\n".join(lines))


def _write_size(size: int) -> list[int]:
    return [size] if size < 0x80 else [size & 0x7F | 0x80, *_write_size(size >> 7)]


def _print_decimal(value: bytes) -> bytes:
    precision, scale = value[0], value[1]
    out = np.zeros(48, np.uint8)
    spans, groups = np.array([span_of(2, 0)]), np.array(decimal_groups(precision, scale))
    read_packed_decimals(np.frombuffer(value, np.uint8), spans, groups, out, len(out))
    unscaled = int.from_bytes(out.tobytes(), "little", signed=True)
    return f"{Decimal(f'{unscaled}e-{scale}'):f}".encode()


def _print_time(subtype: int, packed: int) -> str:
    whole, micros = divmod(abs(packed), 1 << 24)
    rest = f"{whole >> 6 & 63:02}:{whole & 63:02}.{micros:06}"
    if subtype == _TIME:
        return f"{'-' * (packed < 0)}{whole >> 12 & 1023:02}:{rest}"
    year, month = divmod(whole >> 22, 13)
    date = f"{year:04}-{month:02}-{whole >> 17 & 31:02}"
    return date if subtype == _DATE else f"{date} {whole >> 12 & 31:02}:{rest}"
