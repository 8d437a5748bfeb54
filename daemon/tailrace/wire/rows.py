"""Finds the fields of result rows and of binlog row images.

Both are a null bitmap followed by fields. A column's layout is its fixed size in bytes, or minus
the size of its length prefix, or LENGTH_ENCODED. The result is a span for each column and row.
"""

from contextlib import suppress

import numpy as np

from tailrace.model.changes import Op
from tailrace.wire.kernel import Bytes, Grid, Ints, OutInts, helper, kernel, load, load8
from tailrace.wire.packets import NULL, Packets, read_length, span_of, split_span

LENGTH_ENCODED = -9
ABSENT = -2  # The span of a column that an image leaves out.
_WHOLE = -1
_BEFORE, _AFTER = int(Op.BEFORE), int(Op.AFTER)


class Malformed(ValueError):
    """The bytes don't have the shape that their own metadata gives them."""


@helper
def _has_bit(data: Bytes, start: int, bit: int) -> int:
    return load8(data, start + (bit >> 3)) >> (bit & 7) & 1


@helper
def _locate_row(
    data: Bytes, start: int, first_bit: int, present: int, layouts: Ints, out: Grid, row: int
) -> int:
    """`present` is where a bitmap of the row's columns starts, or _WHOLE."""
    width, bit = len(layouts), first_bit - 1
    if present != _WHOLE:
        for column in range(len(layouts)):
            width -= 1 - _has_bit(data, present, column)
    at = start + ((width + first_bit + 7) >> 3)
    if at > len(data):
        return -1
    for column in range(len(layouts)):
        if present != _WHOLE and not _has_bit(data, present, column):
            out[column, row] = ABSENT
            continue
        bit += 1
        if _has_bit(data, start, bit):
            out[column, row] = NULL
            continue
        length = layouts[column]
        if length == LENGTH_ENCODED:
            length, at = read_length(data, at)
        elif length < 0:
            length, at = load(data, at, -length), at - length
        if not 0 <= length <= len(data) - at:
            return -1
        out[column, row] = span_of(at, length)
        at += length
    return at


@kernel
def _locate_results(data: Bytes, packets: Ints, layouts: Ints, out: Grid) -> bool:
    for row in range(len(packets)):
        start, length = split_span(packets[row])
        if _locate_row(data, start, 2, _WHOLE, layouts, out, row) != start + length:
            return False
    return True


@kernel
def _locate_images(
    data: Bytes, events: Ints, bitmaps: Ints, layouts: Ints, out: Grid, counts: OutInts
) -> int:
    """Returns the number of images, even past the room in `out`, or -1."""
    rows, last = 0, out.shape[1] - 1
    for event in range(len(events)):
        at, length = split_span(events[event])
        end, first = at + length, rows
        present, size = at, (len(layouts) + 7) >> 3
        at += bitmaps[event] * size
        while not bitmaps[event] and 0 <= at < end:
            at = _locate_row(data, at, 0, _WHOLE, layouts, out, min(rows, last))
            rows += 1
        while 0 <= at < end:
            start = at
            for bitmap in range(present, present + bitmaps[event] * size, size):
                if at >= 0:
                    at = _locate_row(data, at, 0, bitmap, layouts, out, min(rows, last))
                    rows += 1
            if at == start:
                return -1
        if at != end:
            return -1
        counts[event] = rows - first
    return rows


def locate_results(packets: Packets, layouts: Ints) -> Grid:
    spans = np.empty((len(layouts), len(packets.spans)), np.int64)
    with suppress(IndexError):
        if _locate_results(packets.data, packets.spans, layouts, spans):
            return spans
    raise Malformed("a result row doesn't match its column definitions")


def locate_images(data: Bytes, events: Ints, bitmaps: Ints, layouts: Ints) -> tuple[Grid, Ints]:
    """The fields of every image in these row events, and the number of images in each event.

    An event that leaves columns out begins with so many `bitmaps`: one for each kind of image.
    """
    counts = np.empty(len(events), np.int64)
    typical_size = 1 + int(np.where(layouts > 0, layouts, 8).sum())
    room = 2 * len(events) + int((events & 0xFFFFFFFF).sum()) // typical_size
    with suppress(IndexError):
        while room > 0:
            spans = np.empty((len(layouts), room), np.int64)
            rows = _locate_images(data, events, bitmaps, layouts, spans, counts)
            if 0 <= rows <= room:
                return spans[:, :rows], counts
            room = rows
    raise Malformed("a row event doesn't match its table map")


@kernel
def _stamp_images(events: Grid, counts: Ints, out: Grid) -> None:
    row = 0
    for event in range(len(events)):
        if counts[event] & 1 and events[event, 3] == _BEFORE:
            raise Malformed("an update in the binlog has no after image")
        for image in range(counts[event]):
            for field in range(4):
                out[row, field] = events[event, field]
            if image & 1 and out[row, 3] == _BEFORE:
                out[row, 3] = _AFTER
            row += 1


def stamp_images(events: Grid, counts: Ints) -> Grid:
    """Give each image its event's stamp. An update event's images alternate."""
    stamps = np.empty((int(counts.sum()), 4), np.int64)
    _stamp_images(events, counts, stamps)
    return stamps
