"""Schema changes, and crashes in the middle of them."""

import json
import re
from dataclasses import replace
from itertools import count

import pytest

from tailrace.model.alteration import Alteration, Comparison, Operator, Origin, Removal
from tailrace.model.errors import TransientError, Unreplayable
from tailrace.model.schema import Column, Kind
from tailrace.model.share import Share
from tailrace.model.target import Preparation, Step
from tests.files.driver import ID, NOTE, asynchronous, changes, table
from tests.files.test_daemon import DOCS
from tests.support.lake import connect_duckdb

T = table()
EXTRA = replace(NOTE, name="extra")
BIG_ID = replace(ID, data_type="bigint", declared="bigint", length=8)


def altered(old, *columns, key=("id",), **origins):
    """Returns the step and the new table. A column comes from its namesake, or from `origins`."""
    new = table(columns=columns, key=key)
    found = {name: Origin(name) for name in old.schema.column_names} | origins
    origins = tuple(found.get(column.name, Origin()) for column in columns)
    return Step(old, Alteration(old.name, old.schema, new.schema, origins)), new


def renamed(old, new):
    return Step(table(old), Alteration.keeping_rows(table(old).schema, table(new).schema))


def truncated(old):
    return Step(old, replace(Alteration.keeping_rows(old.schema, old.schema), truncated=True))


def current(place, name="t", columns="id, note"):
    """By the documented query."""
    if not place.names(f"shop/{name}/"):
        return []
    [query] = re.findall(r"```sql\n(.*?)```", DOCS.read_text(), re.DOTALL)
    query = query.replace("s3://lake/raw/shop/orders", str(place.copy(f"shop/{name}/")))
    with connect_duckdb() as duck:
        return sorted(duck.sql(query.replace("id, note", columns)).fetchall())


def versions(place, name="t"):
    prefix = f"_tailrace/job/schemas/shop/{name}/"
    return [json.loads(place.get(prefix + key)) for key in place.names(prefix)]


async def fill(lake, name="t"):
    """Leaves the rows (2, "new NAME") and (3, NAME)."""
    t = table(name)
    await lake.create(t, [(1, "deleted"), (2, "old")])
    await lake.apply([t], [changes(t, ("D", 1, "deleted"), ("I", 3, name))])
    await lake.apply([t], [changes(t, ("B", 2, "old"), ("A", 2, f"new {name}"))])
    return [(2, f"new {name}"), (3, name)]


@asynchronous
async def test_the_documented_query_folds_across_versions(place):
    async with place.writing() as lake:
        rows = await fill(lake)
        step, wider = altered(T, EXTRA, BIG_ID, NOTE)
        await lake.target.alter([step], {"at": "1"})
        assert current(place, columns="id, note, extra") == [(*row, None) for row in rows]
        await lake.apply([wider], [changes(wider, ("I", "x", 2**40, "n"))])
        step, narrower = altered(wider, BIG_ID, EXTRA)
        await lake.target.alter([step], {"at": "2"})
        await lake.apply([narrower], [changes(narrower, ("B", 3, None), ("A", 3, "y"))])
    assert current(place, columns="id, extra") == [(2, None), (3, "y"), (2**40, "x")]
    load, first, second = versions(place)
    assert (load["event"], first["event"]) == ("load", "alter")
    assert [c.get("was") for c in first["columns"]] == [None, "id", "note"]
    assert place.names()[-3] < second["since"] < place.names()[-2]
    async with place.writing() as lake:
        assert lake.records == {"at": "2"}
        with pytest.raises(Unreplayable, match="another column named note"):
            await lake.target.alter([altered(narrower, BIG_ID, EXTRA, NOTE)[0]], {})


MISREAD = [
    ("parquet", altered(T, ID, NOTE, EXTRA, extra=Origin(value="x"))),
    ("parquet", altered(T, ID, EXTRA, extra=Origin("note"))),
    ("parquet", altered(T, ID, NOTE, note=Origin())),
    ("parquet", altered(T, ID, NOTE, key=("id", "note"))),
    ("parquet", altered(T, replace(NOTE, name="id"), NOTE)),
    ("parquet", altered(T, Column("id", Kind.INTEGER, "tinyint", "tinyint", length=1), NOTE)),
    ("csv", altered(T, ID)),
    ("csv", altered(T, ID, EXTRA, NOTE)),
]


