"""gh-ost and pt-online-schema-change, which fill an altered copy of a table and swap it in."""

import re
from collections.abc import Container
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from tailrace.model.alteration import Alteration, Origin
from tailrace.model.schema import Column, Index, Kind, TableName, TableSchema
from tailrace.source.ddl.constants import as_printed
from tailrace.source.ddl.context import Server, Session, Unclear
from tailrace.source.ddl.expressions import mentioned, outline
from tailrace.source.ddl.renaming import renamed
from tailrace.source.ddl.retyping import check_rows_kept, new_value


class Role(StrEnum):
    SHADOW = "shadow"  # The altered copy.
    RETIRED = "retired"  # The original, after the swap.
    LOG = "log"  # The tool's own notes.


class Helper(NamedTuple):
    table: TableName
    role: Role


_ROLES = {"gho": Role.SHADOW, "new": Role.SHADOW, "del": Role.RETIRED, "old": Role.RETIRED}
_HELPER = re.compile(r"(?s)_(.+)_(gho|ghc|ghk|del|new|old)")


def helper_of(name: TableName, known: Container[TableName]) -> Helper | None:
    """The known table that a table of this name helps to alter."""
    if not (match := _HELPER.fullmatch(name.table)):
        return None
    stem, suffix = match.groups()
    stems = [stem]
    if suffix == "del":  # gh-ost can add the time.
        stems.append(re.sub(r"_\d{14}$", "", stem))
    while suffix in ("new", "old") and stems[-1].startswith("_"):  # Added until the name is free.
        stems.append(stems[-1][1:])
    tables = (TableName(name.schema, stem) for stem in stems)
    return next((Helper(t, _ROLES.get(suffix, Role.LOG)) for t in tables if t in known), None)


def swapped(real: TableSchema, history: Alteration, server: Server) -> Alteration:
    """The swap as an alteration of the real table.

    `history` is the shadow's creation, joined by `then` to all that followed, up to and with the
    rename that puts it in place. The tools copy by column name, with INSERT IGNORE.
    """
    if history.after is None:
        return Alteration(real.name, real, None, unclear=history.unclear or "its copy was dropped")
    after = renamed(history.after, real.name, server)
    session = Session(server, time_zone="UTC")
    try:
        if history.unclear:
            raise Unclear(history.unclear)
        if history.before or history.truncated or history.removed:
            raise Unclear("the copy that replaces it may not hold the same rows")
        pairs = zip(after.columns, history.origins, strict=True)
        origins = tuple(_origin(real, column, origin, session) for column, origin in pairs)
        check_rows_kept(real, after, origins, session, strict=False)
        _check_rows_admitted(real, after)
    except Unclear as unclear:
        return Alteration(real.name, real, after, unclear=str(unclear))
    return Alteration(real.name, real, after, origins)


def _origin(real: TableSchema, column: Column, origin: Origin, session: Session) -> Origin:
    name = column.name.lower()
    old = next((old for old in real.columns if old.name.lower() == name), None)
    # Whether a renamed column is copied, or one dropped and added, depends on the tool's options.
    if origin.column.lower() != (name if old else ""):
        raise Unclear(f"the copy's column {column.name} may or may not have been filled")
    if old:
        if old.kind is column.kind and column.labels[: len(old.labels)] != old.labels:
            raise Unclear(f"the labels of column {column.name} may have been copied by number")
        return Origin(old.name)
    values = [origin.value, new_value(column, None, session)]
    first, last = (value and as_printed(value, column) for value in values)
    if first != last:
        raise Unclear(f"the default of the new column {column.name} changed during the copy")
    return origin


def _check_rows_admitted(real: TableSchema, copy: TableSchema) -> None:
    """INSERT IGNORE drops any row that the copy's constraints reject."""
    olds = {column.name.lower(): column for column in real.columns}
    alike, same = set(), set()
    for new in copy.columns:
        old = olds.get(new.name.lower())
        if old and old.collation == new.collation:
            alike.add(new.name.lower())
            if old.declared == new.declared or old.kind is new.kind is Kind.INTEGER:
                same.add(new.name.lower())
    retyped = olds.keys() - same
    for index in copy.indexes:
        if index.is_unique and not any(
            _implies(old, index, alike, retyped) for old in real.indexes
        ):
            raise Unclear(f"the copy's unique key {index.name} may have dropped rows")
    checks = [outline(check.expression) for check in real.checks if check.enforced]
    for check in copy.checks:
        is_old = outline(check.expression) in checks
        if check.enforced and not (is_old and retyped.isdisjoint(mentioned(check.expression))):
            raise Unclear(f"the copy's check {check.name} may have dropped rows")
    links = {(key.columns, key.parent_columns, *key.parent) for key in real.foreign_keys}
    for key in copy.foreign_keys:
        if (key.columns, key.parent_columns, *key.parent) not in links:
            raise Unclear(f"the copy's foreign key {key.name} may have dropped rows")
    parts = copy.partitioning
    if parts and parts != real.partitioning and parts.method.startswith(("RANGE", "LIST")):
        bounds = (bound for partition in parts.partitions for bound in partition.values)
        if not any(bound[0] in ("MAXVALUE", "DEFAULT") for bound in bounds):
            raise Unclear("the copy may have had no partition for some rows")


def _implies(old: Index, new: Index, alike: set[str], retyped: set[str]) -> bool:
    """Whether rows that differ by the old index differ by the new one."""

    def parts(index: Index) -> set[tuple[str, int, str]]:
        plain = (replace(part, column=part.column.lower()) for part in index.parts)
        return {(part.column, part.prefix, " ".join(outline(part.expression))) for part in plain}

    is_steady = all(
        part.column.lower() in alike if part.column else not retyped & mentioned(part.expression)
        for part in old.parts
    )
    return old.is_unique and is_steady and parts(old) <= parts(new)
