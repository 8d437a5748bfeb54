"""One tool's copy of some source tables, in a target of its own."""

import json
import sys
from pathlib import Path
from urllib.parse import urlencode

from tests.bench.bench import RunFailed
from tests.bench.checksums import checksum_sql
from tests.support.accounts import REGION
from tests.support.lake import S3Target, connect_duckdb, current_table_sql
from tests.support.source import unique_name
from tests.support.targets import MySQLTarget, PostgresTarget
from tests.support.task import Task, table_mappings, table_settings

PEERS = Path(__file__).with_name("peers.py")


class Copy:
    """`kind` is "postgres", "mysql" or "parquet"; every tool writes its Parquet to MinIO.

    With a `dataset`, each run loads its table. With none, the first run copies the backlog's
    tables and later ones drain the binlog.
    """

    def __init__(self, bench, tool, kind, source, dataset=None):
        self.bench, self.tool, self.kind = bench, tool, kind
        self.source, self.dataset = source, dataset
        match kind:
            case "postgres":
                self.target = PostgresTarget(source, bench.postgres_server)
            case "mysql":
                self.target = MySQLTarget(source, bench.mysql_server)
            case "parquet":
                self.target = S3Target(source, bench.minio_server)
        self.name = unique_name(tool)
        self.schema = "public" if kind == "postgres" else self.name
        if kind == "mysql":
            self.target.server.sql(f"CREATE DATABASE {self.schema}")

    def run(self):
        if self.tool == "tailrace":
            command, stdin = self._tailrace_command(), ""
        else:
            arguments = self._apitap() if self.tool == "apitap" else self._connectorx()
            command, stdin = [sys.executable, "-P", PEERS, self.tool], json.dumps(arguments)
        return self.bench.run(
            command,
            target_server=self.target.server,
            environment=self.target.environment | {"XDG_STATE_HOME": str(self.bench.folder)},
            stdin=stdin,
        )

    def _tailrace_command(self):
        folder = self.bench.folder / self.name
        task = Task(folder, self.source, self.target, ReplicationTaskIdentifier=self.name)
        task.configure(ReplicationTaskSettings={"TargetMetadata": {"TargetSchema": self.schema}})
        if not self.dataset:
            return task.command_line("run", "--until-caught-up")
        task.configure(MigrationType="full-load")
        if self.dataset.partitioned:
            split = {"parallel-load": {"type": "partitions-auto"}}
            rule = table_settings(self.source.name, self.dataset.table, split)
            task.configure(TableMappings=table_mappings(self.source.name, rules=[rule]))
        return task.command_line("run")

    def _apitap(self):
        match self.kind:
            case "postgres":
                destination = self.target.address
            case "mysql":
                destination = self.target.server.target_url(self.schema)
            case "parquet":
                query = {
                    "format": "parquet",
                    "endpoint": self.target.server.endpoint,
                    "region": REGION,
                }
                destination = f"{self.target.address}/{self.schema}?{urlencode(query)}"
        arguments = {"src": self.source.url, "dst": destination}
        if not self.dataset:
            return arguments | {"tables": self.source.tables(), "mode": "log_based"}
        table, cursor = self.dataset.table, self.dataset.split_on
        return arguments | {"table": table, "cursor": cursor, "mode": "replace"}

    def _connectorx(self):
        table = self.dataset.table
        path = f"{self.target.bucket}/{self.target.folder}/{self.schema}/{table}/rows.parquet"
        return {
            "src": self.source.url,
            "table": table,
            "split_on": self.dataset.split_on,
            "path": path,
        }

    def checksum(self, name):
        table = self.source.describe(name)
        if self.kind != "parquet":
            query = checksum_sql(table, self.kind, f"{self.schema}.{name}")
            server = self.target if self.kind == "postgres" else self.target.server
            return server.sql(query)[0]
        with self.target.fetch(f"{self.schema}/{name}") as folder, connect_duckdb() as duck:
            # A load is not folded, so that a repeated row shows.
            rows = f"read_parquet('{folder}/**/*.parquet')"
            if not self.dataset:
                rows = f"({current_table_sql(folder, table)})"
            return duck.sql(checksum_sql(table, "duckdb", rows)).fetchall()[0]

    def measure(self, checksums):
        """Run, check the result against the source's checksums by table, and print the cost."""
        run = self.run()
        for table, expected in checksums.items():
            if (found := self.checksum(table)) != expected:
                raise RunFailed(f"{table} has (rows, checksum) {found}, the source {expected}")
        print(f"  {self.tool:<12}{run}   equal to the source")
        return run