@pytest.mark.parametrize(("data_format", "change"), MISREAD)
@asynchronous
async def test_a_change_that_would_be_misread_is_refused(directory, data_format, change):
    async with directory.writing(DataFormat=data_format) as lake:
        await fill(lake)
        await fill(lake, "u")
        before = directory.names("shop/"), versions(directory), versions(directory, "u")
        with pytest.raises(Unreplayable) as refusal:
            await lake.target.alter([renamed("u", "v"), change[0]], {"at": "1"})
        assert refusal.value.table == T.name
    assert (directory.names("shop/"), versions(directory), versions(directory, "u")) == before
    publishing = {"Tailrace": {"FileSchemaChanges": "publish"}}
    async with directory.writing(DataFormat=data_format, task=publishing) as lake:
        assert lake.records == {}
        await lake.target.alter([change[0]], {})
    assert [c["name"] for c in versions(directory)[-1]["columns"]] == change[1].schema.column_names


@asynchronous
async def test_an_emptied_table_takes_any_change_and_a_dropped_partition_is_recorded(directory):
    async with directory.writing() as lake:
        rows = await fill(lake)
        removal = Removal(("p0",), ((Comparison("id", Operator.LESS, "3"),),))
        kept = Alteration.keeping_rows(T.schema, T.schema)
        await lake.target.alter([Step(T, replace(kept, removed=removal))], {})
        assert current(directory) == rows
        await lake.target.alter([truncated(T)], {})
        await lake.target.alter([MISREAD[1][1][0]], {})
    _, removed, emptied, _ = versions(directory)
    assert removed["removed"]["where"] == [[{"column": "id", "operator": "<", "value": "3"}]]
    assert len(directory.names(emptied["history"].removeprefix(f"{directory.url}/"))) == 3
    assert directory.names() == []


@asynchronous
async def test_a_rename_onto_other_files_is_refused(directory):
    directory.put("shop/u/theirs.parquet", b"theirs")
    async with directory.writing() as lake:
        await fill(lake)
        with pytest.raises(Unreplayable, match="not empty"):
            await lake.target.alter([renamed("t", "u")], {})


@asynchronous
async def test_shares_of_a_table_keep_to_their_own_files(place):
    one, other = (table(share=Share(slot=slot)) for slot in (0, 1))
    async with place.writing(name="one") as first, place.writing(name="other") as second:
        await first.create(one, [(1, "a")])
        assert await second.target.check([T.schema], []) == []
        await second.prepare(other, how=Preparation.EMPTY_SHARE)
        await second.load(other, [(2, "b")])
        await first.apply([one], [changes(one, ("I", 3, "c"))])
        await second.apply([other], [changes(other, ("I", 4, "d"))])
        assert len(current(place)) == 4
        await first.target.alter([truncated(one)], {})
    assert current(place) == [(2, "b"), (4, "d")]


def die_at(target, write):
    """From the store's write of this number on, none happens, as if the process had been killed."""
    store, writes = target._store, count()

    def mortal(method):
        async def call(*arguments, **keywords):
            if next(writes) >= write:
                raise TransientError("killed")
            return await method(*arguments, **keywords)

        return call

    for name in ("swap_state", "begin", "append", "publish", "discard", "copy", "remove"):
        setattr(store, name, mortal(getattr(store, name)))


@pytest.mark.parametrize("kind", ["directory", pytest.param("bucket", marks=pytest.mark.slow)])
def test_a_kill_at_any_write_leaves_no_stale_row_and_a_restart_finishes(request, kind):
    place = request.getfixturevalue(kind)
    steps = [renamed("a", "x"), renamed("b", "a"), renamed("x", "b"), truncated(T)]

    @asynchronous
    async def run():
        for write in count(0, 3):
            async with place.writing() as lake:
                await lake.target.save({"at": "before"})
                rows = {name: await fill(lake, name) for name in "abt"}
                die_at(lake.target, write)
                try:
                    await lake.target.alter(steps, {"at": "after"})
                    finished = True
                except TransientError:
                    finished = False
            for name in "abt":
                assert any(set(current(place, name)) <= set(whole) for whole in rows.values())
            async with place.writing() as lake:
                if lake.records["at"] == "before":
                    await lake.target.alter(steps, {"at": "after"})
            assert [current(place, name) for name in "abxt"] == [rows["b"], rows["a"], [], []]
            history = versions(place)[-1]["history"].removeprefix(f"{place.url}/")
            assert len(place.names(history)) == 3
            assert place.unfinished() == []
            if finished:
                assert write > 30
                return

    run()
