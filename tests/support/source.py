"""A database on a MySQL or MariaDB server, read and written through PyMySQL."""

import re
import uuid
from dataclasses import dataclass

from pymysql.constants import CLIENT

from tests.support.values import normalize_rows


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    precision: int | None
    scale: int | None
    in_key: bool


@dataclass(frozen=True)
class Table:
    schema: str
    name: str
    columns: tuple[Column, ...]


def unique_name(prefix):
    return f"{prefix}{uuid.uuid4().hex[:10]}"


def backquoted(*names):
    return ".".join("`" + name.replace("`", "``") + "`" for name in names)


EXACT_FORMS = {
    # The server prints a FLOAT with only six digits; as a DOUBLE it prints it exactly.
    "float": "CAST({} AS DOUBLE)",
    "double": "CAST({} AS DOUBLE)",
    # It leaves the line feeds in a "base64:..." string unescaped.
    "json": r"REPLACE({}, '\n', '\\n')",
}


def read_mysql(server, table):
    fields = ", ".join(
        EXACT_FORMS.get(column.type, "{}").format(backquoted(column.name))
        for column in table.columns
    )
    rows = server.sql(f"SELECT {fields} FROM {backquoted(table.schema, table.name)}")
    return normalize_rows(table.columns, rows)


class Source:
    """Creates the database. `with` drops it at the end."""

    def __init__(self, server, name=None):
        self.server = server
        self.name = name or unique_name("db_")
        self.url = server.source_url(self.name)
        server.sql(f"CREATE DATABASE IF NOT EXISTS {backquoted(self.name)}")
        self._connection = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._connection:
            self._connection.close()
        self.server.sql(f"DROP DATABASE IF EXISTS {backquoted(self.name)}")

    def connect(self, **arguments):
        return self.server.connect(self.name, **arguments)

    def _cursor(self):
        if not self._connection or self._server_pid != self.server.pid:
            self._connection = self.connect(client_flag=CLIENT.MULTI_STATEMENTS)
            self._server_pid = self.server.pid
        return self._connection.cursor()

    def sql(self, statements, parameters=None):
        """Run one or more statements and return the last one's rows.

        Calls share a connection, so session settings and open transactions carry over.
        """
        with self._cursor() as cursor:
            cursor.execute(statements, parameters)
            while cursor.nextset():
                pass
            return list(cursor.fetchall())

    def insert(self, table, rows):
        rows = list(rows)
        marks = ", ".join(["%s"] * len(rows[0]))
        with self._cursor() as cursor:
            name = backquoted(table).replace("%", "%%")
            cursor.executemany(f"INSERT INTO {name} VALUES ({marks})", rows)

    def run_script(self, script):
        """Run a script written for the mysql client, which may change its DELIMITER."""
        parts = re.split(r"(?m)^DELIMITER +(\S+)\s*$", script)
        for delimiter, text in zip([";", *parts[1::2]], parts[::2], strict=True):
            for statements in [text] if delimiter == ";" else text.split(delimiter):
                if statements.strip():
                    self.sql(statements)

    def tables(self):
        found = self.server.sql(
            "SELECT table_name FROM information_schema.tables"
            " WHERE table_schema = %s AND table_type = 'BASE TABLE' ORDER BY 1",
            [self.name],
        )
        return [name for (name,) in found]

    def describe(self, table):
        found = self.server.sql(
            "SELECT column_name, data_type, numeric_precision, numeric_scale, column_key = 'PRI'"
            " FROM information_schema.columns WHERE table_schema = %s AND table_name = %s"
            " ORDER BY ordinal_position",
            [self.name, table],
        )
        assert found, f"the source has no table {self.name}.{table}"
        return Table(self.name, table, tuple(Column(*column) for column in found))

    def rows(self, table):
        """The committed rows, normalized and sorted."""
        return read_mysql(self.server, self.describe(table))
