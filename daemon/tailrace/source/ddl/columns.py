"""Reads a column's definition."""

from dataclasses import dataclass, field, replace
from typing import Any

from tailrace.model.schema import Check, Column, Default, Index, IndexKind, IndexPart, Kind
from tailrace.source.ddl.constants import Literal, as_printed, read_literal, stored
from tailrace.source.ddl.constraints import Constraint, read_check, read_reference
from tailrace.source.ddl.context import Session, Unclear
from tailrace.source.ddl.parser import Parser
from tailrace.source.ddl.types import Type, column_of, read_type, read_type_attribute
from tailrace.source.tokens import Token, spell

_NOW = ("CURRENT_TIMESTAMP", "NOW", "LOCALTIME", "LOCALTIMESTAMP")
_STORAGE_OPTIONS = (
    *("COLUMN_FORMAT", "STORAGE", "ENGINE_ATTRIBUTE", "SECONDARY_ENGINE_ATTRIBUTE"),
    "REF_SYSTEM_ID",
)
# What may follow a column in ALTER TABLE.
_FOLLOWERS = ("FIRST", "AFTER", "PARTITION", "REMOVE")


@dataclass
class ColumnDefinition:
    name: str
    type: Type
    nullable: bool | None = None
    default: Literal | Default | None = None
    attributes: dict[str, Any] = field(default_factory=dict)  # Fields of Column.
    constraints: list[Constraint] = field(default_factory=list)
    versioned: bool = False

    def column(self, session: Session, table_collation: str) -> Column:
        column = column_of(self.name, self.type, session.server, table_collation)
        column = replace(column, **self.attributes)
        nullable = self.nullable
        if nullable is None:
            magic = column.kind is Kind.TIMESTAMP and session.has_timestamp_magic
            nullable = column.generated or not magic
        default = default_of(self.default, column, session)
        return replace(column, nullable=nullable, default=default)

    def add_key(self, kind: IndexKind) -> None:
        name = "PRIMARY" if kind is IndexKind.PRIMARY else ""
        index = Index(name, kind, (IndexPart(self.name),))
        if index not in self.constraints:
            self.constraints.append(index)

    def make_serial(self) -> None:
        self.nullable, self.attributes["auto_increment"] = False, True
        self.add_key(IndexKind.UNIQUE)


def default_of(given: Literal | Default | None, column: Column, session: Session) -> Default | None:
    if isinstance(given, Default) and given.expression == _NOW[0] and column.scale:
        return Default(expression=f"{_NOW[0]}({column.scale})")
    if not isinstance(given, Literal):
        return given
    if given.kind == "null":
        return None
    try:
        return Default(as_printed(stored(given, column, session), column))
    except Unclear:
        if session.printed and given.kind != "bytes" and column.kind is not Kind.BINARY:
            return Default(given.text)
        return Default(expression=given.sql)


def read_column(parser: Parser, schema: str) -> ColumnDefinition:
    name = parser.name()
    is_serial = parser.at("SERIAL")
    definition = ColumnDefinition(name, read_type(parser))
    if is_serial:
        definition.make_serial()
    while not (parser.at_item_end or parser.at(*_FOLLOWERS)):
        if not (
            _read_attribute(parser, definition)
            or read_type_attribute(parser, definition.type)
            or _read_constraint(parser, definition, schema)
        ):
            parser.pass_unknown()
    if definition.attributes.get("on_update") == _NOW[0] and any(definition.type.sizes):
        definition.attributes["on_update"] += f"({definition.type.sizes[0]})"
    has_check = any(isinstance(item, Check) for item in definition.constraints)
    if definition.type.name == "json" and parser.server.mariadb and not has_check:
        valid = f"json_valid({Token('quoted', name).sql})"
        definition.constraints.append(Check(name, valid, of_column=True))
    return definition


