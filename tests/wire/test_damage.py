"""Damaged bytes give an error or a fault, and never a crash or a hang."""

import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.model.errors import BadValue, TransientError
from tailrace.model.schema import TableName
from tailrace.wire.columns import Fields, read_column
from tailrace.wire.packets import Packets
from tailrace.wire.rows import LENGTH_ENCODED, Malformed, locate_results
from tailrace.wire.text import Glossary, NeedCodeTable, NeedLabel
from tests.support.kinds import on_sources
from tests.wire.logs import decode, read, recorded, watchlist

quick = settings(max_examples=800, derandomize=True, database=None, deadline=None)

TABLE = """CREATE TABLE t (id INT PRIMARY KEY, d DECIMAL(20,4), at DATETIME(3), span TIME(6),
    v VARCHAR(300), w TEXT CHARSET utf16, e ENUM('a','b'), s SET('x','y'), b BIT(9), j JSON)"""
SCRIPT = """BEGIN; INSERT INTO t VALUES (1, -1.5, now(), '-1:02', 'é', '😀', 'b', 'x,y', 5,
        JSON_OBJECT('a', JSON_ARRAY(1, 2e0, 1.10, now(), 'text'), 'b', REPEAT('z', 60)));
    SAVEPOINT s; UPDATE t SET j = JSON_SET(j, '$.a[4]', 'x'); COMMIT; {compress};
    XA START 'x'; UPDATE t SET id = 2; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x';
    SET binlog_row_image = MINIMAL; INSERT INTO t (id, v) VALUES (3, 'x');
    UPDATE t SET d = 1 WHERE id = 3; SET binlog_row_image = FULL;
    DELETE FROM t WHERE id = 2; DROP TABLE IF EXISTS other; {restore}"""


@pytest.fixture
def record(source):
    def record(checksum):
        switch = "SET binlog_transaction_compression = {}"
        if source.server.kind == "mariadb":
            switch = "SET GLOBAL log_bin_compress = {}, GLOBAL log_bin_compress_min_len = 10"
        else:
            source.sql("SET binlog_row_value_options = PARTIAL_JSON")
        source.sql(f"{TABLE}; SET GLOBAL binlog_checksum = {checksum}")
        try:
            script = SCRIPT.format(compress=switch.format(1), restore=switch.format(0))
            events, tables = recorded(source, script), watchlist(source)
        finally:
            source.sql("SET GLOBAL binlog_checksum = CRC32")
        intact = decode(read(events), tables)
        assert sum(map(len, intact.changes)) == 9 and not intact.faults
        return events, tables

    return record


@on_sources("mysql", "mariadb")
def test_without_checksums_damage_is_survived(record):
    events, tables = record("NONE")
    noticed = []

    @quick
    @given(st.randoms(use_true_random=True))
    def survives(random):
        [index] = random.choices(range(len(events)), list(map(len, events)))
        event = bytearray(events[index])
        if random.random() < 0.2:
            del event[random.randrange(len(event)) :]
            if len(event) > 13 and random.random() < 0.8:
                struct.pack_into("<I", event, 9, len(event))
        for _ in range(random.randrange(4) if event else 0):
            event[random.randrange(len(event))] = random.choice([0, 255, random.randrange(256)])
        try:
            runs = read([*events[:index], event, *events[index + 1 :]])
            with suppress(NeedLabel, NeedCodeTable):
                noticed.append(bool(decode(runs, tables).faults))
        except TransientError:
            noticed.append(True)

    survives()
    assert sum(noticed) > 50


def test_with_checksums_every_changed_or_missing_byte_is_an_error(record):
    events, _ = record("CRC32")
    for index, event in list(enumerate(events))[1:]:
        for at in range(len(event)):
            for damaged in (event[:at], event[:at] + bytes([event[at] ^ 16]) + event[at + 1 :]):
                with pytest.raises(TransientError, match="damaged"):
                    read([*events[:index], damaged, *events[index + 1 :]])


def test_any_bytes_as_a_result_row_or_a_value(source):
    source.sql(TABLE)
    schema = watchlist(source).watch(TableName(source.name, "t")).schema
    layouts = np.array([4, LENGTH_ENCODED, -1])

    @quick
    @given(st.binary(max_size=40), st.sampled_from(schema.columns), st.booleans())
    def survives(raw, column, from_log):
        data, spans = np.frombuffer(bytearray(raw), np.uint8), np.array([len(raw)])
        with suppress(Malformed):
            found = locate_results(Packets(data, spans), layouts)
            assert ((found >> 32) + (found & 0xFFFFFFFF) <= len(raw))[found >= 0].all()
        with suppress(Malformed, BadValue):
            fields = Fields(schema.name, column, data, spans, Glossary())
            assert len(read_column(fields, from_log=from_log)) == 1

    survives()
