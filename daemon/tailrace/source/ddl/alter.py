"""Applies ALTER TABLE's clauses to a table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tailrace.model.alteration import Alteration, Origin
from tailrace.model.schema import Column, Default, Index, IndexKind, Kind, TableSchema
from tailrace.source.ddl.assembly import assemble, with_timestamp_magic
from tailrace.source.ddl.clauses import Clauses, Placed
from tailrace.source.ddl.columns import default_of
from tailrace.source.ddl.constants import Literal
from tailrace.source.ddl.constraints import HASHED, HIDDEN
from tailrace.source.ddl.context import Mode, Server, Session, Unclear
from tailrace.source.ddl.expressions import mentioned, with_names
from tailrace.source.ddl.renaming import renamed, with_parent_columns
from tailrace.source.ddl.retyping import check_rows_kept, new_value
from tailrace.source.ddl.types import LOB_BYTES, PRINTED_LENGTHS, character_width, string_column

_UNLIKE_ASCII = ("ucs2", "utf16", "utf16le", "utf32", "swe7")


@dataclass
class _Slot:
    column: Column
    old_name: str = ""
    placed: Placed | None = None  # If the statement defines it.


def alter(clauses: Clauses, session: Session, database_collation: str) -> Alteration:
    before, server = clauses.table, session.server
    table, conversion = before, None
    if clauses.conversion:
        table = clauses.conversion.apply(table, server, database_collation)
        conversion = table.charset, table.collation
    table = clauses.options.apply(table, server, database_collation)
    slots = _arrange(clauses, session, table.collation, conversion)
    names = {slot.old_name.lower(): slot.column.name for slot in slots if slot.old_name}
    changed_names = {
        slot.old_name.lower(): slot.column.name
        for slot in slots
        if slot.old_name not in ("", slot.column.name)
    }
    columns = with_timestamp_magic(
        (slot.column if slot.placed else _following(slot.column, changed_names) for slot in slots),
        (slot.column.name for slot in slots if slot.placed),
        session,
    )
    table = _kept_structure(replace(table, columns=columns), clauses, names, changed_names, server)
    after = assemble(table, clauses.added, session)
    if clauses.new_name:
        after = renamed(after, clauses.new_name, server)

    origins = [Origin(slot.old_name) for slot in slots]
    unclear = ""
    try:
        for place, (slot, column) in enumerate(zip(slots, after.columns, strict=True)):
            if slot.placed and not slot.old_name:
                default = slot.placed.definition.default
                given = default if isinstance(default, Literal) else None
                origins[place] = Origin(value=new_value(column, given, session))
        strict = session.has(Mode.STRICT_ALL_TABLES) or (
            session.has(Mode.STRICT_TRANS_TABLES) and after.transactional
        )
        check_rows_kept(before, after, origins, session, strict=strict)
    except Unclear as error:
        unclear = str(error)
    alteration = Alteration.keeping_rows(before, after)
    return replace(alteration, origins=tuple(origins), unclear=unclear)


def _arrange(
    clauses: Clauses, session: Session, collation: str, conversion: tuple[str, str] | None
) -> list[_Slot]:
    """Old columns keep their places. Then each definition takes the place that it asks for."""

    def define(placed: Placed, old_name: str) -> _Slot:
        definition = placed.definition
        column = definition.column(session, collation)
        if conversion and _is_convertible(column):
            type = replace(definition.type, charset="", collation=conversion[1], binary=False)
            if type.name != "json":
                column = replace(definition, type=type).column(session, collation)
        return _Slot(column, old_name, placed)

    changed = {placed.old_name: placed for placed in clauses.defined if placed.old_name}
    adjusted = {*clauses.defaults, *clauses.invisible, *clauses.column_names}
    is_repeated = len(changed) < sum(bool(placed.old_name) for placed in clauses.defined)
    if is_repeated or not changed.keys().isdisjoint(adjusted | clauses.dropped_columns):
        raise Unclear("it changes a column twice")
    if not clauses.dropped_columns.isdisjoint(adjusted - {""}):
        raise Unclear("it changes a column that it also drops")
    slots = []
    for column in clauses.table.columns:
        name, old_name = column.name.lower(), column.name
        if name in changed:
            slots.append(define(changed[name], old_name))
        elif name not in clauses.dropped_columns:
            if conversion and _is_convertible(column):
                column = _converted(column, *conversion, session.server)
            if name in clauses.defaults:
                column = _with_default(column, clauses.defaults[name], session)
            invisible = clauses.invisible.get(name, column.invisible)
            new_name = clauses.column_names.get(name, old_name)
            slots.append(_Slot(replace(column, name=new_name, invisible=invisible), old_name))
    for placed in clauses.defined:
        if not placed.old_name:
            slots.append(define(placed, ""))
        if placed.after is not None:
            slot = slots.pop(next(i for i, other in enumerate(slots) if other.placed is placed))
            names = ["", *(other.column.name.lower() for other in slots)]
            if placed.after.lower() not in names:
                raise Unclear(f"it names the column {placed.after}, which was not known")
            slots.insert(names.index(placed.after.lower()), slot)
    return slots


def _with_default(column: Column, given: Literal | Default | None, session: Session) -> Column:
    was_now = column.on_update and column.default == Default(expression=column.on_update)
    # MariaDB keeps DEFAULT and ON UPDATE CURRENT_TIMESTAMP as one.
    if session.server.mariadb and was_now and given is None:
        column = replace(column, on_update="")
    return replace(column, default=default_of(given, column, session))


def _is_convertible(column: Column) -> bool:
    return column.charset not in ("", "binary") and column.data_type not in PRINTED_LENGTHS


def _converted(column: Column, charset: str, collation: str, server: Server) -> Column:
    """A TEXT type grows, if it must, to hold as many characters as before."""
    new = replace(column, charset=charset, collation=collation)
    if column.kind is not Kind.TEXT:
        # The server keeps the bytes of the labels, and reads them in the new character set.
        charsets = {column.charset, charset}
        is_ascii = "".join(column.labels).isascii() and charsets.isdisjoint(_UNLIKE_ASCII)
        if not (is_ascii or len(charsets) == 1 or charsets <= {"utf8", "utf8mb3", "utf8mb4"}):
            raise Unclear(f"converting column {column.name} may garble its labels")
        return new
    if column.data_type not in LOB_BYTES:
        return string_column(new, column.length, server)
    characters = LOB_BYTES[column.data_type] // character_width(column, server)
    return string_column(new, characters, server)


def _following(column: Column, names: Mapping[str, str]) -> Column:
    """Its expressions follow the columns that are renamed."""
    default = column.default
    if default and default.expression.startswith("("):
        default = Default(expression=with_names(default.expression, names))
    return replace(column, expression=with_names(column.expression, names), default=default)


def _kept_structure(
    table: TableSchema,
    clauses: Clauses,
    names: Mapping[str, str],
    changed_names: Mapping[str, str],
    server: Server,
) -> TableSchema:
    """`names` leads from each old column that stays to its new name."""
    gone = {name.lower() for name in clauses.table.column_names} - names.keys()
    redefined = {placed.old_name for placed in clauses.defined}
    indexes = [
        _kept_index(index, clauses, names, server)
        for index in table.indexes
        if index not in clauses.dropped
    ]
    keys = [
        replace(key, columns=tuple(names.get(name.lower(), name) for name in key.columns))
        for key in table.foreign_keys
        if key not in clauses.dropped and table.engine == clauses.table.engine
    ]
    checks = [
        replace(
            check,
            name=names.get(check.name.lower(), check.name) if check.of_column else check.name,
            expression=with_names(check.expression, changed_names),
            enforced=clauses.enforced.get(check.name.lower(), check.enforced),
        )
        for check in table.checks
        if check not in clauses.dropped
        and gone.isdisjoint(mentioned(check.expression))
        and not (check.of_column and check.name.lower() in redefined | gone)
    ]
    partitioning = None if clauses.unpartitioned else table.partitioning
    if partitioning:
        partitioning = replace(
            partitioning,
            expression=with_names(partitioning.expression, changed_names),
            subexpression=with_names(partitioning.subexpression, changed_names),
        )
    table = replace(
        table,
        indexes=tuple(index for index in indexes if index.parts),
        foreign_keys=tuple(keys),
        checks=tuple(checks),
        partitioning=clauses.partitioning or partitioning,
    )
    return with_parent_columns(table, table.name, changed_names)


def _kept_index(index: Index, clauses: Clauses, names: Mapping[str, str], server: Server) -> Index:
    name, options = index.name.lower(), index.options
    parts = tuple(
        replace(part, column=names.get(part.column.lower(), ""))
        for part in index.parts
        if not part.column or part.column.lower() in names
    )
    if name in clauses.index_visibility:
        options = re.sub(f" ?({'|'.join(HIDDEN)})$", "", options)
        options = f"{options} {clauses.index_visibility[name]}".strip()
    if server.mariadb and clauses.table.hidden_columns and index.kind is IndexKind.UNIQUE:
        options = options.removeprefix(HASHED).lstrip()  # It decides again whether to hash.
    new_name = clauses.index_names.get(name, index.name)
    implicit = index.implicit and new_name == index.name
    return Index(new_name, index.kind, parts, options, implicit)
