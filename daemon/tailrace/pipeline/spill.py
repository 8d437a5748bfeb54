"""The sorter's overflow, in SQLite. Whatever is lost here can be read from the log again."""

import asyncio
import sqlite3
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from tailrace.model.changes import STAMP, Changes, Fault
from tailrace.model.errors import TransientError
from tailrace.model.position import Position
from tailrace.model.schema import TableName

Result = TypeVar("Result")

# The name carries the format's version. Another version's file is simply not found.
FILE_NAME = "spill-1.sqlite"
_SCHEMA = """
    PRAGMA page_size = 65536; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 67108864; PRAGMA secure_delete = OFF;
    CREATE TABLE IF NOT EXISTS stretches (
        id INTEGER PRIMARY KEY AUTOINCREMENT, lane TEXT, label TEXT);
    CREATE TABLE IF NOT EXISTS batches (
        stretch INTEGER, "schema" TEXT, "table" TEXT, cascade TEXT, stamps BLOB, "rows" BLOB);
    CREATE INDEX IF NOT EXISTS batches_of_stretch ON batches (stretch);
"""


@dataclass
class Label:
    """What is known about a stretch of a lane without reading its changes."""

    start: int  # The ordinal that the lane had reached before it.
    end: Position | None  # None if it stops inside a transaction.
    time: int
    nbytes: int
    faults: list[Fault]
    created: list[TableName]


@cache
def _labels() -> TypeAdapter[Label]:
    return TypeAdapter(Label)


class Spill:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._thread = ThreadPoolExecutor(1, "spill")
        self._connection: sqlite3.Connection | None = None

    async def _run(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        def in_transaction() -> Result:
            try:
                if self._connection is None:
                    self._connection = sqlite3.connect(self._path)
                    self._connection.executescript(_SCHEMA)
                with self._connection:
                    return work(self._connection)
            except (sqlite3.Error, OSError, pa.ArrowInvalid, ValidationError) as error:
                if getattr(error, "sqlite_errorcode", 0) != sqlite3.SQLITE_FULL:
                    self._remove()
                raise TransientError(
                    f"can't use {self._path}: {error}",
                    hint="make room there, or lower SpillQuotaMB",
                ) from None

        return await asyncio.get_running_loop().run_in_executor(self._thread, in_transaction)

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _remove(self) -> None:
        self._disconnect()
        for path in self._path.parent.glob(f"{FILE_NAME}*"):
            path.unlink()

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._disconnect)
        self._thread.shutdown()

    async def left_over(self) -> list[tuple[int, str, Label]]:
        """The stretches that an earlier run wrote, oldest first, with their ids and lanes."""

        def read(db: sqlite3.Connection) -> list[tuple[int, str, Label]]:
            rows = db.execute("SELECT id, lane, label FROM stretches ORDER BY id")
            return [(id, lane, _labels().validate_json(label)) for id, lane, label in rows]

        try:
            return await self._run(read) if self._path.exists() else []
        except TransientError:
            return []

    async def write(self, lane: str, label: Label, changes: Callable[[], list[Changes]]) -> int:
        def insert(db: sqlite3.Connection) -> int:
            text = _labels().dump_json(label)
            id = db.execute("INSERT INTO stretches VALUES (NULL, ?, ?)", (lane, text)).lastrowid
            for batch in changes():
                stream = pa.BufferOutputStream()
                with pa.ipc.new_stream(stream, batch.rows.schema) as writer:
                    writer.write_batch(batch.rows)
                blobs = batch.stamps.tobytes(), memoryview(stream.getvalue())
                db.execute(
                    "INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?)",
                    (id, *batch.table, batch.cascade, *blobs),
                )
            return id or 0

        return await self._run(insert)

    async def read(self, id: int) -> list[Changes]:
        def select(db: sqlite3.Connection) -> list[Changes]:
            if not db.execute("SELECT 1 FROM stretches WHERE id = ?", (id,)).fetchone():
                raise sqlite3.DatabaseError("spilled changes are missing")
            return [
                Changes(
                    TableName(schema, table),
                    pa.ipc.open_stream(rows).read_next_batch(),
                    np.frombuffer(stamps, STAMP),
                    cascade,
                )
                for _, schema, table, cascade, stamps, rows in db.execute(
                    "SELECT * FROM batches WHERE stretch = ? ORDER BY rowid", (id,)
                )
            ]

        return await self._run(select)

    async def delete(self, ids: Collection[int]) -> None:
        def remove(db: sqlite3.Connection) -> None:
            db.executemany("DELETE FROM stretches WHERE id = ?", zip(ids, strict=True))
            db.executemany("DELETE FROM batches WHERE stretch = ?", zip(ids, strict=True))
            if not db.execute("SELECT 1 FROM stretches LIMIT 1").fetchone():
                db.executescript("PRAGMA incremental_vacuum")

        if ids:
            await self._run(remove)
