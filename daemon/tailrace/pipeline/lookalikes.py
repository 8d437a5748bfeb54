"""Keeps a masked table from being copied in the clear under another name.

The log shows a rename only for a table that streams, and never shows where a copy's rows came
from. So a table that comes to have all the columns of a masked one is taken for it.
"""

from collections.abc import Mapping

from tailrace.mapping.effects import effects
from tailrace.model.errors import TableError
from tailrace.model.hiding import Hiding
from tailrace.model.progress import Claim
from tailrace.model.schema import TableName, TableSchema
from tailrace.pipeline.context import Context


def _is_like(table: TableSchema, model: TableSchema) -> bool:
    return table.name != model.name and set(model.column_names) <= set(table.column_names)


def new_hidings(context: Context, known: Mapping[TableName, Hiding]) -> list[Hiding]:
    """For the task's tables that hide columns, and are not yet on record as they are now."""
    rules, tables, found = effects(context.target), context.ledger.tables.values(), []
    for schema in (table.schema for table in tables):
        old = known.get(schema.name)
        if (not old or old.schema != schema) and rules.hidden(schema):
            alike = (t for t in tables if _is_like(t.schema, schema))
            peers = {t.name for t in alike if not old or t.claim is not Claim.NONE}
            found.append(Hiding(schema, tuple(sorted(peers.union(old.peers if old else ())))))
    return found


def refuse_lookalike(
    context: Context, schema: TableSchema, known: Mapping[TableName, Hiding]
) -> None:
    rules = effects(context.target)
    shown = rules.shown(schema)
    for hiding in known.values():
        revealed = sorted(shown & rules.hidden(hiding.schema))
        if revealed and _is_like(schema, hiding.schema) and schema.name not in hiding.peers:
            raise TableError(
                schema.name,
                f"it may be {hiding.schema.name} renamed or copied, and would reveal"
                f" {revealed[0]}, which the rules mask or remove there",
                hint="mask or remove it here too, or to copy it as it is, add a rule that renames"
                f" it to {revealed[0]}",
            )
