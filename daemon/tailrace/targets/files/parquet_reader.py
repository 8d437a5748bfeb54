"""Reads parts of a stored Parquet file without fetching the rest."""

import asyncio
import io
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.targets.files.store import Store

_TAIL_BYTES = 64 * 1024


async def read_footer(store: Store, key: str, size: int) -> pq.FileMetaData:
    """Raises ArrowInvalid or OSError if the file is not Parquet."""
    tail = await store.read(key, max(0, size - _TAIL_BYTES), size)
    needed = int.from_bytes(tail[-8:-4], "little") + 8
    if tail.endswith(b"PAR1") and len(tail) < needed <= size:
        tail = await store.read(key, size - needed, size)
    return pq.read_metadata(pa.BufferReader(tail))


async def read_columns(
    store: Store, key: str, size: int, footer: pq.FileMetaData, group: int, columns: Sequence[int]
) -> pa.Table:
    """Some columns of one row group, by their places in the file."""
    fetched = {}
    for index in columns:
        chunk = footer.row_group(group).column(index)
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        fetched[start] = await store.read(key, start, start + chunk.total_compressed_size)
    file = pq.ParquetFile(_FetchedChunks(fetched, size), metadata=footer, pre_buffer=False)
    return await asyncio.to_thread(file.reader.read_row_group, group, columns, use_threads=False)


class _FetchedChunks(io.RawIOBase):
    """A file of which only some column chunks are at hand. Arrow reads each in one piece."""

    def __init__(self, chunks: dict[int, bytes], size: int) -> None:
        self._chunks, self._size, self._position = chunks, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        return self._chunks[self._position][:size]
