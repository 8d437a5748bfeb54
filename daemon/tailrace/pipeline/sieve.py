"""Writes one commit so that rejected rows are found one by one, and the others go in.

Changes are tried in log order, and a run that fails is split. A database keeps each run that
passes, within one transaction, so nothing is written twice and each row meets exactly the rows
before it. A file's verdict on a row depends on no other, so files only rehearse.
"""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise
from typing import cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.mapping.effects import beneath_rules, effects
from tailrace.mapping.values import ValueMapper
from tailrace.model.arrow import differs
from tailrace.model.changes import Changes, Op, merge
from tailrace.model.concurrency import just
from tailrace.model.errors import BadValue
from tailrace.model.notes import without_notes
from tailrace.model.progress import RecordUpdate, Segment, TableState
from tailrace.model.rejection import NestingTarget, Rejected
from tailrace.model.schema import TableName
from tailrace.pipeline.context import Context
from tailrace.pipeline.control_table import Row
from tailrace.pipeline.exceptions import nulled
from tailrace.pipeline.keeper import Keeper
from tailrace.pipeline.ledger import Counts
from tailrace.pipeline.narrowing import contests_keys

_WAYS = 4  # As few tries as halving takes for a rare bad row, and fewer for many.

Part = list[Changes]


def carried(values: ValueMapper, table: TableState, batch: Changes) -> tuple[Changes, Counts]:
    """The batch with values that the target can hold, and what it counts as."""
    try:
        rows, lost_dates = values.map(table.schema, batch.rows)
    except BadValue as bad:
        ordinal = int(batch.ordinals[bad.row])
        place = f"at {table.position.moved_to(ordinal)}, " if table.position and ordinal else ""
        raise Rejected(table.name, f"{place}{bad}", hint=bad.hint, ordinal=ordinal) from None
    if batch.cascade:
        return replace(batch, rows=rows), Counts()
    ops = np.bincount(batch.ops, minlength=len(Op)).tolist()
    return replace(batch, rows=rows), Counts(
        inserts=ops[Op.INSERT],
        updates=ops[Op.AFTER],
        deletes=ops[Op.DELETE],
        zero_dates=sum(int((lost & (batch.ops <= Op.AFTER)).sum()) for lost in lost_dates),
    )


class Sieve:
    """With a `segment`, the changes are its rows. What is written is counted in the keeper."""

    def __init__(
        self,
        context: Context,
        keeper: Keeper,
        tables: Mapping[TableName, TableState],
        segment: Segment | None = None,
    ) -> None:
        self._keeper, self._tables, self._segment = keeper, tables, segment
        self._target, self._effects = context.target, effects(context.target)
        self._bare = cast(NestingTarget, beneath_rules(context.target))
        self._rehearsing = getattr(self._bare, "rehearsing", None)
        self._values = ValueMapper(context.target.traits, context.task.tailrace)
        self._passed: Part = []
        self._context = context
        self._contested: set[TableName] = set()

    async def commit(
        self,
        parts: AsyncIterator[Part],
        records: Callable[[], RecordUpdate],
        replacing: list[Row] | None = None,
    ) -> None:
        """`replacing` are exceptions that go in the same commit."""

        async def sifted() -> AsyncIterator[Part]:
            async for part in parts:
                await self._sift(part)
                passed, self._passed = self._passed, []
                if passed := merge(passed):
                    yield passed

        for name, table in self._tables.items():
            if await contests_keys(self._context, table):
                self._contested.add(name)
        await self._keeper.open(list(self._tables.values()))
        async with self._bare.together(records):
            await self._keeper.table.write(removed=replacing or ())
            if self._rehearsing:
                await self._write(sifted())
            else:
                async for part in parts:
                    await self._sift(part)
            await self._keeper.flush()
        self._keeper.report()

    async def _write(self, parts: AsyncIterator[Part]) -> None:
        if self._segment:
            [table] = self._tables.values()
            batches = (batch.rows async for part in parts for batch in part)
            await self._target.load(table, self._segment, batches, dict)
        else:
            await self._target.apply(self._tables, parts, dict)

    async def _try(self, part: Part) -> Rejected | None:
        try:
            ready = [carried(self._values, self._tables[batch.table], batch) for batch in part]
            with self._rehearsing() if self._rehearsing else nullcontext():
                await self._write(just([batch for batch, _ in ready]))
        except Rejected as error:
            return error
        for batch, counts in ready:
            self._keeper.counts[batch.table] += counts
            if self._rehearsing:
                self._passed.append(batch)
        for name in {batch.table for batch in part}:
            zero_dates = self._effects.zero_dates(name, self._segment)
            self._keeper.counts[name] += Counts(zero_dates=zero_dates)
        return None

    async def _sift(self, part: Part) -> None:
        if not (error := await self._try(part)):
            return
        ranks = _ranks(part)
        count = max(int(rank[-1]) for rank in ranks) + 1
        if count == 1:
            await self._settle(part[0], error)
            return
        cuts = sorted({count * way // _WAYS for way in range(_WAYS + 1)})
        for bounds in pairwise(cuts):
            runs = (
                b.slice(*rank.searchsorted(bounds)) for b, rank in zip(part, ranks, strict=True)
            )
            await self._sift([run for run in runs if run])

    async def _settle(self, change: Changes, error: Rejected) -> None:
        table = self._tables[change.table]
        if table.name in self._contested:
            error.message += "; no row is passed over, since another task may have its key"
            await self._keeper.reject(table, change, error)  # The policy may be to stop.
            raise error
        is_whole = without_notes(change.rows).num_columns == change.rows.num_columns
        if self._keeper.overwrites(change, error) and not await self._try([as_upserts(change)]):
            return
        # The old image may be that of a row which was rejected, and must not hold up its cure.
        if is_whole and not change.cascade and self._keeper.may_keep(table):
            key, rows = table.schema.key, change.rows
            by_key = bool(key) and self._effects.keeps_key(table.schema)
            deletes = not self._effects.keeps_deleted_rows(table.schema)
            stand_in = None
            if len(change) == 2 and by_key and not _changes_key(rows.select(key)):
                stand_in = as_upserts(change.slice(1, 2))
            elif len(change) == 2 and deletes:
                halves = change.take(np.arange(2))
                halves.ops[:] = Op.DELETE, Op.INSERT
                await self._sift([halves])
                return
            elif change.ops[0] == Op.DELETE and by_key and deletes:
                others = [name for name in rows.schema.names if name not in key]
                stand_in = replace(change, rows=nulled(rows, others))
            if stand_in:
                if not (again := await self._try([stand_in])):
                    return
                error = again
        await self._keeper.reject(table, change, error)


def as_upserts(changes: Changes) -> Changes:
    """Each row as an update to itself, which writes it whether or not the target has its key."""
    pairs = changes.take(np.repeat(np.arange(len(changes)), 2))
    pairs.ops[0::2], pairs.ops[1::2] = Op.BEFORE, Op.AFTER
    return pairs


def _changes_key(keys: pa.RecordBatch) -> bool:
    return bool(differs(keys[:1].columns, keys[1:].columns)[0])


def _ranks(part: Part) -> list[NDArray[np.int64]]:
    """For each batch, its changes' places in the log's order. An update's images share one."""
    stamps = np.concatenate([batch.stamps for batch in part])
    order = np.lexsort((stamps["sequence"], stamps["ordinal"]))
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.cumsum(stamps["op"][order] != Op.AFTER) - 1
    return np.split(ranks, np.cumsum([len(batch) for batch in part[:-1]], dtype=np.int64))
