"""What `tailrace check` finds on a source, and how the task logs in."""

import json

import pytest

from tests.support.accounts import HOST, SOURCE_PASSWORD, SOURCE_USER
from tests.support.equality import assert_equal
from tests.support.kinds import on_sources
from tests.support.servers import MySQL
from tests.support.source import Source

pytestmark = pytest.mark.usefixtures("items")


def findings(task, expect=2):
    report = json.loads(task.command("check", "--json", expect=expect).stdout)
    return "\n".join(f"{each['message']}; {each['hint']}" for each in report["findings"])


@on_sources("mysql", "mariadb")
def test_settings_and_grants_are_listed_together(source, task, set_global):
    assert findings(task, expect=0) == ""
    set_global(binlog_format="MIXED", binlog_row_image="MINIMAL", binlog_expire_logs_seconds=600)
    source.sql("REVOKE REPLICATION SLAVE ON *.* FROM tailrace")
    try:
        without_one = findings(task)
        source.sql("REVOKE REPLICATION CLIENT ON *.* FROM tailrace")
        without_both = findings(task)
    finally:
        source.sql("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO tailrace")
    for words in ("binlog_format=MIXED", "binlog_row_image=MINIMAL", "600 seconds", "RDS"):
        assert words in without_one
    assert "GRANT REPLICATION SLAVE ON *.* TO `tailrace`@`%`" in without_one
    assert "REPLICATION CLIENT" not in without_one
    assert "GRANT REPLICATION CLIENT" in without_both


def test_the_retention_of_rds(source, task):
    source.sql(
        """CREATE TABLE mysql.rds_configuration (name VARCHAR(100), value VARCHAR(100));
        INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', NULL)"""
    )
    try:
        assert "rds_set_configuration('binlog retention hours'" in findings(task, expect=0)
        source.sql("UPDATE mysql.rds_configuration SET value = '2'")
        assert "7200 seconds" in findings(task, expect=0)
        source.sql("UPDATE mysql.rds_configuration SET value = '48'")
        assert findings(task, expect=0) == ""
    finally:
        source.sql("DROP TABLE mysql.rds_configuration")


def test_a_server_that_logs_too_little(make_task, source):
    options = {"binlog_ignore_db": source.name, "log_replica_updates": "OFF"}
    with MySQL(**options) as server, Source(server, source.name) as other:
        other.sql("CREATE TABLE t (id INT PRIMARY KEY)")
        other.sql(
            f"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '{HOST}', SOURCE_PORT = {server.port}"
        )
        task = make_task(source=other)
        found = findings(task)
        assert f"doesn't log the database {source.name}" in found
        assert "log_replica_updates=ON" in found

        server.options |= {"skip_log_bin": None, "skip_replica_start": None}
        del server.options["binlog_ignore_db"]
        server.restart()
        assert "log_bin=OFF" in findings(task)
        task.configure(MigrationType="full-load")
        task.run()


def test_another_server_behind_the_same_task_is_refused(source, task, mysql_gtid_server):
    task.catch_up()
    with Source(mysql_gtid_server, source.name) as other:
        other.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)")
        task.configure(SourceEndpoint=other.url)
        assert "made for another source" in task.catch_up(expect=2).stderr


def test_tls_modes_and_a_password_that_the_server_has_not_cached(source, target, task):
    authority = source.server.data / "ca.pem"
    for id, query in enumerate(["none", "require", f"verify-ca&SslCaFile={authority}"]):
        demand = "NONE" if query == "none" else "SSL"
        source.sql(f"INSERT INTO t VALUES ({id}, 0); ALTER USER {SOURCE_USER} REQUIRE {demand}")
        task.configure(SourceEndpoint=f"{source.url}?SslMode={query}")
        try:
            source.sql("FLUSH PRIVILEGES")
            task.catch_up()
        finally:
            source.sql(f"ALTER USER {SOURCE_USER} REQUIRE NONE")
    assert assert_equal(source, target) == {"t": 3}

    # The server's own certificate names no host.
    task.configure(SourceEndpoint=f"{source.url}?SslMode=verify-full&SslCaFile={authority}")
    assert "CERTIFICATE_VERIFY_FAILED" in findings(task)
    task.configure(SourceEndpoint=source.url.replace(SOURCE_PASSWORD, "wrong-one"))
    assert "Access denied" in findings(task)


@on_sources("mariadb")
def test_tls_is_never_dropped_for_a_server_without_it(source, task):
    if source.sql("SELECT @@have_ssl") == [("YES",)]:
        pytest.skip("this MariaDB makes its own certificate")
    task.configure(SourceEndpoint=f"{source.url}?SslMode=require")
    assert "doesn't offer TLS" in findings(task)
