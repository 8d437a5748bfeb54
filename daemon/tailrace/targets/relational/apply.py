"""Applies changes through a target's SQL dialect, and repeats the cascades that MySQL doesn't log.

A cascade works from a list of parent keys: a table or subquery, always called `w`, whose columns
o0, o1, ... are the old key and, for an update, n0, n1, ... the new one. The child is called `t`.
"""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from functools import partial
from itertools import chain, pairwise
from typing import Protocol

import numpy as np
import pyarrow as pa

from tailrace.model.arrow import take
from tailrace.model.changes import Changes, Op
from tailrace.model.concurrency import THREAD_ROWS
from tailrace.model.errors import TableError
from tailrace.model.notes import has_notes
from tailrace.model.progress import Claim, TableState
from tailrace.model.schema import Action, Cascade, IndexKind, TableName
from tailrace.targets.relational.collapse import NetEffect, collapse, mirrors_source
from tailrace.targets.relational.family import Family, find_families
from tailrace.targets.relational.ordering import in_order
from tailrace.targets.relational.shortcuts import cascades_first, cascades_last, needs_free_keys


class Writer(Protocol):
    """One open transaction, in which foreign keys do nothing of their own."""

    def blaming(self, table: TableName) -> AbstractContextManager[None]:
        """Turns the server's refusals into errors of this table."""

    async def learn(self, table: TableState) -> None:
        """Called before any other method concerns the table."""

    def has_key_index(self, table: TableName) -> bool: ...

    def attempt(self) -> AbstractAsyncContextManager[None]:
        """If a TableError leaves the block, what it wrote is undone."""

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

    families = find_families(tables, part)
    related = {name for family in families for name in family.tables}
    await _write(writer, tables, [batch for batch in part if batch.table not in related])
    for family in families:
        await _apply_family(writer, family)


async def _apply_family(writer: Writer, family: Family) -> None:
    if batches := cascades_first(family):
        return await _write(writer, family.tables, batches)
    strict = needs_free_keys(family)
    if _collisions_are_caught(writer, family, strict) and (batches := cascades_last(family)):
        with suppress(TableError):  # If it is the rows' own fault, it comes again below.
            async with writer.attempt():
                return await _write(writer, family.tables, batches, strict)
    return await _write(writer, family.tables, in_order(family))


def _collisions_are_caught(writer: Writer, family: Family, strict: bool) -> bool:
    """Whether a row that meets one which should be gone fails its statement, and nothing else."""
    for name, changes in family.changes.items():
        table = family.tables[name]
        has_unique = any(index.kind is IndexKind.UNIQUE for index in table.schema.indexes)
        if has_unique and table.claim is Claim.TABLE and not table.finished:
            return False  # Even a passing duplicate would fail the index that is being built.
        inserts = mirrors_source(table, changes) and writer.has_key_index(name)
        if strict and table.schema.key and not inserts:
            return False
    return True


async def _write(
    writer: Writer,
    tables: Mapping[TableName, TableState],
    batches: Iterable[Changes],
    strict: bool = False,
) -> None:
    def start_collapse(batch: Changes) -> tuple[Changes, asyncio.Future[NetEffect] | None]:
        if batch.cascade or len(batch) < THREAD_ROWS:
            return batch, None
        work = partial(collapse, tables[batch.table], batch, strict=strict)
        return batch, asyncio.get_running_loop().run_in_executor(None, work)

    # Staying one batch ahead keeps the server busy.
    for step, _ in pairwise(chain(map(start_collapse, _cut_at_marks(tables, batches)), [None])):
        assert step
        batch, started = step
        table = tables[batch.table]
        with writer.blaming(batch.table):
            if batch.cascade:
                await _start_cascade(writer, tables, batch)
            else:
                effect = await started if started else collapse(table, batch, strict=strict)
                await writer.write(table, effect)


def _cut_at_marks(
    tables: Mapping[TableName, TableState], batches: Iterable[Changes]
) -> Iterator[Changes]:
    """Partial images need the exact rows that the target has once a load's replay is over."""
    for batch in batches:
        if (high := tables[batch.table].high) and has_notes(batch.rows):
            yield from filter(None, [batch.before(high.ordinal), batch.since(high.ordinal)])
        else:
            yield batch


async def _start_cascade(
    writer: Writer, tables: Mapping[TableName, TableState], batch: Changes
) -> None:
    cascade = next(c for c in tables[batch.table].schema.own_cascades if c.name == batch.cascade)
    deleted = bool(batch.ops[0] == Op.DELETE)
    images = {"o": batch.rows}
    if not deleted:
        befores = np.arange(0, len(batch), 2)
        images = {"o": take(batch.rows, befores), "n": take(batch.rows, befores + 1)}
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
