"""Follows a binlog dump: its files, its transactions, and the events that are rare."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tailrace.model.errors import TransientError
from tailrace.model.position import Position
from tailrace.model.schema import TableName
from tailrace.wire import event_walk as ev
from tailrace.wire.kernel import Bytes, Grid, Ints
from tailrace.wire.metadata import TableMap
from tailrace.wire.packets import Packets, parse_length, span_of, split_span

NEVER = 2**62
_MAX_KNOWN_MAPS = 20_000
_PAYLOAD_STEP = 8 << 20
_IGNORABLE = 0x80
# They only set the scene for a statement: INTVAR, APPEND_BLOCK, RAND, USER_VAR, BEGIN_LOAD_QUERY.
_STATEMENT_CONTEXT = frozenset({5, 9, 13, 14, 17})
_EXECUTE_LOAD_QUERY = 18
# The status variables of a statement, up to the client's character set.
_FLAGS2, _SQL_MODE, _AUTO_INCREMENT, _CHARSET, _CATALOG = 0, 1, 3, 4, 6


@dataclass(frozen=True)
class Statement:
    ordinal: int
    database: str
    text: bytes
    collation: int  # The client's, in which `text` is written.
    sql_mode: int


@dataclass(frozen=True)
class Mishap:
    """A transaction that can't be followed. With `tables` None, it may have changed any table."""

    ordinal: int
    tables: list[TableName] | None
    what: str
    xid: bytes = b""  # Of an XA transaction, as statements spell it.


@dataclass
class Run:
    """The events of one buffer. Row events name their table by its index in `maps`."""

    data: Bytes
    maps: list[TableMap]
    row_events: Grid
    end: Position  # After the last whole transaction so far.
    time: int = 0
    statements: list[Statement] = field(default_factory=list)
    mishaps: list[Mishap] = field(default_factory=list)
    at_head: bool = False


class LogMismatch(Exception):
    """The file that the server sent isn't the one that the start position was taken from."""


