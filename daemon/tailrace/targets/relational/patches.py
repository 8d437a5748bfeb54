"""The net effect of updates whose images leave columns out.

Such a row can't be written whole, so it is followed through its key changes, from the key that the
target has it under to its last image, and keeps the newest logged value of each column.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tailrace.model.arrow import differs, from_numbers, take
from tailrace.model.changes import Changes, Op
from tailrace.model.errors import TableError
from tailrace.model.notes import FULL_IMAGES, Notes, absences, without_notes
from tailrace.model.schema import Column, Kind, TableName, TableSchema
from tailrace.targets.relational.runs import Indexes, previous_alike, sort_into_runs

# For each row, a "1" or a "0" for each column in `Patches.absent`: whether it has that value.
PRESENCE = Column("\0", Kind.TEXT, "text", "text", charset="utf8mb4")


def old_key(column: Column) -> Column:
    return replace(column, name=f"\0{column.name}")


@dataclass(frozen=True)
class Patches:
    """Rows of the target that all change at once. They may swap keys and unique values."""

    rows: pa.RecordBatch  # The table's columns, then the `old_key`s and PRESENCE.
    changed: list[str]
    absent: Notes  # For the changed columns that some of the rows leave as they are.
    moves: bool  # Whether any key changes.

    def value(self, name: str, new: str, old: str, presence: str) -> str:
        """A column's value afterwards, from the SQL for its two values and for PRESENCE."""
        if name not in self.absent:
            return new if name in self.changed else old
        place = list(self.absent).index(name) + 1
        return f"CASE WHEN substr({presence}, {place}, 1) = '1' THEN {new} ELSE {old} END"

    def require_found(self, table: TableName, count: int) -> None:
        if count < len(self.rows):
            message = "the target lacks a row that was updated, and the binlog has only part of it"
            raise TableError(table, message, hint=FULL_IMAGES)


def follow_rows(
    table: TableSchema, changes: Changes
) -> tuple[pa.RecordBatch, Patches | None, pa.RecordBatch]:
    """The rows to delete, then to change, and then the new ones, each in key order."""
    rows, ops = without_notes(changes.rows), changes.ops
    key = rows.select(table.key)
    origins = _origins(key, ops)
    by_row = np.argsort(origins, kind="stable")
    starts = np.flatnonzero(np.diff(origins[by_row], prepend=-1))
    ends = np.append(starts[1:], len(by_row)) - 1
    first, last = by_row[starts], by_row[ends]

    newest, lacking = dict.fromkeys(rows.schema.names, last), {}
    for name, absent in absences(changes.rows).items():
        is_logged = (~absent & (ops <= Op.AFTER))[by_row]
        latest = np.maximum.accumulate(np.where(is_logged, np.arange(len(by_row)), -1))[ends]
        lacking[name] = latest < starts
        newest[name] = np.where(lacking[name], last, by_row[latest])

    def assemble(chosen: Indexes) -> pa.RecordBatch:
        places = {name: from_numbers(at[chosen], pa.int64()) for name, at in newest.items()}
        return pa.record_batch({name: rows.column(name).take(at) for name, at in places.items()})

    order, _ = sort_into_runs(take(key, first).columns)
    existed, remains = (ops[first] >= Op.BEFORE)[order], (ops[last] <= Op.AFTER)[order]
    patches = None
    if len(kept := order[existed & remains]):
        gaps = {name: mask[kept] for name, mask in lacking.items()}
        patches = _patches(table, take(key, first[kept]), assemble(kept), gaps)
    deletes = take(rows, first[order[existed & ~remains]])
    return deletes, patches, assemble(order[~existed & remains])


def _origins(key: pa.RecordBatch, ops: Indexes) -> Indexes:
    """For each image, the first image of the same row."""
    own, previous = np.arange(len(ops)), previous_alike(key.columns)
    continues = (ops >= Op.BEFORE) & (ops[previous] <= Op.AFTER)
    origins: Indexes = np.where(ops == Op.AFTER, own - 1, np.where(continues, previous, own))
    while not np.array_equal(further := origins[origins], origins):
        origins = further
    return origins


def _patches(
    table: TableSchema, old: pa.RecordBatch, rows: pa.RecordBatch, gaps: Notes
) -> Patches | None:
    moves = bool(differs(old.columns, rows.select(table.key).columns).any())
    unchanged = {name for name, mask in gaps.items() if mask.all()}
    unchanged.update(() if moves else table.key)
    if not (changed := [name for name in rows.schema.names if name not in unchanged]):
        return None
    absent = {name: gaps[name] for name in changed if name in gaps and gaps[name].any()}
    digits = (ord("1") - np.array(list(absent.values()), np.uint8)).T.tobytes()
    buffers = [None, pa.py_buffer(np.arange(len(rows) + 1) * len(absent)), pa.py_buffer(digits)]
    presence = pa.Array.from_buffers(pa.large_string(), len(rows), buffers)
    names = [*rows.schema.names, *(old_key(table.column(n)).name for n in table.key), PRESENCE.name]
    whole = pa.record_batch([*rows.columns, *old.columns, presence], names)
    return Patches(whole, changed, absent, moves)
