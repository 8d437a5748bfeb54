"""How a running task is faring: its speeds and lag, what limits it, and its binlog retention."""

import asyncio
import math
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from tailrace.config.task import Task
from tailrace.model.errors import TailraceError
from tailrace.model.position import Position
from tailrace.model.status import Status
from tailrace.observe.gauges import gauges
from tailrace.observe.health import retention_is_low
from tailrace.observe.memory import resident_bytes
from tailrace.observe.progress import Progress, Rate
from tailrace.observe.sentence import retention
from tailrace.pipeline.attempt import Attempt
from tailrace.pipeline.sorter import MEGABYTE, Sorter

log = structlog.get_logger()

_HEAD_SECONDS, _HEADS_PER_RETENTION = 2, 15
_ANSWER_SECONDS = 30
_SILENCE_SECONDS = 2  # Several heartbeats.
_BEHIND_SECONDS = 5
_WARNING_SECONDS = 600
_SATURATED = 0.9


class Vitals:
    """It outlives the attempts, so that lag goes on growing while the task can't connect."""

    def __init__(self, task: Task) -> None:
        self.retries = 0
        self._task = task
        self._rates: defaultdict[str, Rate] = defaultdict(Rate)
        self._head: Position | None = None
        self._retention: float | None = None
        self._complete_until: float | None = None
        self._work: object = None
        self._worked_at = time.monotonic()
        self._warned_at = -math.inf

    async def watch_source(
        self,
        head: Callable[[], Awaitable[Position]],
        retention_seconds: Callable[[], Awaitable[float | None]],
    ) -> None:
        """Until cancelled. It is for the stream to notice a source that fails."""
        answers = 0
        while self._task.migration_type.streams:
            with suppress(TailraceError, TimeoutError):
                async with asyncio.timeout(_ANSWER_SECONDS):
                    if answers % _HEADS_PER_RETENTION == 0:
                        self._retention = await retention_seconds()
                    self._head = await head()
                    answers += 1
            await asyncio.sleep(_HEAD_SECONDS)

    def fill(self, status: Status, attempt: Attempt) -> None:
        """Completes a status that has its phase, position and tables."""
        progress, now = Progress.of(status), time.monotonic()
        status.retries, status.memory_bytes = self.retries, resident_bytes()
        self._fill_speeds(progress, now)
        is_behind = False
        if attempt.context and attempt.sorter and attempt.stream:
            self._fill_buffers(status, attempt.sorter)
            clock = time.time() + attempt.context.source.clock_lead
            self._fill_lag(status, attempt.stream.lag(), clock)
            # A files target gathers changes for a while on purpose.
            allowed = _BEHIND_SECONDS + attempt.context.target.traits.window_seconds
            is_behind = (status.lag_seconds or 0) > allowed
        self._fill_log(status, attempt.stream.read_position if attempt.stream else None)
        load_limit = self._load_limit(status, now)
        if status.phase != "retrying":
            status.limited_by = _stream_limit(status, attempt.sorter) if is_behind else load_limit
        is_due = is_behind or gauges.segments.open or status.phase == "retrying"
        work = (progress.rows, progress.changes, status.position)
        if work != self._work or not is_due:
            self._work, self._worked_at = work, now
        status.stalled_seconds = round(now - self._worked_at, 1)

    def _rate(self, name: str, total: float, now: float) -> float | None:
        rate = self._rates[name].read(total, now)
        return None if rate is None else round(rate, 2)

    def _fill_speeds(self, progress: Progress, now: float) -> None:
        status = progress.status
        status.rows_per_second = self._rate("rows", progress.rows, now)
        status.load_bytes_per_second = self._rate("loaded", gauges.loaded_bytes, now)
        status.changes_per_second = self._rate("changes", progress.changes, now)
        status.change_bytes_per_second = self._rate("applied", gauges.applied_bytes, now)
        status.changes_read_per_second = self._rate("read", gauges.changes_read, now)
        status.cpu_percent = self._rate("cpu", time.process_time() * 100, now)

    def _fill_buffers(self, status: Status, sorter: Sorter) -> None:
        settings = self._task.settings
        incoming = settings.stream_buffer_settings
        status.incoming_bytes = sum(queue.nbytes for queue in gauges.incoming)
        status.incoming_limit_bytes = int(
            incoming.stream_buffer_count * incoming.stream_buffer_size_in_mb * MEGABYTE
        )
        status.buffered_bytes, status.spilled_bytes = sorter.in_memory, sorter.on_disk
        status.buffered_limit_bytes = int(
            settings.change_processing_tuning.memory_limit_total * MEGABYTE
        )
        status.spilled_limit_bytes = int(self._task.tailrace.spill_quota_mb * MEGABYTE)
        status.outgoing_bytes = gauges.outgoing_bytes
        status.outgoing_limit_bytes = sorter.window_bytes
        lanes = (sorter.main, *sorter.caches)
        status.buffered_changes = gauges.outgoing_changes + sum(
            s.label.changes for lane in lanes for s in lane.held
        )
        status.spilled_changes = sum(s.label.changes for lane in lanes for s in lane.spilled)

    def _fill_lag(self, status: Status, lag: float | None, source_clock: float) -> None:
        if gauges.heard_at is None:
            return
        status.silent_seconds = silence = round(time.monotonic() - gauges.heard_at, 1)
        if gauges.at_head:
            # Only a heartbeat shows that the source is idle, and not out of reach.
            status.source_lag_seconds = silence if silence > _SILENCE_SECONDS else 0.0
        elif gauges.read_time:
            status.source_lag_seconds = round(max(0.0, source_clock - gauges.read_time / 1e6), 3)
        if status.phase != "retrying" and lag is not None:
            status.lag_seconds = max(lag, status.source_lag_seconds or 0.0)
            self._complete_until = time.time() - status.lag_seconds
        elif self._complete_until:
            status.lag_seconds = round(time.time() - self._complete_until, 3)

    def _fill_log(self, status: Status, read: Position | None) -> None:
        if self._head:
            status.head_position = str(max(self._head, read or self._head))
        status.complete_until = self._complete_until
        if self._retention == math.inf:
            status.retention = "unlimited"
        elif self._retention is not None:
            status.retention, status.retention_seconds = "limited", self._retention
        if retention_is_low(status) and time.monotonic() - self._warned_at > _WARNING_SECONDS:
            self._warned_at = time.monotonic()
            log.warning(retention(status), hint="have the source keep its binlog for longer")

    def _load_limit(self, status: Status, now: float) -> str | None:
        whole = self._rate("segments", gauges.segments.total(), now)
        reading = self._rate("reading", gauges.segment_reads.total(), now)
        pacing = self._rate("pacing", gauges.pacing.total(), now)
        loop_load = self._rate("loop", time.thread_time(), now)
        if not gauges.segments.open or not whole or reading is None:
            return None
        cores = (status.cpu_percent or 0) / 100 / (os.cpu_count() or 1)
        if max(cores, loop_load or 0) > _SATURATED:
            return "tailrace"
        if reading <= whole / 2:
            return "target"
        return "throttle" if (pacing or 0) > reading / 2 else "source"


def _stream_limit(status: Status, sorter: Sorter | None) -> str:
    """For a stream that is behind. Work piles up in front of the slowest stage."""
    applying = time.monotonic() - (gauges.applying_since or math.inf)
    if (
        applying > _BEHIND_SECONDS
        or (status.source_lag_seconds or 0) <= _SILENCE_SECONDS
        or (sorter and (sorter.is_full or sorter.main.nbytes >= sorter.window_bytes))
    ):
        return "target"
    return "tailrace" if any(queue.full() for queue in gauges.incoming) else "source"
