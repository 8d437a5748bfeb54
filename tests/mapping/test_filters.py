"""Filters give one verdict, in the load's SQL and on changes."""

import asyncio
import json
from datetime import date

import pyarrow as pa
import pytest

from tailrace.config.filters import Filter
from tailrace.model.arrow import arrow_schema
from tailrace.source.shares import share_of
from tailrace.source.verdicts import Judge
from tests.ddl.test_statements import follow
from tests.mapping.rules import filtered, ids, mapped, read, where
from tests.support.kinds import on_sources, on_targets
from tests.support.task import table_mappings

BIG = 2**64 - 1
ZERO = "0000-00-00"
# A column's type, a filter's conditions, the values that pass and the values that don't.
CASES = [
    ("INT", [("eq", "5")], [5], [4, 6, None]),
    ("INT", [("noteq", 5)], [4, 6], [5, None]),
    ("INT", [("gte", "-1.5")], [-1, 0], [-2, None]),
    ("TINYINT", [("ste", "1000")], [127, -128], [None]),
    ("INT", [("between", "1", "3")], [1, 3], [0, 4, None]),
    ("INT", [("notbetween", "1", "3")], [0, 4], [1, 3, None]),
    ("INT", [("null",), ("eq", 1), ("gte", 9)], [None, 1, 9], [0, 8]),
    ("INT", [("notnull",)], [0], [None]),
    ("BIGINT UNSIGNED", [("gte", str(BIG))], [BIG], [BIG - 1, 0]),
    ("MEDIUMINT UNSIGNED", [("between", "-5", "9000000")], [0, 9000000], [9000001]),
    ("DECIMAL(6,2)", [("between", "-0.005", "1.255")], ["0", "1.25"], ["-0.01", "1.26", None]),
    ("DECIMAL(50,5)", [("lte", "1" + "0" * 44)], ["1" + "0" * 44], ["1" + "0" * 43 + "1"]),
    ("DOUBLE", [("lte", "0.1")], [0.1, -1e300], [0.10000000000000002, None]),
    ("FLOAT", [("gte", "0.5")], [0.5, 3e38], [0.4999999]),
    ("BIT(8)", [("eq", "5")], [5], [4, None]),
    ("YEAR", [("lte", "2000")], [0, 1901, 2000], [2001, None]),
    ("DATE", [("lte", "2024/02/29")], ["2024-02-29", ZERO], ["2024-03-01", None]),
    ("DATE", [("gte", "2024-01-01 12:00")], ["2024-01-02"], ["2024-01-01", ZERO]),
    ("DATE", [("between", "2023-2-28", "2023-3-1")], ["2023-02-30"], ["2023-03-02", "2023-02-00"]),
    ("DATE NOT NULL", [("null",), ("eq", "2020-01-01")], ["2020-01-01"], [ZERO]),
    ("DATE NOT NULL", [("notnull",)], [ZERO, "2020-01-01"], []),
    ("DATETIME(3)", [("lte", "2024-05-01")], ["2024-05-01"], ["2024-05-01 00:00:00.001", None]),
    ("DATETIME", [("gte", "2024-05-01T00:00:00.4")], ["2024-05-01 00:00:01"], ["2024-05-01"]),
    ("TIMESTAMP NULL", [("gte", "2024-05-01T08:00Z")], ["2024-05-01 08:00"], ["2024-05-01 07:59"]),
    ("TIMESTAMP NULL", [("between", "1900-01-01", "9999-12-31")], ["2024-05-01"], [ZERO, None]),
    ("TIMESTAMP NULL", [("lte", "1960-01-01"), ("gte", "2200-01-01")], [ZERO], ["2024-05-01"]),
    ("TIMESTAMP NULL", [("notbetween", "2000-01-01", "2200-01-01")], [ZERO], ["2038-01-19"]),
    ("TIME", [("between", "-00:00:00.6", "01:00:00.6")], ["0:00", "1:00"], ["-0:0:1", "1:0:1"]),
    ("TIME", [("between", "00:00:00.4", "999:00:00")], ["0:0:1", "838:59:59"], ["0:00"]),
    ("YEAR", [("between", "1000", "9999")], [1901, 2155], [0]),
    ("YEAR", [("lte", "1000"), ("gte", "9999")], [0], [1901, 2155]),
    ("DECIMAL(3,1)", [("notbetween", "-1000", "0.05")], ["0.1", "99.9"], ["0", "-99.9"]),
    ("DECIMAL(3,1) UNSIGNED", [("between", "-1", "1000")], ["0", "99.9"], [None]),
    ("INT UNSIGNED", [("noteq", "-0.5")], [0, 1], [None]),
    ("VARCHAR(2)", [("gte", "abc")], ["ac"], ["ab"]),
    ("BINARY(3)", [("lte", "ab")], [b"aa"], [b"ab"]),
    ("TIME(1)", [("between", "-01:00:00", "100:00:00")], ["-0:30", "100:00"], ["-1:00:00.1"]),
    ("VARCHAR(9) COLLATE utf8mb4_general_ci", [("eq", "cafe")], ["CAFÉ", "cafe "], ["caf", None]),
    ("VARCHAR(9) COLLATE utf8mb4_bin", [("noteq", "a")], ["A", ""], ["a", "a ", None]),
    ("VARCHAR(9) COLLATE latin1_swedish_ci", [("gte", "z")], ["Å", "Z"], ["a", "é"]),
    ("CHAR(9) COLLATE utf8mb4_unicode_ci", [("between", "s", "ss")], ["ß", "S"], ["st", "r"]),
    ("VARCHAR(30)", [("eq", "' OR '1' = '1\\"), ("eq", "")], ["' OR '1' = '1\\", ""], ["1"]),
    ("VARCHAR(9)", [("lte", 10)], ["1", "10"], ["9"]),
    ("VARBINARY(9)", [("eq", "ab")], [b"ab"], [b"AB", b"ab ", b"\xff"]),
    ("ENUM('z', 'a', 'm')", [("gte", "M")], ["m", "z"], ["a", None]),
    ("SET('x', 'y')", [("eq", "x,y")], ["y,x"], ["x", ""]),
]


