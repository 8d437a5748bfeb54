"""Which tables a statement in the binlog may have changed."""

from dataclasses import dataclass, field

from tailrace.model.schema import TableName
from tailrace.source.tokens import Cursor, tokenize

_NO_BACKSLASH_ESCAPES = 1 << 20
_HARMLESS_VERBS = frozenset(
    {"GRANT", "REVOKE", "SET", "FLUSH", "ANALYZE", "OPTIMIZE", "INSTALL", "UNINSTALL", "RELEASE"}
)
_WRITING_VERBS = frozenset({"INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD", "WITH"})
_CODE = ("TRIGGER", "FUNCTION", "VIEW")
_OTHER_OBJECTS = (
    *("USER", "ROLE", "PROCEDURE", "EVENT", "SERVER", "TABLESPACE", "LOGFILE", "INSTANCE"),
    *("REFERENCE", "RESOURCE", "LIBRARY", "TEMPORARY"),
)
# RDS heartbeats and pt-table-checksum always log their writes here as statements.
_HOUSEKEEPING_SCHEMAS = frozenset({"mysql", "percona"})


@dataclass
class Effect:
    what: str = ""  # The statement's first words. The rest may hold data or password hashes.
    tables: list[TableName] = field(default_factory=list)
    schemas: list[str] = field(default_factory=list)
    created: list[TableName] = field(default_factory=list)
    writes_rows: bool = False  # Then triggers, functions and views may carry it further.
    unknown: bool = False
    defines_code: bool = False


def effect_of(sql: str, database: str, sql_mode: int) -> Effect:
    cursor = Cursor(
        tokenize(sql, backslash_escapes=not sql_mode & _NO_BACKSLASH_ESCAPES, ansi_quotes=True)
    )
    verb = cursor.advance().keyword

    def name() -> TableName:
        return TableName(*cursor.qualified_name(database))

    def names() -> list[TableName]:
        found = [name()]
        while cursor.accept(",", "TO"):
            found.append(name())
        return found

    if verb in _HARMLESS_VERBS or not verb:
        return Effect()
    if verb in _WRITING_VERBS:
        return _writing(verb, cursor, database)
    if verb in ("TRUNCATE", "REPAIR"):
        cursor.accept("TABLE", "TABLES")
        return Effect(f"{verb} TABLE", names())
    if verb not in ("CREATE", "ALTER", "DROP", "RENAME"):
        return Effect(f"a {verb} statement", unknown=True)

    kind = cursor.skip_to("TABLE", "TABLES", "INDEX", "DATABASE", "SCHEMA", *_CODE, *_OTHER_OBJECTS)
    if cursor.accept("IF"):
        cursor.accept("NOT", "EXISTS")
    effect = Effect(f"{verb} {kind}", unknown=not kind, defines_code=kind in _CODE)
    match verb, kind:
        case "DROP", "DATABASE" | "SCHEMA":
            effect.schemas = [cursor.advance().text]
        case "DROP", "INDEX":
            cursor.skip_to("ON")
            effect.tables = [name()]
        case "CREATE", "TABLE":
            # If a table of that name was known, it is unchanged, or its DROP came first.
            effect.created = [name()]
        case "DROP" | "RENAME", "TABLE" | "TABLES":
            effect.tables = names()
            effect.created = effect.tables[1::2] if verb == "RENAME" else []
        case "ALTER", "TABLE":
            effect.tables = [name()]
            while keyword := cursor.skip_to("RENAME", "TABLE"):  # EXCHANGE PARTITION WITH TABLE
                if keyword == "TABLE" or not cursor.accept("COLUMN", "INDEX", "KEY"):
                    cursor.accept("TO", "AS", "=")
                    effect.tables.append(name())
            effect.created = effect.tables[1:]
    return effect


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
