"""The statements that repeat some DDL, or put a staged table in the live one's place."""

import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace

from tailrace.connect.mysql import quote
from tailrace.model.errors import TableError
from tailrace.model.progress import Claim, TableState
from tailrace.model.schema import TableName, TableSchema
from tailrace.targets.alterations import Change
from tailrace.targets.mysql import ddl
from tailrace.targets.mysql.control import create_schema, has_table
from tailrace.targets.mysql.journal import Statement, definition
from tailrace.targets.mysql.layout import Layout, read_layout, table_condition
from tailrace.targets.mysql.reshaping import (
    OwnTable,
    UsersTable,
    every_index,
    loose,
    partition_change,
    plain_type,
    removed_rows,
)
from tailrace.targets.mysql.session import Session, blaming, literal

Place = tuple[str, str]

_CHECKS = """SELECT constraint_name FROM information_schema.table_constraints
    WHERE {} AND constraint_type = 'CHECK'"""
_COMMENT = "SELECT table_comment FROM information_schema.tables WHERE {}"
# These would follow a table to a new name.
_ATTACHMENTS = """
    SELECT 1 FROM information_schema.triggers
    WHERE event_object_schema = {0} AND event_object_table = {1}
    UNION SELECT 1 FROM information_schema.referential_constraints
    WHERE (constraint_schema = {0} AND table_name = {1})
    OR (unique_constraint_schema = {0} AND referenced_table_name = {1})"""
_PLAIN_INDEX = re.compile(r"(?m)^  (KEY `((?:[^`]|``)+)` .*?),?$")


