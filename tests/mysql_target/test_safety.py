"""What the target refuses, and how it keeps to one writer."""

import json

from tests.support.accounts import TARGET_PASSWORD
from tests.support.equality import assert_equal
from tests.support.kinds import on_targets
from tests.support.source import Source, backquoted

pytestmark = on_targets("mysql", "mariadb")


def test_triggers_engines_and_a_read_only_server(source, target, task):
    source.sql("CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE old (id INT)")
    source.sql("INSERT INTO t VALUES (1)")
    target.create_schema()
    target.sql("CREATE TABLE t (id INT PRIMARY KEY)")
    target.sql("CREATE TABLE old (id INT) ENGINE = MyISAM")
    trigger = "CREATE TRIGGER shift BEFORE INSERT ON t FOR EACH ROW"
    target.sql(f"{trigger} SET NEW.id = NEW.id + 10")
    target.sql("SET GLOBAL read_only = 1")
    try:
        report = task.command("check", "--json", expect=2).stdout
    finally:
        target.sql("SET GLOBAL read_only = 0")
    assert "trigger shift" in report and "MyISAM" in report and "read-only" in report

    target.sql("ALTER TABLE old ENGINE = InnoDB")
    target.sql("DROP TRIGGER shift")
    target.sql(f"{trigger} IF @tailrace IS NULL THEN SET NEW.id = NEW.id + 10; END IF")
    task.catch_up()
    assert_equal(source, target)
    target.sql("DROP TABLE t")
    assert "has gone" in task.command("check", "--json", expect=2).stdout


def test_the_grants_that_check_asks_for_are_enough(source, target, make_task):
    source.sql("CREATE TABLE t (a INT, KEY (a)); INSERT INTO t VALUES (1), (1), (2)")
    target.server.sql(f"CREATE USER modest IDENTIFIED BY '{TARGET_PASSWORD}'")
    try:
        url = f"mysql://modest:{TARGET_PASSWORD}@127.0.0.1:{target.server.port}/"
        task = make_task(TargetEndpoint=url)
        findings = json.loads(task.command("check", "--json", expect=2).stdout)["findings"]
        grants = [finding["hint"] for finding in findings if finding["fatal"]]
        assert len(grants) == 2 and backquoted(source.name) in grants[1], findings
        for grant in grants:
            target.server.sql(grant)
        task.catch_up()
        source.sql("UPDATE t SET a = 3 ORDER BY a DESC LIMIT 2")
        task.catch_up()
    finally:
        target.server.sql("DROP USER modest")
    assert_equal(source, target)


def test_the_source_table_is_never_the_target(target, make_task):
    with Source(target.server) as source:
        source.sql("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
        settings = {"FullLoadSettings": {"TargetTablePrepMode": "DROP_AND_CREATE"}}
        task = make_task(source, MigrationType="full-load", ReplicationTaskSettings=settings)
        assert "a source table itself" in task.run(expect=2).stderr
        task.configure(ReplicationTaskSettings={"TargetMetadata": {"TargetSchema": "beside"}})
        task.run()
        assert source.sql("SELECT * FROM t, beside.t") == [(1, 1)]


def test_a_second_copy_is_refused_and_an_old_epoch_writes_nothing(source, target, make_task):
    source.sql("CREATE TABLE t (id INT PRIMARY KEY)")
    first, second = make_task(), make_task()
    first.start().wait_streaming()
    assert "another copy" in second.catch_up(expect=1).stderr
    target.server.sql("UPDATE tailrace_control.tailrace_epochs SET epoch = epoch + 1")
    source.sql("INSERT INTO t VALUES (1)")
    first.wait(expect=2)
    assert "taken over" in first.log.read_text()
    assert target.rows("t") == []
