"""The clauses of ALTER TABLE that take a table from one definition to the next."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from tailrace.connect.mysql import quote
from tailrace.model.alteration import Comparison, Operator, Removal
from tailrace.model.schema import (
    DATE_KINDS,
    Column,
    Default,
    Index,
    IndexKind,
    Partitioning,
    TableSchema,
)
from tailrace.targets.alterations import Change, removal_sql
from tailrace.targets.mysql import ddl
from tailrace.targets.mysql.keyless import row_index
from tailrace.targets.mysql.layout import Layout
from tailrace.targets.mysql.session import literal

_ENCODING = re.compile(r"^( CHARACTER SET \w+)?( COLLATE \w+)?")


def removed_rows(table: TableSchema, removal: Removal) -> str:
    def compare(comparison: Comparison) -> str:
        name, operator = quote(comparison.column), comparison.operator
        if operator is Operator.IS_NULL:
            # The function chose the partition, and it may be NULL for a date such as 2024-00-10.
            return f"{removal.function}({name}) IS NULL"
        is_zero = f"CAST({name} AS CHAR) LIKE '0000-00-00%'"
        if operator is Operator.IS_ZERO_DATE:
            return is_zero
        column = table.column(comparison.column)
        is_whole = column.data_type.endswith(("int", "year"))
        value = str(int(comparison.value)) if is_whole else literal(comparison.value)
        plain = f"{removal.function}({name}) {operator} {removal.function}({value})"
        return f"{plain} AND NOT {is_zero}" if column.kind in DATE_KINDS else plain

    return removal_sql(removal, compare)


def filled(column: Column, value: str | None) -> Column:
    """A definition under which a new column gives existing rows that value."""
    default = None if value is None else Default(value)
    if column.default == default and (default or column.nullable):
        return column
    return replace(column, default=default, nullable=column.nullable or not default, on_update="")


class OwnTable:
    """A table that the task made follows the source in everything."""

    def __init__(
        self, change: Change, layout: Layout, checks: Collection[str], streams: bool
    ) -> None:
        self._change, self._layout, self._dialect = change, layout, layout.dialect
        self._before, self._after = change.before, change.after
        self._checks = checks
        self._streams = streams

    def _define(self, column: Column) -> str:
        return ddl.column_definition(self._dialect, self._after, column)

    def clauses(self) -> list[str]:
        before, after = self._before, self._after
        clauses = [*self._columns(), *self._indexes(), *self._constraints()]
        if after.collation != before.collation:
            clauses.append(f"COLLATE = {quote(self._dialect.collation(after.collation))}")
        if after.comment != before.comment:
            clauses.append(f"COMMENT = {literal(after.comment)}")
        return clauses

    def afterwards(self) -> list[str]:
        """Gives new columns their true defaults."""
        added = self._change.added
        return [f"MODIFY {self._define(c)}" for c, value in added if filled(c, value) != c]

    def _columns(self) -> Iterator[str]:
        change = self._change
        yield from (f"DROP {quote(column.name)}" for column in change.dropped)
        olds = {new.name: old for old, new in change.kept}
        values = {column.name: value for column, value in change.added}
        order = [self._before.columns.index(old) for old in olds.values()]
        is_reordered, place = order != sorted(order), "FIRST"
        for column in self._after.columns:
            if (old := olds.get(column.name)) is None:
                yield f"ADD {self._define(filled(column, values[column.name]))} {place}"
            elif is_reordered:
                yield f"CHANGE {quote(old.name)} {self._define(column)} {place}"
            elif ddl.column_definition(self._dialect, self._before, old) != self._define(column):
                yield f"CHANGE {quote(old.name)} {self._define(column)}"
            place = f"AFTER {quote(column.name)}"

    def _indexes(self) -> Iterator[str]:
        """Only what changes need is added here, since the stream waits."""
        names = {old.name: new.name for old, new in self._change.kept}
        needed = ddl.load_indexes(self._after, self._streams)
        missing = every_index(self._after, self._streams)
        kept = []
        for old in every_index(self._before, self._streams):
            if old.name.lower() not in self._layout.indexes:
                continue
            parts = tuple(replace(part, column=names.get(part.column, "")) for part in old.parts)
            twins = [new for new in missing if new == replace(old, name=new.name, parts=parts)]
            if not twins:
                is_primary = old.kind is IndexKind.PRIMARY
                yield "DROP PRIMARY KEY" if is_primary else f"DROP KEY {quote(old.name)}"
                continue
            new = min(twins, key=lambda twin: twin.name != old.name)
            missing.remove(new)
            kept.append(new)
            if new.name != old.name:
                yield f"RENAME KEY {quote(old.name)} TO {quote(new.name)}"
        for index in needed:
            is_served = any(ddl.begins_with(other, index.columns) for other in kept)
            if index in missing and not (index.name.startswith(ddl.STAND_IN) and is_served):
                yield f"ADD {ddl.index_definition(self._dialect, index)}"

    def _constraints(self) -> Iterator[str]:
        """Checks are known by what they say, since a server renames them with their table."""
        olds, news = (
            {(check.expression, check.enforced): check for check in table.checks}
            for table in (self._before, self._after)
        )
        gone = [check.name for rule, check in olds.items() if rule not in news]
        added = [check for rule, check in news.items() if rule not in olds]
        if not set(gone) <= set(self._checks):  # This server has made up names of its own.
            gone, added = list(self._checks), list(self._after.checks)
        yield from (ddl.drop_check(self._dialect, name) for name in gone)
        definitions = (ddl.check_definition(self._dialect, self._after, c) for c in added)
        yield from (f"ADD {definition}" for definition in definitions if definition)


def row_indexes(table: TableSchema, streams: bool) -> list[Index]:
    return [index] if streams and not table.key and (index := row_index(table)) else []


def every_index(table: TableSchema, streams: bool) -> list[Index]:
    indexes = [*table.indexes, *ddl.load_indexes(table, streams), *row_indexes(table, streams)]
    return list(dict.fromkeys(indexes))


def partition_change(old: Partitioning, new: Partitioning, removed: Collection[str]) -> str | None:
    """A clause that spares the other partitions, if there is one. It takes its own statement."""
    if replace(old, partitions=()) != replace(new, partitions=()):
        return None
    if not old.method.startswith(("RANGE", "LIST")):
        return None
    gone = [partition for partition in old.partitions if partition not in new.partitions]
    added = [partition for partition in new.partitions if partition not in old.partitions]
    names = ", ".join(quote(partition.name) for partition in gone)
    definitions = ", ".join(ddl.partition_definition(new, partition) for partition in added)
    if not gone:
        return (
            f"ADD PARTITION ({definitions})"
            if new.partitions[-len(added) :] == tuple(added)
            else None
        )
    if not added:
        return f"DROP PARTITION {names}" if {p.name for p in gone} <= set(removed) else None
    first = old.partitions.index(gone[0])
    is_span = (
        old.partitions[:first] + tuple(added) + old.partitions[first + len(gone) :]
        == new.partitions
    )
    return f"REORGANIZE PARTITION {names} INTO ({definitions})" if is_span else None


class UsersTable:
    """The user's table loses no column, and gains no constraint.

    `layout` matches the columns as they were, and `printed` is from SHOW CREATE TABLE.
    """

    def __init__(self, change: Change, layout: Layout, printed: str) -> None:
        self._change, self._layout, self._printed = change, layout, printed
        self._fields = {f.name.lower(): f for f in layout.own}
        self._fields |= {m.target.name.lower(): m.target for m in layout.matches.values()}
        self._names = {name: name for name in self._fields}  # As they become, in lower case.
        for old, new in change.kept:
            if old.name in layout.matches:
                self._names[old.name.lower()] = new.name.lower()

    def clauses(self) -> list[str]:
        change, dialect = self._change, self._layout.dialect
        for name, count in Counter(self._names.values()).items():
            if count > 1:
                raise change.taken(f"a column {name}")
        clauses = [self._column(old, None) for old in change.dropped]
        clauses += [self._column(old, new) for old, new in change.kept]
        clauses += [
            f"ADD {ddl.column_definition(dialect, change.after, loose(filled(column, value)))}"
            for column, value in change.added
            if column.name.lower() not in self._names.values()
        ]
        return list(filter(None, clauses))

    def fillings(self) -> list[str]:
        """What to SET in new columns that the user had added already."""
        change = self._change
        values = [
            f"{quote(column.name)} = {ddl.default_sql(filled(column, value)) or 'NULL'}"
            for column, value in change.added
            if column.name.lower() in self._names.values() and change.owns_rows
        ]
        stamps = [quote(self._names[name]) for name, f in self._fields.items() if f.stamps_updates]
        added = {quote(column.name.lower()) for column, _ in change.added}
        return values and values + [f"{name} = {name}" for name in stamps if name not in added]

    def _column(self, old: Column, new: Column | None) -> str:
        if not (match := self._layout.matches.get(old.name)):
            return ""  # The user has renamed or dropped it already.
        field, dialect = match.target, self._layout.dialect
        name = quote(new.name) if new and new.name != old.name else field.sql
        line = re.search(
            rf"(?m)^  {re.escape(f'{field.sql} {field.declared}')}(.*?),?$", self._printed
        )
        was = declared = field.declared
        had = rest = line[1] if line else ""
        if line and not field.computed:
            is_required = " DEFAULT " not in rest and " AUTO_INCREMENT" not in rest
            must_take_null = (new.nullable and not old.nullable) if new else is_required
            if must_take_null and not field.nullable:
                rest = rest.replace(" NOT NULL", " NULL", 1)
            is_natural = plain_type(field.declared) == plain_type(old.declared)
            if (
                new
                and is_natural
                and (old.declared, old.collation) != (new.declared, new.collation)
            ):
                # A collation that the user chose stays, if the column is still text.
                if field.collation == ddl.modern(old.collation) or not new.collation:
                    declared, rest = ddl.column_type(dialect, new), _ENCODING.sub("", rest)
                else:
                    declared = new.declared
        if name != field.sql or declared != was:
            self._change.refuse_among_others(f"changed the column {old.name}")
        if (declared, rest) != (was, had):
            if "\ufffd" in rest:  # MariaDB prints a binary default as it is.
                raise self._change.refusal(f"the default of {field.name} can't be read back")
            return f"CHANGE {field.sql} {name} {declared}{rest}"
        return f"RENAME COLUMN {field.sql} TO {name}" if name != field.sql else ""


def plain_type(declared: str) -> str:
    """Without the display width, which only some servers print."""
    return re.sub(r"^(\w*int|year)\(\d+\)", r"\1", declared)


def loose(column: Column) -> Column:
    """As a column for the user's table: plain values, of which none is required."""
    return replace(
        column, nullable=True, expression="", auto_increment=False, on_update="", invisible=False
    )
