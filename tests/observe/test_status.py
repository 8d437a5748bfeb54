"""The sentence, the verdict and the metrics, for statuses made by hand."""

import asyncio
import time

import pyarrow as pa
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tailrace.model.status import Status, TableStatus
from tailrace.observe.gauges import Gauges
from tailrace.observe.health import health
from tailrace.observe.metrics import prometheus
from tailrace.observe.progress import Rate
from tailrace.observe.sentence import sentence

DAY = 86400


def status(phase="streaming", state="running", task="shop", age=0, **fields):
    kept = {"retention": "limited", "retention_seconds": 7 * DAY, "head_position": "b.1:4"}
    return Status(task, state, phase, complete_until=time.time() - age, **kept | fields)


@pytest.mark.parametrize(
    ("fields", "says", "verdict"),
    [
        (
            {"lag_seconds": 0},
            "streaming: up to date and idle; 7d 0h of binlog retention left",
            "ok",
        ),
        (
            {"lag_seconds": 90, "changes_per_second": 1200, "limited_by": "target"},
            "streaming: 1,200 changes/s, 1m 30s behind, limited by the target; 7d",
            "ok",
        ),
        (
            {"stalled_seconds": 61, "limited_by": "source"},
            "streaming: stuck for 1m 01s, waiting for the source",
            "degraded",
        ),
        ({"phase": "retrying", "error": "down", "stalled_seconds": 300}, ": down;", "failing"),
        (
            {
                "phase": "loading",
                "rows_per_second": 100,
                "tables": [TableStatus("s", "t", "loading", 9200, 20_000)],
            },
            "loading: 9,200 of about 20,000 rows, 100 rows/s, ETA 1m 48s",
            "ok",
        ),
        ({"tables": [TableStatus("s", "t", "suspended")]}, "; 1 table suspended;", "degraded"),
        ({"age": 6 * DAY}, "24h 00m of binlog retention left", "degraded"),
        ({"retention_seconds": 0}, "RDS keeps no binlog", "degraded"),
        ({"retention": "unlimited", "retention_seconds": None}, "never expires", "ok"),
        ({"retention": "unknown", "retention_seconds": None}, "retention unknown", "ok"),
        ({"state": "stopped", "age": 2 * DAY}, "stopped; 5d 0h of binlog retention left", "ok"),
        ({"state": "stopped", "age": 8 * DAY, "error": "no"}, "failed: no; the binlog", "failing"),
    ],
)
def test_the_sentence_and_the_verdict(fields, says, verdict):
    given = status(**fields)
    assert says in sentence(given)
    found = health([status(task="other"), given])
    assert (found.verdict, found.http_status) == (verdict, 503 if verdict == "failing" else 200)


def test_metrics_of_several_tasks_keep_names_as_text():
    odd = 'a"b\\c\n顧客} 1'
    statuses = [
        status(lag_seconds=2.5, tables=[TableStatus("s", odd, "streaming", updates=7)]),
        status(task="old", state="stopped", error="no", lag_seconds=9),
    ]
    families = list(text_string_to_metric_families(prometheus(statuses).decode()))
    assert len({family.name for family in families}) == len(families)
    values = {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }
    assert values["tailrace_table_changes_total", odd, "s", "shop", "update"] == 7
    assert values["tailrace_lag_seconds", "shop"] == 2.5
    assert values["tailrace_phase", "failed", "old"] == 1
    assert ("tailrace_lag_seconds", "old") not in values


def test_a_rate_forgets_an_old_burst_and_a_reload():
    rate = Rate()
    speeds = [rate.read(total, at) for at, total in enumerate([0, *range(5000, 5100, 10), 10, 30])]
    assert (speeds[0], speeds[1], speeds[-3:]) == (None, 5000, [10, None, 20])


def test_a_load_charges_each_wait_to_its_side():
    async def source():
        waits.append(gauges.segment_reads.open)
        yield pa.record_batch({"id": [1, 2]})

    async def load():
        with gauges.loading(source()) as batches:
            async for _ in batches:
                waits.append(gauges.segment_reads.open)
                before = gauges.segment_reads.total()
                await asyncio.sleep(0.02)
                assert gauges.segment_reads.total() == before < gauges.segments.total()

    gauges, waits = Gauges(), []
    asyncio.run(load())
    assert (waits, gauges.segments.open, gauges.loaded_bytes) == ([1, 0], 0, 16)
