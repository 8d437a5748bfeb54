"""Rewrites row events that are compressed, or hold JSON diffs, as ordinary ones."""

import numpy as np

from tailrace.model.changes import Op
from tailrace.model.errors import BadValue
from tailrace.model.notes import FULL_IMAGES
from tailrace.model.schema import Kind
from tailrace.wire import event_walk as ev
from tailrace.wire.envelopes import inflate
from tailrace.wire.json_diffs import apply_diffs
from tailrace.wire.kernel import Grid, Ints
from tailrace.wire.metadata import TableMap
from tailrace.wire.packets import parse_length, span_of, split_span
from tailrace.wire.pending import Rows
from tailrace.wire.rows import Malformed

_HAS_DIFFS = 1


def count_bitmaps(events: Grid) -> Ints:
    """How many bitmaps of columns each event's images begin with."""
    is_partial = events[:, ev.FLAGS] & ev.PARTIAL != 0
    counts: Ints = np.where(is_partial, 1 + (events[:, ev.OP] == Op.BEFORE), 0)
    return counts


def whole_images(rows: Rows, table_map: TableMap) -> Rows:
    """A BadValue names the event that can't be rewritten."""
    flagged = np.flatnonzero(rows.events[:, ev.FLAGS] & (ev.COMPRESSED | ev.JSON_DIFFS))
    if not len(flagged):
        return rows
    rows = rows.compacted()
    data, events = bytearray(rows.data.data), rows.events.copy()
    size = (len(table_map.columns) + 7) // 8
    for index, count in zip(flagged.tolist(), count_bitmaps(events[flagged]), strict=True):
        start, length = split_span(int(events[index, ev.IMAGES]))
        whole = rows.data[start : start + length].tobytes()
        bitmaps, images = whole[: count * size], whole[count * size :]
        try:
            if events[index, ev.FLAGS] & ev.COMPRESSED:
                images = bitmaps + inflate(images)
            else:
                images = bitmaps + _without_diffs(images, bitmaps or b"\xff" * 2 * size, table_map)
        except BadValue as bad:
            raise BadValue(index, str(bad), hint=bad.hint) from None
        except (LookupError, ValueError, RecursionError) as error:
            cause = error if isinstance(error, Malformed) else "a row event is damaged"
            raise BadValue(index, str(cause)) from None
        events[index, ev.IMAGES] = span_of(len(data), len(images))
        data += images
    return Rows(np.frombuffer(data, np.uint8), events)


def _without_diffs(images: bytes, bitmaps: bytes, table_map: TableMap) -> bytes:
    """Each after image begins with its options, then a bit for each JSON column that is a diff."""
    layouts = table_map.layouts.tolist()
    documents = [i for i, column in enumerate(table_map.columns) if column.kind is Kind.JSON]
    half = len(bitmaps) // 2
    old, new = (int.from_bytes(bits, "little") for bits in (bitmaps[:half], bitmaps[half:]))
    at, out = 0, list[bytes]()
    while at < len(images):
        before, at = _split_image(images, at, old, layouts)
        options, at = parse_length(images, at)
        size = (len(documents) + 7) // 8 if options & _HAS_DIFFS else 0
        is_diff = int.from_bytes(images[at : at + size], "little")
        after, at = _split_image(images, at + size, new, layouts)
        for bit, column in enumerate(documents):
            if is_diff >> bit & 1 and after[column + 1]:
                if not old >> column & 1:
                    message = "the binlog has a change to a JSON document, but not the document"
                    raise BadValue(0, message, hint=f"{FULL_IMAGES}, or turn PARTIAL_JSON off")
                prefix = -layouts[column]
                value = apply_diffs(before[column + 1][prefix:], after[column + 1][prefix:])
                after[column + 1] = len(value).to_bytes(prefix, "little") + value
        out += before + after
    return b"".join(out)


def _split_image(
    images: bytes, at: int, present: int, layouts: list[int]
) -> tuple[list[bytes], int]:
    """The null bitmap, then each field with its length prefix. Also the offset after them."""
    present &= (1 << len(layouts)) - 1
    parts = [images[at : at + (present.bit_count() + 7) // 8]]
    nulls, at = int.from_bytes(parts[0], "little"), at + len(parts[0])
    for column, size in enumerate(layouts):
        is_present = present >> column & 1
        is_null, nulls = nulls & 1, nulls >> is_present
        if is_null or not is_present:
            size = 0
        elif size < 0:
            size = int.from_bytes(images[at : at - size], "little") - size
        parts.append(images[at : at + size])
        at += size
    if at > len(images):
        raise Malformed("a row event doesn't match its table map")
    return parts, at
