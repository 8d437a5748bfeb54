"""The lease, the epoch and the task's records, in two control tables."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from tailrace.connect.mysql import Refused, quote
from tailrace.model.errors import Fenced, LeaseHeld, TailraceError
from tailrace.model.progress import Records, RecordUpdate
from tailrace.targets.mysql.layout import table_condition
from tailrace.targets.mysql.session import Session, literal

_LEASE_WAIT_SECONDS = 3
# The server ends a silent lease's session, so a host that vanishes doesn't keep the lease.
_LEASE_SECONDS = 60
_SHARES = "task = '' AND name = 'shares'"


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


async def has_table(session: Session, schema: str, table: str) -> bool:
    where = table_condition(schema, table)
    return bool(await session.value(f"SELECT 1 FROM information_schema.tables WHERE {where}"))


async def create_schema(session: Session, name: str) -> None:
    """IF NOT EXISTS alone needs the right to create."""
    known = f"SELECT 1 FROM information_schema.schemata WHERE schema_name = {literal(name)}"
    if not await session.value(known):
        await session.run(f"CREATE DATABASE IF NOT EXISTS {quote(name)} CHARACTER SET utf8mb4")


class Control:
    def __init__(self, schema: str, task: str) -> None:
        self.schema = schema
        self._task = task
        self._epochs = quote(schema, "tailrace_epochs")
        self._records = quote(schema, "tailrace_records")
        self._ours = f"task = {literal(task)}"
        self._read_epoch = f"SELECT epoch FROM {self._epochs} WHERE {self._ours} LOCK IN SHARE MODE"
        self._lock = f"tailrace {_digest(schema, task)}"
        self._epoch = ""

    async def exists(self, session: Session) -> bool:
        return await has_table(session, self.schema, "tailrace_records")

    async def read(self, session: Session) -> Records:
        if not await self.exists(session):
            return {}
        rows = await session.rows(f"SELECT name, value FROM {self._records} WHERE {self._ours}")
        return {row[0]: row[1] for row in rows}

    async def read_common(self, session: Session, name: str) -> str:
        """A record that belongs to no one task, or ""."""
        sql = f"SELECT value FROM {self._records} WHERE task = '' AND name = {literal(name)}"
        return (await self.exists(session) and await session.value(sql)) or ""

    def writing_common(self, name: str, value: str) -> str:
        return f"REPLACE INTO {self._records} VALUES ('', {literal(name)}, {literal(value)})"

    async def swap_shares(self, session: Session, old: str, new: str) -> bool:
        """Within a transaction."""
        found = await session.value(
            f"INSERT INTO {self._records} VALUES ('', 'shares', '')"
            " ON DUPLICATE KEY UPDATE name = name;"
            f"SELECT value FROM {self._records} WHERE {_SHARES} FOR UPDATE"
        )
        if found == old:
            await session.run(f"UPDATE {self._records} SET value = {literal(new)} WHERE {_SHARES}")
        return found == old

    async def enlist(self, session: Session) -> None:
        """Mark a writing session, so that the next lease holder can end it."""
        if self._epoch:
            # Deleting from a table by its alias needs a current database.
            mark = f"DO GET_LOCK(CONCAT('{self._lock} ', CONNECTION_ID()), 0)"
            await session.run(f"{mark}; USE {quote(self.schema)}")

    async def acquire(self, session: Session, owner: str) -> None:
        """The lease lasts as long as `session`, which `keep_lease` must keep alive."""
        owner_lock = f"'tailrace {_digest(self._lock, owner)}'"
        await _end_sessions(session, f"SELECT IS_USED_LOCK({owner_lock})")
        wait = _LEASE_WAIT_SECONDS
        taken = f"SELECT GET_LOCK('{self._lock}', {wait}) AND GET_LOCK({owner_lock}, {wait})"
        if await session.value(f"SET wait_timeout = {_LEASE_SECONDS}; {taken}") != "1":
            raise LeaseHeld(self._task)
        await _end_sessions(
            session,
            "SELECT id FROM information_schema.processlist"
            f" WHERE IS_USED_LOCK(CONCAT('{self._lock} ', id))",
        )
        if not await self.exists(session):
            await self._create(session)
        # This waits for any commit under the old epoch, so the records read next are final.
        self._epoch = await session.value(
            f"BEGIN; INSERT INTO {self._epochs} VALUES ({literal(self._task)}, 1)"
            f" ON DUPLICATE KEY UPDATE epoch = epoch + 1; {self._read_epoch}"
        )
        await session.run("COMMIT")

    @asynccontextmanager
    async def altering(self, session: Session) -> AsyncIterator[None]:
        """One session at a time changes tables. After a failure, the caller drops this one."""
        lock = f"'{self._lock} ddl'"
        while (await session.run(f"SELECT GET_LOCK({lock}, 60)", patient=True)).rows != [["1"]]:
            pass
        yield
        await session.run(f"DO RELEASE_LOCK({lock})")

    async def keep_lease(self, session: Session) -> None:
        # Without the lease, the epoch still keeps a second writer out.
        with suppress(TailraceError):
            while True:
                await asyncio.sleep(_LEASE_SECONDS / 4)
                await session.run("DO 0")

    async def _create(self, session: Session) -> None:
        await create_schema(session, self.schema)
        await session.run(
            f"""CREATE TABLE IF NOT EXISTS {self._epochs} (
                task VARBINARY(1000) PRIMARY KEY, epoch BIGINT NOT NULL
            ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
            CREATE TABLE IF NOT EXISTS {self._records} (
                task VARBINARY(1000), name VARBINARY(2000),
                value LONGTEXT CHARACTER SET utf8mb4 NOT NULL, PRIMARY KEY (task, name)
            ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC"""
        )

    async def fence(self, session: Session, records: RecordUpdate) -> None:
        """Write the records, and keep the epoch ours until the session's transaction ends."""
        task, script = literal(self._task), b""
        for name, value in records.items():
            if value is None:
                sql = f"DELETE FROM {self._records} WHERE {self._ours} AND name = {literal(name)};"
            else:
                sql = (
                    f"INSERT INTO {self._records} VALUES ({task}, {literal(name)}, '')"
                    " ON DUPLICATE KEY UPDATE name = name;"
                    f"UPDATE {self._records} SET value = {literal(value)}"
                    f" WHERE {self._ours} AND name = {literal(name)};"
                )
            if script and len(script) + len(sql.encode()) > session.packet_limit // 2:
                await session.run(script)
                script = b""
            script += sql.encode()
        if (await session.run(script + self._read_epoch.encode())).rows != [[self._epoch]]:
            raise Fenced(self._task)


async def _end_sessions(session: Session, query: str) -> None:
    for (number,) in await session.rows(query):
        if number:
            with suppress(Refused):  # It has just ended, or is another user's.
                await session.run(f"KILL {int(number)}")
