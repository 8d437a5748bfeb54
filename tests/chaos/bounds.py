"""What a task uses under a huge transaction, a huge backlog and a long run.

The daemon is a process of its own here, not a fork, so that its memory is all its own.
"""

import os
import statistics
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

import psutil

from tests.bench.checksums import checksum_sql, source_checksum
from tests.bench.datasets import fill
from tests.chaos import workload
from tests.support.equality import assert_equal
from tests.support.lake import connect_duckdb, current_table_sql

MOST_MEGABYTES = 500
SETTINGS = {"ChangeProcessingTuning": {"MemoryLimitTotal": 128}}
_HOURS = 4 * 3600
_BACKLOG_ROWS = 10_000


@contextmanager
def _daemon(task):
    with task.log.open("a") as log:
        environment = os.environ | task.environment
        task.process = subprocess.Popen(task.command_line("run"), env=environment, stderr=log)
    yield psutil.Process(task.process.pid)
    task.terminate()


def _peak_megabytes(daemon):
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def _wait_for_head(task):
    task.wait_streaming(_HOURS)
    head = task.source.server.log_position()
    return task.wait_for_status(lambda status: status["position"] == head, _HOURS)


def _compare_checksums(source, target):
    table = source.describe("t")
    if hasattr(target, "sql"):
        dialect = "postgres" if target.kind == "postgres" else "mysql"
        found = target.sql(checksum_sql(table, dialect, "t"))[0]
    else:
        with target.fetch(f"{source.name}/t") as folder, connect_duckdb() as duck:
            rows = f"({current_table_sql(folder, table)})"
            found = duck.sql(checksum_sql(table, "duckdb", rows)).fetchall()[0]
    assert found == source_checksum(source, "t"), "the target differs from the source"


def _report(task, what, peak, spilled):
    print(
        f"{what} to {task.target.kind}: {peak:.0f} MB resident at most, {spilled / 1e6:,.0f} MB"
        f" spilled, and the contents are equal. The limit is {MOST_MEGABYTES} MB."
    )
    return peak < MOST_MEGABYTES


def transaction(task, scale):
    """One transaction inserts 10 million rows."""
    source, rows = task.source, int(10**7 * scale)
    source.sql("CREATE TABLE t (id BIGINT PRIMARY KEY, n INT, note VARCHAR(40))")
    source.sql("CREATE TABLE mysql.chaos_rows LIKE t")
    fill(source, "mysql.chaos_rows", rows, "n, n % 1000, MD5(n)")
    source.sql("SET sql_log_bin = 1")
    with _daemon(task) as daemon:
        task.wait_streaming()
        source.sql("INSERT INTO t SELECT * FROM mysql.chaos_rows; DROP TABLE mysql.chaos_rows")
        status, peak = _wait_for_head(task), _peak_megabytes(daemon)
    assert status["tables"][0]["inserts"] == rows
    _compare_checksums(source, task.target)
    return _report(task, f"A transaction of {rows:,} rows", peak, status["spilled_bytes_total"])


def backlog(task, scale):
    """5 GB of changes are cached during a slow load. A restart then lifts the load's limit."""
    source, passes = task.source, 0
    source.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT, note VARCHAR(1000))")
    source.insert("t", ((id, 0, "x" * 1000) for id in range(_BACKLOG_ROWS)))
    task.configure(Tailrace={"MaxLoadMBps": 0.001})
    with _daemon(task) as daemon:
        task.wait_until(lambda: task.events("load started"))
        while (spilled := task.status()["spilled_bytes"]) < 5e9 * scale:
            assert task.running, task.log_tail()
            passes += 1
            source.sql(f"UPDATE t SET n = n + 1; INSERT INTO t VALUES (-{passes}, 0, '')")
        peak = _peak_megabytes(daemon)
    task.configure(Tailrace=None)
    with _daemon(task) as daemon:
        status = _wait_for_head(task)
        peak = max(peak, _peak_megabytes(daemon))
    assert len(task.events("load started")) == 1
    assert status["tables"][0]["updates"] >= passes * _BACKLOG_ROWS
    _compare_checksums(source, task.target)
    return _report(task, "A cached backlog", peak, spilled)


def _disk_megabytes(folder):
    total = 0
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total / 1e6


def soak(task, scale):
    """30 minutes of the campaign's writes and some DDL, at a light load and with no faults."""
    source, seconds, samples = task.source, 1800 * scale, []
    workload.create_tables(source)
    migrations = workload.Migrations(source, Random(1))
    with _daemon(task) as daemon, workload.StubbornWriter(source, 1, lambda: True) as writer:
        task.wait_streaming()
        with workload.Auditor(task.target, lambda: True) as auditor:
            for number in range(120):
                time.sleep(seconds / 120)
                memory = daemon.memory_info().rss / 1e6
                samples.append((memory, daemon.num_fds(), _disk_megabytes(task.state)))
                if number % 10 == 0:
                    migrations.exact()
    task.catch_up(timeout=600)
    assert not auditor.wrong, f"a reader saw the totals {auditor.wrong}"
    assert_equal(source, task.target)
    print(f"{writer.commits.total():,} transactions to {task.target.kind} in {seconds:.0f} s.\n")
    print("| Median in each sixth of the run | 1 | 2 | 3 | 4 | 5 | 6 |\n|---" + "|--:" * 6 + "|")
    is_flat = True
    # The first sixth is for warming up. From the second, each may grow by a tenth, or this much.
    measures = {"Resident MB": 5, "Descriptors": 4, "State folder MB": 1}
    for (name, slack), values in zip(measures.items(), zip(*samples, strict=True), strict=True):
        medians = [statistics.median(values[at : at + 20]) for at in range(0, 120, 20)]
        print(f"| {name} |", *(f"{median:.4g} |" for median in medians))
        is_flat &= medians[-1] <= max(medians[1] * 1.1, medians[1] + slack)
    print("\nAll are flat, and the contents are equal." if is_flat else "\nSomething grows.")
    return is_flat
