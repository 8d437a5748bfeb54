"""The readers of database targets, on tables that the user made with other types."""

import asyncio
from datetime import date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa

from tailrace.config.load import load_task
from tailrace.model.arrow import arrow_schema
from tailrace.model.schema import TableName
from tailrace.source.mysql import MySqlSource
from tailrace.targets.readers import reader_for
from tests.support.kinds import on_targets

SOURCE = """CREATE TABLE t (id TINYINT PRIMARY KEY, s VARCHAR(9), d DATE, m DECIMAL(4,1),
    f DOUBLE, b VARBINARY(4), t TIME(1), w DATETIME)"""
TARGETS = {
    "postgres": "CREATE TABLE t (ID numeric(9,2), s text, d timestamptz, m numeric, f real,"
    " b text, t time, w date)",
    "mysql": "CREATE TABLE t (ID DECIMAL(9,2), s TEXT, d DATETIME, m DECIMAL(9,3), f FLOAT,"
    " b TEXT, t VARCHAR(20), w DATE)",
}


def read(task, columns=None):
    async def run():
        config = load_task(str(task.file))
        source = MySqlSource(config)
        await source.open()
        table = await source.describe(TableName(task.source.name, "t"))
        source.close()
        names = columns or table.column_names
        async with reader_for(config) as reader:
            batches = [batch async for batch in reader.read(table, names)]
        return pa.Table.from_batches(batches, arrow_schema(map(table.column, names)))

    return [tuple(row.values()) for row in asyncio.run(run()).to_pylist()]


@on_targets("postgres", "mysql")
def test_values_come_back_in_the_source_types_unless_they_do_not_fit(source, target, task):
    source.sql(SOURCE)
    target.create_schema()
    target.sql(TARGETS[target.kind])
    target.sql(
        """INSERT INTO t VALUES
        (1, '\ufeff"a,\n', '2024-02-29', 1.5, 0.5, 'ab', '01:02:03.5', '2024-01-01'),
        (2, '', NULL, NULL, NULL, '', NULL, NULL), (3, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
        (300, 'wide', NULL, NULL, NULL, NULL, NULL, NULL),
        (4.5, 'half', NULL, NULL, NULL, NULL, NULL, NULL),
        (5, 'time', '2024-02-29 00:00:01', NULL, NULL, NULL, NULL, NULL),
        (6, 'fine', NULL, 1.55, NULL, NULL, NULL, NULL),
        (7, 'large', NULL, 1000, NULL, NULL, NULL, NULL)"""
    )
    clock, day = timedelta(seconds=3723.5), datetime(2024, 1, 1)
    assert read(task) == [
        (1, '\ufeff"a,\n', date(2024, 2, 29), Decimal("1.5"), 0.5, b"ab", clock, day),
        (2, "", None, None, None, b"", None, None),
        (3, *[None] * 7),
    ]
    assert read(task, ["s"])[:3] == [('\ufeff"a,\n',), ("",), (None,)]
