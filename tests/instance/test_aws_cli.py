"""A task's whole life, driven by the real AWS CLI and watched by boto3's waiters."""

import json
import os
import subprocess

from tests.instance.serving import KEY_ID, SECRET, endpoint_keys, fault, wait_equal
from tests.support.accounts import SOURCE_PASSWORD, aws_environment
from tests.support.binaries import programs
from tests.support.equality import assert_equal
from tests.support.task import assert_no_secret, table_mappings
from tests.support.waiting import wait_until


def test_the_aws_cli_takes_a_task_from_creation_to_deletion(shared, source, target, tmp_path):
    environment = {"PATH": os.defpath, "HOME": str(tmp_path), **aws_environment(shared.url)}
    environment |= {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}

    def aws(*words):
        command = [programs("awscli-2") / "aws", "--endpoint-url", shared.url, "dms", *words]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert_no_secret(done.stdout.encode(), words[0])
        return json.loads(done.stdout or "null")

    source.sql("CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(20))")
    source.sql("CREATE TABLE notes (id INT PRIMARY KEY)")
    source.insert("items", [(n, f"item {n}") for n in range(100)])

    keys = {"EndpointIdentifier": "cli-from", "EndpointType": "source"} | endpoint_keys(source.url)
    source_arn = aws("create-endpoint", "--cli-input-json", json.dumps(keys))["Endpoint"]
    source_arn = source_arn["EndpointArn"]
    target_arn = shared.endpoint("cli-to", "target", **endpoint_keys(target.url))
    for endpoint in (source_arn, target_arn):
        shared.dms.test_connection(ReplicationInstanceArn=shared.arn, EndpointArn=endpoint)
    mappings = tmp_path / "mappings.json"
    mappings.write_text(json.dumps(table_mappings(source.name)))
    created = aws(
        *("create-replication-task", "--replication-task-identifier", "cli"),
        *("--source-endpoint-arn", source_arn, "--target-endpoint-arn", target_arn),
        *("--replication-instance-arn", shared.arn, "--migration-type", "full-load-and-cdc"),
        *("--table-mappings", f"file://{mappings}"),
        *("--replication-task-settings", '{"ValidationSettings": {"EnableValidation": true}}'),
    )["ReplicationTask"]
    assert created["Status"] == "creating"
    arn = created["ReplicationTaskArn"]
    this = ("--replication-task-arn", arn)
    for endpoint in (source_arn, target_arn):
        shared.wait("test_connection_succeeds", "endpoint-arn", endpoint)

    def wait(state):
        shared.wait(f"replication_task_{state}", "replication-task-arn", arn)

    def start(start_type):
        started = aws("start-replication-task", *this, "--start-replication-task-type", start_type)
        assert started["ReplicationTask"]["Status"] == "starting"
        wait("running")

    def items():
        return shared.dms.describe_table_statistics(ReplicationTaskArn=arn)["TableStatistics"][0]

    def spoil_the_target():
        with target.connect() as connection:
            connection.execute("UPDATE items SET name = 'spoilt'")

    wait("ready")
    start("start-replication")
    wait_equal(source, target)
    source.sql("INSERT INTO items VALUES (100, 'new'); DELETE FROM items WHERE id < 2")
    wait_until(lambda: items()["Deletes"] == 2)
    only_items = ("--filters", "Name=table-name,Values=items")
    (table,) = aws("describe-table-statistics", *this, *only_items)["TableStatistics"]
    assert table["TableState"] == "Table completed"
    assert (table["FullLoadRows"], table["Inserts"], table["AppliedDeletes"]) == (100, 1, 2)
    (child,) = shared.children()
    assert SOURCE_PASSWORD not in str([child.cmdline(), child.environ()])
    assert not {"HOST_ONLY", "TAILRACE_SECRET_ACCESS_KEY"} & child.environ().keys()

    with fault("InvalidResourceStateFault", "it is running"):
        shared.dms.delete_replication_task(ReplicationTaskArn=arn)
    with fault("InvalidResourceStateFault", "it is running"):
        shared.dms.modify_endpoint(EndpointArn=source_arn, Port=1)
    with fault("ResourceNotFoundFault", "no table"):
        missing = [{"SchemaName": source.name, "TableName": "missing"}]
        shared.dms.reload_tables(ReplicationTaskArn=arn, TablesToReload=missing)

    assert aws("stop-replication-task", *this)["ReplicationTask"]["Status"] == "stopping"
    wait("stopped")
    stopped = shared.described()["cli"]
    assert stopped["StopReason"] == "Stop Reason NORMAL"
    assert stopped["ReplicationTaskStats"]["FullLoadProgressPercent"] == 100
    assert stopped["ReplicationTaskStats"]["TablesLoaded"] == 2
    with fault("InvalidParameterCombinationException", "first start"):
        shared.start_task("cli")

    source.sql("UPDATE items SET name = 'while stopped' WHERE id = 50")
    start("resume-processing")
    wait_equal(source, target)
    assert items()["FullLoadRows"] == 100, "a resume loads nothing"

    wait_until(lambda: items()["ValidationState"] == "Validated")
    spoil_the_target()
    tables = [{"SchemaName": source.name, "TableName": "items"}]
    shared.dms.reload_tables(
        ReplicationTaskArn=arn, TablesToReload=tables, ReloadOption="validate-only"
    )
    wait_until(lambda: items()["ValidationState"] == "Mismatched records")
    aws("reload-tables", *this, "--tables-to-reload", f"SchemaName={source.name},TableName=items")
    wait_equal(source, target)

    shared.dms.stop_replication_task(ReplicationTaskArn=arn)
    wait("stopped")
    spoil_the_target()
    start("reload-target")
    wait_equal(source, target)
    shared.dms.stop_replication_task(ReplicationTaskArn=arn)
    wait("stopped")
    assert_equal(source, target)

    shared.dms.delete_replication_task(ReplicationTaskArn=arn)
    wait("deleted")
    shared.dms.delete_endpoint(EndpointArn=source_arn)
    shared.wait("endpoint_deleted", "endpoint-arn", source_arn)
