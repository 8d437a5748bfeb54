"""The comparison accepts an exact copy, written here without Tailrace, and nothing else."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.equality import assert_equal
from tests.support.kinds import on_targets
from tests.support.lake import S3Target, connect_duckdb, current_table_sql

WIDE = "1" * 40 + ".5"
DOCUMENT = '{"n": 18446744073709551615, "t": true}'
ROUNDED_DOCUMENT = DOCUMENT.replace("615", "614")
MOMENT = datetime(2024, 2, 29, 1, 2, 3, 456789)

# By column: MySQL type and literal, PostgreSQL type and literal, Parquet value, CSV field.
COLUMNS = {
    "id": ("INT PRIMARY KEY", "1", "int", "1", pa.scalar(1), "1"),
    "huge": (
        "BIGINT UNSIGNED",
        f"{2**64 - 1}",
        "numeric(20)",
        f"{2**64 - 1}",
        pa.scalar(2**64 - 1, pa.uint64()),
        f"{2**64 - 1}",
    ),
    "single": (
        "FLOAT",
        "1.2345678",
        "real",
        "1.2345678",
        pa.scalar(1.2345678, pa.float32()),
        "1.2345678",
    ),
    "fixed": ("FLOAT(7, 2)", "0.1", "real", "0.1", pa.scalar(0.1, pa.float32()), "0.1"),
    "price": ("DECIMAL(5, 2)", "1.5", "numeric(5, 2)", "1.5", pa.scalar(Decimal("1.50")), "1.50"),
    "wide": ("DECIMAL(65, 1)", WIDE, "numeric", WIDE, pa.scalar(WIDE), WIDE),
    "flag": ("BIT(1)", "1", "boolean", "true", pa.scalar(True), "true"),
    "bits": ("BIT(10)", "513", "bit(10)", "B'1000000001'", pa.scalar(b"\2\1"), "0201"),
    "span": (
        "TIME(2)",
        "'-838:00:00.25'",
        "interval",
        "'-838:00:00.25'",
        pa.scalar("-838:00:00.25"),
        "-838:00:00.25",
    ),
    "day": ("DATE", "'9999-12-31'", "date", "'9999-12-31'", pa.scalar(date.max), "9999-12-31"),
    "never": (
        "DATETIME",
        "'0000-00-00'",
        "timestamp",
        "NULL",
        pa.scalar(None, pa.timestamp("us")),
        "NULL",
    ),
    "moment": (
        "TIMESTAMP(6)",
        f"'{MOMENT}'",
        "timestamptz",
        f"'{MOMENT}Z'",
        pa.scalar(MOMENT.replace(tzinfo=UTC)),
        f"{MOMENT}",
    ),
    "doc": (
        "JSON",
        f"'{DOCUMENT}'",
        "jsonb",
        f"'{DOCUMENT}'",
        pa.scalar(DOCUMENT),
        '"' + DOCUMENT.replace('"', '""') + '"',
    ),
    "word": ("TEXT", "'NULL'", "text", "'NULL'", pa.scalar("NULL"), '"NULL"'),
    "blank": ("TEXT", "''", "text", "''", pa.scalar(""), '""'),
    "verse": ("TEXT", "'é\r\n,\n'", "text", "'é\r\n,\n'", pa.scalar("é\r\n,\n"), '"é\r\n,\n"'),
    "bytes": ("BLOB", "x'00ff'", "bytea", r"'\x00ff'", pa.scalar(b"\0\xff"), "00FF"),
}

# The smallest changes to the source, which a careless comparison would miss.
CHANGES = {
    "huge": "huge - 1",
    "single": "1.2345679",
    "wide": "wide + 0.1",
    "flag": "0",
    "bits": "258",
    "span": "'838:00:00.25'",
    "never": "'1970-01-01'",
    "moment": "moment + INTERVAL 1 MICROSECOND",
    "doc": f"'{ROUNDED_DOCUMENT}'",
    "word": "NULL",
    "blank": "' '",
    "bytes": "x'ff'",
}


def create_statements(type_field, value_field):
    columns = ", ".join(f"{name} {forms[type_field]}" for name, forms in COLUMNS.items())
    values = ", ".join(forms[value_field] for forms in COLUMNS.values())
    return f"CREATE TABLE t ({columns})", f"INSERT INTO t VALUES ({values})"


def put(target, name, content):
    key = f"{target.source.name}/t/{name}.{target.settings['DataFormat']}"
    if isinstance(content, pa.Table):
        sink = pa.BufferOutputStream()
        pq.write_table(content, sink)
        content = sink.getvalue().to_pybytes()
    if isinstance(target, S3Target):
        target.client.put_object(Bucket=target.bucket, Key=f"{target.folder}/{key}", Body=content)
    else:
        (target.folder / key).parent.mkdir(parents=True, exist_ok=True)
        (target.folder / key).write_bytes(content)


def copy_by_hand(target):
    if target.kind.endswith("parquet"):
        arrays = {name: pa.repeat(forms[4], 1) for name, forms in COLUMNS.items()}
        put(target, "LOAD00000001", pa.table(arrays))
    elif target.kind.endswith("csv"):
        put(target, "LOAD00000001", (",".join(f[5] for f in COLUMNS.values()) + "\n").encode())
    else:
        target.create_schema()
        postgres = target.kind == "postgres"
        for statement in create_statements(2, 3) if postgres else create_statements(0, 1):
            target.sql(statement.replace("INSERT", "INSERT" if postgres else "INSERT IGNORE"))


@on_targets()
def test_an_exact_copy_passes_and_each_changed_value_fails(source, target):
    create, insert = create_statements(0, 1)
    source.sql(f"SET sql_mode = ''; {create}; {insert}")
    copy_by_hand(target)
    assert target.tables() == ["t"]
    assert assert_equal(source, target) == {"t": 1}

    true_as_one = DOCUMENT.replace("true", "1")
    for column, value in [*CHANGES.items(), ("doc", f"'{true_as_one}'")]:
        source.sql(f"UPDATE t SET {column} = {value}")
        with pytest.raises(AssertionError, match=f", {column}: .* became"):
            assert_equal(source, target)
        source.sql(f"DELETE FROM t; {insert}")


def test_repeated_and_missing_rows_fail_without_a_key(source, target):
    source.sql("CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (2), (2)")
    target.create_schema()
    target.sql("CREATE TABLE t AS SELECT unnest(ARRAY[1, 1, 2]) AS n")
    with pytest.raises(AssertionError, match=r"source: \(2,\)\n.*target: \(1,\)"):
        assert_equal(source, target)


def test_a_boolean_is_not_a_number(source, target):
    source.sql("CREATE TABLE t (n TINYINT(1)); INSERT INTO t VALUES (1)")
    target.create_schema()
    target.sql("CREATE TABLE t AS SELECT true AS n")
    with pytest.raises(AssertionError, match="have no equal"):
        assert_equal(source, target)


@on_targets("file-parquet")
def test_files_fold_in_base_name_and_row_order(source, target):
    source.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 3), (3, 0)")

    def folded_by_duckdb():
        query = current_table_sql(target.folder / source.name / "t", source.describe("t"))
        return sorted(connect_duckdb().sql(query).fetchall())

    put(target, "p0/LOAD00000001", pa.table({"id": [1, 2], "n": [0, 0]}))
    assert target.rows("t") == folded_by_duckdb() == [(1, 0), (2, 0)]
    earlier = {"Op": ["U", "D", "I"], "id": [1, 2, 3], "n": [1, 0, 0]}
    put(target, "b/20240101-000000000", pa.table(earlier))
    put(target, "a/20240101-000000001", pa.table({"Op": ["U", "U"], "id": [1, 1], "n": [2, 3]}))
    assert target.rows("t") == folded_by_duckdb() == source.rows("t")

    put(target, "20240101-000000002", pa.table(earlier))
    with pytest.raises(AssertionError, match="inserted twice"):
        target.rows("t")


@on_targets("file-csv")
def test_files_fold_as_a_multiset_without_a_key(source, target):
    source.sql("CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (NULL)")
    target.settings |= {"AddColumnName": True, "TimestampColumnName": "at", "CsvDelimiter": "|"}
    put(target, "LOAD00000001", b"at|n\nx|1\nx|1\n")
    put(target, "20240101-000000000", b"Op|at|n\nD|x|1\nI|x|NULL\n")
    assert_equal(source, target)
