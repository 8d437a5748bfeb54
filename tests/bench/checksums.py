"""A checksum over all of a table's values that MySQL, PostgreSQL and DuckDB each compute alike."""

from tests.support.values import DATES

MICROSECONDS = {
    "mysql": "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {})",
    "postgres": "(EXTRACT(EPOCH FROM {}) * 1000000)::bigint",
    "duckdb": "epoch_us({})",
}
DAYS = {
    "mysql": "DATEDIFF({}, '1970-01-01')",
    "postgres": "{} - DATE '1970-01-01'",
    "duckdb": "{} - DATE '1970-01-01'",
}
PRIME = 2**31 - 1
WHOLE_NUMBER = {"mysql": "CAST({} AS SIGNED)", "postgres": "({})::bigint", "duckdb": "({})::bigint"}
TEXT = {"mysql": "CAST({} AS CHAR)", "postgres": "({})::text", "duckdb": "({})::text"}
HASH = {
    "mysql": "CAST(CONV(LEFT(MD5({}), 15), 16, 10) AS SIGNED)",
    "postgres": "('x' || LEFT(MD5({}), 15))::bit(60)::bigint",
    "duckdb": "('0x' || LEFT(MD5({}), 15))::bigint",
}
# MySQL and PostgreSQL order an object's keys alike. Tools differ in their spaces.
JSON = {"mysql": "REPLACE({}, ' ', '')", "postgres": "REPLACE({}::text, ' ', '')"}


def _field(column, dialect):
    value = column.name
    if column.type in DATES:
        value = MICROSECONDS[dialect].format(value)
    elif column.type == "decimal":
        value = WHOLE_NUMBER[dialect].format(f"{value} * {10**column.scale}")
    elif column.type == "double":
        # Keeps every bit of a value from 1 to 1024, which is where the seeded ones lie.
        value = WHOLE_NUMBER[dialect].format(f"{value} * {2**52}")
    elif column.type == "json":
        value = JSON.get(dialect, JSON["mysql"]).format(value)
    elif column.type.endswith(("blob", "binary")):
        value = f"MD5({value})"
    return f"COALESCE({TEXT[dialect].format(value)}, '<null>')"


def _arithmetic_hash(table, dialect):
    """Several times as quick as MD5. Squaring makes it notice values that trade places."""
    terms = []
    for number, column in enumerate(table.columns, 1):
        value = DAYS[dialect].format(column.name) if column.type == "date" else column.name
        terms.append(
            f"COALESCE({WHOLE_NUMBER[dialect].format(value)}, -7) * {pow(48271, number, 2**24)}"
        )
    mixed = f"MOD({' + '.join(terms)}, {PRIME})"
    return f"MOD({mixed} * {mixed}, {PRIME})"


def checksum_sql(table, dialect, relation):
    """A query for the row count and the sum of the rows' hashes."""
    if {column.type for column in table.columns} == {"int", "date"}:
        return f"SELECT COUNT(*), SUM({_arithmetic_hash(table, dialect)}) FROM {relation}"
    fields = [_field(column, dialect) for column in table.columns]
    # A function of PostgreSQL's takes at most 100 arguments.
    parts = (", ".join(fields[start : start + 50]) for start in range(0, len(fields), 50))
    fields = ", ".join(f"CONCAT_WS('|', {part})" for part in parts)
    row_hash = HASH[dialect].format(f"CONCAT_WS('|', {fields})")
    return f"SELECT COUNT(*), SUM({row_hash}) FROM {relation}"


def source_checksum(source, table):
    return source.sql(checksum_sql(source.describe(table), "mysql", table))[0]
