"""Follows the log: reads it into the sorter, applies windows, and moves tables between lanes."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

import structlog

from tailrace.model.errors import TableError
from tailrace.model.position import Position
from tailrace.model.progress import Phase, TableState
from tailrace.model.schema import TableName, TableSchema
from tailrace.pipeline.context import Context, StartOver
from tailrace.pipeline.lane import Lane, Stretch
from tailrace.pipeline.ledger import Update
from tailrace.pipeline.loader import Loader
from tailrace.pipeline.sorter import Sorter
from tailrace.pipeline.window import Window

log = structlog.get_logger()

_IDLE_COMMIT_SECONDS = 1.0  # How often a position alone is worth a commit.
_DRAIN_SECONDS = 5.0


class Stream:
    def __init__(self, context: Context, sorter: Sorter, *, until_caught_up: bool) -> None:
        self.read_position: Position | None = None
        self._context = context
        self._ledger = context.ledger
        self._sorter = sorter
        self._loader = Loader(context, sorter)
        self._until_caught_up = until_caught_up
        self._holds_caches = False
        self._goal: Position | None = None
        self._log_ended = self._stopping = False
        self._read_time: int | None = None  # None at the head of the log.
        self._applying: list[Stretch] = []
        self._jobs: set[asyncio.Task[None]] = set()
        self._loads = 0
        self._unfinished: set[TableName] = set()  # Streaming, with finish_catch_up yet to start.
        self._finished: dict[TableName, TableError | None] = {}
        self._finishing = 0
        self._turn = 0
        self.applier = asyncio.Lock()  # Whoever holds it sees no table move on.

    def lag(self) -> float | None:
        """The age of the oldest transaction that the streaming tables lack."""
        waiting = (
            s.label.time for s in (*self._applying[:1], *self._sorter.main) if not s.is_empty
        )
        oldest = next(filter(None, waiting), self._read_time)
        if not self.read_position or oldest == 0:
            return None
        now = time.time() + self._context.source.clock_lead
        return 0.0 if oldest is None else round(max(0.0, now - oldest / 1e6), 3)

    async def run(self, stop_at: Position | datetime | None, stopping: asyncio.Event) -> None:
        tables = self._ledger.tables.values()
        phases = {table.phase for table in tables}
        load = self._context.task.settings.full_load_settings
        if phases & {Phase.WAITING, Phase.LOADING}:
            self._holds_caches = load.stop_task_cached_changes_not_applied
        if phases & {Phase.WAITING, Phase.LOADING, Phase.CATCHING_UP}:
            self._until_caught_up |= load.stop_task_cached_changes_applied
        self._unfinished = {t.name for t in tables if t.phase is Phase.STREAMING and not t.finished}
        unloaded = (Phase.WAITING, Phase.LOADING, Phase.CATCHING_UP)
        self._start_loads([table.name for table in tables if table.phase in unloaded])
        self._spawn(self._read(stop_at))
        applying = asyncio.create_task(self._apply())
        stop_signal = asyncio.create_task(stopping.wait())
        try:
            await asyncio.wait([applying, stop_signal], return_when=asyncio.FIRST_COMPLETED)
            self._stopping = True
            self._sorter.changed.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(applying, _DRAIN_SECONDS)
        finally:
            tasks = [applying, stop_signal, *self._jobs]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _spawn(self, job: Coroutine[Any, Any, None]) -> None:
        """The applier raises whatever a job fails with."""
        task = asyncio.create_task(job)
        task.add_done_callback(lambda _: self._sorter.changed.set())
        self._jobs.add(task)

    def _start_loads(self, names: list[TableName]) -> None:
        async def load() -> None:
            await self._loader.load(groups)
            self._loads -= 1

        if groups := self._context.groups(names):
            self._loads += 1
            self._goal = None
            self._spawn(load())

    async def _read(self, stop_at: Position | datetime | None) -> None:
        sorter = self._sorter
        start = min(lane.reach for lane in (sorter.main, *sorter.caches))
        async with aclosing(self._context.source.changes(start, stop_at)) as pieces:
            async for piece in pieces:
                if self._stopping:
                    return
                if piece.end:
                    self.read_position = piece.end
                    self._read_time = None if piece.at_head else piece.time
                await sorter.add(piece)
        self._log_ended = True
        log.info("stop position reached", position=str(self.read_position))

    async def _apply(self) -> None:
        sorter = self._sorter
        while True:
            sorter.changed.clear()
            for job in [job for job in self._jobs if job.done()]:
                self._jobs.remove(job)
                job.result()
            if self._until_caught_up and not self._loads and not self._goal:
                self._goal = await self._context.source.head()
            async with self.applier:
                await self._join_main_lane()
                await self._finish_tables()
                lane, wait = self._next_lane()
                if lane:
                    await self._apply_window(lane)
            if not lane and not sorter.changed.is_set():
                if self._is_done():
                    return
                with suppress(TimeoutError):
                    await asyncio.wait_for(sorter.changed.wait(), wait)
            if self._has_reached_goal() or (self._holds_caches and not self._loads):
                return

    def _has_reached_goal(self) -> bool:
        position = self._ledger.position
        busy = self._loads or self._sorter.caches or self._unfinished or self._finishing
        return bool(
            self._goal and position and self.read_position and position >= self._goal and not busy
        )

    def _is_done(self) -> bool:
        """Asked when nothing can be applied."""
        if self._stopping or self._has_reached_goal():
            return True
        if self._holds_caches:
            return not self._loads
        return self._log_ended and not self._loads and not self._finishing

    def _next_lane(self) -> tuple[Lane | None, float | None]:
        """The lane to apply now, or how long to wait for one at most."""
        sorter = self._sorter
        caches = [] if self._holds_caches else [lane for lane in sorter.caches if lane.has_window]
        # The main lane may already hold later changes to a closed lane's tables.
        if closed := [lane for lane in sorter.caches if lane.closed]:
            return (closed[0], None) if closed[0].has_window else (None, 0)
        wait = self._main_lane_wait()
        lanes = caches + [sorter.main] * (wait == 0)
        self._turn += 1
        return (lanes[self._turn % len(lanes)], None) if lanes else (None, wait)

    def _main_lane_wait(self) -> float | None:
        main, traits = self._sorter.main, self._context.target.traits
        if not main.has_window:
            return None
        at_goal = self._goal is not None and main.reach >= self._goal
        ending = self._stopping or self._log_ended or at_goal
        if (
            ending
            or self._sorter.is_full
            or main.nbytes >= max(1, min(traits.window_bytes, self._sorter.window_bytes))
        ):
            return 0
        oldest = next((stretch for stretch in main if not stretch.is_empty), None)
        patience = (
            traits.window_seconds if oldest else max(traits.window_seconds, _IDLE_COMMIT_SECONDS)
        )
        return max(0, (oldest or next(iter(main))).arrived + patience - time.monotonic())

    async def _apply_window(self, lane: Lane) -> None:
        stretches = await self._sorter.take_window(lane)
        self._applying = stretches if lane is self._sorter.main else []
        await self._add_tables([name for s in stretches for name in s.label.created])
        to_reload = await Window(self._context, self._sorter, lane, stretches).apply()
        self._applying = []
        await self._sorter.release(stretches)
        if lane is not self._sorter.main and not lane.floors:
            await self._sorter.drop_cache(lane)
        self._start_loads(to_reload)

    async def _join_main_lane(self) -> None:
        """A table's changes move to the main lane once little of its cache is left."""
        sorter = self._sorter
        for lane in [] if self._holds_caches else list(sorter.caches):
            if (
                lane.ready_from
                and lane.reach >= lane.ready_from
                and lane.nbytes <= sorter.window_bytes
            ):
                sorter.hand_over(lane)
            if lane.closed and not lane.has_window:
                tables = [self._ledger.tables[name] for name in lane.floors]
                joined = (replace(t, phase=Phase.STREAMING, position=lane.reach) for t in tables)
                await self._context.save(Update().tables(joined))
                await sorter.drop_cache(lane)
                self._unfinished.update(lane.floors)

    async def _finish_tables(self) -> None:
        """Have the target finish caught-up tables in the background, and record those that are."""

        async def finish(table: TableState) -> None:
            try:
                async with self._loader.slots:
                    await self._context.target.finish_catch_up(table)
                self._finished[table.name] = None
            except TableError as error:
                self._finished[table.name] = error

        for table in [self._ledger.tables[name] for name in self._unfinished]:
            if self._context.is_caught_up(table):
                log.info("table caught up", table=str(table.name))
                self._finishing += 1
                self._spawn(finish(table))
            elif table.phase is Phase.STREAMING:
                continue
            self._unfinished.remove(table.name)
        finished, self._finished, update = self._finished, {}, Update()
        for name, error in finished.items():
            for table in map(
                self._ledger.tables.__getitem__, self._context.group(name) if error else [name]
            ):
                if table.phase is Phase.STREAMING and error:
                    update.tables(
                        [self._context.suspended(table, error, self._context.applied(table))]
                    )
                    self._sorter.main.floors.pop(table.name)
                elif table.phase is Phase.STREAMING:
                    update.tables([replace(table, finished=True)])
        if update.values:
            await self._context.save(update)
        self._finishing -= len(finished)

    async def _add_tables(self, created: list[TableName]) -> None:
        """Take on the tables that have been made on the source since the run began."""
        context, known = self._context, self._ledger.tables
        names = {name for name in created if name not in known and context.source.selects(name)}
        if not names or not (names := names.intersection(await context.source.selected_tables())):
            return
        taken = set(map(context.target.destination, known))
        for name in sorted(names):
            schema = TableSchema(name, ())
            with suppress(TableError):  # Its load will report that.
                schema = await context.source.describe(name)
            is_chained = len(schema.own_cascades) < len(schema.cascades)
            if (
                is_chained
                or not context.task.migration_type.loads
                or context.target.destination(name) in taken
            ):
                raise StartOver
            log.info("table added", table=str(name))
            await context.save(Update().tables([TableState(schema)]))
            self._start_loads([name])
