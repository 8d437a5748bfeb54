"""What the rules, and the other tasks that share a table, leave of a schema change."""

from contextlib import suppress
from dataclasses import replace

from tailrace.mapping.effects import effects
from tailrace.model.alteration import Alteration, Removal
from tailrace.model.errors import ConfigError, TableError, Unreplayable
from tailrace.model.progress import Claim, TableState
from tailrace.model.schema import TableSchema
from tailrace.model.share import Share
from tailrace.pipeline.clearing import clear_share
from tailrace.pipeline.context import Context
from tailrace.pipeline.merging import merged_with
from tailrace.pipeline.registry import Holdings, read_holdings, set_holding
from tailrace.source.shares import within_partitions


async def _holdings(context: Context, table: TableState) -> Holdings:
    return await read_holdings(context.target, table.name) if table.share else {}


async def holds_alone(context: Context, table: TableState) -> bool:
    """Whether a load would bring back all that the target table holds.

    If not, it is never staged, and only reloaded on request.
    """
    keeps_deleted_rows = effects(context.target).keeps_deleted_rows(table.schema)
    if keeps_deleted_rows or await merged_with(context, table):
        return False
    return set(await _holdings(context, table)) <= {context.task.name}


async def own_part(context: Context, table: TableState, alteration: Alteration) -> Alteration:
    """What to give the target in place of an alteration, once all earlier changes are committed.

    Rows that only the source can pick out are removed here. Raises Unreplayable if the share
    now means other rows, and TableError where a reload wouldn't help. May be repeated.
    """
    after = alteration.after
    if alteration.unclear and not after:
        with suppress(TableError):
            after = await context.source.describe(alteration.renamed_to or table.name)
    if after:
        effects(context.target).refuse_leaks(table.schema, after, alteration)
    if not (table.share or (after and share_after(context, table, after))):
        return alteration
    holdings = await _holdings(context, table)
    own = holdings.pop(context.task.name, None)
    change = alteration.unclear or (after and _why_other_rows(context, table, after, alteration))
    if holdings and (change or _reshapes(context, table.schema, after)):
        raise TableError(
            table.name,
            f"its definition changed, and task {min(holdings)} also writes to"
            f" {context.target.destination(table.name)}",
            hint="make the same change on the target, then reload the table in each task",
        )
    if alteration.unclear:
        return alteration
    if change:
        raise Unreplayable(table.name, change)
    if holdings or table.claim is Claim.SHARED:
        others = [holding.share for holding in holdings.values()]
        removed = await _remove_own_rows(context, table, alteration, others)
        if holdings:  # Each task meets the statement at another time.
            alteration = Alteration.keeping_rows(table.schema, table.schema)
        alteration = replace(alteration, truncated=False, removed=removed)
    if own and (not after or after.name != table.name):
        if after:
            await set_holding(context, after.name, own)
        await set_holding(context, table.name, None)
    return alteration


def share_after(context: Context, table: TableState, after: TableSchema) -> Share | None:
    try:
        return context.source.share(after)
    except ConfigError as error:
        raise TableError(table.name, error.message, hint=error.hint) from None


def _reshapes(context: Context, before: TableSchema, after: TableSchema | None) -> bool:
    def shape(source: TableSchema) -> object:
        table = effects(context.target).mapped(source)
        columns = [(c.name, c.declared, c.nullable, c.collation) for c in table.columns]
        return source.name, table.key, columns

    return not after or shape(before) != shape(after)


def _why_other_rows(
    context: Context, table: TableState, after: TableSchema, alteration: Alteration
) -> str:
    share = share_after(context, table, after)
    if not (share and table.share and share == table.share):
        return "other filters apply to it now"
    # A dropped partition leaves its range, with no rows in it, to the next.
    if share.in_partitions != table.share.in_partitions and not alteration.removed:
        return "rows may have moved between its partitions"
    origins = dict(zip(after.column_names, alteration.origins, strict=True))
    for name in sorted(share.columns):
        was, now = table.schema.column(name), after.column(name)
        if origins[name].column != name or (was.kind, was.collation) != (now.kind, now.collation):
            return f"its filter's column {name} compares differently now"
    return ""


async def _remove_own_rows(
    context: Context, table: TableState, alteration: Alteration, others: list[Share]
) -> Removal | None:
    """Returns what the target can remove by itself."""
    assert table.share
    if alteration.truncated:
        await clear_share(context, table, others)
    elif removal := alteration.removed:
        part, is_all = within_partitions(table.schema, table.share, removal.partitions)
        if part and (is_all or not context.target.traits.deletes_rows):
            return removal
        if part:
            await clear_share(context, replace(table, share=part), others)
    return None
