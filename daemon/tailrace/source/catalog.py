"""Reads table definitions from the source."""

import re
from dataclasses import replace
from weakref import WeakKeyDictionary

from tailrace.connect.mysql import MySql, Refused, quote
from tailrace.model.errors import TableError
from tailrace.model.schema import TableName, TableSchema
from tailrace.source.ddl.cascades import UnknownParent, cascades_of
from tailrace.source.ddl.columns import read_column
from tailrace.source.ddl.context import Charset, Server, Session, Unclear
from tailrace.source.ddl.create import read_printed_table
from tailrace.source.ddl.parser import Parser
from tailrace.source.tokens import tokenize

# A generated invisible key is in the binlog, so it has to be in the catalogue.
CATALOG_SESSION = (
    "SET autocommit = 1 /*!80030 , show_gipk_in_create_table_and_information_schema = 1 */"
)
OF_TABLE = "WHERE table_schema = %s AND table_name = %s"
_BINARY_DEFAULT = re.compile(
    rb"(?m)^(  `(?:[^`]|``)+` (?:var)?binary\([^'\n]* DEFAULT )('(?:[^'\\]|\\.|'')*')"
)
# A load describes its table several times, to notice DDL.
_PARSED: dict[TableName, tuple[tuple[str, Server], TableSchema]] = {}
_SERVERS: WeakKeyDictionary[MySql, Server] = WeakKeyDictionary()


async def list_tables(connection: MySql) -> list[tuple[TableName, bool]]:
    """Every table that the user can see, and whether it is a view."""
    rows = await connection.query(
        "SELECT table_schema, table_name, table_type LIKE '%VIEW' FROM information_schema.tables"
        " WHERE table_type <> 'SEQUENCE'"
    )
    return sorted((TableName(schema, table), bool(is_view)) for schema, table, is_view in rows)


async def describe_server(connection: MySql) -> Server:
    """Asks once for each connection."""
    if connection not in _SERVERS:
        [(version, ignores_case, explicit_timestamps, collation, engine)] = await connection.query(
            "SELECT version(), @@lower_case_table_names, @@global.explicit_defaults_for_timestamp,"
            " @@global.collation_server, lower(@@global.default_storage_engine)"
        )
        charsets = await connection.query(
            "SELECT character_set_name, default_collate_name, maxlen"
            " FROM information_schema.character_sets"
        )
        major, minor, patch = map(int, re.findall(r"\d+", version)[:3])
        _SERVERS[connection] = Server(
            connection.is_mariadb,
            major * 10000 + minor * 100 + patch,
            {name: Charset(default, int(width)) for name, default, width in charsets},
            bool(ignores_case),
            bool(explicit_timestamps),
            collation,
            engine,
        )
    return _SERVERS[connection]


async def database_collations(connection: MySql) -> dict[str, str]:
    """Each database's default."""
    rows = await connection.query(
        "SELECT schema_name, default_collation_name FROM information_schema.schemata"
    )
    server = await describe_server(connection)
    return {server.fold(name): collation for name, collation in rows}


async def describe(connection: MySql, name: TableName) -> TableSchema:
    try:
        table = await _definition(connection, name)
        await connection.query(f"SELECT 1 FROM {quote(*name)} LIMIT 0")
        table = await _with_cascades(connection, table)
    except Refused as error:
        hint = (
            "grant the source user SELECT on it and on the tables that it refers to, or exclude it"
        )
        raise TableError(name, error.message, hint=hint) from None
    except Unclear as error:
        message = f"its definition can't be read: {error}"
        raise TableError(name, message, hint="exclude the table") from None
    for column in table.columns:
        if not column.data_type:
            message = f"column {column.name} has a type that is not supported ({column.declared})"
            raise TableError(name, message, hint="exclude the table, or change that column's type")
    return table


async def _definition(connection: MySql, name: TableName) -> TableSchema:
    """From SHOW CREATE TABLE, since some servers hide foreign keys from a user who only reads."""
    server = await describe_server(connection)
    try:
        as_bytes = "/*M! SET STATEMENT character_set_results = binary FOR */"
        [row] = await connection.query(f"{as_bytes} SHOW CREATE TABLE {quote(*name)}")
    except Refused:  # For a view, it takes a further privilege.
        kind = f"SELECT table_type LIKE '%%VIEW' FROM information_schema.tables {OF_TABLE}"
        if not await connection.value(kind, *name):
            raise
    else:
        if len(row) == 2:  # A view's has more.
            text = _printable(row[1]) if isinstance(row[1], bytes) else row[1]
            if name not in _PARSED or _PARSED[name][0] != (text, server):
                _PARSED[name] = (text, server), read_printed_table(text, name, server)
            return _PARSED[name][1]
    return await _view(connection, name, Session(server, printed=True))


def _printable(definition: bytes) -> str:
    """MariaDB prints a binary column's default as it is."""

    def in_hexadecimal(match: re.Match[bytes]) -> bytes:
        [literal] = tokenize(match[2].decode("latin1"))
        return b"%sx'%s'" % (match[1], literal.text.encode("latin1").hex().encode())

    return _BINARY_DEFAULT.sub(in_hexadecimal, definition).decode(errors="replace")


async def _view(connection: MySql, name: TableName, session: Session) -> TableSchema:
    rows = await connection.query(
        "SELECT column_name, column_type, is_nullable = 'YES', collation_name"
        f" FROM information_schema.columns {OF_TABLE} ORDER BY ordinal_position",
        *name,
    )
    columns = []
    for column_name, declared, nullable, collation in rows:
        definition = read_column(Parser(f"{quote(column_name)} {declared}", session), name.schema)
        definition.nullable = bool(nullable)
        columns.append(definition.column(session, collation or "binary"))
    return TableSchema(name, tuple(columns), is_view=True)


async def _with_cascades(connection: MySql, table: TableSchema) -> TableSchema:
    ancestors: dict[TableName, TableSchema] = {}
    while True:
        try:
            return replace(table, cascades=cascades_of(table, ancestors.get))
        except UnknownParent as unknown:
            ancestors[unknown.parent] = await _definition(connection, unknown.parent)
