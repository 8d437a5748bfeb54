"""Turns a run's row events into changes and faults for the subscribed tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.model.arrow import differs
from tailrace.model.changes import STAMP, Changes, Fault, Op
from tailrace.model.errors import BadValue
from tailrace.model.schema import Action, Cascade, Column, Kind, TableName, TableSchema
from tailrace.source.watchlist import Watch, Watchlist
from tailrace.wire import event_walk as ev
from tailrace.wire.columns import Fields, read_column
from tailrace.wire.kernel import Grid, Ints
from tailrace.wire.metadata import TableMap, WireColumn
from tailrace.wire.pending import Rows
from tailrace.wire.rows import Malformed, locate_images, stamp_images
from tailrace.wire.runs import Run
from tailrace.wire.text import Glossary
from tailrace.wire.whole_images import whole_images

# With foreign key checks off nothing cascades, and MySQL 9.6 can log its cascades as rows.
_NO_HIDDEN_CASCADE = 0x02 | 0x10
_RAW = Column("", Kind.BINARY, "blob", "blob")
_FULL_IMAGES = "keep binlog_row_image=FULL in every session"


@dataclass
class Decoded:
    changes: list[Changes] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)


def decode_rows(run: Run, watchlist: Watchlist, glossary: Glossary) -> Decoded:
    decoded = Decoded()
    slots = run.row_events[:, ev.SLOT]
    # One table has several maps only around DDL, and then each is decoded apart.
    order = np.argsort(slots.astype(np.uint16) if len(run.maps) < 1 << 16 else slots, kind="stable")
    counts = np.bincount(slots)
    for slot, end in zip(np.flatnonzero(counts), np.cumsum(counts[counts > 0]), strict=True):
        if watch := watchlist.watch(run.maps[slot].name):
            events = run.row_events.take(order[end - counts[slot] : end], axis=0)
            _TableDecoder(run, run.maps[slot], glossary, decoded).decode(watch, events)
    decoded.changes.sort(key=lambda batch: batch.ordinals[0])
    return decoded


class _TableDecoder:
    def __init__(self, run: Run, table_map: TableMap, glossary: Glossary, out: Decoded) -> None:
        self._run = run
        self._data = run.data
        self._map = table_map
        self._glossary = glossary
        self._out = out

    def _fault(
        self,
        tables: Sequence[TableName],
        ordinal: int,
        cause: str,
        hint: str = "",
        *,
        reloads: bool = False,
    ) -> None:
        message = f"at {self._run.end.moved_to(int(ordinal))}, {cause}"
        self._out.faults += [Fault(table, int(ordinal), message, hint, reloads) for table in tables]

    def decode(self, watch: Watch, events: Grid) -> None:
        if not watch.schema:
            events = events[events[:, ev.OP] != Op.INSERT]
        if len(partial := np.flatnonzero(events[:, ev.FLAGS] & ev.PARTIAL)):
            ordinal = events[partial[0], ev.ORDINAL]
            cause = f"the binlog has only part of a row of {self._map.name}"
            self._fault(watch.dependants, ordinal, cause, _FULL_IMAGES)
            events = events[events[:, ev.ORDINAL] < ordinal]
        if not len(events):
            return
        try:
            whole = whole_images(Rows(self._run.data, events), self._map)
            self._data, images = whole.data, np.ascontiguousarray(whole.events[:, ev.IMAGES])
            spans, counts = locate_images(self._data, images, self._map.layouts)
            stamps = stamp_images(events, counts).view(STAMP).reshape(-1)
        except BadValue as bad:
            ordinal = events[bad.row, ev.ORDINAL]
            self._fault(watch.dependants, ordinal, str(bad))
            self.decode(watch, events[events[:, ev.ORDINAL] < ordinal])
            return
        except Malformed as error:
            self._fault(watch.dependants, events[0, ev.ORDINAL], str(error))
            return
        if not len(stamps):
            return
        if schema := watch.schema:
            if (expected := len(schema.columns) + schema.hidden_columns) != len(spans):
                cause = f"the binlog has {len(spans)} columns, not {expected}"
                self._fault([schema.name], events[0, ev.ORDINAL], cause)
            else:
                self._convert(schema.name, list(enumerate(schema.columns)), spans, stamps)
        if watch.children:
            live = np.repeat(events[:, ev.FLAGS] & _NO_HIDDEN_CASCADE == 0, counts)
            for child, cascade, followed in watch.children:
                rows = self._cascading(cascade, spans, np.where(live, stamps["op"], Op.INSERT))
                if len(rows):
                    self._cascade(child, cascade, followed, spans.take(rows, axis=1), stamps[rows])

    def _read(
        self, table: TableName, column: Column, spans: Ints, logged: WireColumn | None = None
    ) -> pa.Array:
        fields = Fields(table, column, self._data, spans, self._glossary, logged)
        return read_column(fields, from_log=True)

    def _convert(
        self,
        table: TableName,
        columns: list[tuple[int, Column]],
        spans: Grid,
        stamps: NDArray[Any],
        cascade: str = "",
    ) -> None:
        """Everything before the first transaction that can't be converted."""
        ordinals = stamps["ordinal"]
        try:
            for index, column in columns:
                self._map.check(index, column)
            arrays = [self._read(table, c, spans[i], self._map.columns[i]) for i, c in columns]
        except Malformed as error:
            self._fault([table], ordinals[0], str(error))
        except BadValue as bad:
            self._fault([table], ordinals[bad.row], str(bad), bad.hint)
            if good := int(np.searchsorted(ordinals, ordinals[bad.row])):
                self._convert(table, columns, spans[:, :good], stamps[:good], cascade)
        else:
            rows = pa.RecordBatch.from_arrays(arrays, [column.name for _, column in columns])
            self._out.changes.append(Changes(table, rows, stamps, cascade))

    def _cascading(self, cascade: Cascade, spans: Grid, ops: Ints) -> Ints:
        """The images of deletes, and of updates to the referenced columns, that set it off."""
        if max(cascade.parent_indexes) >= len(spans):
            return np.flatnonzero(ops != Op.INSERT)
        chosen = (ops == Op.DELETE) & (cascade.on_delete is not Action.NONE)
        if cascade.on_update is not Action.NONE and len(before := np.flatnonzero(ops == Op.BEFORE)):
            old, new = (
                [self._read(cascade.parent, _RAW, spans[i][rows]) for i in cascade.parent_indexes]
                for rows in (before, before + 1)
            )
            rekeyed = before[differs(old, new)]
            chosen[rekeyed] = chosen[rekeyed + 1] = True
        return np.flatnonzero(chosen)

    def _cascade(
        self,
        child: TableSchema,
        cascade: Cascade,
        followed: bool,
        spans: Grid,
        stamps: NDArray[Any],
    ) -> None:
        if followed:
            columns = list(
                zip(cascade.parent_indexes, map(child.column, cascade.columns), strict=True)
            )
            self._convert(child.name, columns, spans, stamps, cascade.name)
            return
        cause = (
            f"a change to {cascade.parent} cascaded through the foreign key {cascade.name},"
            " which MySQL doesn't log"
        )
        hint = "set Tailrace.AutoReload=true, or capture every table on the way into a database"
        self._fault([child.name], stamps["ordinal"][0], cause, hint, reloads=True)
