"""Binlog events, made up or cut from a server's file, and their decoding without a daemon."""

import struct
from pathlib import Path

import numpy as np
import uvloop

from tailrace.config.endpoints import MySqlEndpoint
from tailrace.connect.mysql import MySql
from tailrace.model.position import Position
from tailrace.model.schema import TableName
from tailrace.model.source import Subscription
from tailrace.source.catalog import describe
from tailrace.source.row_decoder import Decoded, decode_rows
from tailrace.source.watchlist import Watchlist
from tailrace.wire.events import EventReader
from tailrace.wire.packets import Packets
from tailrace.wire.text import Glossary
from tests.support.accounts import HOST, SOURCE_PASSWORD, SOURCE_USER

START = Position.at("binlog.000001", 4)


def packets(events):
    data, spans = bytearray(), []
    for event in events:
        data += (len(event) + 1).to_bytes(4, "little") + b"\0"
        spans.append(len(data) << 32 | len(event))
        data += event
    return Packets(np.frombuffer(data, np.uint8), np.array(spans, np.int64))


def recorded(source, script):
    """The events of a binlog file that holds nothing but this script."""
    source.sql("FLUSH BINARY LOGS")
    file = source.server.log_position().split(":")[0]
    source.sql(f"{script}; FLUSH BINARY LOGS")
    data, events = Path(source.server.data, file).read_bytes()[4:], []
    while data:
        (size,) = struct.unpack_from("<I", data, 9)
        events.append(data[:size])
        data = data[size:]
    return events


def watchlist(source):
    async def describe_all():
        endpoint = MySqlEndpoint(
            host=HOST, port=source.server.port, username=SOURCE_USER, password=SOURCE_PASSWORD
        )
        connection = await MySql.connect(endpoint)
        names = [TableName(source.name, name) for name in source.tables()]
        schemas = [await describe(connection, name) for name in names]
        connection.abort()
        return schemas

    return Watchlist([Subscription(s, partial=True) for s in uvloop.run(describe_all())], str)


def read(events, start=START, room=1 << 20, per_buffer=None):
    reader, step = EventReader(start, room), per_buffer or len(events)
    buffers = (packets(events[at : at + step]) for at in range(0, len(events), step))
    return [run for buffer in buffers for run in reader.read(buffer)]


def decode(runs, watchlist):
    parts = [decode_rows(run, watchlist, Glossary()) for run in runs]
    return Decoded([c for p in parts for c in p.changes], [f for p in parts for f in p.faults])


class MadeUpLog:
    """A file without checksums, whose one table has one INT column."""

    def __init__(self):
        self.events, self.offset = [], 4
        self.add(15, bytes(100))

    def add(self, type, body=b"", *, flags=0, placed=True):
        size = 19 + len(body)
        self.offset += size
        end = self.offset & 0xFFFFFFFF if placed else 0
        self.events.append(struct.pack("<IBIIIH", 1, type, 1, size, end, flags) + body)

    def statement(self, text):
        self.add(2, bytes(14) + text)

    def begin(self):
        start = self.offset
        self.add(34, bytes(42))
        self.statement(b"BEGIN")
        return start

    def insert(self, value, **options):
        self.add(19, bytes(8) + b"\1d\0\1t\0\1\3\0\0", **options)
        self.add(30, bytes(8) + b"\2\0\1\1\0" + struct.pack("<i", value), **options)

    def commit(self):
        self.add(16, bytes(8))
