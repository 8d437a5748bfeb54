"""The PostgreSQL target: its tables' life, and the transactions around the writer."""

import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial

import asyncpg
import pyarrow as pa
import structlog

from tailrace.config.endpoints import PostgresEndpoint
from tailrace.config.task import Task
from tailrace.connect.pool import Pool
from tailrace.model.changes import Changes
from tailrace.model.errors import ActionNeeded, TableError, Unreplayable
from tailrace.model.progress import Claim, Records, RecordUpdate, Segment, TableState
from tailrace.model.schema import Action, TableName, TableSchema
from tailrace.model.status import Finding, gone
from tailrace.model.target import Existing, Preparation, Step, Traits
from tailrace.targets.postgres.control import Control, create_schema
from tailrace.targets.postgres.equality import comparable, uncertain
from tailrace.targets.postgres.layout import Layout, column_definitions, column_name, read_layout
from tailrace.targets.postgres.preflight import check_server, check_table
from tailrace.targets.postgres.session import Session, explained, fit_name, quote
from tailrace.targets.postgres.writer import PostgresWriter
from tailrace.targets.relational.apply import apply_part

log = structlog.get_logger()

_OLDEST_VERSION = 15  # For MERGE.
# Room on each page lets an update stay there and leave the index alone.
_STREAMING_FILLFACTOR = 90
_REFERRING_KEYS = """
    SELECT nspname, relname, conname FROM pg_constraint
    JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace
    WHERE confrelid = to_regclass($1) AND conparentid = 0"""