class Script:
    """Planning writes nothing but a missing database."""

    def __init__(
        self,
        session: Session,
        dialect: ddl.Dialect,
        place: Callable[[TableName], Place],
        streams: bool,
    ) -> None:
        self.statements: list[Statement] = []
        self._session, self._dialect, self._place, self._streams = session, dialect, place, streams

    def _add(self, table: TableName, sql: str, witness: str = "") -> None:
        self.statements.append(Statement(table, sql, witness))

    def _alter(self, table: TableName, name: str, clauses: Sequence[str], tail: str = "") -> None:
        if clauses or tail:
            self._add(table, f"ALTER TABLE {name} {', '.join(clauses)} {tail}", name)

    async def _ask(self, query: str, place: Place) -> list[str]:
        return [row[0] for row in await self._session.rows(query.format(table_condition(*place)))]

    async def _layout(self, table: TableSchema, place: Place) -> Layout | None:
        return await read_layout(self._session, self._dialect, table, *place)

    async def follow(self, changes: Sequence[Change]) -> None:
        for change in changes:
            with blaming(change.name):
                await self._follow(change)
        if moved := [c for c in changes if self._place(c.name) != self._place(c.new_name)]:
            gone = [self._place(c.name) for c in changes if c.alteration.drops and c.is_ours]
            with blaming(moved[0].name):
                await self._move(moved, gone)

    async def _follow(self, change: Change) -> None:
        place, alteration = self._place(change.name), change.alteration
        name, layout = quote(*place), await self._layout(change.before, place)
        if alteration.drops:
            if change.is_ours:
                self._add(change.name, f"DROP TABLE IF EXISTS {name}")
            elif change.table.claim is Claim.ROWS and layout:
                self._add(change.name, f"DELETE FROM {name}")
            return
        if layout is None:
            raise change.refusal(f"{name} has gone from the target")
        old, new = change.before.partitioning, change.after.partitioning
        removed = alteration.removed.partitions if alteration.removed else ()
        tail = ""
        if change.is_ours and old != new:
            if old and new and (clause := partition_change(old, new, removed)):
                self._alter(change.name, name, [clause])
                if clause.startswith("DROP"):
                    alteration = replace(alteration, removed=None)
            else:
                tail = ddl.partition_clause(new) if new else "REMOVE PARTITIONING"
        await self._remove_rows(replace(change, alteration=alteration), layout)
        if change.redefines:
            await self._redefine(change, layout, tail)

    async def _remove_rows(self, change: Change, layout: Layout) -> None:
        truncated, removed = change.alteration.truncated, change.alteration.removed
        if not (truncated or removed):
            return
        rows = name = layout.sql_name
        if removed and not truncated:
            for column in {c.column for each in removed.alternatives for c in each}:
                match = layout.matches.get(column)
                if not change.is_ours and (not match or match.converts or match.may_merge):
                    raise change.refusal(f"partitions went, and the target's {column} differs")
            rows += f" WHERE {removed_rows(change.before, removed)}"
        if not change.owns_rows:
            if await self._session.value(f"SELECT 1 FROM {rows} LIMIT 1"):
                raise change.foreign_rows()
        elif change.is_ours and truncated:
            self._add(change.name, f"TRUNCATE TABLE {name}")
        elif change.is_ours and removed and change.before.partitioning:
            partitions = ", ".join(map(quote, removed.partitions))
            self._add(change.name, f"ALTER TABLE {name} TRUNCATE PARTITION {partitions}")
        else:
            # Strict mode would refuse to compare a date such as 2024-00-10.
            self._add(change.name, f"SET sql_mode = @mode; DELETE FROM {rows}")

    async def _redefine(self, change: Change, layout: Layout, tail: str) -> None:
        place, name = self._place(change.name), layout.sql_name
        afterwards, fillings = [], []
        if change.is_ours:
            own = OwnTable(change, layout, await self._ask(_CHECKS, place), self._streams)
            clauses, afterwards, comment = own.clauses(), own.afterwards(), change.after.comment
        else:
            theirs = UsersTable(change, layout, await definition(self._session, name))
            clauses, fillings = theirs.clauses(), theirs.fillings()
            (comment,) = await self._ask(_COMMENT, place)
        # Like columns that swap both names and places leave the definition as it was.
        olds = {name.lower() for name in change.before.column_names}
        if any(new.name.lower() in olds - {old.name.lower()} for old, new in change.kept):
            clauses.append(_mark())
            afterwards.append(f"COMMENT = {literal(comment)}")
        self._alter(change.name, name, clauses, tail)
        self._alter(change.name, name, afterwards)
        if fillings:
            self._add(change.name, f"UPDATE {name} SET {', '.join(fillings)}")

    async def _move(self, moved: list[Change], gone: list[Place]) -> None:
        olds = [self._place(change.name) for change in moved]
        news = [self._place(change.new_name) for change in moved]
        for change, new in zip(moved, news, strict=True):
            change.refuse_among_others("renamed the table")
            if new not in olds + gone and await has_table(self._session, *new):
                raise change.taken(quote(*new))
            await create_schema(self._session, new[0])
        first, witness = moved[0], quote(*olds[0])
        moves = list(zip(olds, news, strict=True))
        if set(olds).isdisjoint(news):
            self._add(first.name, _renaming(moves), witness)
        else:
            # By way of spare names, and with a mark on one table, since all may look alike.
            spares = [(old[0], f"tailrace_moving_{number}") for number, old in enumerate(olds)]
            moves = [*zip(olds, spares, strict=True), *zip(spares, news, strict=True)]
            (found,) = await self._ask(_COMMENT, olds[0])
            comment = first.after.comment if first.is_ours else found
            self._alter(first.name, witness, [_mark()])
            self._add(first.name, _renaming(moves), witness)
            self._alter(first.name, quote(*news[0]), [f"COMMENT = {literal(comment)}"])

    async def promote(self, tables: Sequence[tuple[TableState, Place]]) -> None:
        """Each table comes with the place of its staged rows."""
        moves: list[tuple[Place, Place]] = []
        copies, leftovers = [], []
        for table, staging in tables:
            with blaming(table.name):
                place, old = self._place(table.name), replaced_place(staging)
                if not await has_table(self._session, *staging):
                    raise TableError(table.name, "its staging table has gone from the target")
                live = await self._layout(table.schema, place)
                attachments = _ATTACHMENTS.format(*map(literal, place))
                if live is None:
                    await create_schema(self._session, place[0])
                    moves.append((staging, place))
                elif table.claim is Claim.TABLE and not await self._session.value(attachments):
                    await self._hand_down(table, live, quote(*staging))
                    moves += [(place, old), (staging, place)]
                    leftovers.append(old)
                else:
                    copies += self._copy(table, live, quote(*staging))
                    leftovers.append(staging)
        first = tables[0][0].name
        if copies:
            self._add(first, f"BEGIN; {'; '.join(copies)}; COMMIT")
        if moves:
            self._add(first, _renaming(moves), quote(*moves[-1][0]))
        if leftovers:
            self._add(first, f"DROP TABLE IF EXISTS {', '.join(quote(*p) for p in leftovers)}")

    async def _hand_down(self, table: TableState, live: Layout, staging: str) -> None:
        """The user's own plain indexes pass to the new table, and so do the checks' names."""
        known = {index.name.lower() for index in every_index(table.schema, self._streams)}
        columns = {match.target.name for match in live.matches.values() if not match.converts}
        printed = await definition(self._session, live.sql_name)
        known |= {
            name.replace("``", "`").lower()
            for _, name in _PLAIN_INDEX.findall(await definition(self._session, staging))
        }
        additions = [
            f"ADD {sql}"
            for sql, quoted in _PLAIN_INDEX.findall(printed)
            if (name := quoted.replace("``", "`").lower()) not in known
            and not name.startswith("tailrace_")
            and columns.issuperset(live.indexes[name])
        ]
        self._alter(table.name, staging, additions)
        if not self._dialect.is_mariadb:
            checks = await self._ask(_CHECKS, self._place(table.name))
            self._alter(
                table.name, live.sql_name, [ddl.drop_check(self._dialect, c) for c in checks]
            )

    def _copy(self, table: TableState, live: Layout, staging: str) -> list[str]:
        """The table keeps its definition, and gains the columns that it lacks."""
        schema, dialect = table.schema, self._dialect
        missing = [column for column in schema.columns if column.name not in live.matches]
        clauses = [f"ADD {ddl.column_definition(dialect, schema, loose(c))}" for c in missing]
        for match in live.matches.values() if table.claim is Claim.TABLE else ():
            if plain_type(match.source.declared) != plain_type(match.target.declared):
                raise TableError(
                    table.name,
                    f"column {match.source.name} has a new type, and {live.sql_name} can't be"
                    " replaced, since it has triggers or foreign keys",
                    hint="drop those until cutover",
                )
        self._alter(table.name, live.sql_name, clauses)
        columns = ", ".join(quote(c.name) for c in (*(m.source for m in live.written), *missing))
        return [
            f"DELETE FROM {live.sql_name}",
            f"INSERT INTO {live.sql_name} ({columns}) SELECT {columns} FROM {staging}",
        ]


