"""Lets several calls share one commit, and lets a call only try its rows."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import pyarrow as pa

from tailrace.model.progress import RecordUpdate
from tailrace.targets.files.journal import Journal
from tailrace.targets.files.shape import Shape
from tailrace.targets.files.state import Folder, KeyFile
from tailrace.targets.files.store import Staged
from tailrace.targets.files.writer import Lake, blamed_on


@dataclass
class Commit:
    staged: list[Staged]
    key_files: list[tuple[Folder, list[KeyFile]]] = field(default_factory=list)


_outer: ContextVar[Commit | None] = ContextVar("outer", default=None)
is_rehearsal = ContextVar("is_rehearsal", default=False)


@asynccontextmanager
async def committing(
    journal: Journal, records: Callable[[], RecordUpdate]
) -> AsyncIterator[Commit]:
    """Within `together`, the files wait for its commit."""
    async with journal.staging() as staged:
        yield (commit := Commit(staged))
        if outer := _outer.get():
            outer.staged += staged
            outer.key_files += commit.key_files
            staged.clear()
            return
        update = records()
        for folder, files in commit.key_files:
            folder.key_files += files
        await journal.commit(update, staged)


@asynccontextmanager
async def together(journal: Journal, records: Callable[[], RecordUpdate]) -> AsyncIterator[None]:
    async with committing(journal, records) as commit:
        token = _outer.set(commit)
        try:
            yield
        finally:
            _outer.reset(token)


@contextmanager
def rehearsing() -> Iterator[None]:
    """This coroutine's calls to `apply` and `load` only raise what their rows would."""
    token = is_rehearsal.set(True)
    try:
        yield
    finally:
        is_rehearsal.reset(token)


async def rehearse(lake: Lake, shape: Shape, rows: pa.RecordBatch) -> None:
    def convert() -> None:
        with blamed_on(shape.table.name):
            lake.encodable(shape, shape.loaded_rows(rows, 0))

    # Under any other settings, files take every value.
    if lake.endpoint.parquet_timestamp_in_millisecond or not lake.endpoint.rfc4180:
        await asyncio.to_thread(convert)
