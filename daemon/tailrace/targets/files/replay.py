"""Finds the inserts that the load has already written.

Between a table's marks, the load may hold any change. Updates and deletes can be repeated without
harm, but a row must not be inserted twice. So a key's first change is dropped if it is an insert
and the load holds that key.
"""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.model.arrow import flags, stored_numbers, take
from tailrace.model.errors import ActionNeeded, TableError
from tailrace.model.schema import TableName
from tailrace.targets.files.parquet_reader import read_columns, read_footer
from tailrace.targets.files.state import KeyFile
from tailrace.targets.files.writer import Lake

# Loaded keys are compared this many bytes at a time.
_PROBE_BYTES = 4 * 1024 * 1024


class Replay:
    """Lasts for one window. The keys of its earlier parts wait on disk."""

    def __init__(self, lake: Lake, scratch_folder: Path) -> None:
        self._lake = lake
        self._scratch_folder = scratch_folder
        self._scratch: IO[bytes] | None = None
        self._seen: dict[TableName, list[tuple[int, int]]] = {}  # Offsets and sizes in the scratch.
        self._unsaved: dict[TableName, pa.Array] = {}

    def close(self) -> None:
        if self._scratch:
            self._scratch.close()

    async def next_part(self) -> None:
        if self._unsaved:
            try:
                await asyncio.to_thread(self._save)
            except OSError as error:
                raise ActionNeeded(
                    f"can't write to {self._scratch_folder}: {error}", hint="check its free space"
                ) from error

    async def already_loaded(
        self, table: TableName, keys: pa.RecordBatch, inserts: NDArray[np.bool_]
    ) -> NDArray[np.int64]:
        """The rows to drop, among a table's changes in this part."""
        rows = await asyncio.to_thread(self._first_inserts, table, keys, inserts)
        if not len(rows):
            return rows
        candidates = take(keys, rows)
        wanted = await asyncio.to_thread(_identities, candidates.columns)
        held = np.zeros(len(rows), np.bool_)
        waiting: list[pa.Table] = []

        def probe() -> None:
            loaded = pa.concat_tables(waiting).cast(keys.schema)
            found = _identities([column.combine_chunks() for column in loaded.columns])
            # The hash table is built on the side whose size is bounded.
            np.logical_or(held, flags(pc.is_in(wanted, value_set=found)), out=held)
            waiting.clear()

        waiting_bytes = 0
        async for group in self._loaded_keys(table, candidates):
            waiting.append(group)
            waiting_bytes += group.nbytes
            if waiting_bytes >= _PROBE_BYTES:
                await asyncio.to_thread(probe)
                waiting_bytes = 0
        if waiting:
            await asyncio.to_thread(probe)
        return rows[held]

    def _first_inserts(
        self, table: TableName, keys: pa.RecordBatch, inserts: NDArray[np.bool_]
    ) -> NDArray[np.int64]:
        encoded = pc.dictionary_encode(_identities(keys.columns))
        # Keys are numbered in the order in which they first appear.
        highest = np.maximum.accumulate(stored_numbers(encoded.indices))
        firsts = np.flatnonzero(np.diff(highest, prepend=-1))
        distinct = self._unsaved[table] = encoded.dictionary
        fresh = inserts[firsts]
        for offset, size in self._seen.get(table, []):
            assert self._scratch
            saved = pa.py_buffer(os.pread(self._scratch.fileno(), size, offset))
            earlier = pa.ipc.read_record_batch(saved, pa.schema([("", distinct.type)]))
            fresh &= ~flags(pc.is_in(distinct, value_set=earlier.column(0)))
        return firsts[fresh]

    def _save(self) -> None:
        self._scratch = self._scratch or tempfile.TemporaryFile(dir=self._scratch_folder)  # noqa: SIM115
        while self._unsaved:
            table, distinct = self._unsaved.popitem()
            saved = pa.record_batch([distinct], [""]).serialize()
            self._seen.setdefault(table, []).append((self._scratch.tell(), len(saved)))
            self._scratch.write(saved)
        self._scratch.flush()

    async def _loaded_keys(
        self, table: TableName, candidates: pa.RecordBatch
    ) -> AsyncIterator[pa.Table]:
        """The key columns of every row group that may hold a candidate."""
        lake, first = self._lake, candidates.column(0)
        numbers = np.sort(first.to_numpy()) if pa.types.is_integer(first.type) else None

        def may_hold(bounds: Sequence[int] | None) -> bool:
            if numbers is None or bounds is None:
                return True
            least, greatest = np.array(bounds, numbers.dtype)
            return bool(numbers.searchsorted(least) < numbers.searchsorted(greatest, "right"))

        async def groups(file: KeyFile) -> AsyncIterator[pa.Table]:
            footer = await read_footer(lake.store, file.key, file.size)
            columns = [footer.schema.names.index(name) for name in candidates.schema.names]
            for group in range(footer.num_row_groups):
                known = footer.row_group(group).column(columns[0]).statistics
                if numbers is None or not known or may_hold((known.min, known.max)):
                    yield await read_columns(
                        lake.store, file.key, file.size, footer, group, columns
                    )

        for file in lake.journal.folder(lake.layout.prefix(table)).key_files:
            try:
                if may_hold(file.bounds):
                    async for group in groups(file):
                        yield group
            except (OSError, pa.ArrowInvalid) as error:
                raise TableError(
                    table,
                    f"{lake.layout.url(file.key)} was removed or changed before {table} caught up",
                    hint="leave LOAD files in place until the table streams, and reload it",
                ) from error


def _identities(columns: Sequence[pa.Array]) -> pa.Array:
    """One value for each row, equal exactly where the keys are."""
    if len(columns) == 1:
        return columns[0]
    pieces = []
    for values in columns:
        if values.type in (pa.large_string(), pa.large_binary()):
            pieces += [_as_bytes(pc.binary_length(values)), values.view(pa.large_binary())]
        else:
            pieces.append(_as_bytes(values))
    return pc.binary_join_element_wise(*pieces, pa.scalar(b"", pa.large_binary()))


def _as_bytes(values: pa.Array) -> pa.Array:
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.int8())
    return values.view(pa.binary(values.type.byte_width)).cast(pa.large_binary())
