"""Between a table's marks, an insert that the load already holds is not written again."""

from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from tailrace.model.errors import TableError
from tailrace.model.position import Position
from tailrace.model.schema import Column, Kind
from tests.files.driver import ID, NOTE, asynchronous, changes, table

HIGH = Position(100, "binlog.000001")
T = table(high=HIGH)


@pytest.mark.parametrize("data_format", ["parquet", "csv"])
@asynchronous
async def test_only_a_keys_first_insert_is_dropped(place, data_format):
    settings = {"DataFormat": data_format, "AddColumnName": True}
    async with place.writing(**settings) as lake:
        await lake.create(T, [(1, "a"), (2, "again"), (3, "again"), (5, "moved"), (6, "again")])
    async with place.writing(**settings) as lake:
        first = ("I", 1, "a"), ("I", 2, "a"), ("D", 2, "a"), ("I", 2, "again"), ("D", 3, "a")
        second = ("I", 3, "again"), ("I", 4, "new"), ("B", 9, "moved"), ("A", 5, "moved")
        await lake.apply(
            [T],
            [changes(T, *first, ("I", 6, "a"))],
            [changes(T, *second, ("D", 6, "a"), first=20)],
            [changes(T, ("I", 6, "again"), ("D", 1, "a"), ("I", 1, "late"), first=99)],
        )
        await lake.target.finish_catch_up(T)
    assert place.rows()[5:] == [
        ("D", 2, "a"),
        ("I", 2, "again"),
        ("D", 3, "a"),
        ("I", 3, "again"),
        ("I", 4, "new"),
        ("D", 9, "moved"),
        ("D", 6, "a"),
        ("I", 6, "again"),
        ("D", 1, "a"),
        ("I", 1, "late"),
    ]
    assert place.names("_tailrace/job/keys/") == []


@pytest.mark.parametrize("settings", [{}, {"ParquetVersion": "parquet-1-0"}, {"DataFormat": "csv"}])
@asynchronous
async def test_keys_of_several_columns_and_types(directory, settings):
    columns = [
        Column("u", Kind.INTEGER, "int", "", length=4, unsigned=True),
        Column("a.b", Kind.TEXT, "varchar", ""),
        Column("b", Kind.BINARY, "varbinary", ""),
        Column("d", Kind.DATE, "date", ""),
        Column("m", Kind.DECIMAL, "decimal", "", length=5, scale=2),
        Column("f", Kind.BIT, "bit", "", length=1),
    ]
    key = [column.name for column in columns]
    wide = table(columns=[NOTE, *columns[::-1]], key=key, high=HIGH)

    def row(note, text, binary):
        return note, 1, Decimal("1.50"), date(2024, 1, 1), binary, text, 2**32 - 1

    async with directory.writing(AddColumnName=True, **settings) as lake:
        await lake.create(wide, [row("loaded", "ab", b"c")])
        images = ("I", *row("loaded", "ab", b"c")), ("I", *row("new", "a", b"bc"))
        await lake.apply([wide], [changes(wide, *images)])
    assert [row[:2] for row in directory.rows()] == [("loaded", True), ("I", "new")]


@asynchronous
async def test_only_the_key_of_row_groups_in_range_is_fetched(bucket, proxy):
    def rows(start):
        numbers = pa.array(range(start, start + 50_000), pa.int32())
        return pa.record_batch([numbers, numbers.cast(pa.large_string())], [ID.name, NOTE.name])

    async with bucket.writing(RowGroupLength=1000) as lake:
        await lake.create(T, rows(0))
        await lake.load(T, rows(50_000))
        proxy.requests.clear()
        await lake.apply([T], [changes(T, ("I", 99_999, "99999"), ("I", 100_000, "new"))])
    fetched = [request for request in proxy.requests if "Range" in request.headers]
    assert [request.path.rpartition("/")[2] for request in fetched] == ["LOAD00000002.parquet"] * 2
    assert bucket.rows()[99_999:] == [(99_999, "99999"), ("I", 100_000, "new")]


@asynchronous
async def test_a_load_file_that_is_gone_suspends_the_table(place):
    async with place.writing() as lake:
        await lake.create(T, [(1, "a")])
        place.delete("shop/t/LOAD00000001.parquet")
        with pytest.raises(TableError, match=r"LOAD00000001\.parquet was removed"):
            await lake.apply([T], [changes(T, ("I", 1, "a"))])
