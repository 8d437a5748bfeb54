"""Removes one task's share from a target table, and leaves the other tasks' rows."""

from tailrace.model.progress import TableState
from tailrace.model.target import Preparation
from tailrace.pipeline.context import Context


async def clear_share(context: Context, table: TableState) -> None:
    if context.target.traits.deletes_rows:
        raise NotImplementedError
    await context.target.prepare(table, Preparation.EMPTY_SHARE)
