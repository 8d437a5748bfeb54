import asyncio
import gzip
import os
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tailrace.model.progress import Segment
from tailrace.model.target import Preparation
from tests.files.driver import LOAD_TIME, asynchronous, changes, table

T = table()
HOUR = 3_600_000_000
HISTORY = (("I", 2, "b"), ("B", 2, "b"), ("A", 2, "c"), ("B", 1, "a"), ("A", 3, "a"), ("D", 2, "c"))


@asynchronous
async def test_segments_get_dms_names(place):
    async with place.writing() as lake:
        await lake.prepare(T, table("empty"))
        await lake.load(table("empty"))
        await lake.load(T, [(1, "a")], segment=Segment(1, name="p2024"))
        await lake.load(T, [(2, "a")], segment=Segment(12, ranged=True))
        await asyncio.gather(*(lake.load(T, [(n, "a")], segment=Segment(n)) for n in range(3, 12)))
    async with place.writing() as lake:
        await lake.load(T, [(12, "a")])
    plain = [f"LOAD0000000{digit}.parquet" for digit in "123456789A"]
    assert place.names() == [*plain, "SEGMENT12_LOAD00000001.parquet", "p2024/LOAD00000001.parquet"]
    assert sorted(place.rows()) == [(n, "a") for n in range(1, 13)]
    assert place.names("shop/empty/") == []


@pytest.mark.parametrize("data_format", ["parquet", "csv"])
@asynchronous
async def test_max_file_size_starts_a_new_file(directory, data_format):
    rows = [(n, os.urandom(20).hex()) for n in range(20_000)]
    async with directory.writing(MaxFileSize=100, DataFormat=data_format, AddColumnName=1) as lake:
        await lake.create(T, rows)
    sizes = [len(directory.get(f"shop/t/{name}")) for name in directory.names()]
    assert len(sizes) > 5
    assert all(102_400 <= size < 170_000 for size in sizes[:-1])
    assert directory.rows() == rows


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "1,a I,2,b U,2,c D,1,a I,3,a D,2,c"),
        ({"IncludeOpForFullLoad": True}, "I,1,a I,2,b U,2,c D,1,a I,3,a D,2,c"),
        ({"CdcInsertsOnly": True}, "1,a 2,b"),
        ({"CdcInsertsOnly": True, "IncludeOpForFullLoad": True}, "I,1,a I,2,b"),
        ({"CdcInsertsAndUpdates": True}, "1,a I,2,b U,2,c U,3,a"),
    ],
)
@asynchronous
async def test_op_column(directory, settings, expected):
    async with directory.writing(DataFormat="csv", **settings) as lake:
        await lake.create(T, [(1, "a")])
        await lake.apply([T], [changes(T, *HISTORY)])
    written = b"".join(directory.get(f"shop/t/{name}") for name in directory.names()[::-1])
    assert written.decode().split() == expected.split()


@asynchronous
async def test_an_update_without_a_key_is_a_delete_and_an_insert(directory):
    keyless = table(key=())
    async with directory.writing() as lake:
        await lake.prepare(keyless)
        await lake.apply([keyless], [changes(keyless, ("B", 1, "a"), ("A", 1, "b"))])
    assert directory.rows() == [("D", 1, "a"), ("I", 1, "b")]


@asynchronous
async def test_changes_are_stamped_later_than_the_load(directory):
    images = ("D", 1, "a"), ("I", 1, "b")
    async with directory.writing(TimestampColumnName="at", IncludeOpForFullLoad=True) as lake:
        await lake.create(T, [(1, "a")])
        await lake.apply([T], [changes(T, *images, times=[LOAD_TIME - 5, LOAD_TIME + 1_500_000])])
    assert directory.rows() == [
        ("I", "2023-11-14 22:13:20.000000", 1, "a"),
        ("D", "2023-11-14 22:13:20.000001", 1, "a"),
        ("I", "2023-11-14 22:13:21.500000", 1, "b"),
    ]


@asynchronous
async def test_load_rows_can_all_carry_the_tasks_start(directory):
    settings = {"TimestampColumnName": "at", "UseTaskStartTimeForFullLoadTimestamp": True}
    before = datetime.now(UTC)
    async with directory.writing(**settings) as lake:
        for hours, name in enumerate("ab", 1):
            later = table(name, load_time=int(before.timestamp() * 1e6) + hours * HOUR)
            await lake.create(later, [(1, "a")])
    [stamp] = {directory.rows(f"shop/{name}/")[0][0] for name in "ab"}
    assert before <= datetime.fromisoformat(f"{stamp}Z") <= datetime.now(UTC)


