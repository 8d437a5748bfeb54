"""The columns of a table's files: Op, the timestamp, then the table's own."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.config.files_endpoint import DataFormat, FilesEndpoint
from tailrace.model.arrow import from_numbers
from tailrace.model.errors import TableError
from tailrace.model.schema import Column, TableSchema
from tailrace.model.strings import TEXT, as_text
from tailrace.targets.files.values import file_type, to_file_type

OP = "Op"


class Shape:
    def __init__(self, table: TableSchema, endpoint: FilesEndpoint, *, changes: bool) -> None:
        self.table = table
        self._pads = endpoint.add_trailing_padding_character
        in_stream = changes and endpoint.preserve_transactions
        self.data_format = DataFormat.CSV if in_stream else endpoint.data_format
        parquet = self.data_format is DataFormat.PARQUET
        self._named = parquet or endpoint.add_column_name or endpoint.glue_catalog_generation
        self._has_op = (
            in_stream
            or endpoint.include_op_for_full_load
            or (changes and not endpoint.cdc_inserts_only)
        )
        self._timestamp = endpoint.timestamp_column_name
        self.added = [pa.field(OP, TEXT)] if self._has_op else []
        if self._timestamp:
            self.added.append(pa.field(self._timestamp, TEXT, nullable=False))
        milliseconds = parquet and endpoint.parquet_timestamp_in_millisecond
        self._types = {column.name: file_type(column, milliseconds) for column in table.columns}
        self.schema = pa.schema([*self.added, *self._types.items()])

    def require_distinct_names(self) -> None:
        names = self.schema.names
        for field in self.added:
            if self._named and names.count(field.name) > 1:
                raise TableError(
                    self.table.name,
                    f"the files of {self.table.name} would have two columns named {field.name}",
                    hint="choose another TimestampColumnName"
                    if field.name == self._timestamp
                    else "rename the column, or write CSV without AddColumnName",
                )

    def loaded_rows(self, rows: pa.RecordBatch, time: int) -> pa.RecordBatch:
        added = [pa.scalar("I", TEXT)] if self._has_op else []
        if self._timestamp:
            added.append(_timestamps(np.array([time]))[0])
        return self._rows([pa.repeat(value, len(rows)) for value in added], rows)

    def changed_rows(
        self, rows: pa.RecordBatch, letters: NDArray[np.uint8], times: NDArray[np.int64]
    ) -> pa.RecordBatch:
        added = []
        if self._has_op:
            offsets = np.arange(len(rows) + 1, dtype=np.int64)
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(letters)]
            added.append(pa.Array.from_buffers(TEXT, len(rows), buffers))
        if self._timestamp:
            added.append(_timestamps(times))
        return self._rows(added, rows)

    def keys(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """The key's columns, as the files hold them."""
        names = list(self.table.key)
        return pa.record_batch([self._values(rows, self.table.column(n)) for n in names], names)

    def _rows(self, added: list[pa.Array], rows: pa.RecordBatch) -> pa.RecordBatch:
        own = [self._values(rows, column) for column in self.table.columns]
        return pa.RecordBatch.from_arrays([*added, *own], schema=self.schema)

    def _values(self, rows: pa.RecordBatch, column: Column) -> pa.Array:
        values = rows.column(column.name)
        if self._pads and column.data_type == "char":
            values = pc.utf8_rpad(values, column.length, " ")
        return to_file_type(values, column, self._types[column.name])


def _timestamps(times: NDArray[np.int64]) -> pa.Array:
    return as_text(from_numbers(times, pa.timestamp("us")))
