"""Runs DDL as if it committed with the task's records.

Each statement commits by itself. So before each, a journal entry notes the rest of the script, the
records, and a digest of the tables' definitions. Whoever finds the entry finishes the script, and
starts after that statement if the digest has changed. A statement must therefore either change a
definition or be harmless to repeat.
"""

import json
import re
from dataclasses import asdict, dataclass, replace

from tailrace.connect.mysql import Refused
from tailrace.model.errors import ActionNeeded, Unreplayable
from tailrace.model.progress import Records, RecordUpdate
from tailrace.model.schema import TableName
from tailrace.targets.alterations import digest
from tailrace.targets.mysql.control import Control
from tailrace.targets.mysql.session import NO_SUCH_TABLE, Session, complaint

_ENTRY = "journal"
# A value that doesn't fit has to fail the statement.
_STRICT = "SET @mode = @@sql_mode, sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES')"


@dataclass(frozen=True)
class Statement:
    table: TableName  # Which is to blame if it fails.
    sql: str
    witness: str = ""  # The table whose definition it changes, unless it may be repeated.


@dataclass(frozen=True)
class _Entry:
    statements: list[Statement]
    records: RecordUpdate
    seen: str = ""
    is_begun: bool = False


def _entry(records: Records) -> _Entry | None:
    if _ENTRY not in records:
        return None
    stored = json.loads(records[_ENTRY])
    statements = [Statement(**s | {"table": TableName(*s["table"])}) for s in stored["statements"]]
    return _Entry(**stored | {"statements": statements})


def is_open(records: Records) -> bool:
    return _ENTRY in records


def as_settled(records: Records) -> Records:
    """What the records will be once any script has been finished."""
    entry = _entry(records)
    merged = {**records, **(entry.records if entry else {}), _ENTRY: None}
    return {name: value for name, value in merged.items() if value is not None}


async def definition(session: Session, table: str) -> str:
    """As SHOW CREATE TABLE prints it, or "" if there is no such table."""
    try:
        return (await session.rows(f"SHOW CREATE TABLE {table}"))[0][1]
    except Refused as error:
        if error.code in NO_SUCH_TABLE:
            return ""
        raise


class Journal:
    def __init__(self, session: Session, control: Control) -> None:
        self._session = session
        self._control = control

    async def run(self, statements: list[Statement], records: RecordUpdate) -> None:
        async with self._control.altering(self._session):
            await self._run(_Entry(statements, records), resumed=False)

    async def settle(self) -> Records:
        # The lock waits for any statement that the last writer left running.
        async with self._control.altering(self._session):
            if entry := _entry(await self._control.read(self._session)):
                if await self._look(entry.statements[0]) != entry.seen:
                    entry = replace(entry, statements=entry.statements[1:], is_begun=True)
                await self._run(entry, resumed=True)
            return await self._control.read(self._session)

    async def _look(self, statement: Statement) -> str:
        text = statement.witness and await definition(self._session, statement.witness)
        return digest(re.sub(r" AUTO_INCREMENT=\d+", "", text))

    async def _save(self, records: RecordUpdate) -> None:
        await self._session.run("BEGIN")
        await self._control.fence(self._session, records)
        await self._session.run("COMMIT")

    async def _execute(self, sql: str) -> None:
        await self._session.run(_STRICT)
        try:
            await self._session.run(f"{sql}; SET sql_mode = @mode", patient=True)
        except Refused:
            await self._session.run("ROLLBACK; SET sql_mode = @mode")
            raise

    async def _run(self, entry: _Entry, *, resumed: bool) -> None:
        while entry.statements:
            statement, *rest = entry.statements
            try:
                entry = replace(entry, seen=await self._look(statement))
                await self._save({_ENTRY: json.dumps(asdict(entry))})
                await self._execute(statement.sql)
            except Refused as error:
                message = f"the target can't follow the source's DDL: {complaint(error)}"
                if resumed and entry.is_begun:
                    hint = "mend that, and the next run finishes the change"
                    raise ActionNeeded(f"{statement.table}: {message}", hint=hint) from None
                await self._save({_ENTRY: None})
                if resumed:
                    return  # The pipeline comes to that DDL again, and learns of this.
                raise Unreplayable(statement.table, message) from None
            entry = replace(entry, statements=rest, is_begun=True)
        await self._save({**entry.records, _ENTRY: None})