def _read_attribute(parser: Parser, definition: ColumnDefinition) -> bool:
    attributes = definition.attributes
    if word := parser.take("NOT NULL", "NULL"):
        definition.nullable = word == "NULL"
    elif parser.take("DEFAULT"):
        definition.default = read_default(parser)
    elif parser.take("ON UPDATE"):
        attributes["on_update"] = _read_now(parser)
    elif parser.take("AUTO_INCREMENT"):
        definition.nullable, attributes["auto_increment"] = False, True
    elif parser.take("SERIAL DEFAULT VALUE"):
        definition.make_serial()
    elif parser.take("COMMENT"):
        attributes["comment"] = parser.string()
    elif parser.take("GENERATED ALWAYS AS", "AS"):
        period = parser.take("ROW START", "ROW END")
        expression = period or spell(parser.group())
        virtual = parser.take("VIRTUAL", "STORED", "PERSISTENT") in ("VIRTUAL", "") and not period
        attributes.update(generated=True, expression=expression, virtual=virtual)
        definition.nullable = False if period else definition.nullable
    elif word := parser.take("VISIBLE", "INVISIBLE"):
        attributes["invisible"] = word == "INVISIBLE"
    elif parser.take("SRID"):
        attributes["srid"] = parser.integer()
    elif parser.take("COMPRESSED"):
        attributes["compressed"] = True
        if parser.at("="):
            parser.setting()
    elif word := parser.take("WITH SYSTEM VERSIONING", "WITHOUT SYSTEM VERSIONING"):
        definition.versioned = word.startswith("WITH ")
    elif parser.take(*_STORAGE_OPTIONS):
        parser.setting()
    else:
        return bool(parser.take("NOT SECONDARY"))
    return True


def _read_constraint(parser: Parser, definition: ColumnDefinition, schema: str) -> bool:
    server, name = parser.server, ""
    if parser.take("CONSTRAINT") and not parser.at("CHECK", "REFERENCES"):
        name = parser.name()
    if parser.take("PRIMARY KEY", "KEY"):
        definition.add_key(IndexKind.PRIMARY)
    elif parser.take("UNIQUE KEY", "UNIQUE"):
        definition.add_key(IndexKind.UNIQUE)
    elif parser.at("CHECK"):
        check = read_check(parser, definition.name if server.mariadb else name)
        definition.constraints.append(replace(check, of_column=server.mariadb))
    elif parser.at("REFERENCES"):
        reference = read_reference(parser, schema, name, name, (definition.name,))
        if server.version >= (100500 if server.mariadb else 90000):  # Older ones ignore it.
            definition.constraints += reference
    else:
        return False
    return True


def _read_now(parser: Parser) -> str:
    parser.expect(*_NOW)
    digits = spell(parser.group()) if parser.at("(") else ""
    return _NOW[0] + (f"({digits})" if digits.strip("0") else "")


def read_default(parser: Parser) -> Literal | Default:
    if literal := read_literal(parser):
        return literal
    if parser.at(*_NOW):
        return Default(expression=_read_now(parser))
    if parser.at("("):
        tokens = parser.group()
        inner = Parser(tokens, parser.session)
        # MariaDB drops needless parentheses.
        if parser.server.mariadb:
            simple = Default(expression=_read_now(inner)) if inner.at(*_NOW) else None
            if (given := simple or read_literal(inner)) and not inner:
                return given
        return Default(expression=f"({spell(tokens)})")
    # In MariaDB a column's name or a function's call needs none.
    if sequence := parser.take("NEXT VALUE FOR", "PREVIOUS VALUE FOR"):
        names = (Token("quoted", name).sql for name in parser.table_name())
        return Default(expression=f"({sequence} {'.'.join(names)})")
    if not parser.token.is_name and not parser.session.printed:
        raise parser.unknown()
    call = parser.advance().sql
    while not parser.at_item_end and not parser.token.spaced and not parser.at("("):
        call += parser.advance().sql
    call += f"({spell(parser.group())})" if parser.at("(") else ""
    return Default(expression=f"({call})")
