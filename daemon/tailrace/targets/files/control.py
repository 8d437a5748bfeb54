"""Control tables as files. They are plain Parquet, whatever the endpoint says of the user's."""

from collections.abc import AsyncIterator
from dataclasses import replace

import pyarrow as pa

from tailrace.config.files_endpoint import DataFormat, FilesEndpoint
from tailrace.model.changes import Changes
from tailrace.model.schema import TableSchema
from tailrace.targets.files.parquet_reader import read_columns, read_footer
from tailrace.targets.files.shape import Shape
from tailrace.targets.files.store import Staged
from tailrace.targets.files.window import op_letters
from tailrace.targets.files.writer import FileWriter, Lake


async def stage_control_rows(
    lake: Lake, staged: list[Staged], table: TableSchema, changes: Changes
) -> None:
    plain = FilesEndpoint.model_construct(data_format=DataFormat.PARQUET)
    shape, prefix = Shape(table, plain, changes=True), lake.layout.prefix(table.name)
    letters = op_letters(changes, table.key)
    kept = changes.take(letters.nonzero()[0])
    key = f"{prefix}{lake.journal.next_moment(prefix)}.parquet"
    file = FileWriter(lake.store, staged, prefix, key, replace(lake, endpoint=plain).encoder(shape))
    rows = shape.changed_rows(kept.rows, letters[letters > 0], kept.stamps["time"])
    await file.write(lambda: rows, last=True)


async def read_control_rows(lake: Lake, table: TableSchema) -> AsyncIterator[pa.Table]:
    """Every row that was written, with its Op, in no order."""
    entries = [entry async for entry in lake.store.entries(lake.layout.prefix(table.name))]
    for key, size, _ in entries:
        footer = await read_footer(lake.store, key, size)
        for group in range(footer.num_row_groups):
            yield await read_columns(
                lake.store, key, size, footer, group, list(range(footer.num_columns))
            )
