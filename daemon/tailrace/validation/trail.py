"""What a stretch of the source's log did to one table."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from tailrace.model.changes import Changes, Piece
from tailrace.model.errors import Unreplayable
from tailrace.model.notes import absences
from tailrace.model.position import Position
from tailrace.model.schema import Action, TableName, TableSchema
from tailrace.model.source import Subscription
from tailrace.pipeline.context import Context
from tailrace.validation.view import View

# Stand-ins for the table, which are given a fault whenever a cascade may have reached it.
_ON_DELETE, _ON_UPDATE = TableName("", "on delete"), TableName("", "on update")


@dataclass
class Gaps:
    """What the log leaves unsaid."""

    deletes: bool = False  # A delete may have cascaded to the table.
    updates: bool = False  # Or an update.
    images: bool = False  # Some hold only part of their row.


class Trail:
    """Reads for one table at a time, since a source has one set of subscriptions."""

    def __init__(self, context: Context) -> None:
        self._context, self._source = context, context.source
        self._turn = asyncio.Lock()
        self._idle: dict[TableName, tuple[Position, Position]] = {}

    async def scout(self, tables: Sequence[TableSchema], start: Position) -> None:
        """Go through a backlog once, so that the tables that are not in it needn't."""
        end = await self._source.head()
        survey = await self._source.survey(tables, start, end)
        busy = survey.written | {fault.table for fault in survey.faults}
        self._idle = {table.name: (start, end) for table in tables if table.name not in busy}

    async def read(
        self,
        view: View,
        start: Position,
        end: Position,
        take: Callable[[Changes], Awaitable[None]],
        gaps: Gaps,
    ) -> None:
        """Hands `take` the share's images, as they would be written, in log order."""
        name = view.table.name
        if (idle := self._idle.get(name)) and idle[0] <= start:
            start = max(start, idle[1])
        if start >= end:
            return
        subscriptions = self._subscriptions(view.table.schema)
        async with self._turn:
            for subscription in subscriptions:
                self._source.subscribe(subscription)
            try:
                has_ddl = await self._follow(view, start, end, take, gaps)
            finally:
                for subscription in subscriptions:
                    self._source.unsubscribe(subscription.schema.name)
        if has_ddl:
            survey = await self._source.survey([view.table.schema], start, end, view.table.defined)
            for fault in survey.faults:
                raise Unreplayable(name, fault.message)

    def _subscriptions(self, table: TableSchema) -> list[Subscription]:
        deleting = (replace(cascade, on_update=Action.NONE) for cascade in table.cascades)
        updating = (replace(cascade, on_delete=Action.NONE) for cascade in table.cascades)
        return [
            replace(self._context.subscription(table), followed=(), fatal=()),
            Subscription(TableSchema(_ON_DELETE, ()), fatal=tuple(deleting)),
            Subscription(TableSchema(_ON_UPDATE, ()), fatal=tuple(updating)),
        ]

    async def _follow(
        self,
        view: View,
        start: Position,
        end: Position,
        take: Callable[[Changes], Awaitable[None]],
        gaps: Gaps,
    ) -> bool:
        """Returns whether the stretch has DDL, for any table."""
        name, has_ddl = view.table.name, False
        async with aclosing(self._source.changes(start, end)) as pieces:
            async for piece in pieces:
                if not isinstance(piece, Piece):
                    has_ddl = True
                    continue
                for fault in piece.faults:
                    if fault.table == name:
                        raise Unreplayable(name, fault.message)
                    gaps.deletes |= fault.table == _ON_DELETE
                    gaps.updates |= fault.table == _ON_UPDATE
                for batch in piece.changes:
                    if absences(batch.rows):
                        gaps.images = True
                        if not (view.key and view.keeps_key):
                            raise Unreplayable(name, "the binlog has only part of a row")
                    if own := await view.in_share(batch.before(end.ordinal)):
                        rows, numbers = await view.written(own.rows)
                        await take(replace(own, rows=rows, stamps=own.stamps[numbers]))
        return has_ddl
