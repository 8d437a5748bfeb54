"""Positions in the source's binlog, and how they relate to what a SELECT sees."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from tailrace.connect.mysql import MySql, Refused, quote
from tailrace.model.errors import ActionNeeded, TransientError
from tailrace.model.position import Position
from tailrace.model.schema import TableName

_POLL_SECONDS = 0.002
_LOCK_NOT_HAD = (1205, 1213)
_COMMITS_ARE_LISTED = """
    SELECT @@performance_schema
        AND (SELECT enabled = 'YES' FROM performance_schema.setup_instruments
            WHERE name = 'wait/lock/metadata/sql/mdl')
        AND (SELECT enabled = 'YES' FROM performance_schema.setup_consumers
            WHERE name = 'global_instrumentation')"""
_COMMIT_LOCKS = """
    SELECT owner_thread_id, owner_event_id, object_instance_begin
    FROM performance_schema.metadata_locks
    WHERE object_type = 'COMMIT' AND lock_type = 'INTENTION_EXCLUSIVE'
        AND lock_status = 'GRANTED'"""

# Lists the commits that are under way. One is in the binlog a moment before SELECT sees it.
CommitLister = Callable[[MySql], Awaitable[set[object]]]


class LockBusy(Exception):
    pass


async def now(connection: MySql) -> int:
    return int(await connection.value("SELECT unix_timestamp(now(6)) * 1000000"))


async def log_status(connection: MySql) -> tuple[str, int, str, str]:
    """The current file and offset, and the databases that alone are logged, or are not."""
    version = tuple(map(int, re.findall(r"\d+", connection.driver.get_server_info())[:2]))
    rows = await connection.query(
        "SHOW BINARY LOG STATUS" if version >= (8, 2) else "SHOW MASTER STATUS"
    )
    if not rows:
        raise ActionNeeded("the source keeps no binlog", hint="start it with log_bin")
    return rows[0][:4]


async def head(connection: MySql) -> Position:
    file, offset, _, _ = await log_status(connection)
    return Position.at(file, offset)


async def log_files(connection: MySql) -> list[Position]:
    """The start of each file that the source still has."""
    return [Position.at(row[0], 4) for row in await connection.query("SHOW BINARY LOGS")]


async def _commit_locks(connection: MySql) -> set[object]:
    return set(await connection.query(_COMMIT_LOCKS))


async def _owned_gtids(connection: MySql) -> set[object]:
    return set(re.findall(r"\d+#\d+", await connection.value("SELECT @@global.gtid_owned")))


async def find_commit_lister(connection: MySql) -> CommitLister | None:
    with suppress(Refused):
        if await connection.value(_COMMITS_ARE_LISTED):
            await _commit_locks(connection)
            return _commit_locks
    return _owned_gtids if await connection.value("SELECT @@gtid_mode") == "ON" else None


async def visible_head(connection: MySql, list_commits: CommitLister) -> Position:
    position = await head(connection)
    pending = await list_commits(connection)
    while pending:
        await asyncio.sleep(_POLL_SECONDS)
        pending &= await list_commits(connection)
    return position


@asynccontextmanager
async def writes_held(connection: MySql, tables: Sequence[TableName]) -> AsyncIterator[Position]:
    """Hold off writers of these tables alone, giving up on the lock after a second or two."""
    names = [quote(*table) for table in tables]
    await connection.query("SET lock_wait_timeout = 1")
    # The first lock yields to writers. The second doesn't, but a long SELECT makes it stall them.
    gentle = f"LOCK TABLES {', '.join(f'{name} READ' for name in names)}"
    firm = f"FLUSH TABLES {', '.join(names)} WITH READ LOCK"
    if not (await _lock(connection, gentle) or await _lock(connection, firm)):
        raise LockBusy
    yield await head(connection)
    await connection.query("UNLOCK TABLES; SET lock_wait_timeout = DEFAULT")


async def _lock(connection: MySql, statement: str) -> bool:
    try:
        await connection.query(statement)
    except TransientError as error:
        if error.__cause__ and error.__cause__.args[0] in _LOCK_NOT_HAD:
            return False
        raise
    return True
