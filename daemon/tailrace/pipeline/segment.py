"""Writes one segment's rows to the target, under the error policies."""

from collections.abc import AsyncIterator

import pyarrow as pa

from tailrace.mapping.effects import effects
from tailrace.mapping.values import ValueMapper
from tailrace.model.changes import Op, stamped
from tailrace.model.errors import BadValue
from tailrace.model.progress import Segment, TableState
from tailrace.model.rejection import Rejected
from tailrace.pipeline.context import Context
from tailrace.pipeline.keeper import Keeper
from tailrace.pipeline.ledger import Counts, Update
from tailrace.pipeline.sieve import Sieve


async def load_segment(
    context: Context, table: TableState, segment: Segment, batches: AsyncIterator[pa.RecordBatch]
) -> Counts:
    """Commits the rows with the segment's record, and notes that in the ledger."""
    name, rows, zero_dates = table.name, 0, 0
    keeper = Keeper(context, loads=True)
    values = ValueMapper(context.target.traits, context.task.tailrace)
    # A snapshot can't be read twice, so a load that may meet a policy is careful from the start.
    sifts = not context.task.settings.error_behavior.only_suspends

    async def counted() -> AsyncIterator[pa.RecordBatch]:
        nonlocal rows, zero_dates
        async for batch in batches:
            if not sifts:
                try:
                    batch, nulled = values.map(table.schema, batch)
                except BadValue as bad:
                    raise Rejected(name, str(bad), hint=bad.hint) from None
                zero_dates += sum(int(lost.sum()) for lost in nulled)
            rows += len(batch)
            context.rows_in_flight[name] += len(batch)
            yield batch

    def counts() -> Counts:
        kept = keeper.counts[name]
        mapped = kept.zero_dates if sifts else effects(context.target).zero_dates(name, segment)
        return Counts(rows - kept.rejected, zero_dates=zero_dates + mapped, rejected=kept.rejected)

    def progress() -> Update:
        return Update().segment(name, segment, counts())

    try:
        if sifts:
            parts = ([stamped(name, b, Op.INSERT)] async for b in counted() if len(b))
            sieve = Sieve(context, keeper, {name: table}, segment)
            await sieve.commit(parts, lambda: progress().records())
        else:
            await context.target.load(table, segment, counted(), lambda: progress().records())
    finally:
        context.rows_in_flight[name] -= rows
    context.accept(progress())
    return counts()