class PostgresTarget:
    traits = Traits(holds_irregular_dates=False, holds_nul=False, follows_cascades=True)

    def __init__(self, task: Task) -> None:
        assert isinstance(task.target, PostgresEndpoint)
        self._task = task
        self._endpoint = task.target
        self._application = "tailrace"
        self._pool = Pool(lambda: Session.connect(self._endpoint, self._application))
        self._lease: Session | None = None
        schema = task.settings.control_tables_settings.control_schema or "tailrace_control"
        self._control = Control(fit_name(schema), task.name)
        self._layouts: dict[TableName, Layout] = {}
        self._ours: set[tuple[str, str]] = set()

    @asynccontextmanager
    async def _session(self, table: TableName | None = None) -> AsyncIterator[Session]:
        with explained(self._endpoint):
            async with self._pool.borrow() as session:
                with explained(self._endpoint, table):
                    yield session

    @asynccontextmanager
    async def _transaction(
        self, table: TableName | None, records: Callable[[], RecordUpdate] = dict
    ) -> AsyncIterator[Session]:
        async with self._session() as session:
            await session.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            with explained(self._endpoint, table):
                yield session
            await self._control.commit(session, records())

    async def open(self) -> None:
        async with self._session() as session:
            if session.version < _OLDEST_VERSION:
                raise ActionNeeded(
                    f"{self._endpoint.identity} is PostgreSQL {session.version}",
                    hint=f"use version {_OLDEST_VERSION} or later",
                )

    async def close(self) -> None:
        self._pool.close()
        if self._lease:
            self._lease.abort()

    def _place(self, table: TableName) -> tuple[str, str]:
        schema = self._task.settings.target_metadata.target_schema or table.schema
        return fit_name(schema), fit_name(table.table)

    def destination(self, table: TableName) -> str:
        return quote(*self._place(table))

    async def read_records(self) -> Records:
        async with self._session() as session:
            return await self._control.read(session)

    async def read_shares(self) -> str:
        async with self._session() as session:
            return await self._control.read_shares(session)

    async def swap_shares(self, old: str, new: str) -> bool:
        async with self._transaction(None) as session:
            return await self._control.swap_shares(session, old, new)

    async def inspect(self, table: TableSchema) -> Existing | None:
        async with self._session(table.name) as session:
            layout = await read_layout(session, table, *self._place(table.name))
            if layout is None:
                return None
            has_rows = await session.value(f"SELECT EXISTS (SELECT FROM {layout.sql_name})")
            return Existing(has_rows, layout.has_unique_indexes)

    async def check(
        self, tables: Sequence[TableSchema], kept: Sequence[TableSchema]
    ) -> list[Finding]:
        self._ours.update(self._place(table.name) for table in tables)
        created = {table.name for table in tables} - {table.name for table in kept}
        async with self._session() as session:
            schemas = {self._place(name)[0] for name in created}
            if not await self._control.exists(session):
                schemas.add(self._control.schema)
            findings = await check_server(session, schemas)
            for table in kept:
                if layout := await read_layout(session, table, *self._place(table.name)):
                    findings += await check_table(session, table, layout)
                else:
                    findings.append(gone(self._task.name, table.name, self.destination(table.name)))
        return findings

    def scripts(self, tables: Sequence[TableSchema]) -> dict[str, str]:
        return {}

    async def acquire(self, owner: str) -> Records:
        self._pool.close()
        self._application = f"tailrace {owner}"
        with explained(self._endpoint):
            self._lease = await Session.connect(self._endpoint, self._application)
            await self._lease.execute("SET idle_session_timeout = 0")
            return await self._control.acquire(self._lease, self._application)

    async def save(self, records: RecordUpdate) -> None:
        async with self._transaction(None, lambda: records):
            pass

    async def prepare(self, table: TableState, preparation: Preparation) -> None:
        self._layouts.pop(table.name, None)
        if preparation is not Preparation.KEEP:
            async with self._transaction(table.name) as session:
                change = self._create if preparation is Preparation.CREATE else self._empty
                await change(session, table.schema)

    async def _create(self, session: Session, table: TableSchema) -> None:
        name = self.destination(table.name)
        await create_schema(session, self._place(table.name)[0])
        # Tables that the task replaces too may refer to this one. Any other dependant stops us.
        for schema, child, constraint in await session.fetch(_REFERRING_KEYS, name):
            if (schema, child) in self._ours:
                await session.execute(
                    f"ALTER TABLE {quote(schema, child)}"
                    f" DROP CONSTRAINT IF EXISTS {quote(constraint)}"
                )
        fillfactor = _STREAMING_FILLFACTOR if self._task.migration_type.streams else 100
        await session.execute(
            f"DROP TABLE IF EXISTS {name};"
            f"CREATE TABLE {name} ({column_definitions(table)}) WITH (fillfactor = {fillfactor})"
        )

    async def _empty(self, session: Session, table: TableSchema) -> None:
        name = self.destination(table.name)
        try:
            await session.execute(f"SAVEPOINT t; TRUNCATE {name}")
        except (asyncpg.FeatureNotSupportedError, asyncpg.InsufficientPrivilegeError):
            # A table that a foreign key refers to can't be truncated alone.
            await session.execute(f"ROLLBACK TO t; DELETE FROM {name}")

    async def _layout(self, session: Session, table: TableSchema) -> Layout:
        if table.name not in self._layouts:
            layout = await read_layout(session, table, *self._place(table.name))
            if layout is None:
                raise TableError(
                    table.name, f"{self.destination(table.name)} is gone from the target"
                )
            for finding in layout.findings:
                raise TableError(table.name, finding.message, hint=finding.hint)
            self._layouts[table.name] = layout
        return self._layouts[table.name]

    async def load(
        self,
        table: TableState,
        segment: Segment,
        batches: AsyncIterator[pa.RecordBatch],
        records: Callable[[], RecordUpdate],
    ) -> None:
        async with self._transaction(table.name, records) as session:
            writer = PostgresWriter(session, self._endpoint, self._layout)
            await writer.learn(table)
            await writer.load(table, batches)

    async def finish_load(self, table: TableState) -> None:
        if table.claim is not Claim.TABLE:
            return
        name, started = self.destination(table.name), time.monotonic()
        async with self._transaction(table.name) as session:
            # The indexes commit together, so one of them stands for all.
            indexed = "SELECT EXISTS (SELECT FROM pg_index WHERE indrelid = to_regclass($1))"
            if table.share and not await session.value(indexed, name):
                await session.execute(f"LOCK TABLE {name}")  # Another task may be building them.
            if not await session.value(indexed, name):
                for statement in self._index_statements(table.schema):
                    await session.execute(statement)
        self._layouts.pop(table.name, None)
        log.info("key built", table=str(table.name), seconds=round(time.monotonic() - started, 3))

    def _index_statements(self, table: TableSchema) -> list[str]:
        name = self.destination(table.name)
        quoted = {column.name: quote(column_name(column.name)) for column in table.columns}
        statements = []
        if table.key:
            columns = ", ".join(quoted[column] for column in table.key)
            statements.append(f"ALTER TABLE {name} ADD PRIMARY KEY ({columns})")
        # Repeating a delete cascade would otherwise scan the table each time.
        index = partial("CREATE INDEX ON {} ({})".format, name)
        for cascade in table.own_cascades if self._task.migration_type.streams else ():
            values = {table.column(column): quoted[column] for column in cascade.columns}
            if cascade.on_delete is not Action.NONE:
                statements.append(index(", ".join(comparable(*item) for item in values.items())))
                statements += [
                    f"{index(value)} WHERE {condition}"
                    for column, value in values.items()
                    if (condition := uncertain(column, value))
                ]
        return statements

    async def finish_catch_up(self, table: TableState) -> None:
        """Nothing waits for it: the source's secondary indexes aren't built on PostgreSQL."""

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
        async with self._transaction(None, records) as session:
            writer = PostgresWriter(session, self._endpoint, self._layout)
            async for part in parts:
                await apply_part(writer, tables, part)
            await writer.drop_lists()
