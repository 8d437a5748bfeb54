"""Stages the CDC files of one window."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.model.arrow import flags, from_numbers, take
from tailrace.model.changes import Changes, Op
from tailrace.model.progress import TableState
from tailrace.model.schema import TableName, TableSchema
from tailrace.model.strings import text
from tailrace.targets.files.csv_format import CsvEncoder
from tailrace.targets.files.parallel import for_each
from tailrace.targets.files.replay import Replay
from tailrace.targets.files.shape import Shape
from tailrace.targets.files.store import Staged
from tailrace.targets.files.writer import STEP_BYTES, FileWriter, Lake, blamed_on, steps

_SKIP, _INSERT, _UPDATE, _DELETE = b"\0IUD"


def op_letters(changes: Changes, key: tuple[str, ...]) -> NDArray[np.uint8]:
    """An update is U, or D then I if its key changed or there is none."""
    by_op = np.empty(len(Op), np.uint8)
    by_op[[Op.INSERT, Op.AFTER, Op.BEFORE, Op.DELETE]] = _INSERT, _INSERT, _DELETE, _DELETE
    letters: NDArray[np.uint8] = by_op[changes.ops]
    befores = np.flatnonzero(changes.ops == Op.BEFORE)
    if key and len(befores):
        for name in key:
            values = changes.rows.column(name)
            befores = befores[flags(pc.equal(values[:-1], values[1:]))[befores]]
        letters[befores], letters[befores + 1] = _SKIP, _UPDATE
    return letters


@dataclass(frozen=True)
class _Selection:
    """The images of one table that go into files."""

    shape: Shape
    changes: Changes
    letters: NDArray[np.uint8]
    kept: NDArray[np.int64]
    load_time: int

    def rows(self, indexes: NDArray[np.int64]) -> pa.RecordBatch:
        # A commit's time is taken before it ends, and some servers log whole seconds.
        times = np.maximum(self.changes.stamps["time"][indexes], self.load_time + 1)
        rows = take(self.changes.rows, indexes)
        return self.shape.changed_rows(rows, self.letters[indexes], times)


class WindowWriter:
    def __init__(
        self,
        lake: Lake,
        tables: Mapping[TableName, TableState],
        shape_of: Callable[[TableSchema, bool], Shape],
        staged: list[Staged],
        replay: Replay,
    ) -> None:
        self._lake, self._tables, self._shape_of = lake, tables, shape_of
        self._staged, self._replay = staged, replay
        self._stream: FileWriter | None = None

    async def write(self, part: list[Changes]) -> None:
        """Each part gets files of its own, so that no table holds memory from part to part."""
        await self._replay.next_part()
        selections = []

        async def write_table(changes: Changes) -> None:
            selection = await self._select(changes)
            if not len(selection.kept):
                return
            if self._lake.layout.transactions:
                selections.append(selection)
            else:
                await self._write_files(selection)

        await for_each(part, write_table)
        if selections:
            await self._write_stream(selections)

    async def finish(self) -> None:
        if self._stream:
            await self._stream.finish()

    async def _select(self, changes: Changes) -> _Selection:
        table, endpoint = self._tables[changes.table], self._lake.endpoint
        letters = await asyncio.to_thread(op_letters, changes, table.schema.key)
        if table.high and table.schema.key and (count := changes.count_before(table.high.ordinal)):
            with blamed_on(table.name, changes.ordinals):
                keys = self._shape_of(table.schema, False).keys(changes.rows[:count])
            inserts = letters[:count] == _INSERT
            letters[await self._replay.already_loaded(table.name, keys, inserts)] = _SKIP
        if endpoint.cdc_inserts_only:
            letters[changes.ops != Op.INSERT] = _SKIP
        elif endpoint.cdc_inserts_and_updates:
            letters[letters == _DELETE] = _SKIP
            letters[(letters == _INSERT) & (changes.ops == Op.AFTER)] = _UPDATE
        shape = self._shape_of(table.schema, True)
        return _Selection(shape, changes, letters, np.flatnonzero(letters), table.load_time)

    async def _write_files(self, selection: _Selection) -> None:
        lake, changes, shape = self._lake, selection.changes, selection.shape
        prefix = lake.layout.prefix(changes.table)
        row_bytes = changes.rows.nbytes // len(changes)

        def convert(indexes: NDArray[np.int64]) -> pa.RecordBatch | pa.Array:
            with blamed_on(changes.table, changes.ordinals[indexes]):
                return lake.encodable(shape, selection.rows(indexes))

        for date, start, stop in lake.layout.date_runs(changes.stamps["time"][selection.kept]):
            key = f"{prefix}{date}{lake.journal.next_moment(prefix)}{lake.layout.extension}"
            with blamed_on(changes.table):
                file = FileWriter(lake.store, self._staged, prefix, key, lake.encoder(shape))
            run = selection.kept[start:stop]
            for step in steps(len(run), len(run) * row_bytes):
                await file.write(partial(convert, run[step]), last=step.stop == len(run))

    async def _write_stream(self, selections: list[_Selection]) -> None:
        """All tables in log order, in one file for the window so that no transaction is split."""
        lake, prefix = self._lake, self._lake.layout.transactions
        assert prefix
        if not self._stream:
            key = lake.layout.transactions_key(lake.journal.next_moment(prefix))
            encoder = CsvEncoder(lake.endpoint)
            self._stream = FileWriter(lake.store, self._staged, prefix, key, encoder)
        order = await asyncio.to_thread(_log_order, selections)
        starts = np.cumsum([0, *(len(selection.kept) for selection in selections)])
        nbytes = sum(selection.changes.rows.nbytes for selection in selections)
        for step in steps(len(order), nbytes, 4 * STEP_BYTES):
            await self._stream.write(partial(self._stream_lines, selections, starts, order[step]))

    def _stream_lines(
        self, selections: list[_Selection], starts: NDArray[np.int64], order: NDArray[np.int64]
    ) -> pa.Array:
        """`order` counts through the kept rows of all selections, which begin at `starts`."""
        by_table = np.sort(order)
        groups = np.split(by_table, by_table.searchsorted(starts[1:-1]))
        lines = []
        for selection, start, group in zip(selections, starts[:-1], groups, strict=True):
            if len(group):
                table, indexes = selection.changes.table, selection.kept[group - start]
                with blamed_on(table, selection.changes.ordinals[indexes]):
                    rows = selection.rows(indexes)
                    for field, name in self._lake.layout.renamed(table)._asdict().items():
                        rows = rows.add_column(1, field, pa.repeat(text(name), len(rows)))
                    lines.append(self._lake.dialect.lines(rows))
        return pa.concat_arrays(lines).take(from_numbers(by_table.searchsorted(order), pa.int64()))


def _log_order(selections: list[_Selection]) -> NDArray[np.int64]:
    def gathered(field: str) -> NDArray[np.int64]:
        return np.concatenate([s.changes.stamps[field][s.kept] for s in selections])

    return np.lexsort((gathered("sequence"), gathered("ordinal")))
