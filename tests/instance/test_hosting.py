"""The folder of tasks, and their processes."""

import json
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.instance.serving import LOGIN, Instance, endpoint_keys, fault, wait_equal
from tests.support.accounts import HOST, SOURCE_PASSWORD
from tests.support.equality import assert_equal
from tests.support.kinds import on_targets
from tests.support.task import TAILRACE, table_mappings
from tests.support.waiting import wait_until

UNUSED = (f"mysql://u:{SOURCE_PASSWORD}@{HOST}:9/d", f"postgresql://u@{HOST}:9/d")


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_the_instance_follows_its_folder_up_to_a_hundred_tasks(tmp_path):
    instance = Instance(tmp_path)
    (instance.tasks / "mappings.json").write_text(json.dumps(table_mappings("m")))
    (instance.tasks / "broken.yaml").write_text("SourceEndpoint: [")
    instance.write_task("a", *UNUSED, ReplicationTaskIdentifier="named")
    instance.write_task("b", *UNUSED, ReplicationTaskIdentifier="named")
    instance.write_task("mapped", *UNUSED, TableMappings="mappings.json")
    with instance:
        tasks = instance.described()
        states = {name: task["Status"] for name, task in tasks.items()}
        assert states == {"broken": "failed", "mapped": "ready", "named": "ready"}
        assert "not valid YAML" in tasks["broken"]["LastFailureMessage"]
        assert json.loads(tasks["mapped"]["TableMappings"]) == table_mappings("m")
        assert json.loads(tasks["named"]["TableMappings"]) == table_mappings("d")
        assert instance.events("b.json is left out: another task is named named")
        assert len(instance.dms.describe_endpoints()["Endpoints"]) == 4
        assert instance.http("/health")[0] == 503
        with fault("InvalidResourceStateFault", "a file defines it"):
            arn = tasks["named"]["ReplicationTaskArn"]
            instance.dms.delete_replication_task(ReplicationTaskArn=arn)

        (instance.tasks / "broken.yaml").unlink()
        for number in range(99):
            instance.write_task(f"more-{number:02}", *UNUSED)
        wait_until(lambda: instance.events("more-98.json is left out: 100 tasks are the most"))
        assert len(instance.described()) == 100 and "broken" not in instance.described()
        assert instance.http("/health")[0] == 200
        ends = instance.endpoint("from", **LOGIN), instance.endpoint("to", "target", **LOGIN)
        with fault("ResourceQuotaExceededFault"):
            instance.create_task("one-more", *ends)


def test_running_tasks_outlive_crashes_and_restarts(tmp_path, source, target):
    source.sql("CREATE TABLE items (id INT AUTO_INCREMENT PRIMARY KEY)")
    instance = Instance(tmp_path)
    instance.write_task("idle", source.url, target.url)
    instance.write_task("denied", source.url.replace(SOURCE_PASSWORD, "wrong-pw"), target.url)

    def still_replicates():
        source.sql("INSERT INTO items VALUES ()")
        wait_equal(source, target)
        instance.wait_for("kept", "running")

    with instance:
        instance.create_task(
            "kept",
            instance.endpoint("from", **endpoint_keys(source.url)),
            instance.endpoint("to", "target", **endpoint_keys(target.url)),
            TableMappings=json.dumps(table_mappings(source.name)),
        )
        instance.start_task("kept")
        instance.start_task("denied")
        failure = instance.wait_for("denied", "failed")["LastFailureMessage"]
        assert "Access denied" in failure and "check the user" in failure
        still_replicates()

        (child,) = instance.children()
        child.kill()
        still_replicates()

        (child,) = instance.children()
        instance.stop()
        assert not child.is_running()
        instance.start()
        still_replicates()

        (orphan,) = instance.children()
        instance.process.kill()
        instance.process.wait()
        try:
            instance.start()
            wait_until(lambda: not is_alive(orphan))
        finally:
            if is_alive(orphan):
                orphan.kill()
        still_replicates()

        subprocess.run([*TAILRACE, "stop", "kept"], env=instance.environment, check=True)
        instance.wait_for("kept", "stopped")
        instance.stop()
        instance.start()
        states = {name: task["Status"] for name, task in instance.described().items()}
        assert states == {"denied": "failed", "idle": "ready", "kept": "stopped"}


@pytest.mark.slow
def test_a_cdc_task_starts_at_another_tasks_checkpoint_and_stops_on_time(tmp_path, source, target):
    source.sql("CREATE TABLE items (id INT PRIMARY KEY); INSERT INTO items VALUES (1)")
    instance = Instance(tmp_path)
    instance.write_task("first", source.url, target.url)
    instance.write_task("second", source.url, target.url, MigrationType="cdc")
    with instance:
        arn = instance.start_task("first")
        wait_until(lambda: instance.events("table caught up"))
        instance.wait_for("first", "running")
        instance.dms.stop_replication_task(ReplicationTaskArn=arn)
        checkpoint = instance.wait_for("first", "stopped")["RecoveryCheckpoint"]

        source.sql("INSERT INTO items VALUES (2)")
        arn = instance.start_task("second", CdcStartPosition=checkpoint)
        wait_equal(source, target)
        instance.dms.stop_replication_task(ReplicationTaskArn=arn)
        instance.wait_for("second", "stopped")

        past = "server_time:2024-05-01T08:00:00"
        instance.start_task("second", "resume-processing", CdcStopPosition=past)
        reason = instance.wait_for("second", "stopped")["StopReason"]
        assert reason == "Stop Reason STOPPED_AT_SERVER_TIME"


@pytest.mark.slow
@on_targets("s3-parquet")
def test_a_task_of_the_api_writes_to_s3_with_the_hosts_credentials(tmp_path, source, target):
    source.sql("CREATE TABLE items (id INT PRIMARY KEY); INSERT INTO items VALUES (1)")
    bucket, _, folder = target.address.removeprefix("s3://").partition("/")
    settings = target.settings | {"BucketName": bucket, "BucketFolder": folder}
    with Instance(tmp_path, **target.environment) as instance:
        lake = instance.endpoint("to", "target", EngineName="s3", S3Settings=settings)
        assert instance.tested(lake)["Status"] == "successful"
        missing = instance.endpoint(
            "no", "target", EngineName="s3", S3Settings={"BucketName": "none"}
        )
        assert instance.tested(missing)["Status"] == "failed"
        instance.create_task(
            "lake",
            instance.endpoint("from", **endpoint_keys(source.url)),
            lake,
            MigrationType="full-load",
            TableMappings=json.dumps(table_mappings(source.name)),
        )
        instance.start_task("lake")
        instance.wait_for("lake", "stopped")
    assert_equal(source, target)
