"""A target table as the server has it, matched by name with the source's columns."""

from dataclasses import dataclass
from functools import cached_property

from tailrace.config.endpoints import MySqlEndpoint, TargetDbType
from tailrace.config.task import Task
from tailrace.connect.mysql import quote
from tailrace.model.rejection import is_control_table
from tailrace.model.schema import EXACT_COLLATIONS, Column, Kind, TableName, TableSchema
from tailrace.model.status import Finding
from tailrace.targets.database import Place, control_schema
from tailrace.targets.mysql.ddl import Dialect, modern
from tailrace.targets.mysql.session import Session, literal

_INTEGERS = ("tinyint", "smallint", "mediumint", "int", "bigint")
_EXACT_COLLATIONS = (*EXACT_COLLATIONS, "binary")
_COLUMNS = """
    SELECT column_name, data_type, column_type, collation_name, is_nullable, extra,
        column_default IS NULL, character_maximum_length
    FROM information_schema.columns WHERE {} ORDER BY ordinal_position"""
_INDEXES = """
    SELECT index_name, non_unique, column_name, sub_part FROM information_schema.statistics
    WHERE {} ORDER BY seq_in_index"""
_ENGINE = """
    SELECT coalesce(engine, 'a view'), (
        SELECT transactions FROM information_schema.engines e WHERE e.engine = t.engine)
    FROM information_schema.tables t WHERE {}"""
_TRIGGERS = """
    SELECT trigger_name FROM information_schema.triggers
    WHERE event_object_schema = {} AND event_object_table = {}
    AND coalesce(lower(action_statement), '') NOT LIKE '%@tailrace%'"""


@dataclass(frozen=True)
class Field:
    """A column of the target."""

    name: str
    data_type: str
    declared: str
    collation: str = ""
    nullable: bool = True
    computed: bool = False
    stamps_updates: bool = False
    length: int = 0

    @cached_property
    def sql(self) -> str:
        return quote(self.name)

    @property
    def type(self) -> str:
        """For a stage. Labels with a ? may not be the true ones, so those are held as text."""
        declared = f"varchar({self.length})" if "?" in self.declared else self.declared
        return declared + (f" COLLATE {quote(self.collation)}" if self.collation else "")

    @property
    def is_integer(self) -> bool:
        return self.data_type in _INTEGERS


@dataclass(frozen=True)
class Match:
    source: Column
    target: Field

    @cached_property
    def converts(self) -> bool:
        """Whether the server could change a value without a warning."""
        source, target = self.source, self.target
        if source.kind is Kind.INTEGER:
            return not target.is_integer
        if source.kind is Kind.JSON or target.data_type == "json":
            texts = source.kind in (Kind.JSON, Kind.TEXT)
            return not (texts and target.data_type in ("json", "longtext"))
        if source.kind is Kind.YEAR:
            return target.data_type != "year"
        if source.kind is Kind.GEOMETRY and target.data_type.startswith("geom"):
            return False
        # Labels are looked up by collation.
        return source.declared != target.declared or (bool(source.labels) and self.may_merge)

    @property
    def may_merge(self) -> bool:
        """Whether texts that differ on the source could be equal on the target."""
        collation = self.target.collation or "binary"
        same = collation == modern(self.source.collation)
        return not (same or collation.endswith(_EXACT_COLLATIONS))


@dataclass(frozen=True)
class Layout:
    sql_name: str
    dialect: Dialect
    matches: dict[str, Match]  # By source name.
    own: list[Field]  # Columns that can be written, and that the source doesn't have.
    indexes: dict[str, list[str]]  # The columns of each, by its name in lower case.
    has_key_index: bool
    # Whether rows with different keys on the source could collide here.
    has_unique_indexes: bool
    findings: list[Finding]

    @cached_property
    def written(self) -> list[Match]:
        return [match for match in self.matches.values() if not match.target.computed]

    def can_seek(self, matches: list[Match]) -> bool:
        names = {match.target.name for match in matches}
        return any(columns[0] in names for columns in self.indexes.values())


def place_of(task: Task, table: TableName) -> Place:
    """Before any folding of case by the server."""
    assert isinstance(task.target, MySqlEndpoint)
    if is_control_table(table):
        return control_schema(task), table.table
    schema = task.settings.target_metadata.target_schema or table.schema
    if task.target.target_db_type is TargetDbType.SPECIFIC_DATABASE:
        schema = task.target.database or schema
    return schema, table.table


def table_condition(schema: str, table: str) -> str:
    return f"table_schema = {literal(schema)} AND table_name = {literal(table)}"


async def read_layout(
    session: Session, dialect: Dialect, source: TableSchema, schema: str, table: str
) -> Layout | None:
    where = f"{schema}.{table}"
    which = table_condition(schema, table)
    fields, required = {}, []
    for row in await session.rows(_COLUMNS.format(which)):
        name, data_type, declared, collation, nullable, extra, no_default, length = row
        computed = "VIRTUAL GENERATED" in extra or "STORED GENERATED" in extra
        fields[name.lower()] = Field(
            name,
            data_type,
            declared,
            modern(collation),
            nullable=nullable == "YES",
            computed=computed,
            stamps_updates="on update" in extra.lower(),
            length=int(length or 0),
        )
        if (nullable, no_default) == ("NO", "1") and not computed and "auto_inc" not in extra:
            required.append(name)
    if not fields:
        return None
    matches, findings = {}, await _check_safety(session, schema, table, which)
    for column in source.columns:
        if field := fields.pop(column.name.lower(), None):
            matches[column.name] = Match(column, field)
        else:
            hint = "add it there, or drop the table and let the task create it"
            findings.append(Finding(f"{where} has no column {column.name} on the target", hint))
    findings += [
        Finding(
            f"{where} requires the column {name}, which the source doesn't have",
            "give it a default on the target, or allow NULL",
        )
        for name in required
        if name.lower() in fields
    ]
    indexes: dict[str, list[str]] = {}
    unique, partial = set(), set()
    for index, non_unique, name, prefix in await session.rows(_INDEXES.format(which)):
        indexes.setdefault(index.lower(), []).append(name)
        unique |= {index.lower()} if non_unique == "0" else set()
        partial |= {index.lower()} if prefix else set()
    key = [matches[name] for name in source.key if name in matches]
    on_key = {index for index in unique if set(indexes[index]) == {m.target.name for m in key}}
    collides = bool(unique - on_key or on_key & partial) or any(m.may_merge for m in key)
    own = [field for field in fields.values() if not field.computed]
    name = quote(schema, table)
    return Layout(name, dialect, matches, own, indexes, bool(on_key), collides, findings)


async def _check_safety(session: Session, schema: str, table: str, which: str) -> list[Finding]:
    findings = [
        Finding(
            f"{schema}.{table} is {engine} on the target, which can't commit rows together with"
            " the task's position",
            "make it an InnoDB table",
        )
        for engine, transactions in await session.rows(_ENGINE.format(which))
        if transactions != "YES"
    ]
    return findings + [
        Finding(
            f"{schema}.{table} has the trigger {trigger} on the target, which would repeat what"
            " the source already did",
            "drop it until cutover, or put its body within IF @tailrace IS NULL THEN ... END IF",
        )
        for (trigger,) in await session.rows(_TRIGGERS.format(literal(schema), literal(table)))
    ]
