"""One table as the target should hold it, and what of that can be compared."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailrace.mapping.effects import beneath_rules, effects
from tailrace.mapping.structure import rewrites_rows
from tailrace.mapping.target import MappedTarget
from tailrace.mapping.types import is_lob
from tailrace.mapping.values import ValueMapper
from tailrace.model.arrow import arrow_type
from tailrace.model.changes import Changes
from tailrace.model.errors import BadValue, TableError
from tailrace.model.notes import require_columns
from tailrace.model.progress import Claim, TableState
from tailrace.model.reader import Found
from tailrace.model.schema import Action
from tailrace.model.share import Share
from tailrace.pipeline.clearing import is_own, why_unclearable
from tailrace.pipeline.context import Context
from tailrace.validation.entries import Ints

_MOST_REFUSED = 100  # In one batch, which is mapped again for each.


class View:
    def __init__(self, context: Context, table: TableState, neighbours: Sequence[Share]) -> None:
        """`neighbours` are other tasks' shares of the same target table."""
        self.table, self._context, self._neighbours = table, context, neighbours
        target, schema, real = context.target, table.schema, beneath_rules(context.target)
        self._map = target.map_of(schema) if isinstance(target, MappedTarget) else None
        for problem in self._map.problems if self._map else ():
            raise TableError(table.name, problem.message, hint=problem.hint)
        self._values = ValueMapper(real.traits, context.task.tailrace)
        self.mapped = effects(target).mapped(schema)
        self.key, self.keeps_key = self.mapped.key, effects(target).keeps_key(schema)
        self.notes: list[str] = []
        self.refusal: TableError | None = None
        self.columns = self._compared_columns()

        # The reader of files picks a share by the files' names.
        is_mixed = real.traits.deletes_rows and (neighbours or table.claim is Claim.SHARED)
        self._share = table.share if is_mixed else None
        reason = why_unclearable(context, schema, self._share) if self._share else ""
        if self._map and self._map.soft_deletes:
            reason = "deleted rows are only marked"
        self.finds_extra = not reason
        if reason:
            self._share = None
            self.notes.append(f"extra rows are not looked for, since {reason}")

        # What the foreign keys can do to rows without the log showing it.
        cascades = schema.own_cascades
        self.loses_rows = any(cascade.on_delete is Action.CASCADE for cascade in cascades)
        rewritten = {
            name for cascade in cascades if rewrites_rows(cascade) for name in cascade.columns
        }
        self.rewritten = self._made_from(rewritten)
        self.moves_rows = bool(
            self.rewritten.intersection(self.key or self.columns)
            or (table.share and rewritten & table.share.columns)
        )

    def _compared_columns(self) -> list[str]:
        left_out = [o.column.name for o in self._map.origins if o.is_volatile] if self._map else []
        # Without a key, only all of its values tell a row from others.
        if self.key and self._context.task.settings.validation_settings.skip_lob_columns:
            left_out += [c.name for c in self.mapped.columns if is_lob(c)]
        if left_out := [name for name in dict.fromkeys(left_out) if name not in self.key]:
            self.notes.append(f"not compared: {', '.join(left_out)}")
        if not (columns := [name for name in self.mapped.column_names if name not in left_out]):
            raise TableError(self.table.name, "the source's rows decide none of its columns")
        return columns

    def _made_from(self, names: set[str]) -> set[str]:
        if not self._map:
            return names
        return {
            origin.column.name
            for origin in self._map.origins
            if any(c and c.name in names for c in (origin.source, *origin.inputs.values()))
        }

    async def written(self, rows: pa.RecordBatch) -> tuple[pa.RecordBatch, Ints]:
        """The source's rows as a load would hand them to the target now, and their numbers.

        Rows with a value that is refused are left out, and noted in `refusal`.
        """

        def change() -> tuple[pa.RecordBatch, Ints]:
            own, numbers = rows.select(self.table.schema.column_names), np.arange(len(rows))
            while True:
                try:
                    mapped = self._map.loaded(own, time.time_ns() // 1000) if self._map else own
                    return self._values.map(self.mapped, mapped)[0], numbers
                except BadValue as bad:
                    self.refusal = TableError(self.table.name, str(bad), hint=bad.hint)
                    if len(rows) - len(own) == _MOST_REFUSED:
                        raise self.refusal from None
                    own = pa.concat_batches([own[: bad.row], own[bad.row + 1 :]])
                    numbers = np.delete(numbers, bad.row)

        return await asyncio.to_thread(change)

    async def in_share(self, changes: Changes) -> Changes:
        if not (share := self.table.share):
            return changes
        try:
            require_columns(changes.rows, share.columns, "the filter")
            inside = await self._context.source.admits(self.table.schema, share, changes.rows)
        except BadValue as bad:
            raise TableError(self.table.name, str(bad), hint=bad.hint) from None
        return changes.take(np.flatnonzero(inside))

    async def own(self, found: Found) -> Found:
        """The target's rows, without those outside the task's share."""
        if not self._share:
            return found
        inside = await is_own(self._context, self.table, self._neighbours, found.rows)
        return found.take(np.flatnonzero(inside))

    def widened(self, found: Found) -> Found:
        """With NULL for the columns that were not read."""
        rows, names, held = found.rows, self.mapped.column_names, found.rows.schema.names
        arrays = [
            rows.column(c.name) if c.name in held else pa.nulls(len(rows), arrow_type(c))
            for c in self.mapped.columns
        ]
        return replace(found, rows=pa.record_batch(arrays, names))