def replaced_place(staging: Place) -> Place:
    """Where the live table goes for a moment, before it is dropped."""
    return staging[0], f"{staging[1]}_old"


def staging_schema(table: TableState, live: Layout | None, name: str) -> TableSchema:
    """With the types of a table that the user made, so that each value is checked for them."""
    schema = table.schema
    if table.claim is Claim.TABLE or not live:
        # MySQL renames such a check with its table. Names are unique in a database.
        stem = f"{schema.name.table}_chk_"
        checks = [
            replace(c, name=f"{name}_chk_{c.name.removeprefix(stem)}")
            if c.name.startswith(stem) and not (live and live.dialect.is_mariadb)
            else c
            for c in schema.checks
        ]
        return replace(schema, checks=tuple(checks))
    columns = []
    for column in schema.columns:
        column = replace(loose(column), default=None, nullable=column.name not in schema.key)
        if match := live.matches.get(column.name):
            nullable = column.nullable and match.target.nullable
            column = replace(column, declared=match.target.type, collation="", nullable=nullable)
        columns.append(column)
    return replace(schema, columns=tuple(columns), checks=(), partitioning=None)


def _mark() -> str:
    return f"COMMENT = 'tailrace {secrets.token_hex(8)}'"


def _renaming(moves: Sequence[tuple[Place, Place]]) -> str:
    return "RENAME TABLE " + ", ".join(f"{quote(*old)} TO {quote(*new)}" for old, new in moves)
