"""MariaDB's UUID, INET4 and INET6, which are text in a result and bytes in the binlog."""

import numpy as np

from tailrace.wire.kernel import Bytes, Ints, OutBytes, OutInts, helper, kernel, load8, store8
from tailrace.wire.packets import NULL, split_span
from tailrace.wire.printing import print_digits, print_hex

_UUID, _INET4, _INET6 = range(3)
FORMS = {"uuid": _UUID, "inet4": _INET4, "inet6": _INET6}
_LONGEST = 39


@helper
def _byte(data: Bytes, span: int, index: int) -> int:
    """The binlog leaves out trailing zeros."""
    start, length = split_span(span)
    return load8(data, start + index) if index < length else 0


@helper
def _word(data: Bytes, span: int, index: int) -> int:
    return _byte(data, span, 2 * index) << 8 | _byte(data, span, 2 * index + 1)


@helper
def _print_dotted(data: Bytes, span: int, first: int, out: OutBytes, at: int) -> int:
    for index in range(first, first + 4):
        at = store8(out, at, ord(".")) if index > first else at
        at = print_digits(_byte(data, span, index), 1, out, at)
    return at


@helper
def _print_inet6(data: Bytes, span: int, out: OutBytes, at: int) -> int:
    gap_end = gap = zeros = 0  # The first of the longest runs of zero words.
    for index in range(8):
        zeros = 0 if _word(data, span, index) else zeros + 1
        if zeros > gap:
            gap_end, gap = index + 1, zeros
    holds_inet4 = gap_end == gap and (gap == 6 or (gap == 5 and _word(data, span, 5) == 0xFFFF))
    for index in range(8):
        if not gap_end - gap < index < gap_end and index:
            at = store8(out, at, ord(":"))
        if holds_inet4 and index == 6:
            return _print_dotted(data, span, 12, out, at)
        if not gap_end - gap <= index < gap_end:
            at = print_hex(_word(data, span, index), 1, out, at)
        elif index == 0:
            at = store8(out, at, ord(":"))
    return store8(out, at, ord(":")) if gap_end == 8 else at


@kernel
def _print_addresses(data: Bytes, spans: Ints, form: int, out: OutBytes, offsets: OutInts) -> None:
    at = offsets[0] = 0
    for row in range(len(spans)):
        if spans[row] == NULL:
            pass
        elif form == _INET4:
            at = _print_dotted(data, spans[row], 0, out, at)
        elif form == _INET6:
            at = _print_inet6(data, spans[row], out, at)
        else:
            for index in range(8):
                at = store8(out, at, ord("-")) if 2 <= index <= 5 else at
                at = print_hex(_word(data, spans[row], index), 4, out, at)
        offsets[row + 1] = at


def print_addresses(data: Bytes, spans: Ints, data_type: str) -> tuple[Ints, Bytes]:
    """The offsets and bytes of a string array."""
    out, offsets = np.empty(_LONGEST * len(spans), np.uint8), np.empty(len(spans) + 1, np.int64)
    _print_addresses(data, spans, FORMS[data_type], out, offsets)
    return offsets, out[: offsets[-1]].copy()
