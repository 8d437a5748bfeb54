"""Any number of tasks' statuses as Prometheus text."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from tailrace.model.progress import Phase
from tailrace.model.status import Status
from tailrace.observe.health import VERDICTS, health
from tailrace.observe.progress import Progress
from tailrace.observe.sentence import LIMITS

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
PHASES = ("starting", "loading", "streaming", "loaded", "retrying", "stopped", "failed")

# Each name gets the prefix `tailrace_`. One that ends in `_total` is a counter.
HELP = {
    "up": "Whether the task is running",
    "phase": "1 for the phase that the task is in",
    "health": "0 ok, 1 degraded, 2 failing",
    "retries_total": "Failures after which the task has tried again",
    "lag_seconds": "Age of the oldest transaction that the target lacks",
    "source_lag_seconds": "Age of the oldest transaction that is not yet read",
    "source_silent_seconds": "Time since the source last sent an event or a heartbeat",
    "stalled_seconds": "For how long work has been due and none has been done",
    "limited_by": "1 for the side that holds the task back",
    "binlog_retention_seconds": "How long the source keeps its binlog",
    "binlog_retention_left_seconds": "Time until the source may purge what a resume needs",
    "buffer_bytes": "Bytes in a buffer or in the spill",
    "buffer_limit_bytes": "The limit of a buffer or of the spill",
    "waiting_changes": "Changes that are read but not yet applied",
    "spilled_bytes_total": "Bytes written to the spill",
    "load_remaining_rows": "Rows yet to load, by the source's estimate",
    "cpu_percent": "The task's use of CPU, in percent of one core",
    "memory_bytes": "The task's resident memory",
    "tables": "Tables in each state",
    "table_suspended": "Whether the table is suspended",
    "table_loaded_rows": "Rows that the table's latest load has copied",
    "table_changes_total": "Inserts, updates, deletes and schema changes applied",
    "table_zero_dates_total": "Zero dates written as NULL",
    "table_rejected_rows": "Rows that the target refused, kept with the exceptions",
    "table_validation_failed_rows": "Rows that differ between source and target",
}

_Sample = tuple[str, dict[str, str], float | None]


def prometheus(statuses: Iterable[Status]) -> bytes:
    return generate_latest(_Collector(statuses))


class _Collector:
    def __init__(self, statuses: Iterable[Status]) -> None:
        self._statuses = statuses

    def collect(self) -> Iterator[Metric]:
        samples = defaultdict(list)
        for status in self._statuses:
            for name, labels, value in (*_of_task(status), *_of_tables(status)):
                if value is not None:
                    samples[name].append(({"task": status.task, **labels}, float(value)))
        for name, found in samples.items():
            stem = name.removesuffix("_total")
            family = Metric(f"tailrace_{stem}", HELP[name], "gauge" if stem == name else "counter")
            for labels, value in found:
                family.add_sample(f"tailrace_{name}", labels, value)
            yield family


def _of_task(status: Status) -> Iterator[_Sample]:
    running, progress = status.state == "running", Progress.of(status)
    phase = status.phase if running else "failed" if status.error else "stopped"
    yield "up", {}, running
    yield from (("phase", {"phase": each}, each == phase) for each in PHASES)
    yield "health", {}, VERDICTS.index(health([status]).verdict)
    yield "binlog_retention_seconds", {}, status.retention_seconds
    yield "binlog_retention_left_seconds", {}, status.retention_left(time.time())
    yield from (("tables", {"state": str(state)}, progress.states[state]) for state in Phase)
    if not running:
        return
    yield "retries_total", {}, status.retries
    yield "lag_seconds", {}, status.lag_seconds
    yield "source_lag_seconds", {}, status.source_lag_seconds
    yield "source_silent_seconds", {}, status.silent_seconds
    yield "stalled_seconds", {}, status.stalled_seconds
    yield from (("limited_by", {"side": side}, side == status.limited_by) for side in LIMITS)
    for buffer, used, limit in (
        ("incoming", status.incoming_bytes, status.incoming_limit_bytes),
        ("sorter", status.buffered_bytes, status.buffered_limit_bytes),
        ("outgoing", status.outgoing_bytes, status.outgoing_limit_bytes),
        ("spill", status.spilled_bytes, status.spilled_limit_bytes),
    ):
        if limit:
            yield "buffer_bytes", {"buffer": buffer}, used
            yield "buffer_limit_bytes", {"buffer": buffer}, limit
    yield "waiting_changes", {}, status.buffered_changes + status.spilled_changes
    yield "spilled_bytes_total", {}, status.spilled_bytes_total
    yield "load_remaining_rows", {}, progress.rows_left
    yield "cpu_percent", {}, status.cpu_percent
    yield "memory_bytes", {}, status.memory_bytes


def _of_tables(status: Status) -> Iterator[_Sample]:
    for table in status.tables:
        name = {"schema": table.schema, "table": table.table}
        yield "table_suspended", name, table.state == Phase.SUSPENDED
        yield "table_loaded_rows", name, table.rows_loaded
        for kind, count in (
            ("insert", table.inserts),
            ("update", table.updates),
            ("delete", table.deletes),
            ("ddl", table.ddls),
        ):
            yield "table_changes_total", name | {"kind": kind}, count
        yield "table_zero_dates_total", name, table.zero_dates
        yield "table_rejected_rows", name, table.rejected
        yield "table_validation_failed_rows", name, table.validation_failed