@pytest.mark.parametrize(
    ("sequence", "delimiter", "zone", "folders"),
    [
        ("YYYYMMDD", "SLASH", "UTC", ["2023/11/14", "2023/11/15"]),
        ("YYYYMMDDHH", "DASH", "Asia/Kathmandu", ["2023-11-15-03", "2023-11-15-05"]),
        ("YYYYMM", "NONE", "UTC", ["202311"]),
        ("MMYYYYDD", "UNDERSCORE", "America/Lima", ["11_2023_14"]),
        ("DDMMYYYY", "NONE", "UTC", ["14112023", "15112023"]),
    ],
)
@asynchronous
async def test_date_folders_follow_commit_times(directory, sequence, delimiter, zone, folders):
    # The source's clock steps back, and the order of base names must still be the log's.
    times = [LOAD_TIME + 1, LOAD_TIME + 2 * HOUR, LOAD_TIME + 2]
    async with directory.writing(
        DatePartitionEnabled=True,
        DatePartitionSequence=sequence,
        DatePartitionDelimiter=delimiter,
        DatePartitionTimezone=zone,
    ) as lake:
        await lake.prepare(T)
        await lake.apply([T], [changes(T, *(("I", n, "a") for n in range(3)), times=times)])
    names = [name.rpartition("/") for name in directory.names()]
    assert sorted({folder for folder, _, _ in names}) == folders
    assert [row[1] for row in directory.rows()] == [0, 1, 2]
    named = datetime.strptime(names[0][2], "%Y%m%d-%H%M%S%f.parquet").replace(tzinfo=ZoneInfo(zone))
    assert abs(named - datetime.now(UTC)) < timedelta(minutes=5)


@asynchronous
async def test_preserve_transactions_writes_one_ordered_stream(place):
    other = table("u,v")
    settings = {"PreserveTransactions": True, "CdcPath": "log", "CompressionType": "gzip"}
    place.put("log/CDC_TXN-29990101000000000.csv", b"")
    ours, theirs = changes(T, *HISTORY[:3]), changes(other, ("I", 7, None), ("D", 7, None))
    ours.stamps["sequence"] = [1, 0, 0]
    theirs.stamps["sequence"] = [0, 1]
    async with place.writing(**settings) as lake:
        await lake.create(T, [(1, "a")])
        await lake.prepare(other)
        await lake.apply([T, other], [ours, theirs], [changes(T, ("D", 1, "a"), first=3)])
    assert place.names() == ["LOAD00000001.parquet"]
    theirs, ours = place.names("log/")
    assert theirs == "CDC_TXN-29990101000000000.csv"
    assert gzip.decompress(place.get(f"log/{ours}")).decode().split() == [
        'I,"u,v",shop,7,NULL',
        "I,t,shop,2,b",
        "U,t,shop,2,c",
        'D,"u,v",shop,7,NULL',
        "D,t,shop,1,a",
    ]


@asynchronous
async def test_names_cannot_leave_their_folder(place):
    names = ["..", ".", "a/b", "a%2Fb", "../../x", "a\\b", "line\nbreak", "é +&#?'", "_tailrace"]
    async with place.writing() as lake:
        for number, name in enumerate(names):
            hostile = table(name, schema=name)
            await lake.prepare(hostile)
            await lake.load(hostile, [(number, "a")], segment=Segment(1, name=name))
    keys = [key.split("/") for key in place.files() if not key.startswith("_tailrace/")]
    assert len(keys) == len(names)
    assert all(len(key) == 4 and key[0] == key[1] == key[2] for key in keys)
    assert sorted(place.rows(f"{key[0]}/")[0][0] for key in keys) == list(range(len(names)))
    assert ["é +&#?'"] * 3 + ["LOAD00000001.parquet"] in keys


@asynchronous
async def test_target_schema_replaces_the_schema(directory):
    task = {"ReplicationTaskSettings": {"TargetMetadata": {"TargetSchema": "raw"}}}
    async with directory.writing(task=task) as lake:
        await lake.create(T, [(1, "a")])
        assert lake.target.destination(T.name) == f"{directory.url}/raw/t/"
    assert directory.rows("raw/t/") == [(1, "a")]


@asynchronous
async def test_our_names_sort_after_those_in_a_kept_folder(place):
    theirs = ["LOAD0000001F.csv", "p1/LOAD00000002.csv", "2999/01/01/29990101-2359599990.csv"]
    for name in theirs:
        place.put(f"shop/t/{name}", b"theirs")
    async with place.writing(DataFormat="csv") as lake:
        assert (await lake.target.inspect(T.schema)).has_rows
        assert await lake.target.inspect(table("t2").schema) is None
        await lake.prepare(T, how=Preparation.KEEP)
        await lake.load(T, [(1, "a")])
        await lake.load(T, [(2, "a")], segment=Segment(2, name="p1"))
        await lake.apply([T], [changes(T, ("D", 1, "a"))])
    async with place.writing(DataFormat="csv") as lake:
        await lake.apply([T], [changes(T, ("D", 2, "a"))])
    assert [name for name in place.names() if name not in theirs] == [
        "29990102-000000001.csv",
        "29990102-000000002.csv",
        "LOAD00000020.csv",
        "p1/LOAD00000003.csv",
    ]
    assert {place.get(f"shop/t/{name}") for name in theirs} == {b"theirs"}


@asynchronous
async def test_a_reload_moves_old_files_to_history_and_reuses_no_name(place):
    place.put("shop/t2/LOAD00000001.parquet", b"a neighbour")
    async with place.writing() as lake:
        await lake.create(T, [(1, "old")])
        await lake.apply([T], [changes(T, ("I", 2, "old"))])
        old = {name: place.get(f"shop/t/{name}") for name in place.names()}
        await lake.prepare(T, T, how=Preparation.EMPTY)
        await lake.load(T, [(1, "new")])
    assert (place.names(), place.rows()) == (["LOAD00000002.parquet"], [(1, "new")])
    history = "_tailrace/job/history/"
    moved = {key.split("/shop/t/")[1]: place.get(history + key) for key in place.names(history)}
    assert moved == old
    assert place.names("shop/t2/") == ["LOAD00000001.parquet"]
