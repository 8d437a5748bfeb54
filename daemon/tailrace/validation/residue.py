"""Works out from entries alone how the target differs from the source at the target's position.

With a key, the source's row at that position is the first image that the log has of the key, or
no row if that is an insert, and otherwise the row that was read, whenever that was. Without a
key, the source was read at one exact position, and the log is subtracted copy by copy.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.model.changes import Op
from tailrace.validation.entries import KEY, SIDE_AND_OP, TAG, Ints, Side, ops, sides

Mask = NDArray[np.bool_]
Differences = NDArray[Any]


class Flaw(IntEnum):
    MISSING = 0
    EXTRA = 1
    DIFFERING = 2


DIFFERENCE = np.dtype(
    [
        ("key", np.int64),
        ("flaw", np.int64),
        ("copies", np.int64),
        # Hashes of the source's row under this key and of the target's wrong one, or 0.
        ("expected", np.int64),
        ("actual", np.int64),
        ("expected_tag", np.int64),
        ("actual_tag", np.int64),
        ("touched", np.bool_),  # The log changes it later.
    ]
)


def residue(slices: Iterable[Ints], *, keyed: bool, partial: bool = False) -> Differences:
    """With `partial`, the target is only meant to have the rows that it mentions."""
    entries, copies = np.zeros((0, 3), np.int64), np.zeros(0, np.int64)
    for more in slices:
        copies = np.append(copies, np.ones(len(more), np.int64))
        entries, copies = _condensed(np.concatenate([entries, more]), copies, keyed)
    keys, values, tags = entries.T
    starts, run = _runs(keys)

    def in_run(mask: Mask) -> Mask:
        return np.logical_or.reduceat(mask, starts).take(run)

    side, adds = sides(tags), ops(tags) <= Op.AFTER
    read, logged, stored = side == Side.SOURCE, side == Side.LOG, side >= Side.TARGET
    touched = in_run(logged)
    if keyed:
        weights = np.where(touched, logged & ~adds, read).astype(np.int64) - (stored & adds)
    else:
        weights = np.where(adds == read, copies, -copies)
    if partial:
        weights *= in_run(stored)
    left = np.flatnonzero((np.add.reduceat(weights * values, starts) != 0)[run] & (weights != 0))
    left = left[np.lexsort((values[left], keys[left]))]
    found = _pair(keys[left], values[left], tags[left], weights[left], touched[left], keyed)
    return found[found["flaw"] != Flaw.MISSING] if partial and not keyed else found


def _condensed(entries: Ints, copies: Ints, keyed: bool) -> tuple[Ints, Ints]:
    """Sorted by key and side, with few left of each key, however often it changed or recurs."""
    kinds = sides(entries[:, TAG]) if keyed else entries[:, TAG] & SIDE_AND_OP
    order = np.lexsort((kinds, entries[:, KEY]))
    entries, kinds = entries.take(order, axis=0), kinds[order]
    is_first = _starts(entries[:, KEY]) | _starts(kinds)
    if not keyed:
        firsts = np.flatnonzero(is_first)
        return entries.take(firsts, axis=0), np.add.reduceat(copies[order], firsts)
    # Only a key's first image counts. An update or a delete in the files ends its earlier rows.
    starts, run = _runs(entries[:, KEY])
    places, stored = np.arange(len(entries)), kinds >= Side.TARGET
    last_end = np.maximum.reduceat(places * (stored & (ops(entries[:, TAG]) != Op.INSERT)), starts)
    kept = np.where(stored, places >= last_end[run], is_first | (kinds == Side.SOURCE))
    return entries.compress(kept, axis=0), copies[kept]


def _runs(keys: Ints) -> tuple[Ints, Ints]:
    """Where each run of equal keys starts, and the number of each key's run."""
    is_first = _starts(keys)
    return np.flatnonzero(is_first), np.cumsum(is_first) - 1


def _pair(
    keys: Ints, values: Ints, tags: Ints, weights: Ints, touched: Mask, keyed: bool
) -> Differences:
    """Entries come sorted by key and value, the source's before the target's."""
    if not len(keys):
        return np.zeros(0, DIFFERENCE)
    rows = np.flatnonzero(_starts(keys) | _starts(values))
    net = np.add.reduceat(weights, rows)
    _, run = _runs(keys[rows])
    surplus = np.flatnonzero(net < 0)

    # For each key, the source's row, even if the target has that too. A lacking one comes first.
    expected = np.full(run[-1] + 1, -1)
    for mask in (keyed & (weights[rows] > 0), net > 0):
        expected[run[mask]] = np.flatnonzero(mask)
    own = expected[run[surplus]]
    differs = (own >= 0) & (net[own] > 0) & _starts(run[surplus])
    lacking = np.maximum(net, 0)
    lacking[own[differs]] -= 1
    missing = np.flatnonzero(lacking)
    extra = -net[surplus] - differs

    def listed(flaw: Flaw, copies: Ints, source: Ints, target: Ints) -> Differences:
        found = np.zeros(len(copies), DIFFERENCE)
        either = rows[np.maximum(source, target)]
        found["key"], found["touched"] = keys[either], touched[either]
        found["flaw"], found["copies"] = flaw, copies
        for name, index in (("expected", source), ("actual", target)):
            found[name] = values[rows[index]] * (index >= 0)
            found[f"{name}_tag"] = tags[rows[index]] * (index >= 0)
        return found[copies > 0]

    return np.concatenate(
        [
            listed(Flaw.MISSING, lacking[missing], missing, np.full(len(missing), -1)),
            listed(Flaw.EXTRA, extra, own, surplus),
            listed(Flaw.DIFFERING, differs.astype(np.int64), own, surplus),
        ]
    )


def _starts(values: Ints) -> Mask:
    return np.append(True, values[1:] != values[:-1])[: len(values)]
