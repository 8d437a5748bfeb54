"""The MySQL and MariaDB target: its tables' life, and the transactions around the writer."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager

import pyarrow as pa
import structlog

from tailrace.config.endpoints import MySqlEndpoint, TargetDbType
from tailrace.config.task import Task
from tailrace.connect.mysql import Refused, quote
from tailrace.connect.pool import Pool
from tailrace.model.changes import Changes
from tailrace.model.errors import TableError, Unreplayable
from tailrace.model.progress import Claim, Records, RecordUpdate, Segment, TableState
from tailrace.model.schema import Index, TableName, TableSchema
from tailrace.model.status import Finding, gone
from tailrace.model.target import Existing, Preparation, Step, Traits
from tailrace.targets.mysql import ddl, indexes, preflight
from tailrace.targets.mysql.control import Control, create_schema
from tailrace.targets.mysql.layout import Layout, read_layout
from tailrace.targets.mysql.session import Session, blaming
from tailrace.targets.mysql.writer import MySqlWriter
from tailrace.targets.relational.apply import apply_part

log = structlog.get_logger()

_NOT_GRANTED = 1142


class MySqlTarget:
    traits = Traits(holds_irregular_dates=True, holds_nul=True, follows_cascades=True)

    def __init__(self, task: Task) -> None:
        assert isinstance(task.target, MySqlEndpoint)
        self._task = task
        self._endpoint = task.target
        self._streams = task.migration_type.streams
        self._pool = Pool(self._connect)
        schema = task.settings.control_tables_settings.control_schema or "tailrace_control"
        self._control = Control(schema, task.name)
        self._lease: Session | None = None
        self._keeping: asyncio.Task[None] | None = None
        self._dialect = ddl.Dialect(False, frozenset(), False)
        self._layouts: dict[TableName, Layout] = {}
        self._sources: set[tuple[str, ...]] = set()
        self._is_source_server: bool | None = None

    async def _connect(self) -> Session:
        session = await Session.connect(self._endpoint)
        try:
            await self._control.enlist(session)
        except BaseException:
            session.abort()
            raise
        return session

    @asynccontextmanager
    async def _transaction(
        self, records: Callable[[], RecordUpdate] = dict
    ) -> AsyncIterator[Session]:
        async with self._pool.borrow() as session:
            await session.run("BEGIN")
            yield session
            await self._control.fence(session, records())
            await session.run("COMMIT")

    async def open(self) -> None:
        async with self._pool.borrow() as session:
            self._dialect = await ddl.Dialect.read(session)

    async def close(self) -> None:
        self._pool.close()
        if self._keeping:
            self._keeping.cancel()
        if self._lease:
            self._lease.abort()

    def _folded(self, schema: str, table: str) -> tuple[str, str]:
        return (schema.lower(), table.lower()) if self._dialect.folds_names else (schema, table)

    def _place(self, table: TableName) -> tuple[str, str]:
        schema = self._task.settings.target_metadata.target_schema or table.schema
        if self._endpoint.target_db_type is TargetDbType.SPECIFIC_DATABASE:
            schema = self._endpoint.database or schema
        return self._folded(schema, table.table)

    def destination(self, table: TableName) -> str:
        return quote(*self._place(table))

    async def read_records(self) -> Records:
        async with self._pool.borrow() as session:
            return await self._control.read(session)

    async def read_shares(self) -> str:
        async with self._pool.borrow() as session:
            return await self._control.read_shares(session)

    async def swap_shares(self, old: str, new: str) -> bool:
        async with self._transaction() as session:
            return await self._control.swap_shares(session, old, new)

    async def _read_layout(self, session: Session, table: TableSchema) -> Layout | None:
        return await read_layout(session, self._dialect, table, *self._place(table.name))

    async def _overwrites_source(self, session: Session, table: TableName) -> list[Finding]:
        self._sources.add(self._folded(*table))
        if self._place(table) not in self._sources:
            return []
        if self._is_source_server is None:
            self._is_source_server = await preflight.is_source_server(session, self._task.source)
        message = f"{self.destination(table)} on the target is a source table itself"
        hint = "use another server, or set TargetMetadata.TargetSchema to another database"
        return [Finding(message, hint)] if self._is_source_server else []

    async def inspect(self, table: TableSchema) -> Existing | None:
        async with self._pool.borrow() as session:
            with blaming(table.name):
                if (layout := await self._read_layout(session, table)) is None:
                    return None
                has_rows = await session.value(f"SELECT 1 FROM {layout.sql_name} LIMIT 1")
            return Existing(bool(has_rows), layout.has_unique_indexes)

    async def check(
        self, tables: Sequence[TableSchema], kept: Sequence[TableSchema]
    ) -> list[Finding]:
        self._sources.update(self._folded(*table.name) for table in tables)
        kept_names = {table.name for table in kept}
        async with self._pool.borrow() as session:
            findings = await preflight.check_server(session)
            grants = await preflight.Grants.read(session)
            rights = (*preflight.WRITING, "CREATE TEMPORARY TABLES")
            creating = () if await self._control.exists(session) else ("CREATE",)
            findings += grants.check(rights + creating, self._control.schema)
            for table in tables:
                findings += await self._overwrites_source(session, table.name)
                if table.name not in kept_names:
                    owning = (*preflight.WRITING, "CREATE", "DROP", "ALTER", "TRIGGER")
                    if grants.check(owning, *self._place(table.name)):
                        findings += grants.check(owning, self._place(table.name)[0])
                    findings += preflight.check_created(self._dialect, table)
            for table in kept:
                if layout := await self._read_layout(session, table):
                    # Without the right to them, triggers can't be seen.
                    findings += grants.check(
                        (*preflight.WRITING, "TRIGGER"), *self._place(table.name)
                    )
                    findings += preflight.check_kept(table, layout)
                else:
                    findings.append(gone(self._task.name, table.name, self.destination(table.name)))
        return list(dict.fromkeys(findings))

    def scripts(self, tables: Sequence[TableSchema]) -> dict[str, str]:
        return {}

    async def acquire(self, owner: str) -> Records:
        self._pool.close()
        self._lease = await Session.connect(self._endpoint)
        records = await self._control.acquire(self._lease, owner)
        self._keeping = asyncio.create_task(self._control.keep_lease(self._lease))
        return records

    async def save(self, records: RecordUpdate) -> None:
        async with self._transaction(lambda: records):
            pass

    async def prepare(self, table: TableState, preparation: Preparation) -> None:
        self._layouts.pop(table.name, None)
        name = self.destination(table.name)
        # DDL commits by itself, so another session holds the epoch meanwhile.
        async with self._transaction() as guard, self._pool.borrow() as session:
            await self._control.fence(guard, {})
            _refuse(table.name, await self._overwrites_source(session, table.name))
            with blaming(table.name):
                if preparation is Preparation.CREATE:
                    await create_schema(session, self._place(table.name)[0])
                    create = ddl.create_table(self._dialect, name, table.schema, self._streams)
                    await session.run(f"DROP TABLE IF EXISTS {name}; {create}", patient=True)
                elif preparation is Preparation.EMPTY:
                    await self._layout(session, table.schema)
                    await _empty(session, name)

    async def _layout(self, session: Session, table: TableSchema) -> Layout:
        if (layout := self._layouts.get(table.name)) is None:
            if (layout := await self._read_layout(session, table)) is None:
                finding = gone(self._task.name, table.name, self.destination(table.name))
                raise TableError(table.name, finding.message, hint=finding.hint)
            _refuse(table.name, layout.findings)
            self._layouts[table.name] = layout
        return layout

    async def load(
        self,
        table: TableState,
        segment: Segment,
        batches: AsyncIterator[pa.RecordBatch],
        records: Callable[[], RecordUpdate],
    ) -> None:
        async with self._transaction(records) as session:
            writer = MySqlWriter(session, self._control.schema, self._layout)
            with blaming(table.name):
                await writer.learn(table)
                await writer.load(table, batches)

    async def finish_load(self, table: TableState) -> None:
        """The key is there already. Indexes that stop writes are built before the writes begin."""
        later = ddl.later_indexes(table.schema)
        await self._build(
            table, [i for i in later if indexes.blocks_writes(i) and not ddl.is_unique(i)]
        )

    async def finish_catch_up(self, table: TableState) -> None:
        stand_ins = ddl.replaced_stand_ins(table.schema, self._streams)
        await self._build(table, ddl.later_indexes(table.schema), stand_ins)

    async def _build(
        self, table: TableState, wanted: Sequence[Index], unwanted: Sequence[Index] = ()
    ) -> None:
        if table.claim is not Claim.TABLE or not wanted:
            return
        started = time.monotonic()
        async with self._pool.borrow() as session:
            await self._control.fence(session, {})
            self._layouts.pop(table.name, None)
            with blaming(table.name):
                layout = await self._layout(session, table.schema)
                await indexes.build(session, layout, wanted, unwanted)
        self._layouts.pop(table.name, None)
        seconds = round(time.monotonic() - started, 3)
        log.info("indexes built", table=str(table.name), seconds=seconds)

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
        async with self._transaction(records) as session:
            writer = MySqlWriter(session, self._control.schema, self._layout)
            async for part in parts:
                await apply_part(writer, tables, part)
            await writer.drop_lists()


async def _empty(session: Session, table: str) -> None:
    try:
        await session.run(f"TRUNCATE TABLE {table}", patient=True)
    except Refused as error:
        if error.code != _NOT_GRANTED:  # TRUNCATE takes the right to DROP.
            raise
        await session.run(f"DELETE FROM {table}", patient=True)


def _refuse(table: TableName, findings: list[Finding]) -> None:
    for finding in findings:
        raise TableError(table, finding.message, hint=finding.hint)
