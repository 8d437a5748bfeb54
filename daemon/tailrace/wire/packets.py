"""MySQL's packet framing, and the spans that point into it.

A span is one int64: `start << 32 | length`. NULL is -1.
"""

from typing import NamedTuple

from tailrace.wire.kernel import Bytes, Ints, OutBytes, OutInts, helper, kernel, load, load8, load32

NULL = -1
HEADER = 4
MAX_PAYLOAD = 0xFFFFFF  # A packet of this size is continued in the next one.


class Packets(NamedTuple):
    """Result rows or log events. The spans leave out each packet's leading zero byte."""

    data: OutBytes
    spans: Ints


@helper
def span_of(start: int, length: int) -> int:
    return start << 32 | length


@helper
def split_span(span: int) -> tuple[int, int]:
    return span >> 32, span & 0xFFFFFFFF


@helper
def read_length(data: Bytes, at: int) -> tuple[int, int]:
    """A length-encoded integer, and the offset after it."""
    first = load8(data, at)
    if first < 251:
        return first, at + 1
    size = 2 if first == 252 else 3 if first == 253 else 8
    return load(data, at + 1, size), at + 1 + size


def parse_length(data: bytes, at: int) -> tuple[int, int]:
    """`read_length`, outside kernels."""
    size = {252: 2, 253: 3, 254: 8}.get(data[at], 0)
    return int.from_bytes(data[at + 1 : at + 1 + size], "little") if size else data[
        at
    ], at + 1 + size


@kernel
def frame(data: Bytes, at: int, spans: OutInts, count: int) -> tuple[int, int, bool]:
    """Add the whole data packets from `at` on to `spans[:count]`.

    Returns the next offset, the new count, and whether more input would not add to the run,
    because `spans` is full or the next packet is an error, an end marker or a continued one.
    """
    while count < len(spans):
        if at + HEADER >= len(data):
            return at, count, False
        length = load32(data, at) & MAX_PAYLOAD
        if length == MAX_PAYLOAD or length == 0 or load8(data, at + HEADER) != 0:
            break
        if at + HEADER + length > len(data):
            return at, count, False
        spans[count] = span_of(at + HEADER + 1, length - 1)
        count += 1
        at += HEADER + length
    return at, count, True
