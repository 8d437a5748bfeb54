"""Removes one task's share from a target table, and leaves the other tasks' rows.

Only the source can compare as a filter does, so a database's rows are read back and judged.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.config.settings import InvalidDates, NulInText
from tailrace.mapping.effects import beneath_rules, effects
from tailrace.model.arrow import ZERO_DATE, ZERO_DATETIME, flags, from_numbers, stored_numbers, take
from tailrace.model.changes import Changes, Op, stamped
from tailrace.model.errors import BadValue, TableError
from tailrace.model.progress import Claim, TableState
from tailrace.model.schema import DATE_KINDS, TEXT_KINDS, Column, Kind, TableSchema
from tailrace.model.share import Share
from tailrace.model.target import Preparation
from tailrace.pipeline.context import Context
from tailrace.targets.readers import reader_for


async def clear_share(context: Context, table: TableState, others: Sequence[Share]) -> None:
    """In one transaction on a database. May be repeated."""
    if not context.target.traits.deletes_rows:
        await context.target.prepare(table, Preparation.EMPTY_SHARE)
        return
    mapped = effects(context.target).mapped(table.schema)

    async def deletes(batches: AsyncIterator[pa.RecordBatch]) -> AsyncIterator[list[Changes]]:
        async for rows in batches:
            own = np.flatnonzero(await is_own(context, table, others, rows))
            if len(own):
                yield [stamped(mapped.name, take(rows, own), Op.DELETE)]

    await context.target.prepare(table, Preparation.KEEP)
    state = TableState(mapped, claim=Claim.SHARED)
    if effects(context.target).lets_keys_move(table.schema, table.share):
        existing = await context.target.inspect(table.schema)
        if existing and not existing.has_key_index:  # Another share may have the same key.
            state = replace(state, schema=replace(mapped, key=()))
    try:
        async with (
            reader_for(context.task) as reader,
            aclosing(reader.read(mapped, mapped.column_names)) as batches,
        ):
            await beneath_rules(context.target).apply({state.name: state}, deletes(batches), dict)
    except TableError as error:
        error.table = table.name
        raise


def why_unclearable(context: Context, table: TableSchema, share: Share) -> str:
    """Why a database's rows don't show whether they are in the share, or ""."""
    target = beneath_rules(context.target)
    if not target.traits.deletes_rows:
        return ""
    if share.in_partitions is None:
        return "only the source can tell a row's KEY partition"
    alters_text = context.task.tailrace.nul_in_text is not NulInText.SUSPEND
    for name in sorted(share.columns):
        if name not in table.column_names or not effects(context.target).restores(table, name):
            return f"the rules mask, change or remove {name}"
        if alters_text and not target.traits.holds_nul and table.column(name).kind in TEXT_KINDS:
            return f"NulInText may have changed {name}"
    return ""


def _unclearable(context: Context, table: TableState, reason: str) -> TableError:
    return TableError(
        table.name,
        f"the share can't be told from the other rows of {context.target.destination(table.name)}:"
        f" {reason}",
        hint="stop the tasks that share the table, drop it on the target, and reload it in each",
    )


async def is_own(
    context: Context, table: TableState, others: Sequence[Share], rows: pa.RecordBatch
) -> NDArray[np.bool_]:
    async def verdicts(share: Share) -> NDArray[np.bool_]:
        """For each reading of the rows."""
        if reason := why_unclearable(context, table.schema, share):
            raise _unclearable(context, table, reason)
        names = sorted(share.columns)
        try:
            readings = [_readings(context, table, table.schema.column(n), rows) for n in names]
            batches = (pa.record_batch(list(arrays), names) for arrays in product(*readings))
            return np.array([await context.source.admits(table.schema, share, b) for b in batches])
        except BadValue as bad:
            raise _unclearable(context, table, str(bad)) from None

    assert table.share
    ours = await verdicts(table.share)
    maybe = np.asarray(ours.any(axis=0))
    if (doubtful := maybe & ~ours.all(axis=0)).any():
        for share in others:
            if (doubtful & (await verdicts(share)).any(axis=0)).any():
                raise _unclearable(context, table, "NULL and the zero date look alike there")
    return maybe


def _readings(
    context: Context, table: TableState, column: Column, rows: pa.RecordBatch
) -> list[pa.Array]:
    """What the source may have had in a column. A NULL may stand for the zero date."""
    values = effects(context.target).restored(table.schema, column.name, rows)
    keeps_dates = beneath_rules(context.target).traits.holds_irregular_dates
    if column.kind not in DATE_KINDS or keeps_dates or not values.null_count:
        return [values]
    if context.task.tailrace.invalid_dates is InvalidDates.NULL:
        raise _unclearable(context, table, f"InvalidDates may have changed {column.name}")
    zero = ZERO_DATE if column.kind is Kind.DATE else ZERO_DATETIME
    numbers = np.where(flags(values.is_valid()), stored_numbers(values), zero)
    return [from_numbers(numbers, values.type)] + [values] * column.nullable
