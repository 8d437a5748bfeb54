"""The decoder beside python-mysql-replication, and beside the server's own printing."""

import json
import struct
from random import Random

from pymysqlreplication import BinLogStreamReader
from pymysqlreplication.row_event import DeleteRowsEvent, UpdateRowsEvent, WriteRowsEvent

from tests.contract.edge_values import TYPES, create_statement, insert_statement
from tests.support.accounts import HOST, SOURCE_PASSWORD, SOURCE_USER
from tests.wire.logs import decode, read, recorded, watchlist

# That library is wrong, or gives other forms, for the remaining types.
_PLAIN = ("TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT", "DECIMAL", "DOUBLE", "DATETIME(")
_STRINGS = ("CHAR(255)", "VARCHAR(20)", "VARCHAR(300)", "TEXT", "MEDIUMTEXT", "BLOB", "TINYBLOB")


def decoded_rows(source, script):
    decoded = decode(read(recorded(source, script)), watchlist(source))
    assert not decoded.faults
    return [row for batch in decoded.changes for row in batch.rows.to_pylist()]


def test_python_mysql_replication_reads_the_same_images(source):
    types = {type: TYPES[type] for type in TYPES if type.startswith(_PLAIN) or type in _STRINGS}
    source.sql(f"{create_statement('t', types)}; SET GLOBAL binlog_row_metadata = FULL")
    file, offset = source.server.log_position().split(":")
    try:
        changes = "UPDATE t SET touched = id; DELETE FROM t WHERE id > 2"
        ours = decoded_rows(source, f"{insert_statement('t', types, 1)}; {changes}")
        login = {"user": SOURCE_USER, "password": SOURCE_PASSWORD}
        stream = BinLogStreamReader(
            {"host": HOST, "port": source.server.port, **login},
            server_id=7,
            resume_stream=True,
            log_file=file,
            log_pos=int(offset),
            only_events=[WriteRowsEvent, UpdateRowsEvent, DeleteRowsEvent],
        )
        rows = [row for event in stream for row in event.rows]
        stream.close()
    finally:
        source.sql("SET GLOBAL binlog_row_metadata = DEFAULT")
    images = ("values", "before_values", "after_values")
    assert ours == [row[image] for row in rows for image in images if image in row]
    assert len(ours) > 20


def test_json_is_printed_exactly_as_the_server_prints_it(source):
    random = Random(1)
    doubles = [struct.unpack("d", random.randbytes(8))[0] for _ in range(300)]
    doubles += [
        float(f"{digits}e{power}") for digits in (1, -25, 7**19) for power in range(-40, 25)
    ]
    doubles = [0.0, -0.0, *(double for double in doubles if abs(double) < float("inf"))]
    decimals = (
        f"CAST({sign}{'123456789000' * 3:.{whole}}.{'000987654321' * 3:.{scale}}0"
        f" AS DECIMAL({whole + scale + 3}, {scale}))"
        for sign in "-+"
        for whole in (0, 1, 9, 10, 28)
        for scale in (0, 1, 9, 10, 30)
    )
    binaries = (f"CAST(REPEAT(x'FB', {size}) AS BINARY)" for size in (0, 1, 2, 56, 57, 58, 114))
    values = [*TYPES["JSON"], f"'{json.dumps(doubles)}'"]
    values += [f"JSON_ARRAY({value})" for value in (*decimals, *binaries)]
    source.sql("CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT, j JSON)")
    rows = decoded_rows(source, f"INSERT INTO t (j) VALUES ({'), ('.join(values)})")
    printed = source.sql("SELECT j FROM t ORDER BY id")
    for row, (text,) in zip(rows, printed, strict=True):
        assert row["j"].split(", ") == text.replace("\n", r"\n").split(", ")
