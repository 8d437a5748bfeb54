"""S3, or a local folder, as a target."""

import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, closing
from typing import Any

import pyarrow as pa
import structlog

from tailrace.config.files_endpoint import DataFormat, FilesEndpoint
from tailrace.config.task import Task
from tailrace.connect import aws
from tailrace.model.changes import Changes
from tailrace.model.errors import ActionNeeded, TableError, Unreplayable
from tailrace.model.progress import Records, RecordUpdate, Segment, TableState
from tailrace.model.schema import TableName, TableSchema
from tailrace.model.status import Finding
from tailrace.model.target import Existing, Preparation, Step, Traits
from tailrace.targets.files import catalog, glue, preflight
from tailrace.targets.files.csv_format import Dialect
from tailrace.targets.files.folder import FolderStore
from tailrace.targets.files.journal import Journal
from tailrace.targets.files.layout import (
    SHARES_FILE,
    Layout,
    first_load_number,
    is_in_slot,
    load_series,
)
from tailrace.targets.files.parallel import for_each
from tailrace.targets.files.replay import Replay
from tailrace.targets.files.segment import SegmentWriter
from tailrace.targets.files.shape import Shape
from tailrace.targets.files.store import Entry, Store
from tailrace.targets.files.window import WindowWriter
from tailrace.targets.files.writer import Lake

log = structlog.get_logger()

_MIB = 1024 * 1024
# Rows wait in memory until they fill a row group. The segments that run at once share this.
_ROW_GROUP_BUDGET = 32 * _MIB
_MOVES_PER_COMMIT = 1000