class EventReader:
    """Reads a dump that starts at `start`, until a transaction lies past either limit."""

    def __init__(self, start: Position, stop_ordinal: int = NEVER, stop_time: int = NEVER) -> None:
        self.stopped = False
        self._file = start
        self._state = ev.new_state()
        self._state[[ev.HERE, ev.BOUNDARY]] = start.ordinal
        self._state[[ev.STOP_ORDINAL, ev.STOP_TIME]] = stop_ordinal, stop_time
        self._described = False
        self._xid = b""
        self._forget_maps()

    def _forget_maps(self) -> None:
        self._maps: list[TableMap] = []
        self._known: dict[bytes, tuple[int, int]] = {}  # A map's slot, and its span of _map_bytes.
        self._map_bytes = np.empty(0, np.uint8)
        self._ids = np.empty((0, 3), np.int64)
        self._last_written = np.empty(0, np.int64)

    def read(self, packets: Packets) -> Iterator[Run]:
        if len(self._ids) > _MAX_KNOWN_MAPS and self._state[ev.GROUP] == ev.CLOSED:
            self._forget_maps()
        data, events = packets
        while len(events) and not self.stopped:
            # Each file says for itself whether its events have checksums.
            count = 1 + ev.find_event(data, events[1:], ev.FORMAT_DESCRIPTION)
            start, length = split_span(int(events[0]))
            if data[start + 4] == ev.FORMAT_DESCRIPTION:
                self._state[ev.CHECKSUM_SIZE] = 4 if data[start + length - 5] else 0
            if self._state[ev.CHECKSUM_SIZE] and not ev.checksums_hold(data, events[:count]):
                raise TransientError(
                    f"a binlog event after {self._boundary()} fails its checksum",
                    hint="if this repeats, check the file with mysqlbinlog",
                )
            # Until the file's own header has been checked, the start position means nothing.
            yield from (run for run in self._walk(data, events[:count]) if self._described)
            events = events[count:]

    def _boundary(self) -> Position:
        return self._file.moved_to(int(self._state[ev.BOUNDARY]))

    def _walk(self, data: Bytes, events: Ints) -> Iterator[Run]:
        state, index = self._state, 0
        run = self._new_run(data, len(events))
        while not self.stopped:
            known = self._ids, self._map_bytes, self._last_written
            first, index = index, ev.walk(data, events, index, state, *known, run.row_events)
            run.at_head &= index == first
            if index == len(events):
                break
            start, length = split_span(int(events[index]))
            if not state[ev.IN_PAYLOAD]:
                length -= int(state[ev.CHECKSUM_SIZE])
            event = data[start : start + length].data
            index += 1
            if event[4] == ev.PAYLOAD and state[ev.GROUP] != ev.CLOSED:
                yield self._finish(run)
                yield from self._walk_payload(event[ev.EVENT_HEADER :])
                run = self._new_run(data, len(events) - index)
            else:
                self._handle(bytes(event), run)
        yield self._finish(run)

    def _new_run(self, data: Bytes, room: int) -> Run:
        return Run(data, self._maps, np.empty((room, ev.ROW_EVENT_SIZE), np.int64), self._file)

    def _finish(self, run: Run) -> Run:
        run.row_events = run.row_events[: self._state[ev.ROW_EVENTS]]
        self._state[ev.ROW_EVENTS] = 0
        run.end, run.time = self._boundary(), int(self._state[ev.BOUNDARY_TIME])
        self.stopped |= self._described and run.end.ordinal >= self._state[ev.STOP_ORDINAL]
        return run

    def _walk_payload(self, body: memoryview) -> Iterator[Run]:
        """A compressed transaction is a few tagged numbers, then its events."""
        header, at, fields = bytes(body[:64]), 0, {}
        while header[at]:
            size, start = parse_length(header, at + 1)
            fields[header[at]], at = parse_length(header, start)[0], start + size
        stream = pa.input_stream(body[at + 1 :], "zstd" if fields[2] == 0 else None)
        self._state[ev.IN_PAYLOAD], rest = True, b""
        while more := stream.read(max(_PAYLOAD_STEP, len(rest))):
            data = np.frombuffer(rest + more, np.uint8)
            spans = np.empty(len(data) // ev.EVENT_HEADER, np.int64)
            count, size = ev.frame_bare_events(data, spans)
            rest = data[size:].tobytes()
            yield from self._walk(data, spans[:count])
        self._state[ev.IN_PAYLOAD] = False

    def _handle(self, event: bytes, run: Run) -> None:
        state, type, body = self._state, event[4], event[ev.EVENT_HEADER :]
        run.at_head = type in (ev.HEARTBEAT, ev.HEARTBEAT_V2)
        if run.at_head:
            return
        if type == ev.ROTATE:
            self._rotate(body)
        elif type == ev.FORMAT_DESCRIPTION:
            self._describe(int.from_bytes(event[:4], "little"))
        elif type in (ev.GTID, ev.ANONYMOUS_GTID, ev.TAGGED_GTID):
            self._refuse_open_transaction()
            self.stopped = True
        elif type == ev.INCIDENT:
            self._mishap(run, None, "an incident, which means that changes are missing from it")
            ev.close_group(state)
        elif state[ev.GROUP] == ev.CLOSED:
            # Besides file markers, this is the rest of a transaction that the start fell into.
            if type > ev.TAGGED_GTID and not event[17] & _IGNORABLE:
                self._mishap(run, None, f"an event of the unknown type {type}")
            state[ev.BOUNDARY] = state[ev.HERE]
        elif type == ev.TABLE_MAP:
            self._bind(int.from_bytes(body[:6], "little"), body[8:])
        elif type in (ev.QUERY, _EXECUTE_LOAD_QUERY):
            self._statement(body, 13 if type == ev.QUERY else 26, run)
        elif type == ev.XA_PREPARE:
            if not body[0]:  # Otherwise it is XA COMMIT ... ONE PHASE, a plain commit.
                self._mishap(run, self._written(), "a two-phase XA transaction", self._xid)
            ev.close_group(state)
        elif type not in _STATEMENT_CONTEXT and not event[17] & _IGNORABLE:
            self._mishap(run, None, f"an event of type {type} that can't be read")

    def _refuse_open_transaction(self) -> None:
        if self._state[ev.GROUP] != ev.CLOSED:
            raise TransientError(
                f"the transaction at {self._boundary()} has no end in the binlog",
                hint="if this repeats, start again with --start-type reload-target",
            )

    def _rotate(self, body: bytes) -> None:
        # The dump opens with one of these, which repeats what was asked for.
        if self._described:
            self._refuse_open_transaction()
            target = Position.at(body[8:].decode(), int.from_bytes(body[:8], "little"))
            if target.file != self._file.file:
                self._file = target
                self._state[[ev.HERE, ev.BOUNDARY]] = target.ordinal

    def _describe(self, created: int) -> None:
        if self._file.file_created not in (0, created):
            raise LogMismatch
        self._file = Position(self._file.ordinal, self._file.file, created)
        self._state[ev.BOUNDARY] = self._state[ev.HERE]
        self._described = True

    def _bind(self, table_id: int, body: bytes) -> None:
        """Ids are reused, so a slot stands for a map's content, and an id for its latest map."""
        if body not in self._known:
            self._known[body] = len(self._maps), span_of(len(self._map_bytes), len(body))
            self._maps.append(TableMap(body))
            self._map_bytes = np.append(self._map_bytes, np.frombuffer(body, np.uint8))
            self._last_written = np.append(self._last_written, -1)
        others = self._ids[self._ids[:, ev.MAP_ID] != table_id]
        at = np.searchsorted(others[:, ev.MAP_ID], table_id)
        self._ids = np.insert(others, at, [table_id, *self._known[body]], axis=0)

    def _written(self) -> list[TableName]:
        slots = np.flatnonzero(self._last_written == self._state[ev.BOUNDARY])
        return [self._maps[slot].name for slot in slots]

    def _mishap(
        self, run: Run, tables: list[TableName] | None, what: str, xid: bytes = b""
    ) -> None:
        run.mishaps.append(Mishap(int(self._state[ev.BOUNDARY]), tables, what, xid))

    def _statement(self, body: bytes, header_size: int, run: Run) -> None:
        database_size, status_size = struct.unpack_from("<BxxH", body, 8)
        database = header_size + status_size
        text = body[database + database_size + 1 :]
        state = self._state
        if text.startswith(b"XA START "):
            state[ev.GROUP], self._xid = ev.BEGUN, text.removeprefix(b"XA START ")
        elif text.startswith(b"ROLLBACK"):
            self._mishap(run, self._written(), "rows that were rolled back")
            if text == b"ROLLBACK":
                ev.close_group(state)
        elif not text.startswith((b"XA END ", b"SAVEPOINT ")):
            name = body[database : database + database_size].decode()
            status = _read_status(body[header_size:database])
            run.statements.append(Statement(int(state[ev.BOUNDARY]), name, text, *status))
            # That is how CREATE TABLE ... SELECT is logged: its rows follow.
            if text.startswith(b"CREATE TABLE") and text.endswith(b" START TRANSACTION"):
                state[ev.GROUP] = ev.BEGUN
            elif state[ev.GROUP] == ev.OPENED:
                ev.close_group(state)


def _read_status(status: bytes) -> tuple[int, int]:
    """The client's collation and the SQL mode."""
    at = sql_mode = 0
    while at < len(status):
        code, at = status[at], at + 1
        if code == _CHARSET:
            return int.from_bytes(status[at : at + 2], "little"), sql_mode
        if code == _SQL_MODE:
            sql_mode, at = int.from_bytes(status[at : at + 8], "little"), at + 8
        elif code in (_FLAGS2, _AUTO_INCREMENT):
            at += 4
        elif code == _CATALOG:
            at += 1 + status[at]
        else:
            break
    return 0, sql_mode
