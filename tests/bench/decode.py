"""Binlog to Arrow alone, on one core. Run as a module, this is the process that is measured."""

import json
import os
import sys
import time
from collections import Counter

from tests.bench.case import Case, Verdict, change_rate
from tests.bench.datasets import fill
from tests.support.servers import MySQL
from tests.support.source import Source

DOCUMENTS = """CREATE TABLE documents (id INT PRIMARY KEY, price DECIMAL(12, 2),
    total DECIMAL(30, 8), name VARCHAR(60) CHARSET latin1, note TEXT CHARSET latin1, body JSON)"""
VALUES = """n + 1, CRC32(n) % 10000000 / 100, CRC32(n + 1) / 7, CONCAT('Café Müller ', n),
    CONCAT('Livraison à ', MD5(n), ' près de la gare, déjà payée'),
    JSON_OBJECT('customer', CRC32(n), 'email', CONCAT('c', n, '@shop.example'), 'gift', n % 2 = 0,
        'weight', CRC32(n) / 7e5, 'price', CRC32(n) % 10000 / 100,
        'tags', JSON_ARRAY('new', 'é', n),
        'address', JSON_OBJECT('street', MD5(n + 1), 'zip', n % 99999, 'note', NULL))"""


def decode(bench, source, start, end, changes):
    """The CPU seconds that this stretch of the log takes, and its bytes. None on failure."""
    with bench.attempt("tailrace"):
        task = bench.folder / "decode.json"
        ends = {"SourceEndpoint": source.url, "TargetEndpoint": f"file://{bench.folder}/unused"}
        task.write_text(json.dumps(ends | {"StateDirectory": str(bench.folder / "unused-state")}))
        run = bench.run([sys.executable, "-m", __name__, task, start, end, str(changes)])
        cost = json.loads(run.stdout.splitlines()[-1])
        print(
            f"  {source.name:<12}wall {cost['wall']:.2f} s   CPU {cost['cpu']:.2f} s"
            f"   {cost['bytes'] / cost['cpu'] / 1e6:.0f} MB/s   peak {run.peak_megabytes:.0f} MB"
        )
        return cost
    return None


def decode_backlog(bench):
    backlog = bench.backlog.generate()
    start, end = ("{}:{}".format(*position) for position in (backlog.start, backlog.end))
    return decode(bench, backlog.source, start, end, backlog.changes)


class Sysbench(Case):
    name = "decode-sysbench"

    def measure(self, bench):
        cost = decode_backlog(bench)
        yield change_rate(bench.backlog.changes, cost and cost["cpu"], 1_000_000)


class Documents(Case):
    name = "decode-documents"

    def measure(self, bench):
        rows = max(1, round(300_000 * bench.scale))
        # On a server of its own, so that the other cases' backlog stays as it is.
        with MySQL(innodb_buffer_pool_size="1G", innodb_redo_log_capacity="1G") as server:
            source = Source(server, "documents")
            source.sql(DOCUMENTS)
            fill(source, "documents", rows, VALUES)
            start = server.log_position()
            source.sql(
                f"""SET sql_log_bin = 1;
                CREATE PROCEDURE touch(n INT) WHILE n < {rows} DO
                    UPDATE documents SET price = price + 1 WHERE id BETWEEN n + 1 AND n + 4;
                    SET n = n + 4;
                END WHILE;
                CALL touch(0)"""
            )
            ours = decode(bench, source, start, server.log_position(), rows)
        plain, target = decode_backlog(bench), "at most 3x sysbench's CPU a byte"
        if ours and plain:
            ratio = (ours["cpu"] / ours["bytes"]) / (plain["cpu"] / plain["bytes"])
            yield Verdict(target, f"{ratio:.2f}x", ratio <= 3)
        else:
            yield Verdict(target)


CASES = [Sysbench(), Documents()]


async def main(task, start, end, expected):
    from tailrace.config.load import load_task
    from tailrace.model.changes import Op
    from tailrace.model.source import Subscription
    from tailrace.source.mysql import MySqlSource
    from tailrace.wire.warm import warm

    warm()
    source = MySqlSource(load_task(task))
    await source.open()
    for table in await source.selected_tables():
        source.subscribe(Subscription(await source.describe(table)))
    start, end, found = await source.locate(start), await source.locate(end), Counter()
    wall, cpu = time.perf_counter(), time.process_time()
    async for piece in source.changes(start, end):
        found["faults"] += len(piece.faults)
        found["changes"] += sum(int((batch.ops != Op.BEFORE).sum()) for batch in piece.changes)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    source.close()
    if found != Counter(changes=int(expected)) or start.file != end.file:
        sys.exit(
            f"expected {expected} changes in one file, and found {found} from {start} to {end}"
        )
    print(json.dumps({"wall": wall, "cpu": cpu, "bytes": end.offset - start.offset}))


if __name__ == "__main__":
    import uvloop

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    uvloop.run(main(*sys.argv[1:]))
