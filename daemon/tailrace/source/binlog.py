"""The binlog as pieces of changes and faults."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.config.task import Task
from tailrace.connect.mysql import MySql
from tailrace.connect.pool import Pool
from tailrace.model.changes import Fault, Piece
from tailrace.model.errors import BadValue
from tailrace.model.position import Position
from tailrace.model.schema import TableName, TableSchema
from tailrace.model.source import Subscription, Survey
from tailrace.source import marks
from tailrace.source.dump import THREAD_BYTES
from tailrace.source.glossary import Interpreter
from tailrace.source.recall import read_committed
from tailrace.source.row_decoder import Decoded, decode_rows
from tailrace.source.statements import Effect, effect_of
from tailrace.source.watchlist import Watchlist
from tailrace.wire.event_walk import SLOT
from tailrace.wire.runs import Run, Statement
from tailrace.wire.text import to_utf8

_MAY_HAVE_CODE = """
    SELECT NOT EXISTS (
            SELECT 1 FROM information_schema.user_privileges WHERE privilege_type = 'TRIGGER'
            AND replace(grantee, '''', '') = current_user())
        OR EXISTS (SELECT 1 FROM information_schema.triggers WHERE trigger_schema {0})
        OR EXISTS (SELECT 1 FROM information_schema.views WHERE table_schema {0})
        OR EXISTS (
            SELECT 1 FROM information_schema.routines
            WHERE routine_type = 'FUNCTION' AND routine_schema {0})
""".format("NOT IN ('sys', 'mysql')")


@dataclass
class Scan(Survey):
    commits_xa: bool = False


class Binlog:
    def __init__(
        self, task: Task, pool: Pool[MySql], interpreter: Interpreter, fold: Callable[[str], str]
    ) -> None:
        self._task = task
        self._pool = pool
        self._interpreter = interpreter
        self._fold = fold
        self._subscriptions: dict[TableName, Subscription] = {}
        self._watchlist: Watchlist | None = None
        self._has_code = False

    def subscribe(self, subscription: Subscription) -> None:
        self._subscriptions[subscription.schema.name] = subscription
        self._watchlist = None

    def unsubscribe(self, table: TableName) -> None:
        self._subscriptions.pop(table, None)
        self._watchlist = None

    async def changes(
        self, start: Position, stop: Position | datetime | None
    ) -> AsyncGenerator[Piece, None]:
        limits = {}
        if isinstance(stop, Position):
            limits["stop_ordinal"] = stop.ordinal
        elif stop:
            limits["stop_time"] = round(stop.timestamp() * 1e6)
        log = read_committed(
            self._task, self._pool, start, server_id=self._task.tailrace.server_id, **limits
        )
        async with aclosing(log):
            async for run in log:
                if self._watchlist is None:
                    self._watchlist = Watchlist(self._subscriptions.values(), self._fold)
                watchlist, decoded = self._watchlist, Decoded()
                if len(run.row_events):
                    work = partial(decode_rows, run, watchlist, self._interpreter.glossary)
                    decoded = await self._interpreter.decode(
                        work, in_thread=len(run.data) > THREAD_BYTES
                    )
                faults, created = await self._read_statements(run, watchlist)
                end = run.end.ordinal
                committed = [part for batch in decoded.changes if (part := batch.before(end))]
                yield Piece(
                    committed, faults + decoded.faults, created, run.end, run.time, run.at_head
                )
                if unfinished := [part for batch in decoded.changes if (part := batch.since(end))]:
                    yield Piece(unfinished)
                if (
                    run.at_head
                    and "stop_time" in limits
                    and await self._is_past(limits["stop_time"], run.end)
                ):
                    return

    async def _is_past(self, deadline: int, position: Position) -> bool:
        """Whether nothing that commits by the deadline can still come after this position."""
        async with self._pool.borrow() as connection:
            return (
                await marks.now(connection) > deadline and await marks.head(connection) <= position
            )

    async def survey(self, tables: Sequence[TableSchema], start: Position, end: Position) -> Scan:
        watchlist = Watchlist((Subscription(t, fatal=t.cascades) for t in tables), self._fold)
        survey = Scan()
        if start < end:
            async with aclosing(
                read_committed(self._task, self._pool, start, stop_ordinal=end.ordinal)
            ) as log:
                async for run in log:
                    faults, _ = await self._read_statements(run, watchlist)
                    survey.faults += faults
                    survey.commits_xa |= run.commits_xa
                    for slot in np.unique(run.row_events[:, SLOT]):
                        if watch := watchlist.watch(run.maps[slot].name):
                            survey.written.update(watch.dependants)
        return survey

    async def _read_statements(
        self, run: Run, watchlist: Watchlist
    ) -> tuple[list[Fault], list[TableName]]:
        faults, created = [], []
        for mishap in run.mishaps:
            cause = f"the binlog has {mishap.what} at {run.end.moved_to(mishap.ordinal)}"
            faults += watchlist.faults(mishap.tables, mishap.ordinal, cause)
        for statement in run.statements:
            where = run.end.moved_to(statement.ordinal)
            effect = await self._effect(statement)
            faults += watchlist.statement_faults(
                effect, statement.ordinal, str(where), self._has_code
            )
            created += [TableName(*map(self._fold, name)) for name in effect.created]
        return faults, created

    async def _effect(self, statement: Statement) -> Effect:
        charset = "utf8mb4"
        if not statement.text.isascii():
            async with self._pool.borrow() as connection:
                sql = "SELECT character_set_name FROM information_schema.collations WHERE id = %s"
                charset = await connection.value(sql, statement.collation) or charset
        try:
            raw = pa.array([statement.text], pa.large_binary())
            convert = partial(to_utf8, raw, charset, self._interpreter.glossary)
            sql = (await self._interpreter.decode(convert, in_thread=False))[0].as_py()
        except BadValue:  # A binary string in it.
            sql = statement.text.decode(errors="replace")
        effect = effect_of(sql, statement.database, statement.sql_mode)
        self._has_code |= effect.defines_code
        if effect.writes_rows and not self._has_code:
            async with self._pool.borrow() as connection:
                self._has_code = bool(await connection.value(_MAY_HAVE_CODE))
        return effect