def check_every_operator(source, target, make_task):
    source.sql("SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'")
    rules, values = [], {}
    for number, (declared, conditions, passing, failing) in enumerate(CASES):
        table, values[f"t{number}"] = f"t{number}", passing + failing
        source.sql(f"CREATE TABLE {table} (id INT PRIMARY KEY, v {declared}, KEY (v))")
        rules.append(filtered(source, table, where(" V", *conditions)))

    def insert(first):
        for table, listed in values.items():
            source.insert(table, enumerate(listed, first))

    for first in (0, 100, 200):
        insert(first)
    task = make_task(TableMappings=mapped(source, *rules), Tailrace={"InvalidDates": "null"})
    task.catch_up()
    insert(300)
    source.sql("BEGIN")
    for table, listed in values.items():
        # The rows take each other's values, so some enter the filter and some leave it.
        for number, value in enumerate(reversed(listed)):
            source.sql(f"UPDATE {table} SET v = %s WHERE id = %s", [value, 100 + number])
        source.sql(f"DELETE FROM {table} WHERE id BETWEEN 200 AND 299")
    source.sql("COMMIT")
    task.catch_up()
    expected, found = {}, {}
    for (table, listed), (declared, conditions, passing, _) in zip(
        values.items(), CASES, strict=True
    ):
        case = f"{declared} {conditions}"
        each = [(n, 99 + len(listed) - n, 300 + n) for n in range(len(passing))]
        expected[case], found[case] = sorted(sum(each, ())), ids(target, table)
    assert found == expected


@on_targets("file-parquet")
def test_every_operator(source, target, make_task):
    check_every_operator(source, target, make_task)


@pytest.mark.slow
@on_sources("mysql", "mariadb")
def test_every_operator_into_a_database(source, target, make_task):
    check_every_operator(source, target, make_task)


