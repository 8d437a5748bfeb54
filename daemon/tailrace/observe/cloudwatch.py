"""Sends a task's metrics and log to CloudWatch. No failure here reaches the task."""

import asyncio
import json
import shutil
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import Lock
from typing import Any

import psutil
import structlog

from tailrace.connect import aws
from tailrace.model.status import Status
from tailrace.observe.health import VERDICTS, health
from tailrace.observe.memory import freeable_bytes

log = structlog.get_logger()

NAMESPACE = "Tailrace"  # Only AWS may write to AWS/DMS.
_LAST_SECONDS = 5
# PutLogEvents' limits.
_BATCH_BYTES, _BATCH_EVENTS, _BATCH_MILLISECONDS = 1 << 20, 10_000, 23 * 3600_000
_EVENT_OVERHEAD, _EVENT_BYTES = 26, 256_000
_BACKLOG_BYTES = 8 << 20
_RATE, _KB = "Count/Second", "Kilobytes/Second"


class Sender:
    service: str
    interval: float

    def __init__(self) -> None:
        self._client: Any = None
        self._stack = AsyncExitStack()
        self._is_failing = False

    async def _send(self) -> None:
        raise NotImplementedError

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self.interval)
            await self.send()

    async def send(self) -> None:
        try:
            if self._client is None:
                self._client = await self._stack.enter_async_context(aws.client(self.service))
            with aws.explained(f"send to CloudWatch ({self.service})"):
                await self._send()
            self._is_failing = False
        except Exception as error:
            if not self._is_failing:
                log.warning("can't reach CloudWatch, and will keep trying", reason=str(error))
            self._is_failing = True
            # A client that found no credentials would never look again.
            await self._disconnect()

    async def _disconnect(self) -> None:
        self._client = None
        with suppress(Exception):
            await self._stack.aclose()

    async def close(self) -> None:
        """Send once more, without holding up the end of the process for long."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.send(), _LAST_SECONDS)
        await self._disconnect()


class MetricSender(Sender):
    service, interval = "cloudwatch", 60

    def __init__(self, instance: str, folder: Path, status: Callable[[], Status]) -> None:
        super().__init__()
        self._instance = instance
        self._folder = folder
        self._status = status

    async def _send(self) -> None:
        status = self._status()
        instance = [{"Name": "ReplicationInstanceIdentifier", "Value": self._instance}]
        task = [*instance, {"Name": "ReplicationTaskIdentifier", "Value": status.task}]
        of_host = {
            "FreeableMemory": (freeable_bytes(), "Bytes"),
            "FreeStorageSpace": (shutil.disk_usage(self._folder).free, "Bytes"),
            "SwapUsage": (psutil.swap_memory().used, "Bytes"),
        }
        now = datetime.now(UTC)
        data = [
            {
                "MetricName": name,
                "Dimensions": where,
                "Value": value,
                "Unit": unit,
                "Timestamp": now,
            }
            for where, metrics in ((instance, of_host), (task, _of_task(status)))
            for name, (value, unit) in metrics.items()
            if value is not None
        ]
        await self._client.put_metric_data(Namespace=NAMESPACE, MetricData=data)


def _of_task(status: Status) -> Mapping[str, tuple[float | None, str]]:
    def kilobytes(rate: float | None) -> float | None:
        return rate and rate / 1024

    metrics = {
        "CDCLatencySource": (status.source_lag_seconds, "Seconds"),
        "CDCLatencyTarget": (status.lag_seconds, "Seconds"),
        "CDCIncomingChanges": (status.buffered_changes + status.spilled_changes, "Count"),
        "CDCChangesMemoryTarget": (status.buffered_changes, "Count"),
        "CDCChangesDiskTarget": (status.spilled_changes, "Count"),
        "CDCThroughputRowsSource": (status.changes_read_per_second, _RATE),
        "CDCThroughputRowsTarget": (status.changes_per_second, _RATE),
        "CDCThroughputBandwidthTarget": (kilobytes(status.change_bytes_per_second), _KB),
        "FullLoadThroughputRowsTarget": (status.rows_per_second, _RATE),
        "FullLoadThroughputBandwidthTarget": (kilobytes(status.load_bytes_per_second), _KB),
        "CPUUtilization": (status.cpu_percent, "Percent"),
        "MemoryUsage": (status.memory_bytes / 2**20 or None, "Megabytes"),
        # DMS has no names for these two.
        "BinlogRetentionLeft": (status.retention_left(time.time()), "Seconds"),
        "Health": (VERDICTS.index(health([status]).verdict), "None"),
    }
    if validated := [t for t in status.tables if t.validation_state != "Not enabled"]:
        for kind in ("Failed", "Suspended", "Pending"):
            total = sum(getattr(table, f"validation_{kind.lower()}") for table in validated)
            metrics[f"Validation{kind}OverallCount"] = total, "Count"
    return metrics


class LogSender(Sender):
    """While CloudWatch is out of reach, it keeps the oldest lines, and counts the others."""

    service, interval = "logs", 5

    def __init__(self, group: str, stream: str) -> None:
        super().__init__()
        self._place = {"logGroupName": group, "logStreamName": stream}
        self._backlog: deque[tuple[int, str]] = deque()
        self._bytes = self._dropped = self._latest = 0
        self._lock = Lock()  # Threads log too.

    def add(self, entry: Mapping[str, object]) -> None:
        # As ASCII, so that its length is its size.
        line = json.dumps(entry, default=str)[:_EVENT_BYTES]
        with self._lock:
            if self._bytes + len(line) > _BACKLOG_BYTES:
                self._dropped += 1
                return
            # A batch must be in order of time, whatever the clock does.
            self._latest = max(self._latest, int(time.time() * 1000))
            self._backlog.append((self._latest, line))
            self._bytes += len(line)

    async def _send(self) -> None:
        while batch := self._next_batch():
            try:
                await self._put(batch)
            except self._client.exceptions.ResourceNotFoundException:
                await self._create_stream()
                await self._put(batch)
            with self._lock:
                self._bytes -= sum(len(self._backlog.popleft()[1]) for _ in batch)
                dropped, self._dropped = self._dropped, 0
            if dropped:
                log.warning("log lines were not sent to CloudWatch", count=dropped)

    def _next_batch(self) -> list[dict[str, Any]]:
        batch: list[dict[str, Any]] = []
        size = 0
        with self._lock:
            for moment, line in self._backlog:
                size += len(line) + _EVENT_OVERHEAD
                too_late = moment - self._backlog[0][0] > _BATCH_MILLISECONDS
                if size > _BATCH_BYTES or len(batch) == _BATCH_EVENTS or too_late:
                    break
                batch.append({"timestamp": moment, "message": line})
        return batch

    async def _put(self, batch: list[dict[str, Any]]) -> None:
        await self._client.put_log_events(**self._place, logEvents=batch)

    async def _create_stream(self) -> None:
        """The group only if it is missing, so that a role need not be allowed to create one."""
        client, errors = self._client, self._client.exceptions
        with suppress(errors.ResourceAlreadyExistsException):
            try:
                await client.create_log_stream(**self._place)
            except errors.ResourceNotFoundException:
                with suppress(errors.ResourceAlreadyExistsException):
                    await client.create_log_group(logGroupName=self._place["logGroupName"])
                await client.create_log_stream(**self._place)
