"""Which tables a statement in the binlog may have changed, even if it isn't understood further."""

from dataclasses import dataclass, field

from tailrace.model.schema import TableName
from tailrace.source.ddl.context import Server
from tailrace.source.ddl.parser import tokens_of
from tailrace.source.tokens import Cursor, Token

_HARMLESS_VERBS = frozenset(
    {"GRANT", "REVOKE", "SET", "FLUSH", "ANALYZE", "OPTIMIZE", "INSTALL", "UNINSTALL", "RELEASE"}
)
_WRITING_VERBS = ("INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD", "WITH")
_SYNONYMS = {"TABLES": "TABLE", "SCHEMA": "DATABASE"}
_DATA = ("TABLE", "INDEX", "DATABASE")
_CODE = ("TRIGGER", "FUNCTION", "VIEW", "PACKAGE")
_OTHER_OBJECTS = (
    *("USER", "ROLE", "PROCEDURE", "EVENT", "SERVER", "TABLESPACE", "LOGFILE", "INSTANCE"),
    *("REFERENCE", "RESOURCE", "LIBRARY", "TEMPORARY", "SEQUENCE"),
)
_OBJECTS = frozenset({*_SYNONYMS, *_DATA, *_CODE, *_OTHER_OBJECTS})
_DATABASE_OPTIONS = ("DEFAULT", "CHARACTER", "CHAR", "CHARSET", "COLLATE")
# RDS heartbeats and pt-table-checksum always log their writes here as statements.
_HOUSEKEEPING_SCHEMAS = frozenset({"mysql", "percona"})


@dataclass
class Effect:
    what: str = ""  # The statement's first words. The rest may hold data or password hashes.
    tables: list[TableName] = field(default_factory=list)  # Of RENAME: old, new, old, new...
    schemas: list[str] = field(default_factory=list)  # Whose tables are all dropped.
    created: list[TableName] = field(default_factory=list)
    writes_rows: bool = False  # Then triggers, functions and views may carry it further.
    unknown: bool = False
    defines_code: bool = False
    # For source.ddl, which reads on from here.
    modifiers: set[str] = field(default_factory=set)  # "IF", "IGNORE", "REPLACE", "UNIQUE", ...
    subject: TableName | None = None  # Of CREATE, ALTER, and DROP INDEX. A database has no table.
    index: str = ""
    body: list[Token] = field(default_factory=list, repr=False)

    @property
    def is_definition(self) -> bool:
        return bool(self.subject or (self.tables and not self.writes_rows))


def effect_of(sql: str, database: str, sql_mode: int, server: Server | None = None) -> Effect:
    """Names are as the statement spells them."""
    cursor = Cursor(tokens_of(sql, sql_mode, server))
    while cursor.take("SET STATEMENT"):  # MariaDB's prefix to any statement.
        cursor.skip_to("FOR")
    verb = cursor.advance().keyword
    if verb == "ANALYZE":  # In MariaDB it can run a write.
        if cursor.take("FORMAT ="):
            cursor.advance()
        verb = cursor.take(*_WRITING_VERBS) or verb
    if verb in _HARMLESS_VERBS or not verb:
        return Effect()
    if verb in _WRITING_VERBS:
        return _writing(verb, cursor, database)
    if verb in ("TRUNCATE", "REPAIR"):
        cursor.accept("NO_WRITE_TO_BINLOG", "LOCAL")
        cursor.take("TABLE", "TABLES")
        return Effect(f"{verb} TABLE", _names(cursor, database))
    if verb not in ("CREATE", "ALTER", "DROP", "RENAME"):
        return Effect(f"a {verb} statement", unknown=True)

    modifiers = set()
    while cursor and cursor.token.keyword not in _OBJECTS:
        modifiers.add(cursor.advance().keyword)
    kind = cursor.advance().keyword
    kind = _SYNONYMS.get(kind, kind)
    if cursor.take("IF EXISTS", "IF NOT EXISTS"):
        modifiers.add("IF")
    effect = Effect(f"{verb} {kind}", unknown=not kind, defines_code=kind in _CODE)
    if kind in _DATA:
        effect.modifiers = modifiers
        _read_names(effect, verb, kind, cursor, database)
    return effect


def _names(cursor: Cursor, database: str) -> list[TableName]:
    found = []
    while True:
        found.append(TableName(*cursor.qualified_name(database)))
        if cursor.take("WAIT", "NOWAIT") == "WAIT":
            cursor.advance()
        if not cursor.take(",", "TO"):
            return found


def _read_names(effect: Effect, verb: str, kind: str, cursor: Cursor, database: str) -> None:
    destroys = verb == "DROP" or "REPLACE" in effect.modifiers
    if kind == "DATABASE":
        name = database if verb == "ALTER" and cursor.at(*_DATABASE_OPTIONS) else None
        effect.subject = TableName(name or cursor.advance().text, "")
        effect.schemas = [effect.subject.schema] if destroys else []
    elif kind == "TABLE" and verb in ("DROP", "RENAME"):
        effect.tables = _names(cursor, database)
        effect.created = effect.tables[1::2] if verb == "RENAME" else []
    else:
        if kind == "INDEX":
            effect.index = cursor.advance().text
            while cursor and not cursor.take("ON"):
                effect.body.append(cursor.advance())
        effect.subject = TableName(*cursor.qualified_name(database))
        effect.tables = [effect.subject] if destroys or verb == "ALTER" else []
        if (verb, kind) == ("CREATE", "TABLE"):
            effect.created = [effect.subject]
    while cursor:
        effect.body.append(cursor.advance())
    if (verb, kind) == ("ALTER", "TABLE"):
        clauses = Cursor(effect.body)
        while keyword := clauses.skip_to("RENAME", "TABLE"):  # EXCHANGE PARTITION WITH TABLE
            if keyword == "TABLE" or not clauses.take("COLUMN", "INDEX", "KEY"):
                clauses.take("TO", "AS", "=")
                effect.created.append(TableName(*clauses.qualified_name(database)))
        effect.tables += effect.created


def _writing(verb: str, cursor: Cursor, database: str) -> Effect:
    """Any name in it might be a table that it writes."""
    cursor.accept("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO", "FROM")
    tables = [TableName(*cursor.qualified_name(database))]
    only_first = verb in ("INSERT", "REPLACE") or cursor.token.keyword in ("SET", "WHERE", "")
    if only_first and tables[0].schema in _HOUSEKEEPING_SCHEMAS:
        return Effect()
    while cursor and not only_first:
        if cursor.token.is_name:
            tables.append(TableName(*cursor.qualified_name(database)))
        else:
            cursor.advance()
    return Effect(f"{verb} as a statement, not as rows", tables, writes_rows=True)