class FilesTarget:
    def __init__(self, task: Task) -> None:
        endpoint = task.target
        assert isinstance(endpoint, FilesEndpoint)
        self.traits = Traits(
            holds_irregular_dates=False,
            holds_nul=True,
            follows_cascades=False,
            deletes_rows=False,
            replays_at_once=True,
            window_bytes=endpoint.cdc_min_file_size * 1024,
            window_seconds=endpoint.cdc_max_batch_interval,
        )
        self._task, self._endpoint = task, endpoint
        self._streams = task.migration_type.streams
        self._started = time.time_ns() // 1000
        self._layout = Layout(task, endpoint)
        self._store = store_for(endpoint, self._layout)
        self._journal = Journal(self._store, self._layout)
        kilobytes = task.settings.target_metadata.load_max_file_size or endpoint.max_file_size
        self._max_file_bytes = kilobytes * 1024
        share = _ROW_GROUP_BUDGET // task.settings.full_load_settings.max_full_load_sub_tasks
        group_bytes = min(share, 16 * _MIB, self._max_file_bytes // 2)
        self._lake = Lake(
            endpoint, self._layout, self._store, self._journal, Dialect(endpoint), group_bytes
        )
        self._stack = AsyncExitStack()
        self._glue: Any = None
        self._shapes: dict[tuple[TableName, bool], Shape] = {}
        # The last load number handed out, by key without the number. Some are not committed yet.
        self._issued: dict[str, int] = {}

    async def open(self) -> None:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._store.close)
            await self._store.open()
            if self._endpoint.glue_catalog_generation:
                client = aws.client("glue", role_arn=self._endpoint.service_access_role_arn)
                self._glue = await stack.enter_async_context(client)
            stack.push_async_callback(self._journal.release)
            self._stack = stack.pop_all()

    async def close(self) -> None:
        await self._stack.aclose()

    def destination(self, table: TableName) -> str:
        return self._layout.url(self._layout.prefix(table))

    async def read_records(self) -> Records:
        return (await self._journal.read()).records

    async def read_shares(self) -> str:
        stored = await self._store.read_state(SHARES_FILE)
        return stored.content.decode() if stored else ""

    async def swap_shares(self, old: str, new: str) -> bool:
        return await self._store.swap_common(SHARES_FILE, old.encode(), new.encode())

    async def inspect(self, table: TableSchema) -> Existing | None:
        async with aclosing(self._store.entries(self._layout.prefix(table.name))) as entries:
            return Existing(has_rows=True) if await anext(entries, None) else None

    async def check(
        self, tables: Sequence[TableSchema], kept: Sequence[TableSchema]
    ) -> list[Finding]:
        findings: list[Finding] = []

        async def check_glue(table: TableSchema) -> None:
            try:
                await glue.find_table(self._glue, table.name, self._hive_table(table))
            except TableError as error:
                findings.append(Finding(error.message, error.hint))

        try:
            findings += await preflight.check(self._lake, tables, kept, streams=self._streams)
            await self._store.check_access()
            await for_each(tables if self._glue else (), check_glue)
        except ActionNeeded as error:
            findings.append(Finding(error.message, error.hint))
        return findings

    def scripts(self, tables: Sequence[TableSchema]) -> dict[str, str]:
        endpoint = self._endpoint
        if endpoint.directory or not tables:
            return {}
        shapes = [catalog.widest_shape(table, endpoint, streams=self._streams) for table in tables]
        athena = catalog.athena_script(shapes, endpoint, self._layout)
        loads = [self._shape(table) for table in tables]
        if not self._task.migration_type.loads or shapes[0].added == loads[0].added:
            redshift = catalog.redshift_script(shapes, endpoint, self._layout)
        else:
            advice = "-- Only the CDC files have Op. Set IncludeOpForFullLoad to read all files.\n"
            redshift = f"{advice}-- This copies the LOAD files that are not in a subfolder.\n"
            redshift += catalog.redshift_script(loads, endpoint, self._layout, "LOAD")
            if endpoint.data_format is DataFormat.CSV:
                athena = advice + athena
        return {"Athena": athena, "Redshift": redshift}

    async def acquire(self, owner: str) -> Records:
        await self._journal.acquire(owner)
        state = self._journal.state
        state.dialect = preflight.dialect_settings(self._endpoint)
        if stream := self._layout.transactions:
            await self._note_existing(stream)
            await self._journal.flush()
            if lost := state.folders[stream].lost:
                raise ActionNeeded(
                    self._lost(lost), hint="choose another CdcPath, and reload the target"
                )
        return state.records

    async def save(self, records: RecordUpdate) -> None:
        await self._journal.commit(records, [])

    async def prepare(self, table: TableState, preparation: Preparation) -> None:
        prefix = self._layout.prefix(table.name)
        await self._journal.settle()
        folder = self._journal.folder(prefix)
        slot = table.share.slot if table.share else None
        if folder.slot != slot:
            folder.slot, folder.last_loads = slot, {}
        if preparation is not Preparation.KEEP or folder.history:
            await self._forget_keys(prefix)
            is_whole = preparation in (Preparation.CREATE, Preparation.EMPTY)
            await self._move_to_history(prefix, None if is_whole else slot)
            folder.lost = ""
        else:
            await self._note_existing(prefix)
        if self._glue:
            await glue.register(self._glue, table.name, self._hive_table(table.schema))
        # From here on, a later writer looks for stray uploads under this prefix.
        await self._journal.flush()

    async def load(
        self,
        table: TableState,
        segment: Segment,
        batches: AsyncIterator[pa.RecordBatch],
        records: Callable[[], RecordUpdate],
    ) -> None:
        prefix, series = self._layout.prefix(table.name), load_series(segment)
        folder = self._journal.folder(prefix)

        def next_key() -> str:
            stem = prefix + series
            last = max(self._issued.get(stem, 0), folder.last_loads.get(series, 0))
            number = max(last + 1, first_load_number(folder.slot))
            self._issued[stem] = number
            return f"{stem}{number:08X}{self._layout.extension}"

        stamp = table.load_time or self._started
        if self._endpoint.use_task_start_time_for_full_load_timestamp:
            stamp = min(stamp, self._started)
        keeps_keys = self._streams and bool(table.schema.key)
        async with self._journal.staging() as staged:
            shape = self._shape(table.schema)
            writer = SegmentWriter(self._lake, shape, staged, stamp, keeps_keys=keeps_keys)
            key_files = await writer.write(batches, next_key, self._max_file_bytes)
            update = records()
            folder.key_files += key_files
            await self._journal.commit(update, staged)

    async def finish_load(self, table: TableState) -> None:
        self._require_whole(table.name)

    async def finish_catch_up(self, table: TableState) -> None:
        await self._forget_keys(self._layout.prefix(table.name))

    async def alter(self, steps: Sequence[Step], records: RecordUpdate) -> None:
        raise Unreplayable(steps[0].table.name, "the target table can't be altered in place")

    async def promote(self, tables: Sequence[TableState], records: RecordUpdate) -> None:
        raise NotImplementedError

    async def apply(
        self,
        tables: Mapping[TableName, TableState],
        parts: AsyncIterator[list[Changes]],
        records: Callable[[], RecordUpdate],
    ) -> None:
        with closing(Replay(self._lake, self._task.state_directory)) as replay:
            async with self._journal.staging() as staged:
                writer = WindowWriter(self._lake, tables, self._shape, staged, replay)
                async for part in parts:
                    for changes in part:
                        self._require_whole(changes.table)
                    await writer.write(part)
                await writer.finish()
                await self._journal.commit(records(), staged)

    def _shape(self, table: TableSchema, changes: bool = False) -> Shape:
        shape = self._shapes.get((table.name, changes))
        if not shape or shape.table != table:
            shape = Shape(table, self._endpoint, changes=changes)
            self._shapes[table.name, changes] = shape
        return shape

    def _hive_table(self, table: TableSchema) -> catalog.HiveTable:
        shape = catalog.widest_shape(table, self._endpoint, streams=self._streams)
        return catalog.hive_table(shape, self._endpoint, self._layout)

    def _require_whole(self, table: TableName) -> None:
        if lost := self._journal.folder(self._layout.prefix(table)).lost:
            raise TableError(table, self._lost(lost), hint="reload the table")

    def _lost(self, key: str) -> str:
        return f"{self._layout.url(key)} was committed, but something removed it or took its name"

    async def _note_existing(self, prefix: str) -> None:
        folder = self._journal.folder(prefix)
        async for entry in self._store.entries(prefix):
            folder.note(entry.key.removeprefix(prefix))

    async def _move_to_history(self, prefix: str, slot: int | None) -> None:
        folder = self._journal.folder(prefix)

        async def move(entry: Entry) -> None:
            await self._store.move(entry, folder.history + entry.key)

        while entries := await self._some_entries(prefix, slot):
            folder.history = folder.history or self._layout.history()
            await self._journal.flush()
            await for_each(entries, move)
        if folder.history:
            log.info("moved old files", to=self._layout.url(folder.history + prefix))
        folder.history = ""

    async def _some_entries(self, prefix: str, slot: int | None) -> list[Entry]:
        some = []
        async with aclosing(self._store.entries(prefix)) as entries:
            async for entry in entries:
                if is_in_slot(entry.key, slot):
                    some.append(entry)
                if len(some) == _MOVES_PER_COMMIT:
                    break
        return some

    async def _forget_keys(self, prefix: str) -> None:
        folder = self._journal.folder(prefix)
        if own := [file.key for file in folder.key_files if file.key.startswith(self._layout.own)]:
            # The stored state may still have them down as files to publish.
            await self._journal.flush()
            await for_each(own, self._store.delete)
        folder.key_files = []


def store_for(endpoint: FilesEndpoint, layout: Layout) -> Store:
    if endpoint.directory:
        return FolderStore(endpoint.directory, layout.own)
    # Imported late, since the AWS libraries are slow to load.
    from tailrace.targets.files.s3 import S3Store

    return S3Store(endpoint)
