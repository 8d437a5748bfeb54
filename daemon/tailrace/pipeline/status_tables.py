"""DMS's awsdms_status, awsdms_suspended_tables and awsdms_history."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import structlog

from tailrace.config.files_endpoint import FilesEndpoint
from tailrace.model.errors import TailraceError
from tailrace.model.progress import Phase
from tailrace.model.status import Status
from tailrace.observe.logs import scrub
from tailrace.observe.progress import changes
from tailrace.pipeline.context import Context
from tailrace.pipeline.control_table import ControlTable, Row, control_schema, utc_time

log = structlog.get_logger()

_LOOK_SECONDS = 1
_STATUS_SECONDS = 10
_MEGABYTE = 1 << 20
_LOAD, _CHANGES = "FULL LOAD", "CHANGE PROCESSING"
_WHO = {"SERVER_NAME": "name", "TASK_NAME": "name"}

_STATUS = control_schema(
    "awsdms_status",
    ("TASK_NAME",),
    **_WHO,
    TASK_STATUS="name",
    STATUS_TIME="time",
    PENDING_CHANGES="number",
    DISK_SWAP_SIZE="number",
    TASK_MEMORY="number",
    SOURCE_CURRENT_POSITION="name",
    SOURCE_CURRENT_TIMESTAMP="time",
    SOURCE_TAIL_POSITION="name",
    SOURCE_TAIL_TIMESTAMP="time",
    SOURCE_TIMESTAMP_APPLIED="time",
)
_SUSPENDED = control_schema(
    "awsdms_suspended_tables",
    (),
    **_WHO,
    TABLE_OWNER="name",
    TABLE_NAME="name",
    SUSPEND_REASON="text",
    SUSPEND_TIMESTAMP="time",
)
_HISTORY = control_schema(
    "awsdms_history",
    (),
    **_WHO,
    TIMESLOT_TYPE="name",
    TIMESLOT="time",
    TIMESLOT_DURATION="number",
    TIMESLOT_LATENCY="number",
    RECORDS="number",
    TIMESLOT_VOLUME="number",
)


@asynccontextmanager
async def status_tables(context: Context, status: Callable[[], Status]) -> AsyncIterator[None]:
    """Writes those that are enabled while the block runs, and at its end."""
    writer, ended = _Writer(context, status), asyncio.Event()

    async def keep() -> None:
        while writer.writes and not ended.is_set():
            await writer.write(last=False)
            await asyncio.wait([ending], timeout=_LOOK_SECONDS)

    ending, keeping = asyncio.create_task(ended.wait()), asyncio.create_task(keep())
    try:
        yield
        ended.set()
        await keeping
        await writer.write(last=True)
    finally:
        ending.cancel()
        keeping.cancel()


class _Writer:
    def __init__(self, context: Context, status: Callable[[], Status]) -> None:
        settings = context.task.settings.control_tables_settings
        self._status = status
        self._who = socket.gethostname(), context.task.name
        wanted = [
            (settings.status_table_enabled, _STATUS, self._write_status),
            (settings.suspended_tables_table_enabled, _SUSPENDED, self._write_suspended),
            (settings.history_table_enabled, _HISTORY, self._write_history),
        ]
        self.writes: dict[ControlTable, Callable[[ControlTable, Status, bool], Awaitable[None]]] = {
            ControlTable(context, schema): write for enabled, schema, write in wanted if enabled
        }
        self._created: set[ControlTable] = set()
        self._failing: set[ControlTable] = set()
        self._slot_seconds = settings.history_timeslot_in_minutes * 60
        # There every write is a file.
        to_files = isinstance(context.task.target, FilesEndpoint)
        self._status_seconds = self._slot_seconds if to_files else _STATUS_SECONDS
        self._status_written = ("", 0.0)
        self._suspended: list[Row] | None = None
        self._slot_start = self._looked = time.time()
        self._records = _records(status()) if self.writes else {}
        self._volumes = dict.fromkeys(self._records, 0.0)
        self._latency = 0.0

    async def write(self, *, last: bool) -> None:
        """These tables only inform, so no failure of theirs stops the task."""
        for table, write in self.writes.items():
            try:
                if table not in self._created:
                    await table.create()
                    self._created.add(table)
                await write(table, self._status(), last)
                self._failing.discard(table)
            except TailraceError as error:
                if table not in self._failing:
                    log.warning("can't write a control table", reason=str(error))
                self._failing.add(table)
                self._suspended = None

    async def _write_status(self, table: ControlTable, status: Status, last: bool) -> None:
        now, (written, when) = time.time(), self._status_written
        state = _CHANGES if status.phase == "streaming" else _LOAD
        state = "NOT RUNNING" if last else state
        if state == written and now < when + self._status_seconds:
            return

        def behind(lag: float | None) -> object:
            return None if lag is None else utc_time(now - lag)

        applied = behind(status.lag_seconds)
        row = (
            *self._who,
            state,
            utc_time(now),
            status.buffered_changes + status.spilled_changes,
            status.spilled_bytes // _MEGABYTE,
            status.memory_bytes // _MEGABYTE,
            status.read_position,
            behind(status.source_lag_seconds),
            status.position,
            applied,
            applied,
        )
        await table.write([row])
        self._status_written = state, now

    async def _write_suspended(self, table: ControlTable, status: Status, last: bool) -> None:
        if self._suspended is None:
            self._suspended = [row async for row in table.rows()]
        known = {row[2:5]: row for row in self._suspended}
        suspended = [t for t in status.tables if t.state == Phase.SUSPENDED]
        facts = [(t.schema, t.table, scrub(t.error or "")) for t in suspended]
        rows = [known.get(fact, (*self._who, *fact, utc_time())) for fact in facts]
        await table.write(list({*rows} - {*self._suspended}), list({*self._suspended} - {*rows}))
        self._suspended = rows

    async def _write_history(self, table: ControlTable, status: Status, last: bool) -> None:
        now, records = time.time(), _records(status)
        rates = {_LOAD: status.load_bytes_per_second, _CHANGES: status.change_bytes_per_second}
        for kind, rate in rates.items():
            self._volumes[kind] += (rate or 0) * (now - self._looked) / _MEGABYTE
        self._looked, self._latency = now, max(self._latency, status.lag_seconds or 0)
        if not last and now < self._slot_start + self._slot_seconds:
            return
        slot = utc_time(now), round((now - self._slot_start) / 60)
        # A reload sets a table's count of loaded rows back.
        done = {kind: max(0, records[kind] - self._records[kind]) for kind in records}
        latencies = {_LOAD: 0, _CHANGES: round(self._latency)}
        kinds = [kind for kind in done if done[kind] or (kind == _CHANGES and status.position)]
        await table.write(
            [(*self._who, k, *slot, latencies[k], done[k], round(self._volumes[k])) for k in kinds]
        )
        self._slot_start, self._records, self._latency = now, records, 0.0
        self._volumes = dict.fromkeys(records, 0.0)


def _records(status: Status) -> dict[str, int]:
    return {
        _LOAD: sum(table.rows_loaded for table in status.tables),
        _CHANGES: sum(map(changes, status.tables)),
    }
