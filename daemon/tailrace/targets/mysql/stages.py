"""Temporary tables that hold rows in the target's types, as columns c0, c1, ..."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from tailrace.connect.mysql import quote
from tailrace.model.rejection import Cause, Rejected
from tailrace.model.schema import BYTE_KINDS, TEXT_KINDS, Column, TableName
from tailrace.targets.mysql.layout import Field, Match
from tailrace.targets.mysql.session import Session
from tailrace.targets.mysql.transfer import Transfer, count_blanks, refuse_nulls

# Up to this many rows, deleting them is cheaper than making the table again.
_FEW_ROWS = 500
_MOST_STAGES = 200
_INDEX_CHARACTERS = 700


def numbered(fields: Sequence[Field], letter: str = "c") -> list[Field]:
    return [replace(field, name=f"{letter}{number}") for number, field in enumerate(fields)]


def definitions(fields: Sequence[Field]) -> str:
    return ", ".join(f"{field.sql} {field.type} NULL" for field in fields)


def index_on(fields: Sequence[Field]) -> str:
    most = _INDEX_CHARACTERS // len(fields)
    long = [f.length > most or f.data_type.endswith(("text", "blob")) for f in fields]
    parts = (
        f"{field.sql}({min(most, field.length // 4)})" if is_long else field.sql
        for field, is_long in zip(fields, long, strict=True)
    )
    return f"KEY ({', '.join(parts)})"


class Stages:
    def __init__(self, session: Session, schema: str) -> None:
        self._session = session
        self._schema = schema

    async def trim(self) -> None:
        """Call this while no stage is in use."""
        if len(stages := self._session.stages) > _MOST_STAGES:
            names = ", ".join(name for name, _ in stages.values())
            await self._session.run(f"DROP TEMPORARY TABLE {names}")
            stages.clear()

    async def empty(self, purpose: str, definition: str, rows: int) -> str:
        """An empty table for about so many rows. It is good until the like is asked for again."""
        stages = self._session.stages
        unused = quote(self._schema, f"tailrace_stage_{len(stages)}")
        name, is_large = stages.get((purpose, definition), (unused, True))
        # TRUNCATE would commit.
        await self._session.run(
            f"DROP TEMPORARY TABLE IF EXISTS {name};"
            f"CREATE TEMPORARY TABLE {name} ({definition}) ENGINE = InnoDB"
            if is_large
            else f"DELETE FROM {name}"
        )
        stages[purpose, definition] = name, rows > _FEW_ROWS
        return name

    async def fill(
        self, table: TableName, matches: Sequence[Match], rows: pa.RecordBatch, indexed: int = 0
    ) -> str:
        """A stage with these rows, and with an index on its first `indexed` columns."""
        refuse_nulls(table, matches, rows)
        fields = numbered([match.target for match in matches])
        index = f", {index_on(fields[:indexed])}" if indexed else ""
        stage = await self.empty("rows", definitions(fields) + index, len(rows))
        if not any(match.converts for match in matches):
            direct = [Match(m.source, field) for m, field in zip(matches, fields, strict=True)]
            await Transfer(self._session, table, stage, direct).send(rows)
            return stage
        given = numbered([_natural(m.source) if m.converts else m.target for m in matches])
        raw = await self.empty("given", definitions(given), len(rows))
        pairs = list(zip(matches, given, strict=True))
        await Transfer(self._session, table, raw, [Match(m.source, f) for m, f in pairs]).send(rows)
        for match, field in pairs:
            if match.converts and await self._changes(match, field, raw, len(rows)):
                raise Rejected(
                    table,
                    f"column {match.source.name} holds a value that the target's"
                    f" {match.target.declared} would change",
                    hint=f"make that column {match.source.declared} on the target",
                    cause=Cause.TRUNCATION,
                )
        result = await self._session.run(f"INSERT INTO {stage} SELECT * FROM {raw}")
        await self._session.refuse_warnings(result, count_blanks(matches, rows))
        return stage

    async def _changes(self, match: Match, given: Field, raw: str, rows: int) -> bool:
        """Whether a value differs after it is stored in the target's type, and then in its own."""
        columns = (
            f"given {given.type} NULL, stored_ {match.target.type} NULL, back {given.type} NULL"
        )
        trial = await self.empty("trial", columns, rows)
        is_text = match.source.kind in TEXT_KINDS
        same = "CAST(given AS BINARY) <=> CAST(back AS BINARY)" if is_text else "given <=> back"
        # An assignment sees what the one before it stored.
        return bool(
            await self._session.value(
                f"INSERT INTO {trial} (given) SELECT {given.sql} FROM {raw};"
                f"UPDATE {trial} SET stored_ = given, back = stored_;"
                f"SELECT 1 FROM {trial} WHERE NOT ({same}) LIMIT 1"
            )
        )


def _natural(column: Column) -> Field:
    """A type that holds the column's values as they are."""
    if column.kind in TEXT_KINDS:
        return Field("", "longtext", "longtext", "utf8mb4_bin")
    if column.kind in BYTE_KINDS:
        return Field("", "longblob", "longblob")
    return Field("", column.data_type, column.declared)
