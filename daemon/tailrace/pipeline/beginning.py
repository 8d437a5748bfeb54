"""Starts tables that need no load: those of a cdc task, and those that the log itself creates."""

from collections.abc import Iterable
from dataclasses import replace

from tailrace.mapping.effects import effects
from tailrace.model.errors import ConfigError, TableError
from tailrace.model.position import Position
from tailrace.model.progress import Claim, Phase, TableState
from tailrace.model.schema import TableName, TableSchema
from tailrace.pipeline.context import Context
from tailrace.pipeline.ledger import Update
from tailrace.pipeline.sharing import prepare_table, take_table


async def begin(
    context: Context, table: TableState, schema: TableSchema, start: Position, defined: int = 0
) -> None:
    """`schema` is the table as it was at `start`."""
    try:
        intent = await take_table(context, table, schema)
        rules = effects(context.target).fingerprint(schema)
        table = replace(
            table, schema=schema, claim=intent.claim, share=intent.share, rules=rules, staged=False
        )
        await context.save(Update().tables([table]))
        await prepare_table(context, table, intent)
        await context.target.finish_load(table)
        is_behind = context.ledger.position and start < context.ledger.position
        phase = Phase.CATCHING_UP if is_behind else Phase.STREAMING
        table = replace(table, phase=phase, position=start, defined=defined, error="")
    except (TableError, ConfigError) as error:
        refusal = TableError(table.name, error.message, hint=error.hint)
        table = _refused(context, table, refusal, start, defined)
    await context.save(Update().tables([table]))


def _refused(
    context: Context, table: TableState, error: TableError, start: Position, defined: int
) -> TableState:
    """With no load to make up for it, a later try must begin at the same place."""
    if context.task.migration_type.loads:
        return context.suspended(table, error, None)
    return context.suspended(replace(table, claim=Claim.NONE, defined=defined), error, start)


async def begin_as_described(
    context: Context, names: Iterable[TableName], start: Position, defined: int = 0
) -> None:
    """Today's definitions describe the log from `start` only if no DDL has touched them since.

    `defined` is the ordinal of a statement at `start` that they are known to include.
    """
    source, tables = context.source, context.ledger.tables
    errors: dict[TableName, TableError] = {}
    schemas = {}
    names = list(names)
    for name in names:
        try:
            schemas[name] = await source.describe(name)
        except TableError as error:
            errors[name] = error
    if not names:
        return
    survey = await source.survey(list(schemas.values()), start, await source.head(), defined)
    if not context.ledger.tracking.databases:  # The task starts in the past.
        steady = {k: v for k, v in (await source.databases()).items() if k not in survey.databases}
        await context.save(Update().tracking(replace(context.ledger.tracking, databases=steady)))
    for name, fault in survey.redefined.items():
        message = f"{fault.message}, so its earlier definition is not known"
        errors[name] = TableError(name, message, hint="start the task after that position")
    for name in survey.created:  # It joins when the log comes to that.
        await context.save(Update().without_table(tables[name]).left(name, tables[name]))
    for name in [name for name in names if name not in survey.created]:
        if failed := [errors[member] for member in context.group(name) if member in errors]:
            refused = _refused(context, tables[name], failed[0], start, defined)
            await context.save(Update().tables([refused]))
        else:
            await begin(context, tables[name], schemas[name], start, defined)
