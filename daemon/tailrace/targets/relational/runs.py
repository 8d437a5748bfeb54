"""Groups identical rows, without a Python object for each."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.model.arrow import differs

Indexes = NDArray[np.int64]


def sort_into_runs(columns: Sequence[pa.Array]) -> tuple[Indexes, Indexes]:
    """A stable order of the rows, and where in it each run of identical rows starts."""
    # By their bits, 0.0 and -0.0 differ.
    exact = [
        c.view(f"int{c.type.bit_width}") if pa.types.is_floating(c.type) else c for c in columns
    ]
    names = [f"c{index}" for index in range(len(exact))]
    batch = pa.RecordBatch.from_arrays(exact, names)
    indexes = pc.sort_indices(batch, [(name, "ascending") for name in names])
    ordered = batch.take(indexes)
    starts = np.flatnonzero(np.append(True, differs(ordered[1:].columns, ordered[:-1].columns)))
    return np.frombuffer(indexes.buffers()[1], np.int64, len(indexes)), starts


def number_rows(columns: Sequence[pa.Array]) -> Indexes:
    """A number for each row, from 0 up in sorted order, that identical rows share."""
    order, starts = sort_into_runs(columns)
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
    return numbers


def previous_alike(columns: Sequence[pa.Array]) -> Indexes:
    """For each row, the last identical one before it, or else itself."""
    order, starts = sort_into_runs(columns)
    previous = np.empty(len(order), np.int64)
    previous[order[1:]] = order[:-1]
    previous[order[starts]] = order[starts]
    return previous
