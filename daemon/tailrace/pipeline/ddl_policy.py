"""How much of a source's DDL may be repeated on the target."""

from dataclasses import replace

from tailrace.model.alteration import Alteration
from tailrace.model.errors import TableError
from tailrace.model.progress import Claim, TableState
from tailrace.pipeline.clearing import clear_share
from tailrace.pipeline.context import Context
from tailrace.pipeline.registry import read_registry

_POLICY = "ChangeProcessingDdlHandlingPolicy"
_BY_HAND = "or change the target by hand and retry with --skip-change"


async def permitted(
    context: Context, table: TableState, alteration: Alteration
) -> tuple[Alteration | None, Claim]:
    """What to do on the target, if anything, and the task's claim on the table afterwards."""
    policy = context.task.settings.change_processing_ddl_handling_policy
    before, after = table.schema, alteration.after
    reshapes = after and (after.name, after.columns) != (before.name, before.columns)
    if reshapes and not policy.handle_source_table_altered:
        hint = f"set it to true, {_BY_HAND}"
        raise TableError(table.name, f"{_POLICY}.HandleSourceTableAltered is false", hint=hint)
    if alteration.drops or alteration.truncated or alteration.removed:
        key = "Dropped" if alteration.drops else "Truncated"
        setting = f"handle_source_table_{key.lower()}"
        if not getattr(policy, setting):
            kept = after and replace(alteration, truncated=False, removed=None)
            return kept, Claim.SHARED if after else Claim.NONE
        if table.claim is Claim.SHARED and setting not in policy.model_fields_set:
            raise TableError(
                table.name,
                "it would remove rows that this task didn't write",
                hint=f"set {_POLICY}.HandleSourceTable{key} to true or false",
            )
    if table.share and await _has_neighbours(context, table):
        if not alteration.truncated or after != before:
            message = "other tasks write to the same target table"
            raise TableError(table.name, message, hint=_BY_HAND.removeprefix("or "))
        await clear_share(context, table)
        return None, table.claim
    if alteration.drops and table.claim is not Claim.TABLE:  # The definition is the user's.
        return replace(Alteration.keeping_rows(before, before), truncated=True), Claim.ROWS
    return alteration, Claim.NONE if alteration.drops else table.claim


async def _has_neighbours(context: Context, table: TableState) -> bool:
    holdings = (await read_registry(context.target)).get(context.target.destination(table.name), {})
    return any(task != context.task.name for task in holdings)