def test_numbers_and_dates_are_judged_without_the_source():
    [created] = follow(
        "CREATE TABLE t (n INT, price DECIMAL(5,2), day DATE, at DATETIME)"
    ).alterations
    table = created.after
    bounds = {"n": "2", "price": "1.5", "day": "2024-01-02", "at": "2024-01-02"}
    filters = [Filter.model_validate(where(name, ("gte", low))) for name, low in bounds.items()]
    days = [date(2024, 1, 1), date(2024, 1, 2), None]
    numbers = pa.array([1, 2, None], pa.int8())
    rows = pa.record_batch([numbers, numbers, days, days], list(bounds)).cast(
        arrow_schema(table.columns)
    )
    for each in filters:
        verdicts = Judge(pool=None).admits(table, share_of(table, [[each]], None), rows)
        assert asyncio.run(verdicts).tolist() == [False, True, False]


def test_filters_combine_and_a_changed_one_needs_a_reload(source, target, make_task):
    source.sql("""
        CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT); CREATE TABLE bare (id INT, a INT);
        INSERT INTO t VALUES (1, 1, 1), (2, 1, 2), (3, 2, 1), (4, 9, 9);
        INSERT INTO bare VALUES (1, 1), (1, 1), (2, 2)""")
    one = where("a", ("eq", 1))
    rules = [
        filtered(source, "bare", one),
        filtered(source, "t", one, where("b", ("eq", 1))),
        filtered(source, "t", where("a", ("eq", 9))),
    ]
    task = make_task(TableMappings=mapped(source, *rules))
    task.catch_up()
    assert ids(target, "t") == [1, 4]
    source.sql("""
        UPDATE t SET id = 5, b = 1 WHERE id = 2; UPDATE t SET a = 2 WHERE id = 4;
        UPDATE bare SET a = 2 WHERE id = 1 LIMIT 1; UPDATE bare SET a = 1 WHERE id = 2""")
    task.catch_up()
    assert (ids(target, "t"), ids(target, "bare")) == ([1, 5], [1, 2])
    task.configure(TableMappings=mapped(source, *rules[:1]))
    assert "tailrace reload" in task.catch_up(expect=2).stderr
    task.catch_up("--start-type", "reload-target")
    assert ids(target, "t") == [1, 3, 4, 5]


def test_check_names_every_filter_that_does_not_fit(source, make_task):
    cases = {
        "nope": ("1", "unknown column nope"),
        "n": ("1 OR 1", "write it like 1000"),
        "d": ("01/02/2024", "write it like 2024-05-01"),
        "y": ("24", "write it like 2024"),
        "j": ("1", "use only null or notnull"),
        "s": ("☃", "doesn't fit its column"),
    }
    rules = []
    for column, (value, _) in cases.items():
        source.sql(f"CREATE TABLE t{column} (n INT, d DATE, y YEAR, j JSON, s TEXT CHARSET latin1)")
        rules.append(filtered(source, f"t{column}", where(column, ("eq", value))))
    task = make_task(TableMappings=mapped(source, *rules))
    findings = json.loads(task.command("check", "--json", expect=2).stdout)["findings"]
    for column, (_, says) in cases.items():
        [finding] = [f for f in findings if f"{source.name}.t{column} " in f["message"]]
        assert says in finding["message"] + finding["hint"]


def test_a_view_is_loaded_when_it_is_asked_for(source, target, make_task):
    source.sql("""
        CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1), (2, 2);
        CREATE VIEW v AS SELECT id, n * 2 AS twice FROM t; CREATE VIEW unasked AS SELECT 1""")
    view = filtered(source, "v", where("twice", ("gte", 3)))
    view["object-locator"]["table-type"] = "view"
    task = make_task(TableMappings=table_mappings(source.name, rules=[view]))
    assert "selects views, which have no changes" in task.command("check").stdout
    task.configure(MigrationType="full-load")
    task.run()
    assert target.tables() == ["t", "v"]
    assert read(target, "v") == [{"id": 2, "twice": 4}]
