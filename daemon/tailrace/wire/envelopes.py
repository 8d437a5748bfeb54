"""Opens what an event wraps: a statement, compressed bytes, or a compressed transaction."""

import struct
import zlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.wire import event_walk as ev
from tailrace.wire.kernel import Bytes, Ints
from tailrace.wire.packets import parse_length
from tailrace.wire.rows import Malformed
from tailrace.wire.runs import Statement

# A statement's status variables, which come in this order: 0, 1, 6, 3, 4, 5.
_FLAGS2, _SQL_MODE, _AUTO_INCREMENT, _CHARSET, _TIME_ZONE, _CATALOG = 0, 1, 3, 4, 5, 6
_FIXED_SIZES = {_FLAGS2: 4, _SQL_MODE: 8, _AUTO_INCREMENT: 4, _CHARSET: 6}
_COMPRESSION, _INFLATED_SIZE, _ZSTD = 2, 3, 0
_PAYLOAD_STEP = 8 << 20


def read_statement(type: int, body: bytes, ordinal: int, time: int) -> Statement:
    name_size, status_size = struct.unpack_from("<BxxH", body, 8)
    at = 26 if type == ev.EXECUTE_LOAD_QUERY else 13
    name, status = at + status_size, {}
    while at < name and (code := body[at]) <= _CATALOG:
        if size := _FIXED_SIZES.get(code):
            at += 1
        else:
            size, at = body[at + 1], at + 2
        status[code], at = body[at : at + size], at + size
    text = body[name + name_size + 1 :]
    return Statement(
        ordinal,
        body[name : name + name_size].decode(),
        inflate(text) if type == ev.COMPRESSED_QUERY else text,
        int.from_bytes(status.get(_CHARSET, b"")[:2], "little"),
        int.from_bytes(status.get(_SQL_MODE, b""), "little"),
        status.get(_TIME_ZONE, b"").decode(),
        time,
    )


def inflate(packed: bytes) -> bytes:
    """MariaDB compresses events and columns alike: a header byte, the size, then zlib's data."""
    if not packed or not packed[0]:
        return packed[1:]
    start, is_bare = 1 + (packed[0] & 7), packed[0] & 8
    size = int.from_bytes(packed[1:start])
    if packed[0] >> 4 != 8 or start > 5:
        raise Malformed("the binlog has bytes that are compressed in an unknown way")
    try:
        plain = zlib.decompressobj(-15 if is_bare else 15).decompress(packed[start:], size + 1)
    except zlib.error as error:
        raise Malformed(f"the binlog has damaged compressed bytes: {error}") from None
    if len(plain) != size:
        raise Malformed("the binlog has compressed bytes of the wrong size")
    return plain


def payload_events(body: memoryview) -> Iterator[tuple[Bytes, Ints]]:
    """A compressed transaction of MySQL's is a few tagged numbers, then its events."""
    header, at, fields = bytes(body[:64]), 0, {}
    while header[at]:
        size, start = parse_length(header, at + 1)
        fields[header[at]], at = parse_length(header, start)[0], start + size
    stream = pa.input_stream(body[at + 1 :], "zstd" if fields[_COMPRESSION] == _ZSTD else None)
    step, rest = min(fields.get(_INFLATED_SIZE) or _PAYLOAD_STEP, _PAYLOAD_STEP), b""
    while more := stream.read(max(step, len(rest))):
        data = np.frombuffer(rest + more, np.uint8)
        spans = np.empty(len(data) // ev.EVENT_HEADER, np.int64)
        count, size = ev.frame_bare_events(data, spans)
        rest = data[size:].tobytes()
        yield data, spans[:count]
    if rest:
        raise Malformed("a compressed transaction ends inside an event")
