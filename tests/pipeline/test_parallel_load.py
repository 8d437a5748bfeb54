"""However a table is split, each row is loaded once."""

from datetime import datetime

import pytest

from tests.support.equality import assert_equal
from tests.support.task import table_mappings, table_settings

PARTITIONED = """(id INT, g INT, PRIMARY KEY (id, g)) PARTITION BY RANGE (id)
    SUBPARTITION BY HASH (g) SUBPARTITIONS 2 (PARTITION low VALUES LESS THAN (10),
    PARTITION mid VALUES LESS THAN (30), PARTITION high VALUES LESS THAN MAXVALUE)"""


def segment_sizes(task, table):
    events = [e for e in task.events("segment loaded") if e["table"].endswith(f".{table}")]
    return [event["rows"] for event in sorted(events, key=lambda event: event["segment"])]


def with_rules(source, **loads):
    rules = [table_settings(source.name, t, {"parallel-load": load}) for t, load in loads.items()]
    return table_mappings(source.name, rules=rules)


def moments(task, name):
    return [(datetime.fromisoformat(e["timestamp"]), e["table"]) for e in task.events(name)]


def test_partition_rules(source, target, make_task):
    loads = {
        "auto": {"type": "partitions-auto"},
        "sub": {"type": "subpartitions-auto"},
        "listed": {"type": "partitions-list", "partitions": ["HIGH"], "subpartitions": ["lowsp0"]},
        "whole": {"type": "none"},
    }
    for table in loads:
        source.sql(f"CREATE TABLE {table} {PARTITIONED}")
        source.insert(table, ((id, id) for id in range(60)))
    task = make_task(MigrationType="full-load", TableMappings=with_rules(source, **loads))
    task.run()
    assert {table: segment_sizes(task, table) for table in loads} == {
        "auto": [10, 20, 30],
        "sub": [5, 5, 10, 10, 15, 15],
        "listed": [5, 30],
        "whole": [60],
    }
    assert_equal(source, target, ["auto", "sub", "whole"])
    assert [id for id, _ in target.rows("listed")] == [0, 2, 4, 6, 8, *range(30, 60)]


def test_a_boundary_is_an_inclusive_upper_bound_and_nulls_are_loaded(source, target, make_task):
    source.sql(
        """CREATE TABLE one (id INT PRIMARY KEY); INSERT INTO one VALUES (1), (5), (6), (9), (10);
        CREATE TABLE two (id INT PRIMARY KEY, s VARCHAR(9) COLLATE utf8mb4_general_ci, d DATE);
        INSERT INTO two VALUES (1, NULL, '2030-01-01'), (2, 'a', NULL), (3, 'M''', NULL),
            (4, 'm''', '2024-01-01'), (5, 'M''', '2024-01-02'), (6, 'Z', NULL)"""
    )
    task = make_task(
        TableMappings=with_rules(
            source,
            one={"type": "ranges", "columns": ["ID"], "boundaries": [["5"], [9]]},
            two={
                "type": "partitions-range",
                "columns": ["s", "d"],
                "boundaries": [["m'", "2024-01-01"]],
            },
        )
    )
    task.catch_up()
    assert (segment_sizes(task, "one"), segment_sizes(task, "two")) == ([2, 2, 1], [4, 2])
    assert_equal(source, target)
    # A row could move between these segments without its key changing.
    assert [e["table"] for e in task.events("load started") if e["pinned"]] == [
        f"{source.name}.two"
    ]


@pytest.mark.parametrize(
    ("load", "complaint"),
    [
        ({"type": "ranges", "columns": ["nope"], "boundaries": [["1"]]}, "unknown column nope"),
        ({"type": "ranges", "columns": ["id"], "boundaries": [["1 OR 1"]]}, "like 1000"),
        ({"type": "partitions-list", "partitions": ["p9"]}, "unknown partition p9"),
    ],
)
def test_a_rule_that_does_not_fit_is_refused(source, target, make_task, load, complaint):
    source.sql(f"CREATE TABLE t {PARTITIONED}")
    assert complaint in make_task(TableMappings=with_rules(source, t=load)).run(expect=2).stderr
    assert target.tables() == []


def test_tables_without_a_rule_are_split_evenly_by_key(source, target, make_task):
    keys = {
        "dense": ("k INT", lambda n: [n]),
        "sparse": ("k BIGINT UNSIGNED", lambda n: [n if n % 100 else 2**64 - 1 - n]),
        "texts": ("k VARCHAR(9) COLLATE utf8mb4_general_ci", lambda n: [f"{'aBcZé'[n % 5]}{n}"]),
        "bytes": ("k BINARY(2)", lambda n: [(n * 31).to_bytes(2)]),
        "tenant": ("t INT, k DATETIME(6)", lambda n: [1, datetime(2024, 1, 1, microsecond=n)]),
    }
    for table, (columns, key) in keys.items():
        names = ", ".join(column.split()[0] for column in columns.split(", "))
        source.sql(f"CREATE TABLE {table} ({columns}, PRIMARY KEY ({names}))")
        source.insert(table, map(key, range(2000)))
        source.sql(f"ANALYZE TABLE {table}")
    task = make_task(MigrationType="full-load", Tailrace={"SegmentRows": 300})
    task.run()
    assert_equal(source, target)
    for table in keys:
        sizes = segment_sizes(task, table)
        assert len(sizes) >= 6 and max(sizes) <= 300, table


def test_a_lower_load_order_waits_and_sub_tasks_are_limited(source, target, make_task):
    for table in "abcde":
        source.sql(f"CREATE TABLE {table} (id INT PRIMARY KEY, v CHAR(200))")
        source.insert(table, ((id, "x" * 200) for id in range(300)))
    mappings = table_mappings(source.name, "e", "%")
    mappings["rules"][0]["load-order"] = 2
    task = make_task(
        MigrationType="full-load",
        TableMappings=mappings,
        ReplicationTaskSettings={"FullLoadSettings": {"MaxFullLoadSubTasks": 2, "CommitRate": 50}},
        Tailrace={"MaxLoadMBps": 0.3},
    )
    task.run()
    starts, ends = moments(task, "load started"), moments(task, "table loaded")
    assert ends[0][1].endswith(".e") and ends[0] < starts[1]
    assert max(n + 1 - sum(end < start for end in ends) for n, start in enumerate(starts)) == 2
    # The rows are 300 kB, so the limit alone makes this last a second.
    assert (ends[-1][0] - starts[0][0]).total_seconds() > 0.9
    assert_equal(source, target)
