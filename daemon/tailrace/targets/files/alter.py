"""Repeats a DDL statement on files. One commit holds its records, versions and pending moves."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.config.files_endpoint import DataFormat
from tailrace.model.errors import Unreplayable
from tailrace.model.progress import RecordUpdate
from tailrace.model.schema import TableSchema
from tailrace.model.target import Step
from tailrace.targets.files.moves import finish_moves, holds_files
from tailrace.targets.files.shape import Shape
from tailrace.targets.files.state import Folder, Move
from tailrace.targets.files.store import Staged
from tailrace.targets.files.versions import described_change, misreading, stage_version
from tailrace.targets.files.writer import FileWriter, Lake


class Statement:
    """Nothing changes before `commit`. Without `reloads`, any change of columns is taken."""

    def __init__(self, lake: Lake, *, reloads: bool) -> None:
        self._lake, self._reloads = lake, reloads
        # These two are by prefix, as the steps so far would leave them.
        self._folders: dict[str, Folder] = {}
        self._filled: dict[str, bool] = {}
        self._moves: list[Move] = []
        self._versions: list[tuple[str, str, dict[str, Any]]] = []  # Prefix, moment and record.
        self._openings: list[tuple[str, str, TableSchema]] = []

    async def plan(self, steps: Sequence[Step]) -> None:
        await self._lake.journal.settle()
        for step in steps:
            await self._plan(step)

    async def commit(self, records: RecordUpdate) -> None:
        lake, journal = self._lake, self._lake.journal
        async with journal.staging() as staged:
            for version in self._versions:
                await stage_version(lake, staged, *version)
            for opening in self._openings:
                await self._stage_opening(staged, *opening)
            journal.state.folders |= self._folders
            journal.state.moves += self._moves
            for prefix, moment, _ in self._versions:
                journal.note_version(prefix, moment)
            await journal.commit(records, staged)
        if self._moves:
            await finish_moves(lake, self._moves)
            await journal.flush()

    def _folder(self, prefix: str) -> Folder:
        if prefix not in self._folders:
            known = self._lake.journal.state.folders.get(prefix, Folder())
            self._folders[prefix] = replace(known, key_files=[])
        return self._folders[prefix]

    async def _is_filled(self, prefix: str, slot: int | None) -> bool:
        if prefix not in self._filled:
            self._filled[prefix] = await holds_files(self._lake, prefix, slot)
        return self._filled[prefix]

    async def _plan(self, step: Step) -> None:
        layout, alteration = self._lake.layout, step.alteration
        alteration = replace(alteration, before=alteration.before or step.table.schema)
        before, after = alteration.before, alteration.after
        assert before
        old, new = layout.prefix(alteration.table), layout.prefix((after or before).name)
        folder, record = self._folder(old), described_change(alteration)
        moment = self._lake.journal.next_version(old, new)
        is_filled = await self._is_filled(old, folder.slot)
        if alteration.truncated or not after:
            history = layout.history() + old
            self._moves.append(Move(old, history, folder.slot))
            folder.emptied(moment)
            self._filled[old] = False
            event = "truncate" if after else "drop"
            record["history"] = layout.url(history) if is_filled else None
        else:
            event = "alter"
            folder.keeps_removed |= bool(alteration.removed)
            if is_filled or layout.transactions:
                reason = misreading(alteration, self._lake.endpoint, folder.retired)
                if reason and self._reloads:
                    hint = "set Tailrace.FileSchemaChanges=publish if your readers follow versions"
                    raise Unreplayable(step.table.name, reason, hint=hint)
                folder.uneven |= bool(reason)
                lost = set(before.column_names) - set(after.column_names)
                folder.retired = sorted({*folder.retired, *map(str.lower, lost)})
                if is_filled and not set(after.column_names) <= set(before.column_names):
                    self._openings.append((old, moment, after))
            if old == new and _is_invisible(before, after) and not alteration.removed:
                return
        if new != old:
            await self._rename(step, old, new, moment)
            self._versions.append((old, moment, {"event": "rename", "to": layout.url(new)}))
            record["renamed_from"] = layout.url(old)
        self._versions.append((new, moment, {"event": event} | record))

    async def _rename(self, step: Step, old: str, new: str, moment: str) -> None:
        source, earlier = self._folder(old), self._folder(new)
        if await self._is_filled(new, source.slot):
            message = f"its new folder, {self._lake.layout.url(new)}, is not empty"
            raise Unreplayable(step.table.name, message)
        loads = {
            series: max(source.last_loads.get(series, 0), earlier.last_loads.get(series, 0))
            for series in source.last_loads | earlier.last_loads
        }
        self._folders[new] = replace(source, last_loads=loads)
        source.emptied(moment)
        self._moves.append(Move(old, new, source.slot))
        self._filled[new], self._filled[old] = self._filled[old], False

    async def _stage_opening(
        self, staged: list[Staged], prefix: str, moment: str, table: TableSchema
    ) -> None:
        """A file with no rows, so that a query can name a new column before any row has it."""
        lake = self._lake
        if lake.endpoint.data_format is not DataFormat.PARQUET or lake.layout.transactions:
            return
        shape = Shape(table, lake.endpoint, changes=True)
        [(date, _, _)] = lake.layout.date_runs(np.array([time.time_ns() // 1000]))
        key = f"{prefix}{date}{moment}{lake.layout.extension}"
        file = FileWriter(lake.store, staged, prefix, key, lake.encoder(shape))
        await file.write(lambda: pa.RecordBatch.from_pylist([], shape.schema), last=True)


def _is_invisible(before: TableSchema, after: TableSchema) -> bool:
    return (before.columns, before.key) == (after.columns, after.key)
