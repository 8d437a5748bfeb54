"""Replicate a busy shop to PostgreSQL and to a lake, kill the daemons, and compare the data."""

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support import shop
from tests.support.accounts import isolate_aws
from tests.support.equality import assert_equal
from tests.support.lake import S3Target, connect_duckdb, current_table_sql
from tests.support.process import exit_on_sigterm, running
from tests.support.servers import MinIO, MySQL, PostgreSQL
from tests.support.source import Source
from tests.support.targets import PostgresTarget
from tests.support.task import Task

CUSTOMERS = 2000
SALES = "SELECT status, COUNT(*), SUM(total) FROM {} GROUP BY status ORDER BY status"
STARTED = time.monotonic()


def say(sentence):
    print(f"\n[{time.monotonic() - STARTED:3.0f} s] {sentence}", flush=True)


def show(*rows):
    for first, *others in rows:
        print(f"        {first:<14}" + "".join(f"{cell!s:>14}" for cell in others), flush=True)


def start_servers(stack):
    say("Starting MySQL, PostgreSQL and MinIO. The first run installs them and compiles kernels.")
    with subprocess.Popen([sys.executable, "-m", "tailrace.wire.warm"]) as compiling:
        servers = stack.enter_context(running(MySQL(), PostgreSQL(), MinIO()))
    if compiling.returncode:
        sys.exit("The kernels did not compile.")
    return servers


def show_progress(task):
    fields = ["table", "state", "rows_loaded", "inserts", "updates", "deletes"]
    show(fields, *([table[field] for field in fields] for table in task.status()["tables"]))


def replicate_through_a_crash(source, tasks):
    warehouse = tasks[0].target
    [(money,)] = source.sql(shop.MONEY)
    with shop.shop_writer(source, pause=0.02) as writer:
        say("A writer is changing the shop. Starting `tailrace run` for each target.")
        for task in tasks:
            task.start()
        for task in tasks:
            task.wait_streaming()
        writer.wait_for(200)
        say("Loaded, and following the binlog. PostgreSQL's task reports:")
        show_progress(tasks[0])

        say("Killing both daemons with SIGKILL. The writer carries on.")
        for task in tasks:
            task.kill()
        [(copied_money,)] = warehouse.sql(shop.MONEY)
        show(["balances + orders"], ["MySQL", money], ["PostgreSQL", copied_money])
        assert copied_money == money, "PostgreSQL shows part of a transaction"
        writer.wait_for(200)

        say("Running the same commands again. They resume from their checkpoints.")
        for task in tasks:
            task.start()
        for task in tasks:
            task.wait_streaming()
        writer.wait_for(200)
    say(f"The writer stopped after {writer.commits.total():,} transactions. Catching up.")
    for task in tasks:
        task.stop()
        task.catch_up()


def compare(source, warehouse, lake):
    say("Comparing every value with MySQL's, through psycopg and DuckDB.")
    copies = [assert_equal(source, target) for target in (warehouse, lake)]
    show(
        ["equal rows", "PostgreSQL", "S3"],
        *([table, *(f"{counts[table]:,}" for counts in copies)] for table in source.tables()),
    )


def query_lake(source, lake):
    say(f"The orders table in {lake.address}, and a DuckDB query on it:")
    show(*([name] for name in lake.objects(f"{lake.folder}/shop/orders/")))
    with lake.fetch("shop/orders") as folder, connect_duckdb() as duck:
        orders = current_table_sql(folder, source.describe("orders"))
        sales = duck.sql(SALES.format(f"({orders})")).fetchall()
    show([""], ["status", "orders", "total"], *sales)
    assert sales == source.sql(SALES.format("orders")), "MySQL gives another answer"


def main():
    isolate_aws()
    exit_on_sigterm()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-demo-")))
        mysql, postgres, minio = start_servers(stack)

        say(f"Seeding a shop with {CUSTOMERS:,} customers.")
        source = Source(mysql, "shop")
        shop.create_shop(source, CUSTOMERS)
        warehouse = PostgresTarget(source, postgres, "warehouse")
        lake = S3Target(source, minio, "lake", CdcMaxBatchInterval=2)
        tasks = [
            stack.enter_context(Task(folder / target.kind, source, target))
            for target in (warehouse, lake)
        ]

        replicate_through_a_crash(source, tasks)
        compare(source, warehouse, lake)
        query_lake(source, lake)
    say("Both copies equal the source. The servers are stopped and their data is removed.")


if __name__ == "__main__":
    main()
