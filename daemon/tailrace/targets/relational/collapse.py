"""Reduces a table's changes to their net effect."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.model.arrow import take
from tailrace.model.changes import Changes, Op
from tailrace.model.errors import Unreplayable
from tailrace.model.notes import absences, without_notes
from tailrace.model.progress import Claim, TableState
from tailrace.targets.relational.patches import Patches, follow_rows
from tailrace.targets.relational.runs import sort_into_runs


@dataclass(frozen=True)
class NetEffect:
    """Whole rows in key order, to be applied in the order of these fields.

    With a key, each key occurs once. Without one, `upserts` is empty, and each row of `deletes`
    removes one identical row.
    """

    deletes: pa.RecordBatch  # The target may lack these. With a key, only that is sure to be set.
    patches: Patches | None
    upserts: pa.RecordBatch
    inserts: pa.RecordBatch  # Known to be absent from the target.


def collapse(table: TableState, changes: Changes, *, strict: bool = False) -> NetEffect:
    """With `strict`, a new row is inserted even if a cascade may have left one with its key."""
    rows, ops = without_notes(changes.rows), changes.ops
    if not table.schema.key:
        return _net_copies(rows, ops)
    keys_are_free = mirrors_source(table, changes) and (strict or not table.schema.cascades)
    gaps = [absent & (ops == Op.AFTER) for absent in absences(changes.rows).values()]
    if len(partial := np.flatnonzero(np.logical_or.reduce(gaps))):
        if table.high and (ordinal := int(changes.ordinals[partial[0]])) < table.high.ordinal:
            message = "the binlog has only part of a row that changed during the table's load"
            raise Unreplayable(table.name, message, ordinal=ordinal)
        deletes, patches, added = follow_rows(table.schema, changes)
        upserts, inserts = (added[:0], added) if keys_are_free else (added, added[:0])
        return NetEffect(deletes, patches, upserts, inserts)
    order, starts = sort_into_runs([rows.column(name) for name in table.schema.key])
    first, last = order[starts], order[np.append(starts[1:], len(order)) - 1]
    remains = ops[last] <= Op.AFTER
    new = (ops[first] <= Op.AFTER) & keys_are_free
    return NetEffect(
        deletes=take(rows, last[~remains & ~new]),
        patches=None,
        upserts=take(rows, last[remains & ~new]),
        inserts=take(rows, last[remains & new]),
    )


def mirrors_source(table: TableState, changes: Changes) -> bool:
    """Whether the target holds exactly the keys that the source had before these changes."""
    replayed = table.high is not None and changes.ordinals[0] < table.high.ordinal
    return not replayed and table.claim is not Claim.SHARED


def _net_copies(rows: pa.RecordBatch, ops: NDArray[np.int64]) -> NetEffect:
    if ops.max() == Op.INSERT:
        return NetEffect(rows[:0], None, rows[:0], rows)
    order, starts = sort_into_runs(rows.columns)
    gained = np.add.reduceat(np.where(ops[order] <= Op.AFTER, 1, -1), starts)
    return NetEffect(
        deletes=take(rows, np.repeat(order[starts], np.maximum(-gained, 0))),
        patches=None,
        upserts=rows[:0],
        inserts=take(rows, np.repeat(order[starts], np.maximum(gained, 0))),
    )
