"""A running task's delay and its cost when idle, and how soon the command line answers."""

import os
import statistics
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import psutil

from tests.bench.case import Case, Verdict
from tests.bench.copies import Copy
from tests.support.source import Source, unique_name
from tests.support.waiting import wait_until

RATE, SECONDS = 1000, 15


@contextmanager
def streaming(bench):
    """A daemon that has just been started on a task that is caught up."""
    with Source(bench.source_server, unique_name("live")) as source:
        source.sql("CREATE TABLE t (id INT PRIMARY KEY, body VARCHAR(200))")
        copy = Copy(bench, "tailrace", "postgres", source)
        copy.run()
        command = copy.command("run")[:-1]
        with copy.target, copy.target.connect() as reader:

            def newest():
                return reader.execute("SELECT max(id) FROM public.t").fetchone()[0] or 0

            source.sql("INSERT INTO t VALUES (1, '')")
            started, environment = time.perf_counter(), os.environ | copy.target.environment
            with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as daemon:
                try:
                    wait_until(newest, 60, "the task to stream", 0.01)
                    yield source, newest, daemon, time.perf_counter() - started
                finally:
                    daemon.terminate()


class Latency(Case):
    name = "latency-postgres"

    def measure(self, bench):
        committed, delays, last = {}, [], RATE * SECONDS

        def write(source):
            started = time.perf_counter()
            for id in range(2, last + 1):
                time.sleep(max(0, started + id / RATE - time.perf_counter()))
                committed[id] = time.perf_counter()
                source.sql("INSERT INTO t VALUES (%s, REPEAT('x', 150))", [id])

        with streaming(bench) as (source, newest, _, _):
            writer = threading.Thread(target=write, args=[source])
            writer.start()
            while (seen := len(delays) + 1) < last:
                visible, now = newest(), time.perf_counter()
                delays += [now - committed[id] for id in range(seen + 1, visible + 1)]
                time.sleep(0.002)
            writer.join()
        rate = len(committed) / (committed[last] - committed[2])
        cuts = [1000 * cut for cut in statistics.quantiles(delays, n=100)]
        print(f"  {rate:.0f} transactions/s: p50 {cuts[49]:.0f} ms, p99 {cuts[98]:.0f} ms")
        yield Verdict(
            "p99 under 100 ms", f"{cuts[98]:.0f} ms", cuts[98] < 100 and rate > RATE * 0.98
        )


class Idle(Case):
    name = "idle"

    def measure(self, bench):
        with streaming(bench) as (_, _, daemon, resumed):
            time.sleep(3)
            process = psutil.Process(daemon.pid)
            process.cpu_percent()
            time.sleep(SECONDS)
            cpu, memory = process.cpu_percent(), process.memory_info().rss / 1e6
        yield Verdict("under 1% of a core", f"{cpu:.1f}%", cpu < 1)
        yield Verdict("under 200 MB resident", f"{memory:.0f} MB", memory < 200)
        yield Verdict("streaming again in under 3 s", f"{resumed:.2f} s", resumed < 3)
        command = [sys.executable, "-m", "tailrace", "--help"]
        seconds = statistics.median(bench.run(command).wall for _ in range(5))
        yield Verdict("--help in under 0.3 s", f"{seconds:.2f} s", seconds < 0.3)


CASES = [Latency(), Idle()]
