"""The kernel that walks binlog events. It handles ordinary transactions, and stops at the rest."""

import zlib

import numpy as np

from tailrace.model.changes import Op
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
    load32,
    store8,
    store32,
)
from tailrace.wire.packets import read_length, span_of, split_span

QUERY, STOP, ROTATE, FORMAT_DESCRIPTION, XID, TABLE_MAP = 2, 3, 4, 15, 16, 19
WRITE_ROWS_V1, DELETE_ROWS_V1, INCIDENT, HEARTBEAT, ROWS_QUERY = 23, 25, 26, 27, 29
WRITE_ROWS, DELETE_ROWS, GTID, ANONYMOUS_GTID, PREVIOUS_GTIDS = 30, 32, 33, 34, 35
XA_PREPARE, PARTIAL_UPDATE_ROWS, PAYLOAD, HEARTBEAT_V2, TAGGED_GTID = 38, 39, 40, 41, 42

EVENT_HEADER = 19
_ARTIFICIAL = 0x20

# The walk's state, as indexes into an array.
(
    HERE,  # The ordinal after the last event.
    BOUNDARY,  # The ordinal after the last whole transaction.
    GROUP,
    SEQUENCE,
    TIME,  # Of the open transaction.
    BOUNDARY_TIME,
    ROW_EVENTS,  # How many are in the output.
    CHECKSUM_SIZE,
    IN_PAYLOAD,  # Events inside a compressed transaction have no position of their own.
    STOP_ORDINAL,
    STOP_TIME,
    STATE_SIZE,
) = range(12)
# The values of GROUP. A group that is only OPENED ends with its first statement.
CLOSED, OPENED, BEGUN = range(3)

# A row event in the output. Its first four fields are a stamp.
ORDINAL, _SEQUENCE, _TIME, OP, SLOT, IMAGES, FLAGS, ROW_EVENT_SIZE = range(8)
PARTIAL = 1 << 16  # Added to the event's own flags when its images aren't whole rows.

# A known table id, in an array sorted by id. Its map's bytes are a span of `map_bytes`.
MAP_ID, MAP_SLOT, MAP_BODY = range(3)

_BEGIN, _COMMIT = (int.from_bytes(word, "little") for word in (b"BEGIN", b"COMMIT"))
_OPS = (int(Op.INSERT), int(Op.BEFORE), int(Op.DELETE))


@helper
def close_group(state: OutInts) -> None:
    state[GROUP], state[BOUNDARY], state[BOUNDARY_TIME] = CLOSED, state[HERE], state[TIME]


@helper
def _find_map(maps: Grid, table_id: int) -> int:
    low, high = 0, len(maps)
    while low < high:
        middle = (low + high) >> 1
        if maps[middle, MAP_ID] == table_id:
            return middle
        if maps[middle, MAP_ID] < table_id:
            low = middle + 1
        else:
            high = middle
    return -1


@helper
def _same_bytes(data: Bytes, start: int, end: int, known: Bytes, span: int) -> bool:
    known_start, length = split_span(span)
    if length != end - start:
        return False
    for at in range(0, length, 8):
        size = min(8, length - at)
        if load(data, start + at, size) != load(known, known_start + at, size):
            return False
    return True


@helper
def _add_rows(data: Bytes, type: int, body: int, end: int, state: OutInts, out: OutInts) -> None:
    op, flags, at = _OPS[1], load16(data, body + 6), body + 8
    if type == PARTIAL_UPDATE_ROWS:
        flags |= PARTIAL
    else:
        op = _OPS[type - (WRITE_ROWS if type >= WRITE_ROWS else WRITE_ROWS_V1)]
    if type >= WRITE_ROWS:
        at += load16(data, at)
    columns, at = read_length(data, at)
    for _ in range(2 if op == _OPS[1] else 1):
        for first in range(0, columns, 8):
            wanted = (1 << min(8, columns - first)) - 1
            if load8(data, at) & wanted != wanted:
                flags |= PARTIAL
            at += 1
    out[ORDINAL], out[_SEQUENCE], out[_TIME] = state[BOUNDARY], state[SEQUENCE], state[TIME]
    out[OP], out[IMAGES], out[FLAGS] = op, span_of(at, end - at), flags


