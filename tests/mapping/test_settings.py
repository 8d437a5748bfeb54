"""Selection rules, and the task settings that no other test follows to the target."""

import pyarrow.parquet as pq

from tests.mapping.rules import ids, read
from tests.support.equality import assert_equal
from tests.support.kinds import on_targets
from tests.support.task import table_mappings


def test_selection_by_wildcard_and_by_name(source, target, make_task):
    for table in ("a1", "a2", "a22", "b_1", "bx1", "c%", "cc", "d"):
        source.sql(f"CREATE TABLE `{table}` (id INT); INSERT INTO `{table}` VALUES (1)")
    mappings = table_mappings(source.name, "a2", "a_", "b[_]%", "c%")
    for rule, action in zip(
        mappings["rules"], ["exclude", "include", "include", "explicit"], strict=True
    ):
        rule["rule-action"] = action
    task = make_task(TableMappings=mappings)
    task.catch_up()
    source.sql("CREATE TABLE a3 LIKE d; CREATE TABLE e LIKE d; INSERT INTO a3 VALUES (1)")
    task.catch_up()
    assert {t: ids(target, t) for t in target.tables()} == {
        t: [1] for t in ("a1", "a3", "b_1", "c%")
    }


@on_targets("postgres", "mysql")
def test_schemas_character_sets_and_small_buffers(source, target, make_task):
    source.sql("CREATE TABLE t (id INT PRIMARY KEY, s TEXT); INSERT INTO t VALUES (1, 'é☃')")
    support = {"CharacterSet": "ISO-8859-1", "ReplaceWithCharacterCodePoint": "3F"}
    task = make_task(
        ReplicationTaskSettings={
            "TargetMetadata": {"TargetSchema": "copy"},
            "ControlTablesSettings": {"ControlSchema": "books"},
            "CharacterSetSettings": {"CharacterSetSupport": support},
            "StreamBufferSettings": {"StreamBufferCount": 1, "StreamBufferSizeInMB": 0.02},
            "ChangeProcessingTuning": {"BatchApplyMemoryLimit": 0.05, "MemoryKeepTime": 0},
        }
    )
    task.catch_up()
    source.insert("t", ((id, "☃" * 99) for id in range(2, 1000)))
    task.catch_up()
    assert [row["s"] for row in read(target, "t", schema="copy")] == ["é?"] + ["?" * 99] * 998
    assert read(target, "tailrace_records", ["name"], "books")
    assert target.tables() == []


@on_targets("file-parquet")
def test_load_files_are_cut_at_their_size(source, target, make_task):
    source.sql("CREATE TABLE t (id INT PRIMARY KEY, s CHAR(128))")
    source.insert("t", ((id, "") for id in range(3000)))
    source.sql("UPDATE t SET s = sha2(id, 512)")
    settings = {"TargetMetadata": {"LoadMaxFileSize": 64}, "FullLoadSettings": {"CommitRate": 100}}
    make_task(MigrationType="full-load", ReplicationTaskSettings=settings).run()
    files = list((target.folder / source.name).rglob("*.parquet"))
    assert len(files) > 3 and max(pq.read_metadata(file).num_rows for file in files) < 1000
    assert_equal(source, target)


def test_a_task_may_wait_for_its_first_table(source, target, make_task):
    task = make_task(ReplicationTaskSettings={"ErrorBehavior": {"FailOnNoTablesCaptured": False}})
    task.start().wait_until(lambda: task.events("connected"))
    source.sql("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    task.wait_streaming()
    task.stop()
    task.catch_up()
    assert ids(target, "t") == [1]
