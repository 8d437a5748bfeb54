"""Tasks that pour whole tables into one, as from shards. They all use DO_NOTHING.

Nothing tells their rows apart, so each records that it writes there, and none clears the table.
"""

from tailrace.config.settings import TargetTablePrepMode
from tailrace.model.progress import Claim, TableState
from tailrace.model.schema import TableName
from tailrace.model.share import Share
from tailrace.pipeline.context import Context
from tailrace.pipeline.registry import Holding, Registry, edit_registry, read_registry


def _entry(context: Context, table: TableName) -> str:
    return f"writers of {context.target.destination(table)}"


def _may_merge(context: Context) -> bool:
    mode = context.task.settings.full_load_settings.target_table_prep_mode
    return mode is TargetTablePrepMode.DO_NOTHING


async def announce(context: Context, table: TableName) -> None:
    """Before the task writes to the table. It announces all its tables at once."""
    if not _may_merge(context) or table in context.announced:
        return
    tables, kind = {table, *context.ledger.tables}, context.task.migration_type
    holding = Holding(Share(), Claim.SHARED, kind.loads, kind.streams)

    def enter(registry: Registry) -> bool:
        for name in tables:
            registry.setdefault(_entry(context, name), {})[context.task.name] = holding
        return True

    await edit_registry(context.target, enter)
    context.announced |= tables


async def merged_with(context: Context, table: TableState) -> str:
    """Another task that writes to the table, outside any share."""
    if table.share or not _may_merge(context):
        return ""
    writers = (await read_registry(context.target)).get(_entry(context, table.name), {})
    return min(
        writers.keys() - {context.task.name, *context.task.tailrace.release_shares}, default=""
    )
