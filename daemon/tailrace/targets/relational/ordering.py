"""Puts cascades in their place among the changes to the tables that they reach."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow.compute as pc

from tailrace.model.arrow import flags, stored_numbers
from tailrace.model.changes import Changes, Op, merge
from tailrace.model.progress import TableState
from tailrace.model.schema import Kind, TableName


def in_order(
    tables: Mapping[TableName, TableState],
    part: list[Changes],
    has_unique_indexes: Callable[[TableName], bool],
) -> Iterator[Changes]:
    """Batches to apply one after another. A cascade's batch is deletes, or one key update."""
    pending = {batch.table: batch for batch in part if not batch.cascade}
    cascades = [batch for batch in part if batch.cascade]
    reach = [_reach(tables, batch) for batch in cascades]
    rekeyed = {
        table
        for batch, reached in zip(cascades, reach, strict=True)
        if batch.ops.min() < Op.DELETE
        for table in reached
    }
    last, events = [], []
    for batch, reached in zip(cascades, reach, strict=True):
        child = tables[batch.table]
        simple = child.schema.key and not has_unique_indexes(child.name)
        alone = reached == [child.name]
        if simple and alone and child.name not in rekeyed and _stays_gone(child, batch, pending):
            last.append(batch)
        else:
            events += [(_moment(event, 0), event, reached) for event in _events(batch)]

    # Deletes gather until a change to a table that they might reach has to follow them.
    deletes: list[Changes] = []
    for moment, event, reached in sorted(events, key=lambda item: item[0]):
        earlier = [taken for table in reached if (taken := _take_until(pending, table, moment))]
        is_delete = event.ops[0] == Op.DELETE
        if earlier or not is_delete:
            yield from merge(deletes) + earlier
            deletes = []
        if is_delete:
            deletes.append(event)
        else:
            yield event
    yield from merge(deletes) + [batch for batch in pending.values() if batch] + last


def _reach(tables: Mapping[TableName, TableState], batch: Changes) -> list[TableName]:
    return [
        name
        for name, table in tables.items()
        if any((c.child, c.name) == (batch.table, batch.cascade) for c in table.schema.cascades)
    ]


def _moment(batch: Changes, row: int) -> tuple[int, int]:
    return int(batch.ordinals[row]), int(batch.stamps["sequence"][row])


def _events(batch: Changes) -> Iterator[Changes]:
    """Each log event's deletes together, and each key update alone."""
    start = 0
    while start < len(batch):
        stop = start + 2
        if batch.ops[start] == Op.DELETE:
            stop = _count_until(batch, _moment(batch, start))
        yield batch.slice(start, stop)
        start = stop


def _count_until(batch: Changes, moment: tuple[int, int]) -> int:
    return bisect_right(range(len(batch)), moment, key=lambda row: _moment(batch, row))


def _take_until(
    pending: dict[TableName, Changes], table: TableName, moment: tuple[int, int]
) -> Changes | None:
    batch = pending.get(table)
    if not batch or _moment(batch, 0) > moment:
        return None
    count = _count_until(batch, moment)
    pending[table] = batch.slice(count, len(batch))
    return batch.slice(0, count)


def _stays_gone(child: TableState, deletes: Changes, pending: dict[TableName, Changes]) -> bool:
    """Whether no child row names a parent after its deletion, so the cascade can run last."""
    if not (changes := pending.get(child.name)):
        return True
    column = deletes.rows.schema.names[-1]
    if child.schema.column(column).kind is Kind.TEXT:  # Different texts may be equal to MySQL.
        return False
    found = pc.index_in(changes.rows.column(column), deletes.rows.column(column))
    naming = np.flatnonzero(flags(found.is_valid()))
    used, deleted = changes.stamps[naming], deletes.stamps[stored_numbers(found)[naming]]
    same_transaction = used["ordinal"] == deleted["ordinal"]
    before = np.where(
        same_transaction,
        used["sequence"] < deleted["sequence"],
        used["ordinal"] < deleted["ordinal"],
    )
    return bool(before.all())