@kernel
def walk(
    data: Bytes,
    events: Ints,
    first: int,
    state: OutInts,
    maps: Grid,
    map_bytes: Bytes,
    last_written: OutInts,
    out: Grid,
) -> int:
    """Returns the index of the first event that it can't handle, with HERE already past it.

    `last_written` keeps, for each slot, the last transaction that had rows for it.
    """
    for index in range(first, len(events)):
        start, length = split_span(events[index])
        type, body = load8(data, start + 4), start + EVENT_HEADER
        end, next_offset = start + length, load32(data, start + 13)
        if type == HEARTBEAT or type == HEARTBEAT_V2 or load16(data, start + 17) & _ARTIFICIAL:  # noqa: SIM109
            return index
        if not state[IN_PAYLOAD]:
            end -= state[CHECKSUM_SIZE]
            if next_offset or type != FORMAT_DESCRIPTION:
                # Headers hold only 32 bits of the offset, so step forward by the difference.
                state[HERE] += (next_offset - state[HERE]) & 0xFFFFFFFF
        state[SEQUENCE] += 1

        if GTID <= type <= ANONYMOUS_GTID or type == TAGGED_GTID:
            time = max(load32(data, start) * 1_000_000, state[TIME])
            if type != TAGGED_GTID and end - body >= 49:
                time = load(data, body + 42, 7) & ~(1 << 55)
            if state[GROUP] or state[BOUNDARY] >= state[STOP_ORDINAL] or time > state[STOP_TIME]:
                return index
            state[GROUP], state[SEQUENCE], state[TIME] = OPENED, 0, time
        elif state[GROUP] == CLOSED:
            return index
        elif type == TABLE_MAP:
            known = _find_map(maps, load(data, body, 6))
            if known < 0 or not _same_bytes(data, body + 8, end, map_bytes, maps[known, MAP_BODY]):
                return index
        elif (
            WRITE_ROWS <= type <= DELETE_ROWS
            or WRITE_ROWS_V1 <= type <= DELETE_ROWS_V1
            or type == PARTIAL_UPDATE_ROWS
        ):
            known = _find_map(maps, load(data, body, 6))
            if known < 0:
                return index
            _add_rows(data, type, body, end, state, out[state[ROW_EVENTS]])
            out[state[ROW_EVENTS], SLOT] = maps[known, MAP_SLOT]
            last_written[maps[known, MAP_SLOT]] = state[BOUNDARY]
            state[ROW_EVENTS] += 1
        elif type == XID:
            close_group(state)
        elif type == QUERY:
            text = body + 13 + load16(data, body + 11) + load8(data, body + 8) + 1
            word = load(data, text, end - text) if end - text < 8 else 0
            if word == _BEGIN:
                state[GROUP] = BEGUN
            elif word == _COMMIT:
                close_group(state)
            else:
                return index
        elif type != ROWS_QUERY:
            return index
    return len(events)


# Any bytes followed by their own CRC-32 have this CRC-32.
_RESIDUE = 0x2144DF1C
# After that, a zero byte and these four bring the CRC-32 back to its starting value.
_RESET = 0xABFBFD80


@kernel
def _overwrite_packet_headers(data: OutBytes, events: Ints) -> None:
    for index in range(1, len(events)):
        store32(data, store8(data, split_span(events[index])[0] - 5, 0), _RESET)


def checksums_hold(data: OutBytes, events: Ints) -> bool:
    """Verify adjacent events with one pass over them all. Destroys the headers between them."""
    if not len(events):
        return True
    _overwrite_packet_headers(data, events)
    start, end = split_span(events[0])[0], sum(split_span(events[-1]))
    return zlib.crc32(data[start:end].data) == _RESIDUE


@kernel
def find_event(data: Bytes, events: Ints, type: int) -> int:
    for index in range(len(events)):
        if load8(data, split_span(events[index])[0] + 4) == type:
            return index
    return len(events)


@kernel
def frame_bare_events(data: Bytes, spans: OutInts) -> tuple[int, int]:
    """Find the whole events in a decompressed transaction. Returns their count and size."""
    at = count = 0
    while at + EVENT_HEADER <= len(data) and at + load32(data, at + 9) <= len(data):
        spans[count] = span_of(at, load32(data, at + 9))
        at, count = at + load32(data, at + 9), count + 1
    return count, at


def new_state() -> OutInts:
    return np.zeros(STATE_SIZE, np.int64)
