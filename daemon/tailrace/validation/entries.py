"""A row as three integers: the hash of its key, the hash of all its values, and a tag.

Without a key the two hashes are the same. The tag packs the row's size, the number of the stream
that it came from, its side and its Op.
"""

import secrets
from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.model.arrow import stored_bytes
from tailrace.model.reader import Found
from tailrace.wire.hashing import absorb

Ints = NDArray[np.int64]
KEY, VALUE, TAG = range(3)
SIDE_AND_OP = 15  # Their bits of a tag.
_LARGEST = 2**30


class Side(IntEnum):
    SOURCE = 0
    LOG = 1  # The source's changes that the target doesn't have yet.
    TARGET = 2
    CHANGES = 3  # Those in the target's CDC files.


def ops(tags: Ints) -> Ints:
    return tags & 3


def sides(tags: Ints) -> Ints:
    return tags >> 2 & 3


def streams(tags: Ints) -> Ints:
    return tags >> 4 & (2**28 - 1)


def add_sizes(entries: Ints, values: pa.Array) -> None:
    """Count a column that goes with the rows, though it is not compared."""
    if values.type in (pa.large_string(), pa.large_binary()):
        total = sizes(entries[:, TAG]) + np.diff(stored_bytes(values)[0])
        entries[:, TAG] = np.minimum(total, _LARGEST) << 32 | entries[:, TAG] & (2**32 - 1)


def sizes(tags: Ints) -> Ints:
    return tags >> 32


class Hasher:
    """Each has a random seed, so no pair of rows collides twice."""

    def __init__(self) -> None:
        self._seed = secrets.randbits(63)

    def entries(self, found: Found, key: Sequence[str], side: Side, stream: int = 0) -> Ints:
        rows = found.rows
        entries = np.empty((len(rows), 3), np.int64)
        hashes, size = np.full(len(rows), self._seed), np.zeros(len(rows), np.int64)
        names = [*key, *(name for name in rows.schema.names if name not in key)]
        for count, name in enumerate(names if len(rows) else (), 1):
            size += absorb(hashes, rows.column(name), found.unfit.get(name))
            if count == (len(key) or len(names)):
                entries[:, KEY] = hashes
        entries[:, VALUE] = hashes
        entries[:, TAG] = np.minimum(size, _LARGEST) << 32 | (stream << 4 | side << 2)
        if found.ops is not None:
            entries[:, TAG] |= found.ops
        return entries
