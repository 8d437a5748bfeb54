"""What may be done to a target table before its load."""

from tailrace.config.settings import TargetTablePrepMode as Mode
from tailrace.model.errors import TableError
from tailrace.model.progress import Claim, TableState
from tailrace.model.schema import TableName, TableSchema
from tailrace.model.target import Existing, Preparation
from tailrace.pipeline.context import Context


def choose_preparation(
    context: Context, table: TableState, schema: TableSchema, existing: Existing | None
) -> tuple[Preparation, Claim]:
    """`schema` is the source table as it is now, and `table` what the task last knew."""
    mode = context.task.settings.full_load_settings.target_table_prep_mode
    if existing is None:
        return Preparation.CREATE, Claim.TABLE
    if not context.task.migration_type.loads:
        # Changes may be replayed over rows that already have them.
        is_new = table.claim is Claim.TABLE and not existing.has_rows
        return Preparation.KEEP, Claim.TABLE if is_new else Claim.SHARED
    reshaped = (schema.columns, schema.key) != (table.schema.columns, table.schema.key)
    if mode is Mode.DROP_AND_CREATE or (table.claim is Claim.TABLE and reshaped):
        return Preparation.CREATE, Claim.TABLE
    if table.claim is Claim.TABLE:  # Emptying it spares the views and grants on it.
        return Preparation.EMPTY, Claim.TABLE
    if not existing.has_rows:
        return Preparation.KEEP, Claim.ROWS
    if mode is Mode.TRUNCATE_BEFORE_LOAD or table.claim is Claim.ROWS:
        return Preparation.EMPTY, Claim.ROWS
    if mode is Mode.DO_NOTHING:
        return Preparation.KEEP, Claim.SHARED
    raise foreign_data(context, table.name)


def foreign_data(context: Context, table: TableName) -> TableError:
    return TableError(
        table,
        f"{context.target.destination(table)} holds data that this task didn't write",
        hint="empty it, or set FullLoadSettings.TargetTablePrepMode to DROP_AND_CREATE,"
        " TRUNCATE_BEFORE_LOAD or DO_NOTHING",
    )
