"""Rewrites row events that are compressed, or hold JSON diffs, as ordinary ones."""

import numpy as np

from tailrace.model.errors import BadValue
from tailrace.model.schema import Kind
from tailrace.wire import event_walk as ev
from tailrace.wire.envelopes import inflate
from tailrace.wire.json_diffs import apply_diffs
from tailrace.wire.metadata import TableMap
from tailrace.wire.packets import parse_length, span_of, split_span
from tailrace.wire.pending import Rows
from tailrace.wire.rows import Malformed

_HAS_DIFFS = 1


def whole_images(rows: Rows, table_map: TableMap) -> Rows:
    """A BadValue names the event that can't be rewritten."""
    flagged = np.flatnonzero(rows.events[:, ev.FLAGS] & (ev.COMPRESSED | ev.JSON_DIFFS))
    if not len(flagged):
        return rows
    rows = rows.compacted()
    data, events = bytearray(rows.data.data), rows.events.copy()
    for index in flagged.tolist():
        start, length = split_span(int(events[index, ev.IMAGES]))
        images = rows.data[start : start + length].tobytes()
        try:
            compressed = events[index, ev.FLAGS] & ev.COMPRESSED
            images = inflate(images) if compressed else _without_diffs(images, table_map)
        except (LookupError, ValueError, RecursionError) as error:
            cause = error if isinstance(error, Malformed) else "a row event is damaged"
            raise BadValue(index, str(cause)) from None
        events[index, ev.IMAGES] = span_of(len(data), len(images))
        data += images
    return Rows(np.frombuffer(data, np.uint8), events)


def _without_diffs(images: bytes, table_map: TableMap) -> bytes:
    """Each after image begins with its options, then a bit for each JSON column that is a diff."""
    layouts = table_map.layouts.tolist()
    documents = [i for i, column in enumerate(table_map.columns) if column.kind is Kind.JSON]
    at, out = 0, list[bytes]()
    while at < len(images):
        before, at = _split_image(images, at, layouts)
        options, at = parse_length(images, at)
        size = (len(documents) + 7) // 8 if options & _HAS_DIFFS else 0
        is_diff = int.from_bytes(images[at : at + size], "little")
        after, at = _split_image(images, at + size, layouts)
        for bit, column in enumerate(documents):
            if is_diff >> bit & 1 and after[column + 1]:
                prefix = -layouts[column]
                value = apply_diffs(before[column + 1][prefix:], after[column + 1][prefix:])
                after[column + 1] = len(value).to_bytes(prefix, "little") + value
        out += before + after
    return b"".join(out)


def _split_image(images: bytes, at: int, layouts: list[int]) -> tuple[list[bytes], int]:
    """The null bitmap, then each field with its length prefix. Also the offset after them."""
    parts = [images[at : at + (len(layouts) + 7) // 8]]
    nulls, at = int.from_bytes(parts[0], "little"), at + len(parts[0])
    for column, size in enumerate(layouts):
        if nulls >> column & 1:
            size = 0
        elif size < 0:
            size = int.from_bytes(images[at : at - size], "little") - size
        parts.append(images[at : at + size])
        at += size
    if at > len(images):
        raise Malformed("a row event doesn't match its table map")
    return parts, at
