"""The statements that put a staged table's rows in the live one's place."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tailrace.connect.mysql import quote
from tailrace.model.errors import TableError
from tailrace.model.progress import Claim, TableState
from tailrace.model.schema import TableSchema
from tailrace.targets import refill
from tailrace.targets.database import Place
from tailrace.targets.mysql import ddl
from tailrace.targets.mysql.control import create_schema, has_table
from tailrace.targets.mysql.journal import definition
from tailrace.targets.mysql.layout import Layout
from tailrace.targets.mysql.reshaping import every_index, loose, plain_type
from tailrace.targets.mysql.scripts import CHECKS, Script, renaming
from tailrace.targets.mysql.session import blaming, literal
from tailrace.targets.refill import KEPT, Made, made_name

# These would follow a table to a new name.
_ATTACHMENTS = """
    SELECT 1 FROM information_schema.triggers
    WHERE event_object_schema = {0} AND event_object_table = {1}
    UNION SELECT 1 FROM information_schema.referential_constraints
    WHERE (constraint_schema = {0} AND table_name = {1})
    OR (unique_constraint_schema = {0} AND referenced_table_name = {1})"""
_INDEX = re.compile(r"(?m)^  ((?:\w+ )?KEY `((?:[^`]|``)+)` .*?),?$")
_CHECK = re.compile(r"(?m)^  CONSTRAINT `(?:[^`]|``)+` CHECK ")
_COLUMN = re.compile(r"(?m)^  `((?:[^`]|``)+)` ")


class Promotion(Script):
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
                record = await self._control.read_common(self._session, made_name(quote(*place)))
                made = Made.parse(record if table.claim is Claim.TABLE else "")
                if live is None:
                    await create_schema(self._session, place[0])
                    moves.append((staging, place))
                elif table.claim is Claim.TABLE and not await self._has_additions(
                    table, live, made
                ):
                    await self._hand_down(table, live, made, quote(*staging))
                    moves += [(place, old), (staging, place)]
                    leftovers.append(old)
                else:
                    copies += await self._copy(table, live, made, quote(*staging))
                    leftovers.append(staging)
        first = tables[0][0].name
        if copies:
            self._add(first, f"BEGIN; {'; '.join(copies)}; COMMIT")
        if moves:
            self._add(first, renaming(moves), quote(*moves[-1][0]))
        if leftovers:
            self._add(first, f"DROP TABLE IF EXISTS {', '.join(quote(*p) for p in leftovers)}")
        for table, _ in tables:
            if table.claim is Claim.TABLE:
                self._note_made(table.schema)

    async def _has_additions(self, table: TableState, live: Layout, made: Made) -> bool:
        """Whether the user has given the task's table more than indexes."""
        printed = await definition(self._session, live.sql_name)
        ours = {name.lower() for name in (*made.columns, *table.schema.column_names)}
        attachments = _ATTACHMENTS.format(*map(literal, self._place(table.name)))
        return (
            not ours.issuperset(map(_plain, _COLUMN.findall(printed)))
            or len(_CHECK.findall(printed)) > made.checks
            or bool(await self._session.value(attachments))
        )

    async def _hand_down(self, table: TableState, live: Layout, made: Made, staging: str) -> None:
        """The user's own indexes pass to the new table, and so do the checks' names."""
        known = {index.name.lower() for index in every_index(table.schema, self._streams)}
        known |= {name.lower() for name in made.indexes}
        known |= {_plain(n) for _, n in _INDEX.findall(await definition(self._session, staging))}
        gone = {field.name for field in live.own}
        for sql, quoted in _INDEX.findall(await definition(self._session, live.sql_name)):
            name = _plain(quoted)
            is_theirs = name not in known and not name.startswith("tailrace_")
            if is_theirs and gone.isdisjoint(live.indexes[name]):
                self._alter(table.name, staging, [f"ADD {sql}"])
        if not self._dialect.is_mariadb:
            checks = await self._ask(CHECKS, self._place(table.name))
            self._alter(
                table.name, live.sql_name, [ddl.drop_check(self._dialect, c) for c in checks]
            )

    async def _copy(self, table: TableState, live: Layout, made: Made, staging: str) -> list[str]:
        """The table keeps its definition, but for what the source has gained or lost."""
        schema, name = table.schema, live.sql_name
        for match in live.matches.values() if table.claim is Claim.TABLE else ():
            if plain_type(match.source.declared) != plain_type(match.target.declared):
                raise TableError(
                    table.name,
                    f"column {match.source.name} has a new type, and {name} can't be replaced,"
                    " since it has columns, checks, triggers or foreign keys of yours",
                    hint=f"change that column to {match.source.declared} there, and reload it",
                )
        former = {column.lower() for column in made.columns}
        stale = [field.sql for field in live.own if field.name.lower() in former]
        own = [field.sql for field in live.own if field.sql not in stale]
        missing = [column for column in schema.columns if column.name not in live.matches]
        key = [live.matches[c].target.sql for c in schema.key if c in live.matches]
        copied = {match.target.sql: quote(match.source.name) for match in live.written}
        copied |= {quote(column.name): quote(column.name) for column in missing}
        if own and not (
            live.has_key_index and len(key) == len(schema.key) and copied.keys() >= {*key}
        ):
            is_precious = not refill.may_discard(self._task)
            if is_precious and await self._session.value(refill.any_value(name, own)):
                raise refill.unmatched(table.name, own)
            own = []
        lost = {i.lower() for i in made.indexes} - {i.name.lower() for i in schema.indexes}
        clauses = [f"DROP KEY {quote(i)}" for i in sorted(lost & live.indexes.keys() - {"primary"})]
        clauses += [f"DROP {column}" for column in stale]
        clauses += [
            f"ADD {ddl.column_definition(self._dialect, schema, loose(c))}" for c in missing
        ]
        self._alter(table.name, name, clauses)
        saving = [
            f"DROP TEMPORARY TABLE IF EXISTS {KEPT}",
            f"CREATE TEMPORARY TABLE {KEPT} SELECT {', '.join(key + own)} FROM {name}"
            " LOCK IN SHARE MODE",
        ]
        refilling = [f"DELETE FROM {name}", *refill.insertions(name, staging, copied, key, own)]
        return [*saving, *refilling, saving[0]] if own else refilling


def _plain(quoted: str) -> str:
    return quoted.replace("``", "`").lower()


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
