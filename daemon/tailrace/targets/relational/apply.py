"""Applies changes through a target's SQL dialect, and repeats the cascades that MySQL doesn't log.

A cascade works from a list of parent keys: a table or subquery, always called `w`, whose columns
o0, o1, ... are the old key and, for an update, n0, n1, ... the new one. The child is called `t`.
"""

import asyncio
from collections.abc import Mapping
from contextlib import AbstractContextManager
from itertools import chain, pairwise
from typing import Protocol

import pyarrow as pa

from tailrace.model.changes import Changes, Op
from tailrace.model.progress import TableState
from tailrace.model.schema import Action, Cascade, TableName
from tailrace.targets.relational.collapse import NetEffect, collapse
from tailrace.targets.relational.ordering import in_order

# Below this, handing work to a thread costs more than it frees.
THREAD_ROWS = 2000


class Writer(Protocol):
    """One open transaction, in which foreign keys do nothing of their own."""

    def blaming(self, table: TableName) -> AbstractContextManager[None]:
        """Turns the server's refusals into errors of this table."""

    async def learn(self, table: TableState) -> None:
        """Called before any other method concerns the table."""

    def has_unique_indexes(self, table: TableName) -> bool: ...

    async def write(self, table: TableState, effect: NetEffect) -> None: ...

    def column(self, table: TableName, name: str) -> str:
        """The target's quoted name for a source column."""

    async def list_keys(self, cascade: Cascade, keys: pa.RecordBatch) -> str:
        """Make a key list. `keys` has its columns, in the types of the cascade's columns."""

    async def list_children(self, cascade: Cascade, keys: str, selected: list[str]) -> str | None:
        """Save `selected` for each child of `keys` as a new key list. None if there are none."""

    async def delete_children(self, cascade: Cascade, keys: str) -> None: ...

    async def update_children(self, cascade: Cascade, keys: str, values: dict[str, str]) -> None:
        """`values` gives an SQL expression for each source column to set."""


async def apply_part(
    writer: Writer, tables: Mapping[TableName, TableState], part: list[Changes]
) -> None:
    for batch in part:
        with writer.blaming(batch.table):
            await writer.learn(tables[batch.table])

    def start_collapse(batch: Changes) -> tuple[Changes, asyncio.Future[NetEffect] | None]:
        if batch.cascade or len(batch) < THREAD_ROWS:
            return batch, None
        loop = asyncio.get_running_loop()
        return batch, loop.run_in_executor(None, collapse, tables[batch.table], batch)

    # Staying one batch ahead keeps the server busy.
    steps = map(start_collapse, in_order(tables, part, writer.has_unique_indexes))
    for (batch, effect), _ in pairwise(chain(steps, [(part[0], None)])):
        table = tables[batch.table]
        with writer.blaming(batch.table):
            if batch.cascade:
                await _start_cascade(writer, tables, batch)
            else:
                await writer.write(table, await effect if effect else collapse(table, batch))


async def _start_cascade(
    writer: Writer, tables: Mapping[TableName, TableState], batch: Changes
) -> None:
    cascade = next(c for c in tables[batch.table].schema.own_cascades if c.name == batch.cascade)
    deleted = bool(batch.ops[0] == Op.DELETE)
    images = {"o": batch.rows} if deleted else {"o": batch.rows[:1], "n": batch.rows[1:]}
    arrays = {
        f"{age}{index}": array
        for age, rows in images.items()
        for index, array in enumerate(rows.columns)
    }
    keys = await writer.list_keys(cascade, pa.RecordBatch.from_pydict(arrays))
    await _follow(writer, tables, cascade, keys, deleted)


async def _follow(
    writer: Writer,
    tables: Mapping[TableName, TableState],
    cascade: Cascade,
    keys: str,
    deleted: bool,
) -> None:
    action = cascade.on_delete if deleted else cascade.on_update
    removes = deleted and action is Action.CASCADE
    values = {
        name: "NULL" if action is Action.SET_NULL else f"w.n{index}"
        for index, name in enumerate(cascade.columns)
    }
    # The next level's keys have to be read before this level changes.
    lower_levels = []
    for table in tables.values():
        for lower in table.schema.own_cascades:
            if not lower.follows(cascade, deleted):
                continue
            old = {name: f"t.{writer.column(lower.parent, name)}" for name in lower.parent_columns}
            selected = [f"{value} AS o{index}" for index, value in enumerate(old.values())]
            for index, (name, value) in enumerate(() if removes else old.items()):
                new = values.get(name, value)
                typed = f"NULLIF({value}, {value})" if new == "NULL" else new
                selected.append(f"{typed} AS n{index}")
            if lower_keys := await writer.list_children(cascade, keys, selected):
                lower_levels.append((table, lower, lower_keys))
    if removes:
        await writer.delete_children(cascade, keys)
    else:
        await writer.update_children(cascade, keys, values)
    for table, lower, lower_keys in lower_levels:
        with writer.blaming(table.name):
            await writer.learn(table)
            await _follow(writer, tables, lower, lower_keys, removes)
