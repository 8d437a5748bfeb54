"""Reduces a table's changes to their net effect."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.model.arrow import differs, take
from tailrace.model.changes import Changes, Op
from tailrace.model.progress import Claim, TableState


@dataclass(frozen=True)
class NetEffect:
    """Whole rows in key order, to be applied in the order of these fields.

    With a key, each key occurs once. Without one, `upserts` is empty, and each row of `deletes`
    removes one identical row.
    """

    deletes: pa.RecordBatch  # The target may lack these.
    upserts: pa.RecordBatch
    inserts: pa.RecordBatch  # Known to be absent from the target.


def collapse(table: TableState, changes: Changes) -> NetEffect:
    rows, ops = changes.rows, changes.ops
    if not table.schema.key:
        return _net_copies(rows, ops)
    order, starts = _sort_into_runs([rows.column(name) for name in table.schema.key])
    first, last = order[starts], order[np.append(starts[1:], len(order)) - 1]
    remains = ops[last] <= Op.AFTER
    new = (ops[first] <= Op.AFTER) & _mirrors_source(table, changes)
    return NetEffect(
        deletes=take(rows, last[~remains & ~new]),
        upserts=take(rows, last[remains & ~new]),
        inserts=take(rows, last[remains & new]),
    )


def _mirrors_source(table: TableState, changes: Changes) -> bool:
    """Whether the target holds exactly the keys that the source had before these changes."""
    replayed = table.high is not None and changes.ordinals[0] < table.high.ordinal
    # A cascade may be put off until after the changes.
    return not replayed and table.claim is not Claim.SHARED and not table.schema.cascades


def _net_copies(rows: pa.RecordBatch, ops: NDArray[np.int64]) -> NetEffect:
    if ops.max() == Op.INSERT:
        return NetEffect(rows[:0], rows[:0], rows)
    order, starts = _sort_into_runs(rows.columns)
    gained = np.add.reduceat(np.where(ops[order] <= Op.AFTER, 1, -1), starts)
    return NetEffect(
        deletes=take(rows, np.repeat(order[starts], np.maximum(-gained, 0))),
        upserts=rows[:0],
        inserts=take(rows, np.repeat(order[starts], np.maximum(gained, 0))),
    )


def _sort_into_runs(columns: Sequence[pa.Array]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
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
