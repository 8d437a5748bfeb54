"""The words of `tailrace check` on how a table is split and typed."""

from tailrace.config.endpoints import PostgresEndpoint
from tailrace.config.files_endpoint import FilesEndpoint
from tailrace.config.task import Task
from tailrace.model.schema import Column, TableSchema


def column_types(task: Task, table: TableSchema) -> str:
    """`table` is already mapped."""
    return ", ".join(f"{column.name} {_target_type(task, column)}" for column in table.columns)


def _target_type(task: Task, column: Column) -> str:
    if isinstance(task.target, PostgresEndpoint):
        from tailrace.wire.pg_copy import postgres_type

        return postgres_type(column)
    if isinstance(task.target, FilesEndpoint):
        from tailrace.targets.files.values import file_type

        stored = file_type(column, task.target.parquet_timestamp_in_millisecond)
        return str(stored).removeprefix("large_")
    return column.declared
